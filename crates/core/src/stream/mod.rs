//! An ordered queue of work on one device.

mod builder;
mod device_wait;
mod host_work;
mod implied;
mod pool;
mod retire;
mod roster;
mod scope;
pub(crate) mod scratch;
mod wait;

use std::borrow::Cow;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::hint::cold_path;
use std::panic::{Location, RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

pub use builder::StreamBuilder;
pub(crate) use implied::ActiveBlocking;
pub(crate) use pool::StreamPool;
pub(crate) use roster::{Listed, Roster};
pub use scope::Scoped;

use crate::backend::{Progress, RecordOutcome, StreamKind, StreamOptions};
use crate::backoff::Backoff;
use crate::fence::Blocker;
use crate::native::Native;
use crate::notes::{Origin, Site};
use crate::observe::{self, Observation, Question, Signal};
use crate::sync::{AtomicBool, Mutex, Ordering, thread};
use crate::table::Table;
use crate::timeline::{Life, Point, Timeline};
use crate::track::{Position, Track};
use crate::version::Version;
use crate::{Capabilities, Device, Error, EventFlags, Gate, Marker, Priority, Result, StreamId};

/// A queue of work that runs in order on one device, while the host goes on.
///
/// Clones name the same stream. Every method uses the stream's own device, whichever is current,
/// and leaves the thread as it was. Dropping the last handle neither waits nor cancels anything:
/// the native stream is destroyed once it is idle.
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
pub struct Stream(Arc<retire::Retiring>);

/// Everything about a stream but what happens when its last handle goes.
struct Inner {
    native: Native,
    track: Arc<Track>,
    kind: StreamKind,
    /// The only thread that may use a per-thread stream.
    home: Option<thread::ThreadId>,
    /// Whether the native stream is certain to live as long as this.
    kept_alive: bool,
    /// The stream's life until `clear_error`, which most streams never call. Needs no lock.
    first_life: Life,
    revived: AtomicBool,
    life: Mutex<Life>,
}

impl Stream {
    /// A new, non-blocking stream of normal priority. It shares its native stream with no other.
    #[doc(alias = "getNewStream")]
    pub fn new(device: Device) -> Result<Self> {
        Self::builder(device).build()
    }

    /// Starts a stream with a name, a priority or the blocking flag.
    pub fn builder(device: Device) -> StreamBuilder {
        StreamBuilder::new(device)
    }

    pub(crate) fn create(device: Device, options: StreamOptions) -> Result<Self> {
        device.device_type().enter()?;
        if options.priority.level() != 0 {
            device.require(Capabilities::PRIORITIES)?;
        }
        let native = device.while_current(|table| table.create_stream(device.index(), &options))?;
        let native = Native::with_lifetime(device, native, options.kind == StreamKind::Default);
        Ok(Self::from_native(native, options, true))
    }

    /// `keeps_alive` is as in [`StreamImport`](crate::backend::StreamImport).
    pub(crate) fn from_native(native: Native, options: StreamOptions, keeps_alive: bool) -> Self {
        native.device().note_use();
        let kind = options.kind;
        let track = Arc::new(Track::new(
            native.device(),
            options,
            keeps_alive && kind != StreamKind::PerThread,
        ));
        let life = Life::new(Arc::clone(&track), 0);
        let inner = Inner {
            native,
            track,
            kind,
            home: (kind == StreamKind::PerThread).then(|| thread::current().id()),
            kept_alive: keeps_alive,
            first_life: life.clone(),
            revived: AtomicBool::new(false),
            life: Mutex::new(life),
        };
        let stream = Self(Arc::new(retire::Retiring::new(inner)));
        stream.device().device_type().roster().list(&stream, &stream.0.first_life);
        stream
    }

    /// Its number, which is never used again.
    pub fn id(&self) -> StreamId {
        self.0.track.id()
    }

    /// Its device.
    #[inline]
    pub fn device(&self) -> Device {
        self.0.native.device()
    }

    /// The name that it was built with.
    pub fn name(&self) -> Option<&str> {
        self.0.track.options().name.as_deref()
    }

    /// The priority that it was built with.
    pub fn priority(&self) -> Priority {
        self.0.track.options().priority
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
        self.enter()?;
        let question = self.question();
        let (life, position) = (self.0.life(), self.0.track.tick());
        match self.0.query() {
            Ok(Progress::Done) => question.answer(self.0.drained(&life, position)).map(|()| true),
            Err(Error::DeviceFault(_)) if !self.device().is_still() => Ok(false),
            Ok(Progress::Pending) => Ok(false),
            Err(error) => question.answer(Err(error)).map(|()| false),
        }
    }

    /// Blocks until the work queued so far has ended, and returns the stream's error if it has one.
    ///
    /// Spins briefly, then sleeps. A [blocking](StreamBuilder::blocking) stream uses the driver's
    /// own wait, which on CUDA spins throughout.
    #[track_caller]
    pub fn synchronize(&self) -> Result<()> {
        self.enter()?;
        self.question().answer(self.device().after_wait(self.drain()))
    }

    #[inline]
    fn question(&self) -> Question {
        Question::ask(|point| Observation::StreamAsked { stream: self, point })
    }

    #[track_caller]
    fn drain(&self) -> Result<()> {
        let sleeps = self.device().capabilities().contains(Capabilities::SLEEPING_WAIT);
        // A mark on a blocking stream would also wait for the default stream's later work.
        if sleeps || (self.is_blocking() && !self.is_default()) {
            self.0.refuse_capture()?;
            let (life, position) = (self.0.life(), self.0.track.tick());
            self.0.call(|table, stream| table.synchronize_stream(stream))?;
            return self.0.drained(&life, position);
        }
        // A short wait asks about the stream, which spares the device a record. A long one must not:
        // other threads may keep the stream busy.
        let brief = Backoff::spinning();
        while !observe::unobserved(|| self.query())? {
            if !brief.spin() {
                return self.0.mark(Origin::first())?.wait_asleep();
            }
        }
        Ok(())
    }

    /// Revives a stream that a panic in host work has failed. Its earlier versions stay failed.
    ///
    /// A healthy stream is left alone. A failed one must be idle, or this is [`Error::StreamBusy`].
    /// A device fault cannot be cleared, and is returned.
    pub fn clear_error(&self) -> Result<()> {
        self.enter()?;
        let (life, position) = (self.0.life(), self.0.track.tick());
        let progress = self.0.query()?;
        if life.failure_before(position).is_none() {
            return Ok(());
        }
        if progress == Progress::Pending {
            return Err(Error::StreamBusy { stream: self.id() });
        }
        self.revive(&life, position);
        Ok(())
    }

    /// Ends any failure, for a stream that is known to be idle.
    pub(crate) fn start_over(&self) {
        let life = self.0.life();
        if life.failure_before(Position::MAX).is_some() {
            self.revive(&life, self.0.track.tick());
        }
    }

    /// The stream was idle after `position` was taken.
    fn revive(&self, life: &Life, position: Position) {
        let mut current = self.0.life.lock();
        if Arc::ptr_eq(&current, life) {
            *current = Life::new(Arc::clone(&self.0.track), position);
            self.device().device_type().roster().list(self, &current);
            // Release: pairs with `life`, though the lock is what hands the timeline over.
            self.0.revived.store(true, Ordering::Release);
        }
    }

    /// Whether anyone is capturing the stream into a graph. While they are, records and waits work,
    /// and whatever involves the host is [`Error::Capturing`].
    pub fn is_capturing(&self) -> Result<bool> {
        self.enter()?;
        self.0.is_capturing()
    }

    /// A marker for all work queued so far.
    #[track_caller]
    pub fn mark(&self) -> Result<Marker> {
        self.enter()?;
        self.mark_at(Origin::first())
    }

    fn mark_at(&self, origin: Origin) -> Result<Marker> {
        let version = self.0.mark(origin)?;
        self.report_record(&version, origin.site);
        Ok(Marker::new(Some(version)))
    }

    #[inline]
    pub(crate) fn report_record(&self, version: &Version, site: Site) {
        observe::report(|| {
            Some(Observation::Recorded { stream: self, point: version.point_id()?, site })
        });
    }

    /// Holds all later work until the returned gate is opened or dropped. Returns at once, unless
    /// another thread [waits for a GPU](Device::synchronize).
    ///
    /// Needs [`Capabilities::GATES`]. See [`Gate`] for the driver calls that stall behind one.
    #[track_caller]
    pub fn hold(&self) -> Result<Gate> {
        self.enter()?;
        self.0.refuse_capture()?;
        self.shut_gate(Some(Location::caller()))
    }

    fn shut_gate(&self, site: Option<Site>) -> Result<Gate> {
        let device = self.device();
        device.require(Capabilities::GATES)?;
        let (blocker, _operation) = (Blocker::new(device.device_type()), self.0.begin_operation());
        let native = device.while_current(|table| table.hold(&self.0.native))?;
        let signal = site.and_then(|site| {
            let signal = Signal::new()?;
            observe::report(|| {
                Some(Observation::Held { stream: self, point: signal.point(), site })
            });
            Some(signal)
        });
        Ok(Gate::new(native, Arc::clone(&self.0.track), site, signal, blocker))
    }

    /// The check that every use of the stream starts with.
    #[inline]
    pub(crate) fn enter(&self) -> Result<()> {
        if self.is_ready() { Ok(()) } else { self.enter_with_care() }
    }

    /// Whether `enter` is sure to pass.
    #[inline]
    pub(crate) fn is_ready(&self) -> bool {
        self.0.native.is_ready() && self.0.home.is_none()
    }

    #[cold]
    fn enter_with_care(&self) -> Result<()> {
        self.0.native.enter()?;
        match self.0.home {
            Some(home) if home != thread::current().id() => {
                Err(Error::WrongThread { stream: self.id() })
            }
            _ => Ok(()),
        }
    }

    #[inline]
    pub(crate) fn native(&self) -> &Native {
        &self.0.native
    }

    /// `table` is that of this stream's backend.
    #[inline]
    pub(crate) fn record_into<T: Table + ?Sized>(
        &self,
        table: &T,
        version: &mut Version,
        origin: Origin,
    ) -> Result<()> {
        self.0.record_into(table, version, origin)
    }
}

impl Inner {
    #[inline(always)]
    fn life(&self) -> Cow<'_, Life> {
        if self.revived.load(Ordering::Acquire) {
            Cow::Owned(self.later_life())
        } else {
            Cow::Borrowed(&self.first_life)
        }
    }

    #[cold]
    fn later_life(&self) -> Life {
        self.life.lock().clone()
    }

    /// Makes a backend call on this stream. Only a handle that is not explicit needs its device.
    #[inline(always)]
    fn call<T>(&self, call: impl FnOnce(&dyn Table, &Native) -> Result<T>) -> Result<T> {
        let device = self.native.device();
        if self.is_explicit() {
            device.call(|table| call(table, &self.native))
        } else {
            device.while_current(|table| call(table, &self.native))
        }
    }

    /// Whether its native handle means this stream on any thread, whichever device is current.
    #[inline]
    fn is_explicit(&self) -> bool {
        matches!(self.kind, StreamKind::NonBlocking | StreamKind::Blocking)
    }

    #[inline(always)]
    fn is_capturing(&self) -> Result<bool> {
        let possible = self.native.device().capabilities().contains(Capabilities::CAPTURE);
        Ok(possible && self.call(|table, stream| table.is_capturing(stream))?)
    }

    /// For calls that have no meaning in a graph, and that the driver would answer by ruining it.
    #[inline]
    fn refuse_capture(&self) -> Result<()> {
        if self.is_capturing()? { Err(Error::Capturing) } else { Ok(()) }
    }

    fn query(&self) -> Result<Progress> {
        self.refuse_capture()?;
        self.call(|table, stream| table.query_stream(stream))
    }

    /// The stream's error, given that it was found idle after `position` was taken.
    fn drained(&self, life: &Timeline, position: Position) -> Result<()> {
        if self.kind == StreamKind::NonBlocking {
            return life.settle(position).into_result().map(drop);
        }
        // Another thread's record may not have reached the driver yet, and here it also stands for
        // work on other streams, of which this one's idleness says nothing. So nothing is settled.
        life.failure_before(position).map_or(Ok(()), Err)
    }

    /// The driver's record.
    #[inline(always)]
    fn record<T: Table + ?Sized>(&self, table: &T, event: &Native) -> Result<RecordOutcome> {
        if self.kind == StreamKind::Default {
            // Never captured itself, but a record on it would ruin a blocking stream's capture.
            self.refuse_capture()?;
        }
        self.call(|_, stream| table.record_event(event, stream))
    }

    #[inline]
    fn record_into<T: Table + ?Sized>(
        &self,
        table: &T,
        version: &mut Version,
        origin: Origin,
    ) -> Result<()> {
        if self.revived.load(Ordering::Acquire) {
            cold_path();
            return self.record_in(&self.later_life(), table, version, origin);
        }
        self.record_in(&self.first_life, table, version, origin)
    }

    #[inline(always)]
    fn record_in<T: Table + ?Sized>(
        &self,
        life: &Life,
        table: &T,
        version: &mut Version,
        origin: Origin,
    ) -> Result<()> {
        let _operation = self.begin_operation();
        let point = life.point(self.track.tick());
        if self.record(table, version.native())?.captured {
            version.set_record(life, Point::CAPTURED, origin);
        } else {
            version.set_record(life, point, origin);
            self.track.notes().recorded(point.position, origin);
        }
        Ok(())
    }

    fn mark(&self, origin: Origin) -> Result<Arc<Version>> {
        let device = self.native.device();
        let mut version = Version::pooled(device, EventFlags::empty())?;
        self.record_into(device.table(), &mut version, origin)?;
        let version = Arc::new(version);
        // Where the backend announces its events, a question is cheap and must be the user's own.
        let polled = !device.capabilities().contains(Capabilities::NOTIFY);
        if let Some(record) = version.record().filter(|_| polled && !version.is_captured()) {
            record.timeline.offer_lookout(&version, record.position());
        }
        Ok(version)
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
        self.0.track.fmt(f)
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stream({self})")
    }
}
