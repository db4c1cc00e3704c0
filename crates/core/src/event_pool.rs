//! Native events that wait to be used again.

use std::iter;

use crate::backend::EventOptions;
use crate::native::Native;
use crate::sync::Mutex;
use crate::{Capabilities, Device, DeviceType, Error, EventFlags, Result};

/// How many idle events a device keeps for each set of flags. The rest of a burst is destroyed.
const CAPACITY: usize = 1024;

/// One device's idle events. They may still be pending: a new record replaces the old one.
#[derive(Default)]
pub(crate) struct EventPool {
    /// Indexed by the `TIMING` and `BLOCKING` bits. Interprocess events have no shelf.
    shelves: [Mutex<Vec<Native>>; 4],
}

impl EventPool {
    /// `allowed` is asked under the lock, so its answer takes in every event on the shelf.
    fn empty_if(&self, allowed: impl Fn() -> bool) {
        for shelf in &self.shelves {
            let mut shelf = shelf.lock();
            let idle = allowed().then(|| std::mem::take(&mut *shelf));
            drop(shelf);
            drop(idle);
        }
    }

    fn has_live_events(&self) -> bool {
        self.shelves.iter().any(|shelf| shelf.lock().iter().any(Native::is_live))
    }

    fn shelf(&self, flags: EventFlags) -> Option<&Mutex<Vec<Native>>> {
        self.shelves.get(flags.bits() as usize)
    }
}

/// An event for a record to overwrite.
pub(crate) fn take(device: Device, flags: EventFlags) -> Result<Native> {
    // `release_all` may have destroyed some that are still on the shelf.
    let shelf = device.events().shelf(flags);
    let idle = iter::from_fn(|| shelf?.lock().pop()).find(Native::is_live);
    idle.map_or_else(|| create(device, flags), Ok)
}

/// An event that nobody has recorded.
pub(crate) fn create(device: Device, flags: EventFlags) -> Result<Native> {
    check_flags(device, flags)?;
    let options = EventOptions { flags };
    let event = device.while_current(|table| table.create_event(device.index(), &options))?;
    Ok(Native::new(device, event))
}

pub(crate) fn give_back(event: Native, flags: EventFlags) {
    let device = event.device();
    if let Some(shelf) = device.events().shelf(flags).filter(|_| device.pools_events()) {
        let mut shelf = shelf.lock();
        if shelf.len() < CAPACITY || !device.table().may_trim_events() {
            shelf.push(event);
        }
    }
}

/// Destroys the device's idle events, if its backend allows that now.
pub(crate) fn trim(device: Device) {
    device.events().empty_if(|| device.table().may_trim_events());
}

/// Gives back what a backend's busy spell has left in its pools. Called on a helper thread.
///
/// Events that were made in different bursts lie all over the heap, and each keeps its page
/// resident. To make them again costs the next burst less than a microsecond each.
pub(crate) fn destroy_idle(ty: DeviceType) {
    // Counted before the look, so `release_all` either waits for it or has left nothing to find.
    // After that the runtime may be unloaded, and the backend is not to be called at all.
    let chore = ty.chore(|| ty.started_devices().for_each(trim));
    if ty.started_devices().any(|device| device.events().has_live_events()) {
        chore();
    }
}

pub(crate) fn check_flags(device: Device, flags: EventFlags) -> Result<()> {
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
    device.require(needed)
}
