//! One version of an event, for good.

use std::hash::{Hash, Hasher};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, ptr};

use crate::backoff::Backoff;
use crate::device_type::Generation;
use crate::observe::{self, Task, TaskKind};
use crate::poller::{self, Action};
use crate::timeline::Timeline;
use crate::timer::Standby;
use crate::track::Position;
use crate::version::{Record, Version};
use crate::{Device, Error, Result, Status, StreamId, defer, host, report};

/// A fixed point in a stream's work, from [`Stream::mark`](crate::Stream::mark) or
/// [`Event::marker`](crate::Event::marker).
///
/// Unlike an event it cannot be re-recorded, so it can be cloned and handed to any thread. Once it,
/// or a later point on its stream, has been seen finished, asking costs no driver call. It can
/// be awaited on any executor.
///
/// ```
/// # use device_sync_core::*;
/// # let device = registry::register("doc", device_sync_cpu::Cpu::new())?.device(0)?;
/// let stream = Stream::new(device)?;
/// let gate = stream.hold()?;
/// let marker = stream.mark()?;
/// assert_eq!(marker.status()?, Status::Pending);
/// gate.open();
/// marker.wait()?;
/// assert!(marker.query()?);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct Marker {
    /// `None` for an event that was never recorded, which counts as finished.
    version: Option<Arc<Version>>,
    shortcut: Option<Shortcut>,
}

/// A copy of what shows a version to be finished. Of many markers, each version would be a cache miss.
#[derive(Clone, Copy)]
struct Shortcut {
    /// The version's, which keeps it alive.
    timeline: NonNull<Timeline>,
    position: Position,
    generation: Generation,
}

// SAFETY: it stands for a `&Timeline`.
unsafe impl Send for Shortcut {}
// SAFETY: as above.
unsafe impl Sync for Shortcut {}

impl Marker {
    pub(crate) fn new(version: Option<Arc<Version>>) -> Self {
        let shortcut = version.as_ref().and_then(|version| {
            let (timeline, position) = version.shortcut()?;
            Some(Shortcut {
                timeline: timeline.into(),
                position,
                generation: version.native().generation(),
            })
        });
        Self { version, shortcut }
    }

    #[inline]
    pub(crate) fn version(&self) -> Option<&Arc<Version>> {
        self.version.as_ref()
    }

    /// Its version, unless the fast path shows that to be finished.
    #[inline(always)]
    fn unfinished(&self) -> Option<&Arc<Version>> {
        let finished = self.shortcut.is_some_and(|Shortcut { timeline, position, generation }| {
            // SAFETY: the version holds it, and does not change while a marker shares it.
            let timeline = unsafe { timeline.as_ref() };
            timeline.has_finished(position)
                && generation == timeline.backend().generation()
                && !host::is_in_stream_order()
                && !observe::is_active()
        });
        self.version().filter(|_| !finished)
    }

    /// Whether the work has finished. Never blocks. A failure is an error here, as is not being
    /// able to ask; [`status`](Self::status) tells the two apart.
    #[inline]
    pub fn query(&self) -> Result<bool> {
        self.unfinished().map_or(Ok(true), |version| ask(version))
    }

    /// Pending, finished or failed. Never blocks. An error means that the driver could not be
    /// asked, and the work may still be running.
    #[inline]
    pub fn status(&self) -> Result<Status> {
        self.unfinished().map_or(Ok(Status::Finished), |version| version.told(version.status()))
    }

    /// Blocks until the work has ended, and returns its failure if it had one. Spins briefly,
    /// then sleeps.
    #[inline]
    pub fn wait(&self) -> Result<()> {
        self.unfinished().map_or(Ok(()), |version| version.synchronize())
    }

    /// As [`wait`](Self::wait), for at most `timeout`. Running out of time is [`Error::Timeout`],
    /// which says what the marker is stuck behind.
    pub fn wait_timeout(&self, timeout: Duration) -> Result<()> {
        let Some(version) = self.version() else { return Ok(()) };
        let finished =
            version.told(version.wait(Instant::now().checked_add(timeout)))?.into_result()?;
        if finished { Ok(()) } else { Err(report::timed_out(timeout, [self])) }
    }

    /// Blocks until one of `markers` has ended, and returns the index of the first that has, or
    /// its failure. They may be of any backends. `timeout` is a `Duration`, or `None` for no limit.
    pub fn wait_any(markers: &[Marker], timeout: impl Into<Option<Duration>>) -> Result<usize> {
        let timeout = timeout.into().unwrap_or(Duration::MAX);
        let (deadline, backoff) = (Instant::now().checked_add(timeout), Backoff::spinning());
        let first_ended = || {
            let answers = markers.iter().map(Self::query).enumerate();
            answers
                .filter_map(|(index, ended)| ended.map(|ended| ended.then_some(index)).transpose())
                .next()
        };
        if let Some(outcome) = first_ended() {
            return outcome;
        }
        // On each stream only the earliest, or one whose record raced with it, can end first.
        let mut earliest: Vec<&Marker> = markers.iter().collect();
        earliest.sort_by_key(|marker| (marker.stream_id(), marker.record().map(Record::position)));
        earliest.dedup_by(|later, kept| {
            let behind = |(later, kept): (&Record, &Record)| later.position() > kept.landed_by;
            later == kept
                || (later.stream_id() == kept.stream_id()
                    && later.record().zip(kept.record()).is_some_and(behind))
        });
        if earliest.is_empty() {
            return Err(Error::NoMarkers);
        }
        while backoff.pause(deadline) {
            let mut versions = earliest.iter().filter_map(|marker| marker.version());
            let changed = versions.any(|version| version.status() != Ok(Status::Pending));
            if let Some(outcome) = changed.then(first_ended).flatten() {
                return outcome;
            }
        }
        Err(report::timed_out(timeout, earliest))
    }

    /// Runs `callback` on a worker thread once the work has ended, and gives it what
    /// [`wait`](Self::wait) would return. Never blocks, and does not hold the stream.
    ///
    /// Once this has returned `Ok` the callback runs exactly once; on an error it is dropped unrun.
    /// It may block and may call the library. One stream's callbacks run one at a time, in stream
    /// order, and do not delay another's. A panic goes to the panic hook and no further.
    ///
    /// If the callback is given [`Error::Driver`], the work may still be running. To free a buffer,
    /// use [`Stream::keep_alive`](crate::Stream::keep_alive).
    #[track_caller]
    #[doc(alias = "AddCallback")]
    pub fn on_complete(&self, callback: impl FnOnce(Result<()>) + Send + 'static) -> Result<()> {
        let Some((version, record)) = self.version().zip(self.record()) else {
            host::refuse_in_stream_order()?;
            let _standby = Standby::new().map_err(Error::no_thread)?;
            defer(move || callback(Ok(())));
            return Ok(());
        };
        version.native().enter()?;
        let track = record.timeline.track();
        let (promise, task) =
            (track.callbacks().promise(), Task::queue(TaskKind::Callback(track.id())));
        // Kept only for observers: it would stand in the way of `Event`'s reuse and export.
        let observed = task.map(|task| (task, Arc::clone(version)));
        let hand_over = move |ended: Result<Status>| {
            promise.run(Box::new(move || {
                let _running =
                    observed.map(|(task, version)| (task.begin(), version.told(ended.clone())));
                callback(ended.and_then(Status::into_result).map(drop));
            }));
        };
        poller::watch(version, Action::Call(Box::new(hand_over))).map(drop)
    }

    /// The device that it was recorded on; `None` for the marker of a never-recorded event.
    pub fn device(&self) -> Option<Device> {
        Some(self.version()?.device())
    }

    /// The stream that it was recorded on; `None` for the marker of a never-recorded event.
    pub fn stream_id(&self) -> Option<StreamId> {
        Some(self.record()?.timeline.track().id())
    }

    pub(crate) fn record(&self) -> Option<&Record> {
        self.version()?.record()
    }

    fn address(&self) -> *const Version {
        self.version().map_or(ptr::null(), Arc::as_ptr)
    }
}

#[inline(never)]
fn ask(version: &Version) -> Result<bool> {
    version.query(version.device().table())
}

/// Markers are equal when they come from one record.
impl PartialEq for Marker {
    fn eq(&self, other: &Self) -> bool {
        self.address() == other.address()
    }
}

impl Eq for Marker {}

impl Hash for Marker {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.address().hash(state);
    }
}

impl UnwindSafe for Marker {}
impl RefUnwindSafe for Marker {}

impl fmt::Debug for Marker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (device, stream) = (self.device(), self.stream_id());
        f.debug_struct("Marker").field("device", &device).field("stream", &stream).finish()
    }
}
