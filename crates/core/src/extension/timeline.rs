//! A stream's progress and failure, for the uses that lie on it.

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use crate::device::{Device, Error, HandleEpoch, Result};
use crate::progress::{Point, Timeline};
use crate::stream::{DeferredDrop, Stream};
use crate::threading::Backoff;
use crate::values::StreamId;

/// A stream's timeline, which does not keep the native stream alive.
pub struct StreamTimeline {
    timeline: Arc<Timeline>,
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
        let (timeline, epoch) =
            (Arc::clone(&stream.0.timeline()), stream.device().device_type().epoch());
        Self { timeline, stream: Arc::downgrade(&stream.0), epoch }
    }

    /// Whether this is `stream`'s current timeline.
    #[inline]
    pub fn is_current_on(&self, stream: &Stream) -> bool {
        Arc::ptr_eq(&self.timeline, &stream.0.timeline())
    }

    /// Its stream's id.
    #[inline]
    pub fn stream_id(&self) -> StreamId {
        self.timeline.stream().id
    }

    /// Its stream's device.
    #[inline]
    pub fn device(&self) -> Device {
        self.timeline.stream().device
    }

    /// A handle, unless the last has been dropped.
    pub fn stream(&self) -> Option<Stream> {
        self.stream.upgrade().map(Stream)
    }

    /// The point after all that is now queued.
    #[inline]
    pub fn take_point(&self) -> Point {
        self.timeline.point(self.timeline.stream().take_position())
    }

    /// Whether the work before `point` is already known to have ended, or `release_all` has ended
    /// it.
    #[inline]
    pub fn has_ended(&self, point: Point) -> bool {
        let ty = self.timeline.device_type;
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

    /// Blocks until `is_done`, for something that follows soon on a fault or on the stream's drop.
    /// If the drop is held up or nothing will follow, it says why.
    pub fn wait_briefly(&self, is_done: impl Fn() -> bool) -> Result<()> {
        const USUALLY_ENOUGH: Duration = Duration::from_millis(100);
        let (ty, backoff, start) = (self.timeline.device_type, Backoff::spinning(), Instant::now());
        while !is_done() && backoff.pause(None) {
            ty.check_usable()?;
            if self.device().fault().is_none() && start.elapsed() > USUALLY_ENOUGH {
                if !self.timeline.stream().outlives_its_work() {
                    return Err(Error::would_deadlock(
                        "an imported stream has gone, and its last use was never recorded",
                    ));
                }
                ty.background().workers.require_thread().map_err(Error::no_thread)?;
                ty.oldest_retry_error().map_or(Ok(()), Err)?;
            }
        }
        Ok(())
    }
}
