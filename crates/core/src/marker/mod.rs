//! [`Marker`], the users' handle of one version, and its future.
//!
//! A marker and its clones hold one `Version`, and so may the `Event` that it came from. While a
//! marker holds a version it is never recorded again, so a marker names the same point for good.

mod future;
mod simulated;

use std::hash::{Hash, Hasher};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, ptr};

pub use future::MarkerFuture;

use crate::device::{Device, Error, Result, Status, lease_timer, refuse_in_host_fn};
use crate::diagnostics::timed_out;
use crate::observe::{TaskKind, TaskSpan};
use crate::progress::{Record, Version, WatchAction, defer};
use crate::threading::Backoff;
use crate::values::StreamId;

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
}

impl Marker {
    pub(crate) fn new(version: Option<Arc<Version>>) -> Self {
        Self { version }
    }

    #[inline]
    pub(crate) fn version(&self) -> Option<&Arc<Version>> {
        self.version.as_ref()
    }

    /// Its version, unless that is cached as finished.
    #[inline(always)]
    fn unfinished(&self) -> Option<&Arc<Version>> {
        self.version().filter(|version| !version.is_cached_finished())
    }

    /// Whether the work has finished. Never blocks. A failure is an error here, as is not being
    /// able to ask; [`status`](Self::status) tells the two apart.
    #[inline]
    pub fn query(&self) -> Result<bool> {
        self.unfinished().map_or(Ok(true), |version| version.query(version.device().table()))
    }

    /// Pending, finished or failed. Never blocks. An error means that the driver could not be
    /// asked, and the work may still be running.
    #[inline]
    pub fn status(&self) -> Result<Status> {
        self.version().map_or(Ok(Status::Finished), |version| version.report_seen(version.status()))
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
        let status = match Instant::now().checked_add(timeout) {
            Some(deadline) if self.simulation().is_some() => self.wait_simulated(version, deadline),
            deadline => version.wait(deadline),
        };
        let finished = version.report_seen(status)?.into_result()?;
        if finished { Ok(()) } else { Err(timed_out(timeout, self.record())) }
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
        // On each stream, only the earliest marker or one whose record raced with it can end first,
        // so only those are polled.
        let mut earliest: Vec<&Marker> = markers.iter().collect();
        earliest.sort_by_key(|marker| (marker.stream_id(), marker.record().map(Record::position)));
        earliest.dedup_by(|later, kept| {
            let behind =
                |(later, kept): (&Record, &Record)| later.position() > kept.race_window_end;
            later == kept
                || (later.stream_id() == kept.stream_id()
                    && later.record().zip(kept.record()).is_some_and(behind))
        });
        if earliest.is_empty() {
            return Err(Error::NoMarkers);
        }
        let simulated = earliest.iter().find_map(|marker| marker.begin_simulated_wait(deadline));
        while simulated::pause(simulated.as_ref())?.unwrap_or_else(|| backoff.pause(deadline)) {
            let mut versions = earliest.iter().filter_map(|marker| marker.version());
            let changed = versions.any(|version| version.status() != Ok(Status::Pending));
            if let Some(outcome) = changed.then(first_ended).flatten() {
                return outcome;
            }
        }
        Err(timed_out(timeout, earliest.into_iter().filter_map(Self::record)))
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
            refuse_in_host_fn()?;
            let _lease = lease_timer()?;
            defer(move || callback(Ok(())));
            return Ok(());
        };
        version.native().check_usable()?;
        let stream = record.timeline.stream();
        let (pending, task) =
            (stream.callbacks().reserve(), TaskSpan::queue(TaskKind::Callback(stream.id)));
        // The callback keeps the version only if it is observed, because a second reference stops
        // the `Event` from reusing or exporting it.
        let observed = task.map(|task| (task, Arc::clone(version)));
        let hand_over = move |ended: Result<Status>| {
            pending.run(Box::new(move || {
                let _running = observed
                    .map(|(task, version)| (task.begin(), version.report_seen(ended.clone())));
                callback(ended.and_then(Status::into_result).map(drop));
            }));
        };
        version.watch(WatchAction::Call(Box::new(hand_over))).map(drop)
    }

    /// The device that it was recorded on; `None` for the marker of a never-recorded event.
    pub fn device(&self) -> Option<Device> {
        Some(self.version()?.device())
    }

    /// The stream that it was recorded on; `None` for the marker of a never-recorded event.
    pub fn stream_id(&self) -> Option<StreamId> {
        Some(self.record()?.timeline.stream().id)
    }

    pub(crate) fn record(&self) -> Option<&Record> {
        self.version()?.record()
    }

    fn address(&self) -> *const Version {
        self.version().map_or(ptr::null(), Arc::as_ptr)
    }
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
