//! A use, and the record that it shares with its neighbours on the stream.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::Poll;
use std::time::{Duration, Instant};

use device_sync_core::extension::{self, Point, StreamTimeline, report};
use device_sync_core::{Device, Error, Marker, Result, Status, StreamId, observe};

use super::{Clock, HotSites, Site, StreamOrder};

/// Stands for an event after some uses of one stream, which is recorded only if it is needed.
pub(super) struct LazyRecord {
    pub(super) timeline: StreamTimeline,
    /// It rises through the whole process, so a record that waited for another has the higher
    /// number.
    pub(super) number: u64,
    pub(super) recorded: OnceLock<Recorded>,
    hot_sites: &'static HotSites,
    /// The hot site for whose sake it was recorded at once, if it was.
    pub(super) guessed_for: OnceLock<Site>,
    was_needed: AtomicBool,
}

#[derive(Clone)]
pub(super) struct Recorded {
    pub(super) marker: Marker,
    /// What the stream had waited for by then.
    pub(super) after: Clock,
}

impl LazyRecord {
    pub(super) fn new(timeline: StreamTimeline, hot_sites: &'static HotSites) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self {
            timeline,
            // Relaxed: one stream's numbers are taken under its lock, and across streams their
            // order only decides which waits can be left out.
            number: NEXT.fetch_add(1, Ordering::Relaxed),
            recorded: OnceLock::new(),
            hot_sites,
            guessed_for: OnceLock::new(),
            was_needed: AtomicBool::new(false),
        }
    }
}

impl Drop for LazyRecord {
    fn drop(&mut self) {
        if let Some(site) = self.guessed_for.get().filter(|_| !*self.was_needed.get_mut()) {
            self.hot_sites.cool(site);
        }
    }
}

/// The point after some work that named a piece of data.
#[derive(Clone)]
pub(crate) struct Use {
    pub(super) record: Arc<LazyRecord>,
    pub(super) point: Point,
    pub(super) site: Site,
}

impl Use {
    #[inline]
    pub(crate) fn stream_id(&self) -> StreamId {
        self.record.timeline.stream_id()
    }

    #[inline]
    pub(crate) fn device(&self) -> Device {
        self.record.timeline.device()
    }

    #[inline]
    pub(super) fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.record, &other.record) && self.point == other.point
    }

    /// Whether it is already known to have ended. It makes no driver call.
    #[inline]
    pub(crate) fn has_ended(&self) -> bool {
        self.record.timeline.has_ended(self.point)
    }

    /// Whether host work that is still pending may be part of it.
    pub(super) fn may_have_host_work(&self) -> bool {
        self.record.timeline.may_fail(self.point) && !self.has_ended()
    }

    /// Whether it need not be waited for or remembered. Observers learn of order only through
    /// waits, so for them even a use that has ended still counts.
    #[inline]
    pub(super) fn is_forgettable(&self) -> bool {
        self.has_ended() && !(report::is_observed() && self.record.recorded.get().is_some())
    }

    /// Notes that another stream or the host depends on it, so that its site records at once next
    /// time. A use that is already known to have ended has done without that.
    #[inline]
    pub(super) fn note_needed(&self) {
        if !self.has_ended() {
            self.record.hot_sites.heat(self.site);
        }
        if !self.record.was_needed.load(Ordering::Relaxed) {
            self.record.was_needed.store(true, Ordering::Relaxed);
        }
    }

    /// Becomes `new`. If that lets go of another record, the old value goes to `displaced`.
    #[inline]
    pub(super) fn replace_with(&mut self, new: &Self, displaced: &mut Vec<Self>) {
        if Arc::ptr_eq(&self.record, &new.record) {
            (self.point, self.site) = (new.point, new.site);
        } else {
            displaced.push(std::mem::replace(self, new.clone()));
        }
    }

    /// Its record, which this makes if need be, or `None` if the use has ended without one.
    ///
    /// It is pending while the device has faulted and its host work is still running, or while a
    /// worker has yet to make the last record of a dropped stream. So a worker must not wait for
    /// it.
    fn poll_recorded(&self) -> Result<Poll<Option<&Recorded>>> {
        let LazyRecord { timeline, recorded, .. } = &*self.record;
        extension::check_backend(self.device().device_type())?;
        if self.is_forgettable() {
            return Ok(Poll::Ready(None));
        }
        if recorded.get().is_none()
            && timeline.has_ended_by_fault().is_none()
            && let Some(stream) = timeline.stream()
            && let Err(error) = StreamOrder::of(&stream).record(&stream, self.site)
            && !matches!(error, Error::DeviceFault(_))
            // A capture that has just taken the stream has made the record first.
            && recorded.get().is_none()
        {
            return Err(error);
        }
        Ok(match recorded.get() {
            None if !self.has_ended() && timeline.has_ended_by_fault() != Some(true) => {
                Poll::Pending
            }
            recorded => Poll::Ready(recorded),
        })
    }

    /// As `poll_recorded`, and blocks for at most `timeout` while that is pending.
    pub(super) fn recorded(&self, timeout: Duration) -> Result<Option<&Recorded>> {
        match self.poll_recorded()? {
            Poll::Ready(recorded) => Ok(recorded),
            Poll::Pending => {
                self.record.timeline.wait_for_record(self.point, timeout, || self.poll_recorded())
            }
        }
    }

    /// A marker that ends no earlier than the use, or `None` if that has ended. It never blocks.
    pub(crate) fn poll_marker(&self) -> Result<Poll<Option<&Marker>>> {
        Ok(self.poll_recorded()?.map(|recorded| recorded.map(|it| &it.marker)))
    }

    /// For a caller that has found `poll_marker` pending ever since `start`: calls `again`, which
    /// must not block, in a moment. It fails if the record is held up, or at `timeout`.
    pub(crate) fn poll_later(
        &self,
        start: Instant,
        timeout: Duration,
        again: impl FnOnce() + Send + 'static,
    ) -> Result<()> {
        self.record.timeline.look_for_record_later(self.point, start, timeout, again)
    }

    /// Asks the driver whether it has ended. It never blocks.
    pub(crate) fn query(&self) -> Result<bool> {
        if self.has_ended() {
            return Ok(true);
        }
        let ask = || match self.poll_marker()? {
            Poll::Ready(Some(marker)) => Ok(marker.status()? != Status::Pending),
            other => Ok::<_, Error>(other.is_ready()),
        };
        let by_fault = self.record.timeline.has_ended_by_fault();
        let has_ended = by_fault.map_or_else(|| observe::unobserved(ask), Ok)?;
        if has_ended {
            let _ = self.outcome();
        }
        Ok(has_ended)
    }

    /// Blocks until it has ended, well or not.
    pub(crate) fn wait(&self, timeout: Duration) -> Result<()> {
        let start = Instant::now();
        let wait = |it: &Recorded| it.marker.wait_timeout(timeout.saturating_sub(start.elapsed()));
        self.after_wait(self.recorded(timeout)?.map_or(Ok(()), wait))
    }

    /// Takes in what a wait for its marker gave. That marker may also cover later work, so its
    /// failure says only that the use has ended.
    pub(super) fn after_wait(&self, waited: Result<()>) -> Result<()> {
        let status = || self.record.recorded.get().map(|it| it.marker.status());
        let has_failed = || matches!(status(), Some(Ok(Status::Failed(_))));
        match waited {
            Err(error) if !(self.has_ended() || has_failed()) => Err(error),
            _ => {
                let _ = self.outcome();
                Ok(())
            }
        }
    }

    /// How it ended. Call it only once it has.
    pub(super) fn outcome(&self) -> Result<()> {
        self.record.timeline.mark_ended(self.point)
    }
}
