//! How far a stream is known to have got, and where it failed.

use std::sync::atomic::AtomicU8;
use std::sync::{Arc, Weak};

use super::{Failure, HostWorkCounter, StreamState, Unresolved, Version};
use crate::device::{Device, DeviceType, Status};
use crate::threading::sync::{AtomicBool, AtomicU64, Mutex, Ordering, load_seq_cst};
use crate::values::Position;

/// A version from `Stream::mark` replaces the one to query ahead if it is this many positions past
/// it.
const QUERY_AHEAD_STEP: Position = 32;
/// One in this many answers from the driver is followed by a query ahead.
const QUERY_AHEAD_EVERY: u8 = 8;

/// A queue that has grown past this gives its memory back once it is empty.
pub(super) const KEPT_CAPACITY: usize = 1024;

/// A position, and how many pieces of host work come before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Point {
    /// The position.
    pub position: Position,
    pub(super) host_work_before: u64,
}

impl Point {
    /// For a record that is part of a graph, and so is never reached.
    pub(crate) const CAPTURED: Self = Self { position: Position::MAX, host_work_before: 0 };

    /// The same for a capture of ours. It counts no host work, so that field holds the number by
    /// which the capture knows the record, which is not 0.
    pub(crate) fn captured_as(number: u64) -> Self {
        Self { host_work_before: number, ..Self::CAPTURED }
    }

    /// What `captured_as` was given.
    pub(crate) fn capture_number(self) -> Option<u64> {
        Some(self.host_work_before).filter(|&it| self.position == Position::MAX && it > 0)
    }
}

/// A stream's progress and failure since its creation or its last `clear_error`. Clearing an error
/// gives the stream a new timeline, and its older versions keep the failed one.
///
/// The thread that queues host work writes `queued`, and the thread that runs it uses the fields
/// from `device` on. The fields in between keep those two on different cache lines.
#[repr(C)]
pub(crate) struct Timeline {
    /// How many pieces of host work have ever been queued.
    pub(super) queued: AtomicU64,
    /// The position of `state.query_ahead`.
    query_ahead_at: AtomicU64,
    pub(super) state: Mutex<TimelineState>,
    /// Positions up to here have finished. It only rises, and is written under the lock.
    pub(super) finished: AtomicU64,
    /// Positions up to here have ended, well or not. It only rises, and is written under the lock.
    ended: AtomicU64,
    /// The stream's own copy is on a cache line that each new position writes.
    pub(super) device: Device,
    stream: Arc<StreamState>,
    pub(super) host_work: HostWorkCounter,
    /// There is a failure, or an unresolved wait that may bring one.
    pub(super) may_fail: AtomicBool,
    /// `state.failure` is set.
    pub(super) failed: AtomicBool,
    /// Counts the driver's answers, to pace the queries ahead.
    answers: AtomicU8,
}

#[derive(Default)]
pub(super) struct TimelineState {
    pub(super) failure: Option<Box<Failure>>,
    /// It is boxed because most streams never need it.
    pub(super) unresolved: Option<Box<Unresolved>>,
    /// A recent mark. If it has ended, one query about it answers for all versions before it.
    query_ahead: Weak<Version>,
}

impl Timeline {
    /// A timeline on which the positions up to `ended` belong to an earlier one.
    pub(super) fn new(stream: Arc<StreamState>, ended: Position) -> Self {
        Self {
            queued: AtomicU64::new(0),
            query_ahead_at: AtomicU64::new(0),
            state: Mutex::default(),
            finished: AtomicU64::new(0),
            ended: AtomicU64::new(ended),
            device: stream.device,
            stream,
            host_work: HostWorkCounter::default(),
            may_fail: AtomicBool::new(false),
            failed: AtomicBool::new(false),
            answers: AtomicU8::new(0),
        }
    }

    #[inline]
    pub(crate) fn device_type(&self) -> DeviceType {
        self.device.device_type()
    }

    #[inline]
    pub(crate) fn stream(&self) -> &Arc<StreamState> {
        &self.stream
    }

    /// The point at `position`, which has just come from `take_position` or `next_position`.
    #[inline]
    pub(crate) fn point(&self, position: Position) -> Point {
        // The reason for SeqCst is in `TimelineOwner::host_fn`.
        Point { position, host_work_before: load_seq_cst(&self.queued) }
    }

    /// The point after all that is now queued. Its position is not taken.
    #[inline]
    pub(crate) fn end(&self) -> Point {
        self.point(self.stream.next_position())
    }

    #[inline]
    pub(crate) fn has_finished(&self, position: Position) -> bool {
        // Acquire makes the work's effects visible here, through the thread that learnt of its end.
        position <= self.finished.load(Ordering::Acquire)
    }

    #[inline]
    pub(crate) fn ended(&self) -> Position {
        // Acquire is for the same reason as in `has_finished`.
        self.ended.load(Ordering::Acquire)
    }

    #[inline]
    pub(crate) fn has_ended(&self, position: Position) -> bool {
        position <= self.ended()
    }

    /// Records that the work before `position` has ended, and returns how it ended. A later call
    /// for the same position returns the same.
    pub(crate) fn mark_reached(&self, position: Position) -> Status {
        let state = self.state.lock();
        // The fault is read under the lock, so that `finished` stops rising once anyone has been
        // told of it.
        let fault = self.device.fault();
        let finished = self.finished.load(Ordering::Relaxed);
        if fault.is_none() {
            let good = state.failure.as_deref().map_or(position, |it| position.min(it.after));
            self.finished.store(finished.max(good), Ordering::Release);
        }
        self.ended.store(self.ended.load(Ordering::Relaxed).max(position), Ordering::Release);
        match self.failure_in(&state, position).or(fault.as_ref()) {
            Some(error) if position > finished => Status::Failed(error.clone()),
            _ => Status::Finished,
        }
    }

    /// Offers a new mark as the one to query ahead. Only marks may be offered: an `Event`'s version
    /// must have no weak reference, as `get_mut_if_unique` relies on that.
    #[inline]
    pub(crate) fn offer_for_query_ahead(&self, mark: &Arc<Version>, position: Position) {
        // `query_ahead_at` and `answers` are only hints, so they are relaxed.
        if position >= self.query_ahead_at.load(Ordering::Relaxed) + QUERY_AHEAD_STEP {
            self.state.lock().query_ahead = Arc::downgrade(mark);
            self.query_ahead_at.store(position, Ordering::Relaxed);
        }
    }

    /// A later mark that is worth a query, now that the driver has said that `position` has ended.
    /// A caller that goes through many markers, oldest first, is thus spared a driver call for
    /// each.
    #[inline]
    pub(crate) fn query_ahead_of(&self, position: Position) -> Option<Arc<Version>> {
        if self.query_ahead_at.load(Ordering::Relaxed) < position + QUERY_AHEAD_STEP {
            return None;
        }
        let due = self.answers.fetch_add(1, Ordering::Relaxed).is_multiple_of(QUERY_AHEAD_EVERY);
        due.then(|| self.state.lock().query_ahead.upgrade())?
    }
}
