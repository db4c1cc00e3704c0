//! How far a stream is known to have got, and where it failed.
//!
//! Drivers know nothing of panics, so core follows them itself. Host work that has not yet run is a
//! *risk* at its position. A stream that waits for a position with a risk before it *follows* that
//! timeline, and takes on a risk of its own. A failure is pushed to all followers before the failing
//! host function returns, and so before the driver lets any of them go on.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::sync::{AtomicBool, AtomicU64, Mutex, Ordering, static_mutex};
use crate::track::{Position, Track};
use crate::{Error, Result};

/// A queue that has grown past this gives its memory back once it is empty.
const KEPT_CAPACITY: usize = 1024;

static_mutex! {
    /// Held while a failure spreads, so that a second failure cannot return, and release its
    /// stream, while the first is still on its way to their common followers.
    SPREADING
}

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

/// One life of a stream. `clear_error` starts a new one, and older versions keep theirs.
pub(crate) struct Timeline {
    track: Arc<Track>,
    /// Positions up to here have finished well. Only rises; written under the lock.
    finished: AtomicU64,
    /// Positions up to here have ended, well or not. Only rises; written under the lock.
    ended: AtomicU64,
    /// Whether there is a risk or a failure. If not, a waiter has nothing to follow.
    troubled: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The earliest failure. It fails the positions after its own.
    failure: Option<(Position, Error)>,
    /// Host work here has failed, so all that runs later is skipped, whatever its position.
    tripped: bool,
    /// Host work is running here, and began before any fault was known.
    running: bool,
    /// Ascending.
    risks: VecDeque<Position>,
    /// Ascending by `awaited`.
    followers: VecDeque<Follower>,
}

struct Follower {
    awaited: Position,
    outcome: Outcome,
}

/// The end of one risk, on its way to the timeline that has it.
struct Outcome {
    timeline: Arc<Timeline>,
    position: Position,
    failure: Option<Error>,
}

impl Timeline {
    pub(crate) fn new(track: Arc<Track>) -> Arc<Self> {
        Arc::new(Self {
            track,
            finished: AtomicU64::new(0),
            ended: AtomicU64::new(0),
            troubled: AtomicBool::new(false),
            state: Mutex::default(),
        })
    }

    #[inline]
    pub(crate) fn track(&self) -> &Arc<Track> {
        &self.track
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

    pub(crate) fn is_running_host_work(&self) -> bool {
        self.state.lock().running
    }

    /// Whether host work before `position`, here or on a stream that it follows, has yet to run.
    pub(crate) fn has_risk_before(&self, position: Position) -> bool {
        self.state.lock().risks.front().is_some_and(|&at| at < position)
    }

    /// Notes that the work before `position` has ended, and says how. The answer never changes.
    pub(crate) fn settle(&self, position: Position) -> Status {
        let state = self.state.lock();
        // Read under the lock: once anyone has been told of the fault, `finished` rises no more.
        let fault = self.track.device().fault();
        let finished = self.finished.load(Ordering::Relaxed);
        if fault.is_none() {
            let good = state.failure.as_ref().map_or(position, |(at, _)| position.min(*at));
            self.finished.store(finished.max(good), Ordering::Release);
        }
        self.ended.store(self.ended.load(Ordering::Relaxed).max(position), Ordering::Release);
        match self.failure_in(&state, position).or(fault) {
            Some(error) if position > finished => Status::Failed(error.clone()),
            _ => Status::Finished,
        }
    }

    /// The failure, if one is known, that `position` will end with.
    pub(crate) fn failure_before(&self, position: Position) -> Option<Error> {
        if !self.is_troubled() {
            return None;
        }
        self.failure_in(&self.state.lock(), position).cloned()
    }

    fn failure_in<'a>(&self, state: &'a State, position: Position) -> Option<&'a Error> {
        let (at, error) = state.failure.as_ref()?;
        (*at < position && !self.has_finished(position)).then_some(error)
    }

    #[inline]
    pub(crate) fn is_troubled(&self) -> bool {
        // Acquire: `false` may come from the last risk's end, which has nothing left to spread.
        self.troubled.load(Ordering::Acquire)
    }

    /// Takes a position for something that may yet fail.
    pub(crate) fn risk(self: &Arc<Self>) -> Risk {
        Risk { timeline: Arc::clone(self), position: Some(self.add_risk()) }
    }

    fn add_risk(&self) -> Position {
        let mut state = self.state.lock();
        // Before the tick, which publishes it to whoever takes a later position.
        self.troubled.store(true, Ordering::Release);
        let position = self.track.tick();
        state.risks.push_back(position);
        position
    }

    /// Fails this timeline from now on.
    pub(crate) fn fail(self: &Arc<Self>, error: Error) {
        spread(Outcome { timeline: self.clone(), position: self.add_risk(), failure: Some(error) });
    }

    /// Called once the stream waits for `awaited` on `source`: fails it from here if that fails.
    #[inline]
    pub(crate) fn follow(self: &Arc<Self>, source: &Timeline, awaited: Position) {
        if source.is_troubled() {
            self.follow_troubled(source, awaited);
        }
    }

    fn follow_troubled(self: &Arc<Self>, source: &Timeline, awaited: Position) {
        let position = self.add_risk();
        let mut state = source.state.lock();
        let failure = source.failure_in(&state, awaited).cloned();
        let undecided = failure.is_none() && state.risks.front().is_some_and(|&at| at < awaited);
        let outcome = Outcome { timeline: Arc::clone(self), position, failure };
        if undecided {
            let index = state.followers.partition_point(|other| other.awaited <= awaited);
            state.followers.insert(index, Follower { awaited, outcome });
        } else {
            drop(state);
            spread(outcome);
        }
    }

    /// Ends one risk, and adds the followers that this decides to `decided`.
    fn end_risk(&self, position: Position, failure: Option<Error>, decided: &mut Vec<Outcome>) {
        let mut state = self.state.lock();
        if let Ok(index) = state.risks.binary_search(&position) {
            state.risks.remove(index);
        }
        if let Some(error) = failure {
            match &mut state.failure {
                // Someone may have been given the old error, so it stays.
                Some((at, _)) if self.has_ended(*at + 1) => *at = position.min(*at),
                Some((at, _)) if *at < position => {}
                first => *first = Some((position, error)),
            }
            while let Some(last) = state.followers.back()
                && let Some(error) = self.failure_in(&state, last.awaited).cloned()
                && let Some(last) = state.followers.pop_back()
            {
                decided.push(Outcome { failure: Some(error), ..last.outcome });
            }
        }
        let safe_until = state.risks.front().copied().unwrap_or(Position::MAX);
        while let Some(first) = state.followers.pop_front_if(|first| first.awaited <= safe_until) {
            decided.push(first.outcome);
        }
        if state.risks.is_empty() {
            state.risks.shrink_to(KEPT_CAPACITY);
            state.followers.shrink_to(KEPT_CAPACITY);
            self.troubled.store(state.failure.is_some(), Ordering::Release);
        }
    }
}

/// Ends a risk and all that hang on it. A loop, since chains of streams can be long.
fn spread(first: Outcome) {
    let _alone = first.failure.is_some().then(|| SPREADING.lock());
    let (mut next, mut decided) = (Some(first), Vec::new());
    while let Some(Outcome { timeline, position, failure }) = next {
        timeline.end_risk(position, failure, &mut decided);
        next = decided.pop();
    }
}

/// Something queued on a stream that may yet fail it. Dropping it withdraws it.
pub(crate) struct Risk {
    timeline: Arc<Timeline>,
    /// `None` once ended.
    position: Option<Position>,
}

impl Risk {
    pub(crate) fn timeline(&self) -> &Timeline {
        &self.timeline
    }

    /// The stream's error, if host work at this position is to be skipped.
    pub(crate) fn admit(&self) -> Result<()> {
        let mut state = self.timeline.state.lock();
        let failure =
            state.failure.as_ref().filter(|(at, _)| state.tripped || Some(*at) < self.position);
        // Read under the lock, so that whoever finds nothing running after a fault is right for good.
        if let Some(error) =
            failure.map(|(_, error)| error).or(self.timeline.track.device().fault())
        {
            return Err(error.clone());
        }
        state.running = true;
        Ok(())
    }

    /// Ends the risk of host work that has just had its turn.
    pub(crate) fn end(self, outcome: Result<()>) {
        let mut state = self.timeline.state.lock();
        (state.running, state.tripped) = (false, state.tripped || outcome.is_err());
        drop(state);
        self.resolve(outcome.err());
    }

    /// Ends the risk of a wait, ahead of which host work may still be queued.
    pub(crate) fn resolve(mut self, failure: Option<Error>) {
        self.conclude(failure);
    }

    fn conclude(&mut self, failure: Option<Error>) {
        if let Some(position) = self.position.take() {
            spread(Outcome { timeline: Arc::clone(&self.timeline), position, failure });
        }
    }
}

impl Drop for Risk {
    fn drop(&mut self) {
        self.conclude(None);
    }
}
