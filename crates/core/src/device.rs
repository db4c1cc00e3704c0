//! One device of one backend.

use std::fmt;
use std::marker::PhantomData;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Once, OnceLock};

use crate::backend::{SavedDevice, StreamKind, StreamOptions};
use crate::backoff::Backoff;
use crate::ended::CrossWaits;
use crate::event_pool::{self, EventPool};
use crate::forever::Forever;
use crate::stream::{ActiveBlocking, Listed, StreamPool};
use crate::sync::Mutex;
use crate::table::Table;
use crate::{Capabilities, DeviceType, Error, Priority, Result, Stream, guard, host, process};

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
pub struct Device(Forever<DeviceState>);

pub(crate) struct DeviceState {
    ty: DeviceType,
    index: usize,
    capabilities: Capabilities,
    pools_events: bool,
    needs_standby: bool,
    /// The first fault that any call reported.
    fault: Mutex<Option<Error>>,
    faulted: AtomicBool,
    /// Since the fault, no host work has been left running.
    still: AtomicBool,
    /// `add_callback`'s callbacks that the driver is yet to run.
    callbacks_in_driver: Outstanding,
    /// Those that came after a fault, and that a worker is yet to run.
    late_callbacks: Outstanding,
    cross_waits: CrossWaits,
    active_blocking: ActiveBlocking,
    /// The device has been initialised.
    used: Once,
    default_stream: OnceLock<Stream>,
    streams: StreamPool,
    events: EventPool,
}

impl DeviceState {
    pub(crate) fn new(ty: DeviceType, index: usize) -> Result<Self> {
        Ok(Self {
            ty,
            index,
            capabilities: ty.table().capabilities(index)?,
            pools_events: ty.table().pools_events(),
            needs_standby: !ty.table().runs_host_work_without_threads()
                || ty.table().has_device_fence(),
            fault: Mutex::new(None),
            faulted: AtomicBool::new(false),
            still: AtomicBool::new(false),
            callbacks_in_driver: Outstanding::default(),
            late_callbacks: Outstanding::default(),
            cross_waits: CrossWaits::default(),
            active_blocking: ActiveBlocking::default(),
            used: Once::new(),
            default_stream: OnceLock::new(),
            streams: StreamPool::default(),
            events: EventPool::default(),
        })
    }
}

impl Device {
    pub(crate) fn new(state: &'static DeviceState) -> Self {
        Self(Forever::new(state))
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
        self.0.ty.enter()?;
        self.table().device_name(self.index())
    }

    /// What it offers beyond the basics.
    #[inline]
    pub fn capabilities(self) -> Capabilities {
        self.0.capabilities
    }

    /// Its default stream: CUDA's legacy, or null, stream. It and the device's
    /// [blocking](crate::StreamBuilder::blocking) streams wait for each other.
    #[doc(alias = "getDefaultStream", alias = "null")]
    pub fn default_stream(self) -> Result<Stream> {
        self.0.ty.enter()?;
        self.kept_default_stream().cloned()
    }

    #[inline]
    pub(crate) fn kept_default_stream(self) -> Result<&'static Stream> {
        self.0.get().default_stream.get().map_or_else(|| self.create_default_stream(), Ok)
    }

    pub(crate) fn started_default_stream(self) -> Option<&'static Stream> {
        self.0.get().default_stream.get()
    }

    #[cold]
    fn create_default_stream(self) -> Result<&'static Stream> {
        let stream = Stream::create(self, StreamOptions::new(StreamKind::Default, 0))?;
        Ok(self.0.get().default_stream.get_or_init(|| stream.clone()))
    }

    /// The stream of this thread's innermost guard for the device, or else the default stream.
    #[doc(alias = "getStream", alias = "get_current_stream")]
    pub fn current_stream(self) -> Result<Stream> {
        self.0.ty.enter()?;
        guard::current_stream(self).map_or_else(|| self.default_stream(), Ok)
    }

    /// The next of 32 non-blocking streams that the whole process shares, made on first use.
    ///
    /// There is a pool each for low, normal and high priority; a [`Priority::Level`] goes by its
    /// sign. The 33rd call returns the first stream again, with any error that it carries.
    #[doc(alias = "getStreamFromGlobalPool", alias = "getStreamFromPool")]
    pub fn pool_stream(self, priority: Priority) -> Result<Stream> {
        self.0.ty.enter()?;
        self.0.streams.next(self, priority)
    }

    #[inline]
    pub(crate) fn table(self) -> &'static dyn Table {
        self.0.ty.table()
    }

    #[inline]
    pub(crate) fn pools_events(self) -> bool {
        self.0.pools_events
    }

    /// Whether its host work must keep the timer thread running, for what that work sets off.
    #[inline]
    pub(crate) fn needs_standby(self) -> bool {
        self.0.needs_standby
    }

    /// Called after anything that may have run host work on this thread for want of another. What
    /// that work deferred has no other thread either.
    #[inline]
    pub(crate) fn run_stranded_callbacks(self) {
        if !self.needs_standby() && !host::is_in_stream_order() {
            self.0.ty.helpers().workers.run_stranded_jobs();
        }
    }

    pub(crate) fn events(self) -> &'static EventPool {
        &self.0.get().events
    }

    /// Called once a stream has been made, by when the driver has set the device up.
    pub(crate) fn note_use(self) {
        if self.0.ty.has_driver() {
            self.0.used.call_once(process::watch_exit);
        }
    }

    /// For a device whose streams are all idle.
    pub(crate) fn empty_pools(self) {
        self.0.streams.empty();
        self.0.cross_waits.forget_awaited();
        event_pool::trim(self);
    }

    #[inline]
    pub(crate) fn cross_waits(self) -> &'static CrossWaits {
        &self.0.get().cross_waits
    }

    pub(crate) fn active_blocking(self) -> &'static ActiveBlocking {
        &self.0.get().active_blocking
    }

    pub(crate) fn require(self, needed: Capabilities) -> Result<()> {
        let missing = needed - self.capabilities();
        if missing.is_empty() { Ok(()) } else { Err(Error::unsupported(missing)) }
    }

    #[inline]
    pub(crate) fn fault(self) -> Option<Error> {
        // Acquire and Release: only for the order that `Turn::begin` needs.
        if self.0.faulted.load(Ordering::Acquire) { self.known_fault() } else { None }
    }

    #[cold]
    fn known_fault(self) -> Option<Error> {
        self.0.fault.lock().clone()
    }

    /// Forgets the default stream's failure and a simulated fault, for a device that is known to be
    /// idle. A driver's fault is for good, and so is what any fault has done to versions.
    pub(crate) fn start_over(self) {
        if let Some(fault) = self.fault().filter(|_| !self.0.ty.has_driver()) {
            let streams = self.0.ty.roster().all();
            for listed in streams.iter().filter(|listed| listed.life.track().device() == self) {
                listed.life.fail_unfinished(fault.clone());
            }
            [&self.0.faulted, &self.0.still]
                .iter()
                .for_each(|flag| flag.store(false, Ordering::Release));
            *self.0.fault.lock() = None;
        }
        if !self.0.ty.has_driver() {
            self.0.cross_waits.start_over();
        }
        self.0.default_stream.get().into_iter().for_each(Stream::start_over);
    }

    /// After a fault: whether the host work that it caught running has returned. Until then the
    /// device's work has not ended, whatever the driver says.
    pub(crate) fn is_still(self) -> bool {
        let running = |listed: &Listed| {
            listed.life.track().device() == self && listed.life.is_running_host_work()
        };
        // Acquire and Release: that work's effects reach whoever is told that it has ended.
        if !self.0.still.load(Ordering::Acquire) && self.0.ty.roster().all().iter().any(running) {
            return false;
        }
        self.0.still.store(true, Ordering::Release);
        true
    }

    /// Passes a host wait's outcome on; a fault, only once the device is still.
    pub(crate) fn after_wait(self, outcome: Result<()>) -> Result<()> {
        if matches!(outcome, Err(Error::DeviceFault(_))) && self.fault().is_some() {
            let backoff = Backoff::sleeping();
            while !self.is_still() && backoff.pause(None) {}
        }
        outcome
    }

    /// After a fault: whether no host code will run in stream order again. The driver still runs
    /// `add_callback`'s callbacks, to tell them of the fault.
    pub(crate) fn host_work_has_stopped(self) -> bool {
        self.callbacks_in_driver().is_zero() && self.is_still()
    }

    /// Does nothing on a healthy device.
    pub(crate) fn wait_until_host_work_has_stopped(self) {
        let backoff = Backoff::sleeping();
        while self.fault().is_some() && !self.host_work_has_stopped() && backoff.pause(None) {}
    }

    pub(crate) fn callbacks_in_driver(self) -> &'static Outstanding {
        &self.0.get().callbacks_in_driver
    }

    pub(crate) fn late_callbacks(self) -> &'static Outstanding {
        &self.0.get().late_callbacks
    }

    /// Passes a backend's answer on. The first fault is kept, and stands in for all later ones.
    #[inline(always)]
    pub(crate) fn note<T>(self, answer: Result<T>) -> Result<T> {
        match answer {
            Ok(value) => Ok(value),
            Err(error) => Err(self.note_error(error)),
        }
    }

    #[cold]
    fn note_error(self, error: Error) -> Error {
        match error {
            Error::DeviceFault(_) => {
                let first = self.0.fault.lock().get_or_insert(error).clone();
                self.0.faulted.store(true, Ordering::Release);
                first
            }
            _ => error,
        }
    }

    /// Makes a backend call about this device, unless it is known to have faulted.
    #[inline(always)]
    pub(crate) fn call<T>(self, call: impl FnOnce(&dyn Table) -> Result<T>) -> Result<T> {
        match self.fault() {
            Some(fault) => Err(fault),
            None => self.note(call(self.table())),
        }
    }

    /// As [`call`](Self::call), with this device current.
    #[inline(never)]
    pub(crate) fn while_current<T>(self, call: impl FnOnce(&dyn Table) -> Result<T>) -> Result<T> {
        self.call(|table| {
            let _current = self.make_current()?;
            call(table)
        })
    }

    /// Makes this device current for one of core's own calls, unseen by users' guards.
    pub(crate) fn make_current(self) -> Result<Current> {
        let saved = self.table().exchange_device(self.index())?;
        Ok(Current { device: self, saved, _thread: PhantomData })
    }
}

/// A count of things that have not ended. Acquire and Release: their effects reach whoever finds none.
#[derive(Default)]
pub(crate) struct Outstanding(AtomicUsize);

impl Outstanding {
    /// Counts one more, until the result is dropped.
    pub(crate) fn add(&'static self) -> impl Send + 'static {
        struct Counted(&'static Outstanding);
        impl Drop for Counted {
            fn drop(&mut self) {
                self.0.0.fetch_sub(1, Ordering::Release);
            }
        }
        self.0.fetch_add(1, Ordering::Relaxed);
        Counted(self)
    }

    pub(crate) fn is_zero(&self) -> bool {
        self.0.load(Ordering::Acquire) == 0
    }
}

/// Restores the thread's device when dropped.
pub(crate) struct Current {
    device: Device,
    saved: SavedDevice,
    _thread: PhantomData<*const ()>,
}

impl Drop for Current {
    fn drop(&mut self) {
        // SAFETY: `saved` came from this backend, and `Current` cannot leave its thread.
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
