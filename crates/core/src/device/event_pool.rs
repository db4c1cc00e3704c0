//! Each device's idle native events, which are kept to be recorded again.

use std::iter;

use super::{Device, DeviceType, Error, NativeHandle, Result};
use crate::threading::sync::Mutex;
use crate::values::{Capabilities, EventFlags, EventOptions};

/// How many idle events a device keeps for each set of flags. The rest of a burst is destroyed.
const CAPACITY: usize = 1024;

/// One list for each combination of the `TIMING` and `BLOCKING` bits. Interprocess events are not
/// kept.
///
/// An idle event may still be pending. That does no harm, because a new record replaces the old
/// one.
#[derive(Default)]
pub(super) struct EventPool([Mutex<Vec<NativeHandle>>; 4]);

impl Device {
    fn idle_events(self, flags: EventFlags) -> Option<&'static Mutex<Vec<NativeHandle>>> {
        self.0.get().events.0.get(flags.bits() as usize)
    }

    /// An event for a record to overwrite.
    pub(crate) fn take_event(self, flags: EventFlags) -> Result<NativeHandle> {
        // `release_all` may have destroyed some that are still in the list.
        let idle =
            iter::from_fn(|| self.idle_events(flags)?.lock().pop()).find(NativeHandle::is_live);
        idle.map_or_else(|| self.create_event(flags), Ok)
    }

    /// An event that nobody has recorded.
    pub(crate) fn create_event(self, flags: EventFlags) -> Result<NativeHandle> {
        self.check_event_flags(flags)?;
        let options = EventOptions { flags };
        let event = self.with_device_current(|table| table.create_event(self.index(), &options))?;
        Ok(NativeHandle::new(self, event))
    }

    pub(crate) fn return_event(self, event: NativeHandle, flags: EventFlags) {
        if let Some(idle) = self.idle_events(flags).filter(|_| self.pools_events()) {
            let mut idle = idle.lock();
            if idle.len() < CAPACITY || !self.table().may_trim_events() {
                idle.push(event);
            }
        }
    }

    /// Destroys the idle events, if the backend allows that now.
    pub(crate) fn trim_events(self) {
        for idle in &self.0.events.0 {
            let mut idle = idle.lock();
            // The backend is asked under the lock, so that its answer covers every event in the
            // list.
            let _dropped_unlocked =
                self.table().may_trim_events().then(|| std::mem::take(&mut *idle));
            drop(idle);
        }
    }

    pub(crate) fn check_event_flags(self, flags: EventFlags) -> Result<()> {
        let invalid = |problem| Err(Error::InvalidFlags { flags, problem });
        if !EventFlags::all().contains(flags) {
            return invalid("some bits are unknown");
        }
        if flags.contains(EventFlags::TIMING | EventFlags::INTERPROCESS) {
            return invalid("an interprocess event cannot keep time");
        }
        let mut needed = Capabilities::empty();
        needed.set(Capabilities::TIMING, flags.contains(EventFlags::TIMING));
        needed.set(Capabilities::IPC, flags.contains(EventFlags::INTERPROCESS));
        self.require(needed)
    }
}

impl DeviceType {
    /// Destroys the events that a burst has left in the pools. Call it on a background thread.
    ///
    /// They lie all over the heap, and each keeps its page resident. Creating them again costs the
    /// next burst less than a microsecond each.
    pub(crate) fn trim_idle_events(self) {
        // The job is counted before the check, so `release_all` either waits for it or has left no
        // live event. After `release_all` the runtime may be unloaded, and must not be called at
        // all.
        let trim = self.background_job(|| self.started_devices().for_each(Device::trim_events));
        let mut lists = self.started_devices().flat_map(|device| &device.0.get().events.0);
        if lists.any(|idle| idle.lock().iter().any(NativeHandle::is_live)) {
            trim();
        }
    }
}
