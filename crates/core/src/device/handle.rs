//! The handle of one device, and making backend calls about it.

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeInclusive;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Once;

use super::{
    AttachedToDevice, Captures, DeviceType, DynBackend, Error, EventPool, Faults, Result,
    in_host_fn, watch_exit,
};
use crate::threading::StaticRef;
use crate::values::{Capabilities, DeviceUuid, MemoryModel, SavedDevice};

/// A device that exists, such as `cuda:1`. It is initialised by its first stream, event or guard.
///
/// ```
/// # use device_sync_core::*;
/// # let ty = registry::register("doc", device_sync_cpu::Cpu::with_devices(2))?;
/// let device = ty.device(1)?;
/// assert_eq!(device.to_string(), "doc:1");
/// assert_eq!(device.current_stream()?, device.default_stream()?);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Device(pub(crate) StaticRef<DeviceState>);

pub(crate) struct DeviceState {
    ty: DeviceType,
    index: usize,
    capabilities: Capabilities,
    pub(crate) memory_model: MemoryModel,
    has_native_graphs: bool,
    pools_events: bool,
    needs_timer_lease: bool,
    pub(super) faults: Faults,
    pub(super) captures: Captures,
    /// Registers the exit handler again once the driver has initialised this device.
    used: Once,
    pub(super) events: EventPool,
    attached: AttachedToDevice,
}

impl DeviceState {
    pub(crate) fn new(ty: DeviceType, index: usize) -> Result<Self> {
        Ok(Self {
            ty,
            index,
            capabilities: ty.table().capabilities(index)?,
            memory_model: ty.table().memory_model(index)?,
            has_native_graphs: ty.table().has_native_graphs(index)?,
            pools_events: ty.table().pools_events(),
            needs_timer_lease: !ty.table().runs_host_work_without_threads()
                || ty.table().has_device_fence(),
            faults: Faults::default(),
            captures: Captures::default(),
            used: Once::new(),
            events: EventPool::default(),
            attached: AttachedToDevice::default(),
        })
    }
}

impl Device {
    pub(crate) fn new(state: &'static DeviceState) -> Self {
        Self(StaticRef::new(state))
    }

    /// Its backend.
    #[inline]
    pub fn device_type(self) -> DeviceType {
        self.0.ty
    }

    /// Its index among the backend's visible devices.
    #[inline]
    pub fn index(self) -> usize {
        self.0.index
    }

    /// Its product name.
    pub fn name(self) -> Result<String> {
        self.0.ty.check_usable()?;
        self.table().device_name(self.index())
    }

    /// Its UUID, if its backend tells one. This does not initialise the device.
    pub fn uuid(self) -> Result<Option<DeviceUuid>> {
        self.0.ty.check_usable()?;
        self.table().device_uuid(self.index())
    }

    /// The [levels](crate::Priority::Level) that its streams can have, from the most urgent to the
    /// least, such as `-5..=0`. This initialises the device.
    ///
    /// It is `0..=0` without [`Capabilities::PRIORITIES`], and `None` if the backend does not tell.
    #[doc(alias = "getStreamPriorityRange")]
    pub fn priority_range(self) -> Result<Option<RangeInclusive<i32>>> {
        self.0.ty.check_usable()?;
        if !self.capabilities().contains(Capabilities::PRIORITIES) {
            return Ok(Some(0..=0));
        }
        let range = self.with_device_current(|table| table.priority_range(self.index()))?;
        self.register_exit_handler();
        Ok(range.filter(|range| !range.is_empty()))
    }

    /// What it offers beyond the basics.
    #[inline]
    pub fn capabilities(self) -> Capabilities {
        self.0.capabilities
    }

    /// Whether it has graphs of its own, so that kernels can be captured. Other devices' graphs
    /// hold host work, copies and fills.
    #[inline]
    pub fn has_native_graphs(self) -> bool {
        self.0.has_native_graphs
    }

    #[inline]
    pub(crate) fn table(self) -> &'static dyn DynBackend {
        self.0.ty.table()
    }

    #[inline]
    pub(crate) fn pools_events(self) -> bool {
        self.0.pools_events
    }

    /// Whether its host work must hold a timer lease, because what that work sets off may need a
    /// thread.
    #[inline]
    pub(crate) fn needs_timer_lease(self) -> bool {
        self.0.needs_timer_lease
    }

    /// Runs callbacks that no worker can be started for. Call it after anything that may have run
    /// host work on this thread for want of another, because that work may have deferred some.
    #[inline]
    pub(crate) fn run_stranded_callbacks(self) {
        if !self.needs_timer_lease() && !in_host_fn() {
            self.0.ty.background().workers.run_stranded_jobs();
        }
    }

    /// Call it once a stream has been made. By then the driver may have registered an exit handler
    /// for the device, and ours must run before that one.
    pub(crate) fn register_exit_handler(self) {
        if self.0.ty.has_driver() {
            self.0.used.call_once(watch_exit);
        }
    }

    #[inline]
    pub(crate) fn attached(self) -> &'static AttachedToDevice {
        &self.0.get().attached
    }

    pub(crate) fn require(self, needed: Capabilities) -> Result<()> {
        let missing = needed - self.capabilities();
        if missing.is_empty() { Ok(()) } else { Err(self.unsupported(missing)) }
    }

    #[cold]
    fn unsupported(self, missing: Capabilities) -> Error {
        let why = |one| self.table().why_unsupported(self.index(), one).ok().flatten();
        let reasons: Vec<_> = missing.iter().filter_map(why).collect();
        if reasons.is_empty() {
            Error::unsupported(missing)
        } else {
            Error::unsupported_because(missing, reasons.join("; "))
        }
    }

    /// Makes a backend call about this device, unless it is known to have faulted.
    #[inline(always)]
    pub(crate) fn call<T>(self, call: impl FnOnce(&dyn DynBackend) -> Result<T>) -> Result<T> {
        match self.fault() {
            Some(fault) => Err(self.deadlock_or(fault)),
            None => self.record_fault(call(self.table())),
        }
    }

    /// A fault is reported only once running host work has returned. If a simulator has found that
    /// it never will, calls give that error instead, which ends the waits and frees nothing.
    #[cold]
    fn deadlock_or(self, fault: Error) -> Error {
        self.0.ty.simulator().and_then(|it| it.deadlock()).unwrap_or(fault)
    }

    /// As [`call`](Self::call), with this device current.
    #[inline(never)]
    pub(crate) fn with_device_current<T>(
        self,
        call: impl FnOnce(&dyn DynBackend) -> Result<T>,
    ) -> Result<T> {
        self.call(|table| {
            let _current = self.make_current()?;
            call(table)
        })
    }

    /// Makes this device current for one of core's own calls, unseen by users' guards.
    pub(crate) fn make_current(self) -> Result<RestoreDevice> {
        let saved = self.table().exchange_device(self.index())?;
        Ok(RestoreDevice { device: self, saved, _thread: PhantomData })
    }
}

/// Restores the thread's device when dropped.
pub(crate) struct RestoreDevice {
    device: Device,
    saved: SavedDevice,
    _thread: PhantomData<*const ()>,
}

impl Drop for RestoreDevice {
    fn drop(&mut self) {
        // SAFETY: `saved` came from this backend, and `RestoreDevice` cannot leave its thread.
        let _ = unsafe { self.device.table().restore_device(self.saved) };
    }
}

impl UnwindSafe for Device {}
impl RefUnwindSafe for Device {}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}:{}", self.0.ty, self.0.index))
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({self})")
    }
}
