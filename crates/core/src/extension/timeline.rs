//! A stream's progress and failure, for the uses that lie on it.

use std::fmt;
use std::sync::{Arc, Weak};
use std::task::Poll;
use std::time::{Duration, Instant};

use crate::device::{Device, Error, HandleEpoch, Result, lease_timer};
use crate::diagnostics::timed_out_at;
use crate::progress::{Point, StreamState, Timeline};
use crate::stream::{DeferredDrop, Stream};
use crate::threading::{Backoff, Timer};
use crate::values::StreamId;

/// A stream's timeline, which does not keep the native stream alive.
pub struct StreamTimeline {
    timeline: Arc<Timeline>,
    /// The timeline's own pointer to this is on a cache line that running host work writes.
    state: Arc<StreamState>,
    id: StreamId,
    stream: Weak<DeferredDrop>,
    epoch: HandleEpoch,
}

impl fmt::Debug for StreamTimeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "StreamTimeline({})", self.timeline.stream())
    }
}

impl StreamTimeline {
    /// The stream's current timeline.
    pub fn of(stream: &Stream) -> Self {
        Self {
            timeline: Arc::clone(&stream.0.timeline()),
            state: Arc::clone(&stream.0.state),
            id: stream.id(),
            stream: Arc::downgrade(&stream.0),
            epoch: stream.device().device_type().epoch(),
        }
    }

    /// Whether this is `stream`'s current timeline.
    #[inline]
    pub fn is_current_on(&self, stream: &Stream) -> bool {
        Arc::ptr_eq(&self.timeline, &stream.0.timeline())
    }

    /// Its stream's id.
    #[inline]
    pub fn stream_id(&self) -> StreamId {
        self.id
    }

    /// Its stream's device.
    #[inline]
    pub fn device(&self) -> Device {
        self.state.device
    }

    /// A handle, unless the last has been dropped. It may only be used to record.
    pub fn stream(&self) -> Option<Stream> {
        self.stream.upgrade().map(Stream::without_claim)
    }

    /// The point after all that is now queued.
    #[inline]
    pub fn take_point(&self) -> Point {
        self.timeline.point(self.state.take_position())
    }

    /// Whether the work before `point` is already known to have ended, or `release_all` has ended
    /// it.
    #[inline]
    pub fn has_ended(&self, point: Point) -> bool {
        let ty = self.timeline.device_type();
        self.timeline.has_ended(point.position)
            || (ty.epoch() != self.epoch && !ty.is_forked_or_exiting())
    }

    /// Records that a marker after `point` has ended, and returns the failure before `point`, if
    /// any.
    pub fn mark_ended(&self, point: Point) -> Result<()> {
        let is_finished = self.timeline.has_finished(point.position);
        if is_finished {
            Ok(())
        } else {
            self.timeline.mark_reached(point.position).into_result().map(drop)
        }
    }

    /// `None` on a healthy device. On a faulted one, whether all of its work has ended.
    pub fn has_ended_by_fault(&self) -> Option<bool> {
        self.device().fault().map(|_| self.device().running_host_work_has_returned())
    }

    /// Whether the work before `point` may have failed, or may yet.
    #[inline]
    pub fn may_fail(&self, point: Point) -> bool {
        !self.timeline.has_finished(point.position)
            && (self.timeline.may_fail_before(point) || self.device().fault().is_some())
    }

    /// Makes `waiter`, which already comes after `point`, fail from here on if that does.
    pub fn pass_failure(&self, point: Point, waiter: &Stream) {
        match self.device().fault().filter(|_| !self.timeline.has_finished(point.position)) {
            Some(fault) => waiter.0.timeline().fail(fault),
            None => waiter.0.timeline().add_dependency(&self.timeline, point),
        }
    }

    /// Blocks until `poll` is ready, for a record that follows soon on a fault or on the stream's
    /// drop.
    pub fn wait_for_record<T>(
        &self,
        point: Point,
        timeout: Duration,
        poll: impl Fn() -> Result<Poll<T>>,
    ) -> Result<T> {
        let (backoff, start) = (Backoff::spinning(), Instant::now());
        loop {
            if let Poll::Ready(output) = poll()? {
                return Ok(output);
            }
            self.check_record_is_coming(point, start, timeout)?;
            backoff.pause(start.checked_add(timeout));
        }
    }

    /// As `wait_for_record`, for a caller that must not block. It calls `again` in a moment.
    pub fn look_for_record_later(
        &self,
        point: Point,
        start: Instant,
        timeout: Duration,
        again: impl FnOnce() + Send + 'static,
    ) -> Result<()> {
        self.check_record_is_coming(point, start, timeout)?;
        let pause = Duration::from_millis(1) + start.elapsed() / 4;
        let pause = pause.min(timeout.saturating_sub(start.elapsed()));
        let (_lease, job) = (lease_timer()?, self.timeline.device_type().background().job_guard());
        Timer::set(Instant::now() + pause, move || {
            again();
            drop(job);
        });
        Ok(())
    }

    /// Says why, if time has run out, the drop is held up, or no record will follow.
    fn check_record_is_coming(
        &self,
        point: Point,
        start: Instant,
        timeout: Duration,
    ) -> Result<()> {
        const USUALLY_ENOUGH: Duration = Duration::from_millis(100);
        let (ty, waited) = (self.timeline.device_type(), start.elapsed());
        if waited >= timeout {
            return Err(timed_out_at(timeout, &self.timeline, point));
        }
        ty.check_for_deadlock()?;
        if self.device().fault().is_some() || waited < USUALLY_ENOUGH {
            return Ok(());
        }
        if !self.state.outlives_its_work() {
            return Err(Error::would_deadlock(
                "an imported stream has gone, and its last use was never recorded",
            ));
        }
        ty.background().workers.require_thread().map_err(Error::no_thread)?;
        ty.oldest_retry_error().map_or(Ok(()), Err)
    }
}
