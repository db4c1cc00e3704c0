//! How far a stream is known to have got, and where it failed.

mod failure;
mod followers;
mod turn;

use std::sync::atomic::AtomicU8;
use std::sync::{Arc, Weak};

pub(crate) use turn::{Life, Turn};

use crate::sync::{AtomicBool, AtomicU64, Mutex, Ordering, load_in_order};
use crate::track::{Position, Track};
use crate::version::Version;
use crate::{DeviceType, Error, Result};

/// A mark becomes the lookout if it is this far past the last one.
const LOOKOUT_STEP: Position = 32;
/// One in this many answers from the driver is followed by a question about the lookout.
const LOOKOUT_ODDS: u8 = 8;

/// A queue that has grown past this gives its memory back once it is empty.
const KEPT_CAPACITY: usize = 1024;

/// What has become of a version. "Could not ask" is the `Err` around it.
#[derive(Clone, Debug, PartialEq)]
pub enum Status {
    /// The work before it has not ended.
    Pending,
    /// The work has ended, and went well.
    Finished,
    /// The work has ended, with a panic in host work or a device fault.
    Failed(Error),
}

impl Status {
    /// Whether the work has finished, with a failure as the error.
    #[inline]
    pub(crate) fn into_result(self) -> Result<bool> {
        match self {
            Self::Pending => Ok(false),
            Self::Finished => Ok(true),
            Self::Failed(error) => Err(error),
        }
    }
}

/// A position, and how many pieces of host work come before it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Point {
    pub(crate) position: Position,
    works: u64,
}

impl Point {
    /// For a record that is part of a graph, and so is never reached.
    pub(crate) const CAPTURED: Self = Self { position: Position::MAX, works: 0 };
}

/// One life of a stream. `clear_error` starts a new one, and older versions keep theirs.
///
/// Other fields lie between what those who queue host work write and what those who run it do, so the
/// two never share a cache line.
#[repr(C)]
pub(crate) struct Timeline {
    /// Pieces of host work ever queued.
    queued: AtomicU64,
    /// The position of `state.lookout`.
    lookout_at: AtomicU64,
    state: Mutex<State>,
    /// Positions up to here have finished well. Only rises; written under the lock.
    finished: AtomicU64,
    /// Positions up to here have ended, well or not. Only rises; written under the lock.
    ended: AtomicU64,
    backend: DeviceType,
    track: Arc<Track>,
    runs: turn::Runs,
    /// Whether there is a failure, or a wait that may bring one.
    troubled: AtomicBool,
    failed: AtomicBool,
    /// Host work here has failed, so all that runs later is skipped, whatever its position. Read and
    /// written under the lock.
    tripped: AtomicBool,
    /// Counts the driver's answers, for the lookout.
    answers: AtomicU8,
}

#[derive(Default)]
struct State {
    /// The earliest failure. It fails the positions after its own.
    failure: Option<Box<(Position, Error)>>,
    /// Most streams never need these.
    open: Option<Box<failure::Open>>,
    /// A recent mark. If that has ended, one question answers for all before it.
    lookout: Weak<Version>,
}

impl Timeline {
    fn new(track: Arc<Track>, ended: Position) -> Self {
        let [queued, lookout_at, finished, ended] = [0, 0, 0, ended].map(AtomicU64::new);
        let [troubled, failed, tripped] = [false; 3].map(AtomicBool::new);
        let (state, runs) = (Mutex::default(), turn::Runs::new());
        let backend = track.device().device_type();
        Self {
            queued,
            lookout_at,
            state,
            backend,
            track,
            finished,
            ended,
            runs,
            troubled,
            failed,
            tripped,
            answers: AtomicU8::new(0),
        }
    }

    #[inline]
    pub(crate) fn track(&self) -> &Arc<Track> {
        &self.track
    }

    #[inline]
    pub(crate) fn backend(&self) -> DeviceType {
        self.backend
    }

    /// The point at `position`, which has just been taken or peeked at.
    #[inline]
    pub(crate) fn point(&self, position: Position) -> Point {
        // In order: see `Life::turn`.
        Point { position, works: load_in_order(&self.queued) }
    }

    /// The point after all that is now queued. Its position is not taken.
    #[inline]
    pub(crate) fn end(&self) -> Point {
        self.point(self.track.peek())
    }

    #[inline]
    pub(crate) fn has_finished(&self, position: Position) -> bool {
        // Acquire: the work's effects reach us through the thread that heard of its end.
        position <= self.finished.load(Ordering::Acquire)
    }

    #[inline]
    pub(crate) fn ended(&self) -> Position {
        // Acquire: as above.
        self.ended.load(Ordering::Acquire)
    }

    #[inline]
    pub(crate) fn has_ended(&self, position: Position) -> bool {
        position <= self.ended()
    }

    /// Notes that the work before `position` has ended, and says how. The answer never changes.
    pub(crate) fn settle(&self, position: Position) -> Status {
        let state = self.state.lock();
        // Read under the lock: once anyone has been told of the fault, `finished` rises no more.
        let fault = self.track.device().fault();
        let finished = self.finished.load(Ordering::Relaxed);
        if fault.is_none() {
            let good = state.failure.as_deref().map_or(position, |(at, _)| position.min(*at));
            self.finished.store(finished.max(good), Ordering::Release);
        }
        self.ended.store(self.ended.load(Ordering::Relaxed).max(position), Ordering::Release);
        match self.failure_in(&state, position).or(fault.as_ref()) {
            Some(error) if position > finished => Status::Failed(error.clone()),
            _ => Status::Finished,
        }
    }

    /// Offers a mark as the lookout. It is never recorded again, so a weak hold on it does no harm.
    #[inline]
    pub(crate) fn offer_lookout(&self, mark: &Arc<Version>, position: Position) {
        // Relaxed, here and below: it is only a hint.
        if position >= self.lookout_at.load(Ordering::Relaxed) + LOOKOUT_STEP {
            self.state.lock().lookout = Arc::downgrade(mark);
            self.lookout_at.store(position, Ordering::Relaxed);
        }
    }

    /// A later mark that is worth a question, now that the driver has said that `position` has ended.
    /// Whoever asks about many markers, oldest first, is spared a call for each.
    #[inline]
    pub(crate) fn lookout_past(&self, position: Position) -> Option<Arc<Version>> {
        if self.lookout_at.load(Ordering::Relaxed) < position + LOOKOUT_STEP {
            return None;
        }
        let due = self.answers.fetch_add(1, Ordering::Relaxed).is_multiple_of(LOOKOUT_ODDS);
        due.then(|| self.state.lock().lookout.upgrade())?
    }
}
