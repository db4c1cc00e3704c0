//! Counting host work in and out, and running it.
//!
//! Each piece of host work takes a ticket when it is queued, and is counted again when it has run.
//! A `Point` holds the number of tickets taken before it. Once that many pieces have run, no host
//! work before the point can still fail. Neither end takes a lock, and they share no cache line.
//!
//! Two racing pieces may reach the driver in the opposite order of their tickets, so the `n` pieces
//! that have run need not be the first `n`. The rule still holds. If a later ticket has overtaken
//! an earlier one, the earlier piece was not yet queued when the point was taken, so it is not
//! before it.

use std::mem::{self, ManuallyDrop};
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::Arc;

use super::{Resolved, StreamState, Timeline, propagate};
use crate::device::{Error, HostFn, HostWork, Result, run_as_host_fn};
use crate::threading::sync::{AtomicU64, Ordering};
use crate::values::Position;

/// A piece of host work is running.
const RUNNING: u64 = 1;
/// Something depends on the next piece's end, so that end must take the timeline's lock.
const FORCE_LOCK: u64 = 2;
const ONE_PIECE: u64 = 4;

/// The part of a timeline that running host work writes.
#[derive(Default)]
pub(super) struct HostWorkCounter {
    /// How many pieces have run or been withdrawn, above the flags `RUNNING` and `FORCE_LOCK`.
    word: AtomicU64,
    /// The latest position that any of those pieces came after.
    after: AtomicU64,
}

impl HostWorkCounter {
    #[inline]
    pub(super) fn count(&self) -> u64 {
        // Acquire: a piece that failed has recorded its failure before it was counted.
        self.word.load(Ordering::Acquire) / ONE_PIECE
    }

    /// Returns the count, and makes every later end take the lock. This and the methods below are
    /// called with the timeline's lock held.
    pub(super) fn count_and_force_lock(&self) -> u64 {
        self.word.fetch_or(FORCE_LOCK, Ordering::AcqRel) / ONE_PIECE
    }

    pub(super) fn stop_forcing_lock(&self) {
        self.word.fetch_and(!FORCE_LOCK, Ordering::AcqRel);
    }

    pub(super) fn add(&self, pieces: u64) {
        self.word.fetch_add(pieces * ONE_PIECE, Ordering::AcqRel);
    }

    pub(super) fn stop_running(&self) {
        self.word.fetch_and(!RUNNING, Ordering::AcqRel);
    }
}

/// A stream's own reference to its timeline. Host work can be queued only through one of these.
///
/// A ticket points to the timeline without a reference count, because a count that both ends wrote
/// would halve the CPU backend's rate of small tasks. Instead, an owner that is dropped while host
/// work is outstanding leaves a reference in the timeline itself, which the last piece removes.
#[derive(Clone)]
pub(crate) struct TimelineOwner(Arc<Timeline>);

impl TimelineOwner {
    /// A timeline on which the positions up to `ended` belong to an earlier one.
    pub(crate) fn new(stream: Arc<StreamState>, ended: Position) -> Self {
        Self(Arc::new(Timeline::new(stream, ended)))
    }

    /// Takes a ticket for `work`, which is given the stream's status when its turn comes.
    ///
    /// `stream` is this timeline's. The timeline's own pointer to it is on the running end's cache
    /// line.
    #[inline]
    pub(crate) fn host_fn(
        &self,
        stream: &StreamState,
        work: impl FnOnce(Result<()>) + Send + 'static,
    ) -> HostFn {
        // SeqCst, with `take_position` and `Timeline::point`: a piece that comes before a position
        // is counted in that position's point, and a piece that is not counted comes after the
        // position.
        let number = self.queued.fetch_add(1, Ordering::SeqCst) + 1;
        // The pointer must come from the `Arc`, for `Ticket::share`. It is never null.
        let timeline = NonNull::new(Arc::as_ptr(&self.0).cast_mut());
        let after = stream.next_position() - 1;
        HostFn::new(timeline.map(|timeline| (Ticket { timeline, number, after }, work)))
    }
}

impl Deref for TimelineOwner {
    type Target = Arc<Timeline>;

    #[inline]
    fn deref(&self) -> &Arc<Timeline> {
        &self.0
    }
}

impl Drop for TimelineOwner {
    fn drop(&mut self) {
        // Relaxed: the tickets that matter were taken through this value, and so before its drop.
        if self.host_work.count() < self.queued.load(Ordering::Relaxed) {
            self.0.retain_for_host_work();
        }
    }
}

impl Timeline {
    pub(crate) fn is_running_host_work(&self) -> bool {
        // This is a write, so that a piece that begins after it sees the fault that the caller has
        // seen.
        self.host_work.word.fetch_add(0, Ordering::AcqRel) & RUNNING != 0
    }
}

impl<F: FnOnce(Result<()>) + Send + 'static> HostWork for Option<(Ticket, F)> {
    fn run(&mut self, status: Result<()>) -> Option<Error> {
        let (mut ticket, work) = self.take()?;
        let ty = ticket.timeline().device_type();
        if ty.is_forked() {
            // Earlier host work has forked, and this is the child. The work is the parent's.
            mem::forget((ticket, work));
            return None;
        }
        let status = ticket.begin(status);
        let stream = ticket.timeline().stream();
        let panic = run_as_host_fn(Arc::as_ptr(stream).cast(), || work(status.clone())).err().map(
            |message| Error::Panicked {
                stream: stream.id,
                origin: stream.to_string().into(),
                message,
            },
        );
        if ty.is_forked() {
            mem::forget(ticket);
        } else {
            ticket.end(status.err().or_else(|| panic.clone()));
        }
        panic
    }
}

/// A piece of host work's place on its stream. Dropping it withdraws the piece.
struct Ticket {
    /// The timeline stays alive until this piece has been counted.
    timeline: NonNull<Timeline>,
    number: u64,
    /// The last position that was taken before the piece. If the piece fails, all later ones do.
    after: Position,
}

// SAFETY: the pointer stands for an `Arc<Timeline>`.
unsafe impl Send for Ticket {}

impl Ticket {
    #[inline]
    fn timeline(&self) -> &Timeline {
        // SAFETY: this piece has not been counted.
        unsafe { self.timeline.as_ref() }
    }

    /// Marks the piece as running. An error, from the driver's `status` or from the stream, means
    /// that the work is to be skipped.
    #[inline]
    fn begin(&mut self, status: Result<()>) -> Result<()> {
        // Relaxed: one piece runs at a time, and the driver orders them.
        self.after = self.after.max(self.timeline().host_work.after.load(Ordering::Relaxed));
        let timeline = self.timeline();
        timeline.host_work.after.store(self.after, Ordering::Relaxed);
        // The flag is set before the fault is read. So whoever has seen a fault and finds nothing
        // running knows that all later pieces will be skipped. A skipped piece counts as running
        // too, because a callback is still called and a closure is still dropped.
        timeline.host_work.word.fetch_or(RUNNING, Ordering::AcqRel);
        let device = timeline.device;
        device.record_fault(status)?;
        timeline.failure_for_host_work(self.after).or_else(|| device.fault()).map_or(Ok(()), Err)
    }

    /// Counts the piece as run. After that the timeline may be freed at any moment.
    #[inline]
    fn end(self, failure: Option<Error>) {
        let this = ManuallyDrop::new(self);
        let lock_free = |word| (word & FORCE_LOCK == 0).then_some((word & !RUNNING) + ONE_PIECE);
        let count =
            |word: &AtomicU64| word.fetch_update(Ordering::AcqRel, Ordering::Acquire, lock_free);
        if failure.is_some() || count(&this.timeline().host_work.word).is_err() {
            propagate(this.share(), Resolved::HostWork(this.after), failure);
        }
    }

    fn share(&self) -> Arc<Timeline> {
        // SAFETY: the pointer came from an `Arc`, which is alive because this piece has not been
        // counted.
        unsafe {
            Arc::increment_strong_count(self.timeline.as_ptr());
            Arc::from_raw(self.timeline.as_ptr())
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        propagate(self.share(), Resolved::Withdrawn(self.number), None);
    }
}
