//! The re-recordable event.

use std::fmt;
use std::panic::{Location, RefUnwindSafe, UnwindSafe};
use std::sync::atomic::{Ordering, fence};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crate::device::{
    Backend, Device, DeviceGuardImpl, DeviceType, Dispatch, Dyn, Error, NativeHandle, Result,
};
use crate::marker::Marker;
use crate::observe::{self, Observation};
use crate::progress::Version;
use crate::stream::Stream;
use crate::threading::sync::Mutex;
use crate::values::{Capabilities, EventFlags, IpcHandle, RecordSite};

/// A point in a stream's work that can be moved by recording it again, as c10's `Event`.
///
/// Each [`record`](Self::record) makes a new *version*. [`block`](Self::block) and
/// [`marker`](Self::marker) bind the version that is current at the call; [`query`](Self::query)
/// and [`synchronize`](Self::synchronize) speak of the newest. An event that was never recorded
/// counts as finished. Dropping one never waits.
///
/// ```
/// # use device_sync_core::*;
/// # let device = registry::register("doc", device_sync_cpu::Cpu::new())?.device(0)?;
/// let (producer, consumer) = (Stream::new(device)?, Stream::new(device)?);
/// let mut ready = Event::new(device.device_type());
/// for round in 1..=3 {
///     producer.enqueue(|| { /* fill a buffer */ })?;
///     ready.record(&producer)?;
///     ready.block(&consumer)?;
///     consumer.enqueue(|| { /* read it */ })?;
///     assert_eq!(ready.version(), round);
/// }
/// consumer.synchronize()?;
/// # Ok::<(), Error>(())
/// ```
///
/// # Shared events
///
/// Others can re-record an event that is interprocess, was imported, or has had its native handle
/// given out. Such an event keeps one native event, always asks the driver, even when it was never
/// recorded here, and has no [`Marker`]. On AMD's runtime, [`block`](Self::block) on a pending
/// interprocess event blocks the caller.
///
/// # Static dispatch
///
/// `Event<B>`, from [`new_in`](Self::new_in), calls the backend `B` directly and not through the
/// table, as c10's `InlineEvent` does. That saves a few nanoseconds of each driver call.
#[doc(alias = "InlineEvent", alias = "CUDAEvent", alias = "DeviceEvent")]
pub struct Event<B: Dispatch = Dyn> {
    ty: DeviceType,
    table: &'static B::Table,
    flags: EventFlags,
    /// The number of records since creation or `reset`. While it is 0, the record in `own` is
    /// stale.
    count: u64,
    /// Set once the event has a device.
    own: Option<Arc<Version>>,
    /// Set once the event is shared, and then used in place of `own`.
    shared: OnceLock<Arc<Version>>,
    /// `marker` and `export` both take `&self` and must not both succeed, so each holds this.
    share_lock: Mutex<()>,
}

impl Event {
    /// An untimed event. It gets its device, and its native event, at its first record.
    pub fn new(ty: DeviceType) -> Self {
        Self::with_flags(ty, EventFlags::empty())
    }

    /// As [`new`](Self::new). The flags are checked at the first record.
    pub fn with_flags(ty: DeviceType, flags: EventFlags) -> Self {
        Self::through(ty.table(), ty, flags)
    }

    /// An event that belongs to `device` and has its native event at once, as CuPy's does.
    pub fn on(device: Device, flags: EventFlags) -> Result<Self> {
        device.device_type().check_usable()?;
        let mut event = Self::with_flags(device.device_type(), flags);
        event.adopt(Version::pooled(device, flags)?);
        Ok(event)
    }

    pub(crate) fn from_native(native: NativeHandle, flags: EventFlags) -> Result<Self> {
        native.device().check_event_flags(flags)?;
        let mut event = Self::with_flags(native.device().device_type(), flags);
        event.shared = shared(Version::new(native, flags)).into();
        Ok(event)
    }

    /// Opens an event that another process has given out with [`ipc_handle`](Self::ipc_handle).
    ///
    /// That process must keep its event for as long as this one is used. Anything but 64 bytes that
    /// the device's driver accepts is [`Error::InvalidHandle`].
    pub fn from_ipc_handle(device: Device, handle: &[u8]) -> Result<Self> {
        device.device_type().check_usable()?;
        let handle = handle.try_into().map_err(|_| Error::InvalidHandle {
            problem: format!("an IPC handle has 64 bytes, and this has {}", handle.len()).into(),
        })?;
        device.require(Capabilities::IPC)?;
        let refused = |error| match error {
            Error::Driver(cause) => Error::InvalidHandle {
                problem: format!("not a live event of {device} in another process: {cause}").into(),
            },
            other => other,
        };
        let native = device.with_device_current(|table| {
            table.open_ipc_event(device.index(), handle).map_err(refused)
        })?;
        Self::from_native(NativeHandle::new(device, native), EventFlags::INTERPROCESS)
    }
}

impl<B: DeviceGuardImpl> Event<B> {
    /// As [`Event::new`], with [static dispatch](Self#static-dispatch).
    ///
    /// ```
    /// # use device_sync_core::*;
    /// # use device_sync_cpu::Cpu;
    /// # let ty = registry::register("doc", Cpu::new())?;
    /// let mut event: Event<Cpu> = Event::new_in(ty.downcast::<Cpu>()?);
    /// event.record(&Stream::new(ty.device(0)?)?)?;
    /// # Ok::<(), Error>(())
    /// ```
    pub fn new_in(backend: Backend<B>) -> Self {
        Self::with_flags_in(backend, EventFlags::empty())
    }

    /// As [`Event::with_flags`], with [static dispatch](Self#static-dispatch).
    pub fn with_flags_in(backend: Backend<B>, flags: EventFlags) -> Self {
        Self::through(backend.backend, backend.device_type(), flags)
    }

    /// The same event, with its versions, behind the dispatch table.
    pub fn into_dyn(self) -> Event {
        let Self { ty, flags, count, own, shared, share_lock, .. } = self;
        Event { ty, table: ty.table(), flags, count, own, shared, share_lock }
    }
}

impl<B: Dispatch> Event<B> {
    fn through(table: &'static B::Table, ty: DeviceType, flags: EventFlags) -> Self {
        let (shared, share_lock) = (OnceLock::new(), Mutex::new(()));
        Self { ty, table, flags, count: 0, own: None, shared, share_lock }
    }

    /// Makes a new version, which stands for all work now queued on `stream`.
    ///
    /// The stream must be of the event's device, once it has one. On an error the event is as it
    /// was.
    #[inline]
    #[track_caller]
    pub fn record(&mut self, stream: &Stream) -> Result<()> {
        let origin = RecordSite { number: self.count + 1, site: Location::caller() };
        let is_usual = |own: &&mut Version| {
            own.device() == stream.device()
                && own.native().is_current()
                && stream.0.is_usable()
                && !observe::is_active()
        };
        let own = self.own.as_mut().filter(|_| self.shared.get().is_none());
        match own.and_then(get_mut_if_unique).filter(is_usual) {
            Some(version) => stream.0.record_into(self.table, version, origin)?,
            None => self.record_slow(stream, origin)?,
        }
        self.count += 1;
        Ok(())
    }

    #[inline(never)]
    fn record_slow(&mut self, stream: &Stream, origin: RecordSite) -> Result<()> {
        stream.check_usable()?;
        self.check_usable()?;
        let device = stream.device();
        self.ty.expect(device.device_type())?;
        if let Some(expected) = self.device().filter(|&own| own != device) {
            return Err(Error::DeviceMismatch { expected, found: device });
        }
        let slot = match self.shared.get_mut() {
            Some(shared) => {
                self.own = None;
                Some(shared)
            }
            None => self.own.as_mut(),
        };
        let old = slot.as_ref().filter(|_| observe::is_active()).and_then(|it| it.point_id());
        match slot.and_then(get_mut_if_unique) {
            Some(version) => {
                stream.0.record_into(self.table, version, origin)?;
                observe::report(|| Some(Observation::Forgotten { point: old? }));
            }
            None => self.record_into_new_version(stream, origin)?,
        }
        if let Some(version) = self.slot() {
            stream.report_record(version, old.filter(|_| self.count > 0), origin.site);
        }
        Ok(())
    }

    /// Makes the first record, or one while a marker holds the last version.
    fn record_into_new_version(&mut self, stream: &Stream, origin: RecordSite) -> Result<()> {
        let mut version = Version::pooled(stream.device(), self.flags)?;
        stream.0.record_into(self.table, &mut version, origin)?;
        self.adopt(version);
        Ok(())
    }

    fn adopt(&mut self, version: Version) {
        if self.flags.contains(EventFlags::INTERPROCESS) {
            self.shared = shared(version).into();
        } else {
            self.own = Some(Arc::new(version));
        }
    }

    /// Records only if the event has not been recorded since its creation or
    /// [`reset`](Self::reset).
    #[doc(alias = "recordOnce")]
    #[track_caller]
    pub fn record_once(&mut self, stream: &Stream) -> Result<()> {
        if self.was_marked_for_recording() {
            stream.check_usable().and(self.check_usable())
        } else {
            self.record(stream)
        }
    }

    /// Goes back to version 0, never recorded. The event keeps its device and flags, and earlier
    /// waits and markers keep their versions.
    pub fn reset(&mut self) {
        self.count = 0;
    }

    /// Makes later work on `stream` wait for the current version. See [`Stream::wait`].
    #[inline]
    #[track_caller]
    #[doc(alias = "wait_event")]
    pub fn block(&self, stream: &Stream) -> Result<()> {
        match self.current() {
            Some(version)
                if self.is_cached_finished() && stream.can_skip_finished_wait(version) =>
            {
                Ok(())
            }
            Some(version) => stream.wait_version(self.table, version),
            None => {
                self.check_usable()?;
                stream.wait_for_nothing()
            }
        }
    }

    /// Whether the newest version has finished. Never blocks; a failed version is an error.
    #[inline]
    #[doc(alias = "done")]
    pub fn query(&self) -> Result<bool> {
        if self.is_cached_finished() {
            return Ok(true);
        }
        self.current().map_or_else(|| self.check_usable().map(|()| true), |it| it.query(self.table))
    }

    /// Blocks until the newest version has ended, and returns its failure if it had one.
    #[inline]
    pub fn synchronize(&self) -> Result<()> {
        if self.is_cached_finished() {
            return Ok(());
        }
        self.current().map_or_else(|| self.check_usable(), |version| version.synchronize())
    }

    /// The current version, for good. Fails for a [shared](Self#shared-events) event.
    pub fn marker(&self) -> Result<Marker> {
        self.check_usable()?;
        let _lock = self.share_lock.lock();
        if self.shared.get().is_some() || self.flags.contains(EventFlags::INTERPROCESS) {
            return Err(Error::SharedEvent);
        }
        Ok(Marker::new(self.current().cloned()))
    }

    /// The time from this event to `end`. Never blocks. Fails as [`elapsed_ms`](Self::elapsed_ms)
    /// does, and with [`Error::NegativeElapsed`] if `end` came first.
    #[doc(alias = "elapsedTime")]
    pub fn elapsed_time(&self, end: &Self) -> Result<Duration> {
        let ms = self.elapsed_ms(end)?;
        Duration::try_from_secs_f64(ms / 1e3).map_err(|_| Error::NegativeElapsed { ms })
    }

    /// Milliseconds from this event to `end`, negative if `end` came first. Never blocks.
    ///
    /// Both must be timed ([`Error::NotTimed`]), recorded ([`Error::NotRecorded`]), of one device
    /// ([`Error::DeviceMismatch`]) and finished ([`Error::NotFinished`]), checked in that order.
    #[doc(alias = "get_elapsed_time")]
    pub fn elapsed_ms(&self, end: &Self) -> Result<f64> {
        self.check_usable()?;
        if !(self.flags & end.flags).contains(EventFlags::TIMING) {
            return Err(Error::NotTimed);
        }
        let (start, end) = self.current().zip(end.current()).ok_or(Error::NotRecorded)?;
        let device = start.device();
        if device != end.device() {
            return Err(Error::DeviceMismatch { expected: device, found: end.device() });
        }
        if !(start.query(self.table)? && end.query(self.table)?) {
            return Err(Error::NotFinished);
        }
        device.call(|table| table.elapsed_ms(start.native(), end.native()))
    }

    /// The 64 bytes by which another process [opens](Event::from_ipc_handle) this event. They are
    /// the driver's own, with nothing added.
    ///
    /// The event must have [`EventFlags::INTERPROCESS`] and a device.
    pub fn ipc_handle(&self) -> Result<IpcHandle> {
        if !self.flags.contains(EventFlags::INTERPROCESS) {
            let problem = "only an event made with INTERPROCESS has an IPC handle";
            return Err(Error::InvalidFlags { flags: self.flags, problem });
        }
        let native = self.export()?;
        native.device().with_device_current(|table| table.ipc_handle(native))
    }

    /// How often it has been recorded since its creation or [`reset`](Self::reset).
    pub fn version(&self) -> u64 {
        self.count
    }

    /// Whether [`version`](Self::version) is above 0.
    pub fn was_marked_for_recording(&self) -> bool {
        self.count > 0
    }

    /// The flags that it was made with.
    pub fn flags(&self) -> EventFlags {
        self.flags
    }

    /// Its backend.
    pub fn device_type(&self) -> DeviceType {
        self.ty
    }

    /// Its device, from [`on`](Self::on) or its first record.
    #[inline]
    pub fn device(&self) -> Option<Device> {
        self.slot().map(|version| version.device())
    }

    /// Makes the event a shared one, and returns its one native event.
    pub(crate) fn export(&self) -> Result<&NativeHandle> {
        self.check_usable()?;
        if let Some(version) = self.shared.get() {
            return Ok(version.native());
        }
        let own = self.own.as_ref().ok_or(Error::Unbound)?;
        // An unrecorded event must look unrecorded to the driver too, and a pooled one may carry an
        // old record.
        let fresh = match self.count {
            0 => Some(Version::new(own.device().create_event(self.flags)?, self.flags)),
            _ => None,
        };
        let fresh = fresh.map(shared);
        // The poller may hold the version for a moment after the last marker has gone.
        if let Some(record) = own.record() {
            record.timeline.stream().watches().wait_for_poller();
        }
        let _lock = self.share_lock.lock();
        if fresh.is_none() && self.shared.get().is_none() && Arc::strong_count(own) > 1 {
            return Err(Error::MarkerAlive);
        }
        let version = fresh.as_ref().unwrap_or(own);
        version.share();
        Ok(self.shared.get_or_init(|| Arc::clone(version)).native())
    }

    #[inline]
    fn check_usable(&self) -> Result<()> {
        self.slot()
            .map_or_else(|| self.ty.check_usable(), |version| version.native().check_usable())
    }

    /// After a `reset` this may speak of the last version, which gives the same answer.
    #[inline(always)]
    fn is_cached_finished(&self) -> bool {
        self.shared.get().is_none() && self.own.as_ref().is_some_and(|own| own.is_cached_finished())
    }

    #[inline]
    fn slot(&self) -> Option<&Arc<Version>> {
        self.shared.get().or(self.own.as_ref())
    }

    /// The version to wait for. It is `None` for an event that was never recorded.
    #[inline]
    fn current(&self) -> Option<&Arc<Version>> {
        self.shared.get().or(self.own.as_ref().filter(|_| self.count > 0))
    }
}

/// As `Arc::get_mut`, without its locked instruction, which would put `record` more than a fifth
/// above the driver's cost. Use it only on an event's own versions.
#[inline]
fn get_mut_if_unique(version: &mut Arc<Version>) -> Option<&mut Version> {
    // ThreadSanitizer does not see fences, and would report a race. `Arc` makes the same exception.
    if cfg!(device_sync_tsan) {
        return Arc::get_mut(version);
    }
    (Arc::strong_count(version) == 1).then(|| {
        // Acquire: pairs with the drop of the last other reference.
        fence(Ordering::Acquire);
        // SAFETY: there is no other strong reference. There is no weak one either, because only
        // `Timeline::offer_for_query_ahead` makes those, and only to versions from `Stream::mark`.
        unsafe { &mut *Arc::as_ptr(version).cast_mut() }
    })
}

fn shared(version: Version) -> Arc<Version> {
    version.share();
    Arc::new(version)
}

impl<B: Dispatch> UnwindSafe for Event<B> {}
impl<B: Dispatch> RefUnwindSafe for Event<B> {}

impl<B: Dispatch> fmt::Debug for Event<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event")
            .field("device_type", &self.ty)
            .field("device", &self.device())
            .field("flags", &self.flags)
            .field("version", &self.count)
            .finish()
    }
}
