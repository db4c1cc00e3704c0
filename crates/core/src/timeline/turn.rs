//! Counting host work in and out, with no lock and no cache line shared between the two ends.
//!
//! Each piece takes a ticket. Two racing pieces may reach the driver in the other order, so that when
//! `n` pieces have run they need not be the first `n`. But then a piece with a later ticket has run,
//! and the one that it overtook was not queued before any position that the later one came after.
//! So "`n` have run" always means that nothing which comes before a point of `n` works can still fail.

use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::Arc;

use super::Timeline;
use super::failure::{Ending, spread};
use crate::Result;
use crate::sync::{AtomicU64, Ordering};
use crate::track::{Position, Track};

/// A piece is running.
const RUNNING: u64 = 1;
/// Someone must hear of the next end, so it takes the lock.
const WATCHED: u64 = 2;
const ONE_RUN: u64 = 4;

/// The end at which host work runs.
pub(super) struct Runs {
    /// How many pieces have had their turn, and the two flags.
    word: AtomicU64,
    /// The latest position that any of them came after.
    after: AtomicU64,
}

impl Runs {
    pub(super) fn new() -> Self {
        Self { word: AtomicU64::new(0), after: AtomicU64::new(0) }
    }

    #[inline]
    pub(super) fn count(&self) -> u64 {
        // Acquire: a piece that failed has said so before it was counted.
        self.word.load(Ordering::Acquire) / ONE_RUN
    }

    /// As `count`, and every later end takes the lock. Call these three with it held.
    pub(super) fn watch(&self) -> u64 {
        self.word.fetch_or(WATCHED, Ordering::AcqRel) / ONE_RUN
    }

    pub(super) fn unwatch(&self) {
        self.word.fetch_and(!WATCHED, Ordering::AcqRel);
    }

    pub(super) fn add(&self, pieces: u64) {
        self.word.fetch_add(pieces * ONE_RUN, Ordering::AcqRel);
    }

    pub(super) fn stop_running(&self) {
        self.word.fetch_and(!RUNNING, Ordering::AcqRel);
    }
}

/// A stream's hold on its timeline, through which alone host work is queued.
///
/// That work has no reference of its own, since a count that both ends wrote would cost more than
/// all the rest. So a `Life` that is dropped while work is outstanding leaves one behind for it.
#[derive(Clone)]
pub(crate) struct Life(Arc<Timeline>);

impl Life {
    /// The stream's work up to `ended` is over, and belongs to an earlier life.
    pub(crate) fn new(track: Arc<Track>, ended: Position) -> Self {
        Self(Arc::new(Timeline::new(track, ended)))
    }

    /// Takes a ticket for a piece of host work.
    #[inline]
    pub(crate) fn turn(&self) -> Turn {
        // SeqCst, with the clock and `Timeline::point`: a piece that comes before a position is
        // counted in its point, and one that is not counted comes after it.
        let ticket = self.queued.fetch_add(1, Ordering::SeqCst) + 1;
        // SAFETY: an `Arc` is never null.
        let timeline = unsafe { NonNull::new_unchecked(Arc::as_ptr(&self.0).cast_mut()) };
        Turn { timeline, ticket, after: self.track.peek() - 1 }
    }
}

impl Deref for Life {
    type Target = Arc<Timeline>;

    #[inline]
    fn deref(&self) -> &Arc<Timeline> {
        &self.0
    }
}

impl Drop for Life {
    fn drop(&mut self) {
        // Relaxed: the tickets that matter were taken through this value, so before its drop.
        if self.runs.count() < self.queued.load(Ordering::Relaxed) {
            self.0.outlive_its_work();
        }
    }
}

impl Timeline {
    pub(crate) fn is_running_host_work(&self) -> bool {
        // A write, so that a piece that begins after it sees the fault that the caller has seen.
        self.runs.word.fetch_add(0, Ordering::AcqRel) & RUNNING != 0
    }
}

/// A piece of host work's place on its stream. Dropping it withdraws the piece.
pub(crate) struct Turn {
    /// From `Arc::as_ptr`, and live until this piece is counted.
    timeline: NonNull<Timeline>,
    ticket: u64,
    /// The last position that was taken before it. If it fails, later ones do.
    after: Position,
}

// SAFETY: it stands for an `Arc<Timeline>`.
unsafe impl Send for Turn {}

impl Turn {
    #[inline]
    pub(crate) fn timeline(&self) -> &Timeline {
        // SAFETY: this piece has not been counted.
        unsafe { self.timeline.as_ref() }
    }

    /// Begins the turn. Gives the stream's error, if the work is to be skipped.
    #[inline]
    pub(crate) fn begin(&mut self) -> Result<()> {
        // Relaxed: one piece runs at a time, and the driver orders them.
        self.after = self.after.max(self.timeline().runs.after.load(Ordering::Relaxed));
        let timeline = self.timeline();
        timeline.runs.after.store(self.after, Ordering::Relaxed);
        // Before the fault is read, so that whoever finds nothing running after one is right for good.
        timeline.runs.word.fetch_or(RUNNING, Ordering::AcqRel);
        // Acquire: the failure of a stream that this one waits for is pushed before that one goes on.
        let failed = timeline.failed.load(Ordering::Acquire);
        let failure = failed.then(|| timeline.failure_for_work(self.after)).flatten();
        // Skipped work counts as running too: a callback still runs, and a closure is still dropped.
        failure.or_else(|| timeline.track.device().fault()).map_or(Ok(()), Err)
    }

    #[inline]
    pub(crate) fn end(self, outcome: Result<()>) {
        let this = ManuallyDrop::new(self);
        let unwatched = |word| (word & WATCHED == 0).then_some((word & !RUNNING) + ONE_RUN);
        // AcqRel: once this has succeeded, the timeline may be freed.
        let count =
            |word: &AtomicU64| word.fetch_update(Ordering::AcqRel, Ordering::Acquire, unwatched);
        if outcome.is_err() || count(&this.timeline().runs.word).is_err() {
            spread(this.share(), Ending::Work(this.after), outcome.err());
        }
    }

    fn share(&self) -> Arc<Timeline> {
        // SAFETY: the pointer is an `Arc`'s, which is live as this piece has not been counted.
        unsafe {
            Arc::increment_strong_count(self.timeline.as_ptr());
            Arc::from_raw(self.timeline.as_ptr())
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        spread(self.share(), Ending::Withdrawn(self.ticket), None);
    }
}
