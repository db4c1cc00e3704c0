//! [`Stream`], and everything that queues work on one.
//!
//! # Invariants
//!
//! - A record takes its position before the driver is called, and no lock is held across that call.
//! - A call that would ruin a graph capture is refused before it reaches the driver.
//! - No native stream is destroyed, and no user's value is dropped, before `release` has shown that
//!   the work which may use it has ended.
//!
//! # Terms
//!
//! - A handle is *explicit* if it means the same stream on any thread and with any device current.
//!   The default stream's and a per-thread stream's handles are not.
//! - A *blocking* stream and its device's default stream wait for each other. Those waits are
//!   *implied*.
//! - An *identity* is a backend's number for a native stream, by which an import finds its `Stream`.
//! - A *claim* is what one import keeps alive. The clones of that import's result share it.

mod builder;
mod capture;
mod capture_lock;
mod claim;
mod deferred_drop;
mod device_streams;
mod device_wait;
mod enqueue;
mod gate;
mod host_wait;
mod identities;
mod implied_waits;
mod import;
mod inner;
mod release;
pub(crate) mod scratch_event;
mod uses;
mod wait;

use std::ffi::c_void;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::mem::ManuallyDrop;
use std::panic::{Location, RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, Weak};

pub use builder::StreamBuilder;
pub use capture::{Capture, Edge};
use claim::Claim;
pub(crate) use deferred_drop::DeferredDrop;
pub(crate) use device_streams::DeviceStreams;
pub use gate::Gate;
pub(crate) use identities::Identities;
use identities::Identity;
use inner::StreamInner;
use release::GatedWait;
pub(crate) use release::{CrossWaits, ReleasePoint};
pub use uses::{StreamExtension, UseGuard};
use wait::log_implied_wait;

use crate::device::{Device, Error, NativeHandle, Result};
use crate::marker::Marker;
use crate::observe::{self, Observation, PointId, QuerySpan};
use crate::progress::{TimelineOwner, Version};
use crate::threading::sync::Ordering;
use crate::values::{
    Capabilities, Position, Priority, Progress, RecordSite, Site, StreamId, StreamKind,
    StreamOptions,
};

/// A queue of work that runs in order on one device, while the host goes on.
///
/// Clones name the same stream, and so do imports of its native handle. Every method uses the
/// stream's own device, whichever is current, and leaves the thread as it was. Dropping the last
/// handle neither waits nor cancels anything: the native stream is destroyed once it is idle.
///
/// ```
/// # use device_sync_core::*;
/// # let device = registry::register("doc", device_sync_cpu::Cpu::new())?.device(0)?;
/// let (sender, receiver) = std::sync::mpsc::channel();
/// let (first, second) = (Stream::new(device)?, Stream::new(device)?);
/// let early = sender.clone();
/// first.enqueue(move || early.send("first").unwrap())?;
/// second.wait_stream(&first)?;
/// second.enqueue(move || sender.send("second").unwrap())?;
/// second.synchronize()?;
/// assert_eq!(receiver.try_iter().collect::<Vec<_>>(), ["first", "second"]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
#[doc(alias = "CUDAStream")]
pub struct Stream(pub(crate) Arc<DeferredDrop>, Option<Arc<Claim>>);

impl Stream {
    /// A new, non-blocking stream of normal priority. It shares its native stream with no other.
    #[doc(alias = "getNewStream")]
    pub fn new(device: Device) -> Result<Self> {
        Self::builder(device).build()
    }

    /// Starts a stream with a name, a priority or the blocking flag.
    pub fn builder(device: Device) -> StreamBuilder {
        StreamBuilder { device, options: StreamOptions::default() }
    }

    pub(crate) fn create(device: Device, options: StreamOptions) -> Result<Self> {
        device.device_type().check_usable()?;
        if options.priority.level() != 0 {
            device.require(Capabilities::PRIORITIES)?;
        }
        let native =
            device.with_device_current(|table| table.create_stream(device.index(), &options))?;
        let native =
            NativeHandle::with_lifetime(device, native, options.kind == StreamKind::Default);
        let identity = match options.kind {
            StreamKind::Default => None,
            kind => Identity::of(&native, kind)?,
        };
        let stream = Self::from_native(native, options, None);
        if let Some(identity) = identity {
            device.identities().insert(identity, &stream);
        }
        Ok(stream)
    }

    pub(crate) fn without_claim(shared: Arc<DeferredDrop>) -> Self {
        Self(shared, None)
    }

    /// `import` is `None` for a stream that core has created, and else whether `native` keeps it
    /// alive.
    fn from_native(native: NativeHandle, options: StreamOptions, import: Option<bool>) -> Self {
        native.device().register_exit_handler();
        let stream = Self::without_claim(Arc::new_cyclic(|this: &Weak<DeferredDrop>| {
            let probe = import.unwrap_or(true).then(|| this.clone() as _);
            DeferredDrop(ManuallyDrop::new(StreamInner::new(
                native,
                options,
                probe,
                import.is_some(),
            )))
        }));
        stream.device().device_type().streams().insert(&stream.0.initial_timeline);
        stream
    }

    /// Its number, which is never used again.
    pub fn id(&self) -> StreamId {
        self.0.state.id
    }

    /// Its device.
    #[inline]
    pub fn device(&self) -> Device {
        self.0.native.device()
    }

    /// The name that it was built with.
    pub fn name(&self) -> Option<&str> {
        self.0.state.name()
    }

    /// The priority that it was built with. See also [`priority_level`](Self::priority_level).
    pub fn priority(&self) -> Priority {
        self.0.state.priority
    }

    /// The [level](Priority::Level) that it really has, which lies in its device's
    /// [range](Device::priority_range). It is `None` if the backend does not tell.
    ///
    /// This asks the driver, so it is [`Error::Capturing`] while the stream is being captured.
    pub fn priority_level(&self) -> Result<Option<i32>> {
        self.check_usable()?;
        if !self.device().capabilities().contains(Capabilities::PRIORITIES) {
            return Ok(Some(0));
        }
        self.0.refuse_capture()?;
        if let Some(level) = self.0.call(|table, stream| table.stream_priority(stream))? {
            return Ok(Some(level));
        }
        let (asked, range) = (self.priority().level(), self.device().priority_range()?);
        Ok(range.map(|range| asked.clamp(*range.start(), *range.end())))
    }

    /// Whether it orders against the default stream, as the default stream itself does.
    pub fn is_blocking(&self) -> bool {
        self.0.kind != StreamKind::NonBlocking
    }

    /// Whether it is its device's default stream.
    #[inline]
    pub fn is_default(&self) -> bool {
        self.0.kind == StreamKind::Default
    }

    /// Whether all queued work has ended. Never blocks, and always asks the driver, since kernels
    /// reach a stream without us. A failed stream gives its error once it is idle.
    #[doc(alias = "done")]
    pub fn query(&self) -> Result<bool> {
        self.check_usable()?;
        let span = QuerySpan::ask(|point| Observation::StreamAsked { stream: self, point });
        let (timeline, position) = (self.0.timeline(), self.0.state.take_position());
        match self.0.query() {
            Ok(Progress::Done) => span.answer(self.0.mark_idle(&timeline, position)).map(|()| true),
            Err(Error::DeviceFault(_)) if !self.device().running_host_work_has_returned() => {
                Ok(false)
            }
            Ok(Progress::Pending) => Ok(false),
            Err(error) => span.answer(Err(error)).map(|()| false),
        }
    }

    /// Revives a stream that a panic in host work has failed. Its earlier versions stay failed.
    ///
    /// A healthy stream is left alone. A failed one must be idle, and no call may be queueing work
    /// that names data on it, or this is [`Error::StreamBusy`].
    /// A device fault cannot be cleared, and is returned.
    pub fn clear_error(&self) -> Result<()> {
        self.check_usable()?;
        let (timeline, position) = (self.0.timeline(), self.0.state.take_position());
        let progress = self.0.query()?;
        if timeline.failure_before(position).is_none() {
            return Ok(());
        }
        let clear = || {
            // The new timeline counts earlier uses as ended and makes no record for them, so the old
            // one must know that too.
            let _ = self.0.mark_idle(&timeline, position);
            self.replace_timeline(&timeline, position);
        };
        if progress == Progress::Pending || !self.0.open_uses.if_none(clear) {
            return Err(Error::StreamBusy { stream: self.id() });
        }
        Ok(())
    }

    /// Ends any failure, for a stream that is known to be idle.
    pub(crate) fn start_over(&self) {
        let timeline = self.0.timeline();
        if timeline.failure_before(Position::MAX).is_some() {
            self.replace_timeline(&timeline, self.0.state.take_position());
        }
    }

    /// Replaces the failed `timeline`, unless another thread has. The stream was idle after
    /// `position` was taken.
    fn replace_timeline(&self, timeline: &TimelineOwner, position: Position) {
        let mut current = self.0.current_timeline.lock();
        if Arc::ptr_eq(&current, timeline) {
            *current = TimelineOwner::new(Arc::clone(&self.0.state), position);
            current.device_type().streams().insert(&current);
            // Release pairs with the load in `StreamInner::timeline`.
            self.0.error_was_cleared.store(true, Ordering::Release);
        }
    }

    /// The runtime's own handle, such as a `CUstream`, a `hipStream_t` or a `cl_command_queue`. It
    /// is valid while any clone of this stream lives. On OpenCL and plugins, ask again for each
    /// launch.
    ///
    /// The CPU backend's and the simulator's streams have none, which is [`Error::NoNativeHandle`].
    #[doc(alias = "getStreamNativeHandle")]
    pub fn native_handle(&self) -> Result<*mut c_void> {
        self.check_usable()?;
        let handle = self.0.ask(|table, stream| table.stream_handle(stream))?;
        handle.ok_or_else(|| Error::NoNativeHandle { backend: self.device().device_type() })
    }

    /// Whether anyone is capturing the stream into a graph, this library or another. While they are,
    /// records and waits work, and whatever involves the host is [`Error::Capturing`].
    pub fn is_capturing(&self) -> Result<bool> {
        self.check_usable()?;
        self.0.is_capturing()
    }

    /// A marker for all work queued so far.
    #[track_caller]
    pub fn mark(&self) -> Result<Marker> {
        self.check_usable()?;
        let version = self.0.mark(RecordSite::first())?;
        self.report_record(&version, None, Location::caller());
        Ok(Marker::new(Some(version)))
    }

    #[inline]
    pub(crate) fn report_record(&self, version: &Version, replaces: Option<PointId>, site: Site) {
        observe::report(|| {
            Some(Observation::Recorded { stream: self, point: version.point_id()?, replaces, site })
        });
    }

    /// The check that every use of the stream starts with.
    #[inline]
    pub(crate) fn check_usable(&self) -> Result<()> {
        self.0.check_usable()
    }

    #[inline]
    pub(crate) fn native(&self) -> &NativeHandle {
        &self.0.native
    }
}

impl PartialEq for Stream {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Stream {}

impl Hash for Stream {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id().hash(state);
    }
}

impl UnwindSafe for Stream {}
impl RefUnwindSafe for Stream {}

impl fmt::Display for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.state.fmt(f)
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stream({self})")
    }
}
