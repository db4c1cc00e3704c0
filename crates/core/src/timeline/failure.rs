//! Following a panic from stream to stream, of which drivers know nothing.
//!
//! A stream that waits for a point with host work still to run before it *follows* that timeline,
//! and has a *risk* at the position of its wait. So does one that waits for a point behind a risk. A
//! failure is pushed to all followers before the failing host function returns, and so before the
//! driver lets any of them go on.

use std::collections::VecDeque;
use std::sync::Arc;

use super::followers::{Follower, Followers};
use super::{KEPT_CAPACITY, Point, State, Timeline};
use crate::Error;
use crate::sync::{Mutex, Ordering, per_process};
use crate::track::Position;

per_process! {
    /// Held while a failure spreads, so that a second failure cannot return, and release its
    /// stream, while the first is still on its way to their common followers.
    static SPREADING: Mutex<()>;
}

/// What is not yet decided on a timeline.
#[derive(Default)]
pub(super) struct Open {
    /// Ascending, each with whether it is still open. The first always is.
    risks: VecDeque<(Position, bool)>,
    followers: Followers,
    /// The tickets of host work that the driver refused, ascending. They are counted once all others
    /// have run.
    withdrawn: Vec<u64>,
    /// The timeline itself, for its outstanding host work to point to.
    kept: Option<Arc<Timeline>>,
}

/// Something that could have failed a stream.
#[derive(Clone, Copy)]
pub(super) enum Ending {
    Risk(Position),
    /// Host work that came after this position has had its turn.
    Work(Position),
    /// The host work with this ticket will never have one.
    Withdrawn(u64),
}

type Decided = Vec<(Follower, Option<Error>)>;

impl Open {
    /// Whether nothing before `point` can still fail, when `runs` pieces of host work have run.
    fn is_past(&self, point: Point, runs: u64) -> bool {
        self.has_run_work(point, runs)
            && self.risks.front().is_none_or(|&(at, _)| at >= point.position)
    }

    fn has_run_work(&self, point: Point, runs: u64) -> bool {
        runs + self.withdrawn.partition_point(|&ticket| ticket <= point.works) as u64 >= point.works
    }
}

impl Timeline {
    /// Whether anything before `point` may have failed, or may yet.
    #[inline]
    pub(crate) fn is_in_doubt(&self, point: Point) -> bool {
        // Acquire: `false` may come from the last risk's end, which has nothing left to spread.
        self.runs.count() < point.works || self.troubled.load(Ordering::Acquire)
    }

    /// Whether host work before `point`, here or on a stream that this follows, has yet to run.
    pub(crate) fn has_risk_before(&self, point: Point) -> bool {
        let (state, runs) = (self.state.lock(), self.runs.count());
        state.open.as_ref().map_or(runs < point.works, |open| !open.is_past(point, runs))
    }

    /// Whether this stream's own host work before `point` has yet to return.
    pub(crate) fn has_host_work_before(&self, point: Point) -> bool {
        let (state, runs) = (self.state.lock(), self.runs.count());
        state.open.as_ref().map_or(runs < point.works, |open| !open.has_run_work(point, runs))
    }

    /// The failure, if one is known, that `position` will end with.
    pub(crate) fn failure_before(&self, position: Position) -> Option<Error> {
        let failed = self.failed.load(Ordering::Acquire);
        failed.then(|| self.failure_in(&self.state.lock(), position).cloned())?
    }

    pub(super) fn failure_in<'a>(&self, state: &'a State, position: Position) -> Option<&'a Error> {
        let (at, error) = state.failure.as_deref()?;
        (*at < position && !self.has_finished(position)).then_some(error)
    }

    /// The failure for which host work that comes after this position is skipped.
    #[cold]
    pub(super) fn failure_for_work(&self, after: Position) -> Option<Error> {
        let state = self.state.lock();
        state
            .failure
            .as_deref()
            .filter(|(at, _)| self.tripped.load(Ordering::Relaxed) || *at <= after)
            .map(|(_, error)| error.clone())
    }

    /// Takes a position for a wait that may yet fail.
    pub(crate) fn risk(self: &Arc<Self>) -> Risk {
        Risk { timeline: Arc::clone(self), position: Some(self.add_risk()) }
    }

    fn add_risk(&self) -> Position {
        let mut state = self.state.lock();
        // Before the tick, which publishes it to whoever takes a later position.
        self.troubled.store(true, Ordering::Release);
        let position = self.track.tick();
        state.open.get_or_insert_default().risks.push_back((position, true));
        position
    }

    /// Fails this timeline from now on.
    pub(crate) fn fail(self: &Arc<Self>, error: Error) {
        self.risk().resolve(Some(error));
    }

    /// Fails every position that has not been seen finished, as a device fault does.
    pub(crate) fn fail_unfinished(self: &Arc<Self>, error: Error) {
        let finished = self.finished.load(Ordering::Acquire);
        spread(Arc::clone(self), Ending::Risk(finished), Some(error));
    }

    /// Called once the stream waits for `awaited` on `source`: fails it from here if that fails.
    #[inline]
    pub(crate) fn follow(self: &Arc<Self>, source: &Timeline, awaited: Point) {
        if source.is_in_doubt(awaited) {
            self.follow_in_doubt(source, awaited);
        }
    }

    fn follow_in_doubt(self: &Arc<Self>, source: &Timeline, awaited: Point) {
        let (risk, timeline) = (self.add_risk(), Arc::clone(self));
        let mut state = source.state.lock();
        let failure = source.failure_in(&state, awaited.position).cloned();
        let open = state.open.get_or_insert_default();
        if failure.is_none() && !open.is_past(awaited, source.runs.watch()) {
            open.followers.push(Follower { awaited, timeline, risk });
        } else {
            drop(state);
            spread(timeline, Ending::Risk(risk), failure);
        }
    }

    #[cold]
    pub(super) fn outlive_its_work(self: &Arc<Self>) {
        let mut state = self.state.lock();
        let open = state.open.get_or_insert_default();
        if self.runs.watch() + (open.withdrawn.len() as u64) < self.queued.load(Ordering::Relaxed) {
            open.kept = Some(Arc::clone(self));
        }
    }

    /// Notes a failure after `position`, and adds the followers that it fails to `decided`.
    fn fail_after(
        &self,
        state: &mut State,
        position: Position,
        error: Error,
        decided: &mut Decided,
    ) {
        match state.failure.as_deref_mut() {
            // Someone may have been given the old error, so it stays.
            Some((at, _)) if self.has_ended(*at + 1) => *at = position.min(*at),
            Some((at, _)) if *at <= position => {}
            _ => state.failure = Some(Box::new((position, error))),
        }
        self.troubled.store(true, Ordering::Release);
        self.failed.store(true, Ordering::Release);
        while let Some(last) = state.open.as_ref().and_then(|open| open.followers.last())
            && let Some(error) = self.failure_in(state, last.awaited.position).cloned()
            && let Some(last) = state.open.as_mut().and_then(|open| open.followers.pop_last())
        {
            decided.push((last, Some(error)));
        }
    }

    /// Takes in one ending, and adds the followers that this decides to `decided`.
    fn take_in(&self, ending: Ending, failure: Option<Error>, decided: &mut Decided) {
        let mut state = self.state.lock();
        if let (Ending::Risk(position) | Ending::Work(position), Some(error)) = (ending, failure) {
            self.tripped.fetch_or(matches!(ending, Ending::Work(_)), Ordering::Relaxed);
            self.fail_after(&mut state, position, error, decided);
        }
        let failed = state.failure.is_some();
        let open = state.open.get_or_insert_default();
        match ending {
            Ending::Risk(position) => {
                if let Ok(index) = open.risks.binary_search_by_key(&position, |&(at, _)| at) {
                    open.risks[index].1 = false;
                }
                while open.risks.pop_front_if(|(_, is_open)| !*is_open).is_some() {}
            }
            Ending::Work(_) => {
                self.runs.stop_running();
                self.runs.add(1);
            }
            Ending::Withdrawn(ticket) => {
                open.withdrawn
                    .insert(open.withdrawn.partition_point(|&other| other < ticket), ticket);
            }
        }
        let watched =
            !(open.followers.is_empty() && open.withdrawn.is_empty() && open.kept.is_none());
        let mut runs = if watched { self.runs.watch() } else { 0 };
        // A stale count of tickets could be too low, so it is read by a write.
        if (open.kept.is_some() || !open.withdrawn.is_empty())
            && runs + open.withdrawn.len() as u64 == self.queued.fetch_add(0, Ordering::SeqCst)
        {
            let withdrawn = std::mem::take(&mut open.withdrawn).len() as u64;
            self.runs.add(withdrawn);
            // The caller has a reference too, so this is not the last.
            (runs, open.kept) = (runs + withdrawn, None);
        }
        while open.followers.first().is_some_and(|first| open.is_past(first.awaited, runs)) {
            decided.extend(open.followers.pop_first().map(|first| (first, None)));
        }
        if open.followers.is_empty() && open.withdrawn.is_empty() && open.kept.is_none() {
            open.followers.shrink();
            self.runs.unwatch();
        }
        if open.risks.is_empty() {
            open.risks.shrink_to(KEPT_CAPACITY);
            self.troubled.store(failed, Ordering::Release);
        }
    }
}

/// Takes in an ending and all that hang on it. A loop, since chains of streams can be long.
pub(super) fn spread(timeline: Arc<Timeline>, ending: Ending, failure: Option<Error>) {
    let _alone = failure.is_some().then(|| SPREADING.get().lock());
    let mut decided = Vec::new();
    timeline.take_in(ending, failure, &mut decided);
    while let Some((Follower { timeline, risk, .. }, failure)) = decided.pop() {
        timeline.take_in(Ending::Risk(risk), failure, &mut decided);
    }
}

/// A wait that may yet fail its stream. Dropping it says that it will not.
pub(crate) struct Risk {
    timeline: Arc<Timeline>,
    /// `None` once ended.
    position: Option<Position>,
}

impl Risk {
    pub(crate) fn resolve(mut self, failure: Option<Error>) {
        self.conclude(failure);
    }

    fn conclude(&mut self, failure: Option<Error>) {
        if let Some(position) = self.position.take() {
            spread(Arc::clone(&self.timeline), Ending::Risk(position), failure);
        }
    }
}

impl Drop for Risk {
    fn drop(&mut self) {
        self.conclude(None);
    }
}
