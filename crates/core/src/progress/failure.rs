//! Carrying a panic from stream to stream, which drivers know nothing about.
//!
//! A stream may wait for a point that can still fail, because host work before it has not run. That
//! wait is *unresolved*, and the waiting stream becomes a *dependent* of the source's timeline. A
//! point behind an unresolved wait can still fail too, so dependents form chains.
//!
//! When the host work ends, [`propagate`] resolves the waits that depended on it, and then those
//! that depended on them. It runs inside the host function, so a failure has reached every
//! dependent before the driver lets any of them go on.

use std::collections::VecDeque;
use std::sync::Arc;

use super::{Dependent, Dependents, KEPT_CAPACITY, Point, Timeline, TimelineState};
use crate::device::Error;
use crate::threading::sync::{Mutex, Ordering, per_process};
use crate::values::Position;

per_process! {
    /// Held while a failure propagates. Otherwise a second failure could find a dependent already
    /// taken by the first, return, and let that dependent's own dependents run before the first
    /// reaches them.
    static PROPAGATING: Mutex<()>;
}

/// A timeline's earliest failure.
pub(super) struct Failure {
    /// The positions after this one have failed.
    pub(super) after: Position,
    error: Error,
    /// The stream's own host work has failed, so all that runs later is skipped, whatever its
    /// position.
    skips_all_host_work: bool,
}

/// What may yet fail a timeline, and who depends on the outcome.
#[derive(Default)]
pub(super) struct Unresolved {
    /// The positions of this stream's waits in ascending order, each with whether it is resolved.
    /// The first one is never resolved.
    waits: VecDeque<(Position, bool)>,
    dependents: Dependents,
    /// The tickets of host work that the driver refused, in ascending order. They are counted once
    /// all other pieces have run, so that they never stand in for one that can still fail.
    withdrawn: Vec<u64>,
    /// Keeps the timeline alive for outstanding host work after its `TimelineOwner` has gone.
    self_ref: Option<Arc<Timeline>>,
}

/// Something that could have failed a stream, and whose outcome is now known.
#[derive(Clone, Copy)]
pub(super) enum Resolved {
    /// The wait at this position.
    Wait(Position),
    /// A piece of host work that came after this position.
    HostWork(Position),
    /// The host work with this ticket, which will never run.
    Withdrawn(u64),
}

/// Dependents whose waits are resolved, each with the failure that it inherits, if any.
type Worklist = Vec<(Dependent, Option<Error>)>;

impl Unresolved {
    /// Whether nothing before `point` can still fail, when `ran` pieces of host work have run.
    fn is_resolved_before(&self, point: Point, ran: u64) -> bool {
        self.has_run_before(point, ran)
            && self.waits.front().is_none_or(|&(at, _)| at >= point.position)
    }

    fn has_run_before(&self, point: Point, ran: u64) -> bool {
        let withdrawn = self.withdrawn.partition_point(|&ticket| ticket <= point.host_work_before);
        ran + withdrawn as u64 >= point.host_work_before
    }

    /// Whether the end of a piece of host work must come through `apply`.
    fn needs_host_work_ends(&self) -> bool {
        !self.dependents.is_empty() || !self.withdrawn.is_empty() || self.self_ref.is_some()
    }
}

impl Timeline {
    /// Whether anything before `point` may have failed, or may yet. It takes no lock.
    #[inline]
    pub(crate) fn may_fail_before(&self, point: Point) -> bool {
        // Acquire: `false` may come from the last wait's resolution, whose effects must be visible.
        self.host_work.count() < point.host_work_before || self.may_fail.load(Ordering::Acquire)
    }

    /// Whether any host work or wait before `point` is still unresolved.
    pub(crate) fn has_unresolved_before(&self, point: Point) -> bool {
        let (state, ran) = (self.state.lock(), self.host_work.count());
        state
            .unresolved
            .as_ref()
            .map_or(ran < point.host_work_before, |it| !it.is_resolved_before(point, ran))
    }

    /// Whether this stream's own host work before `point` has yet to return.
    pub(crate) fn has_host_work_before(&self, point: Point) -> bool {
        let (state, ran) = (self.state.lock(), self.host_work.count());
        state
            .unresolved
            .as_ref()
            .map_or(ran < point.host_work_before, |it| !it.has_run_before(point, ran))
    }

    /// The failure that `position` will end with, if one is known.
    pub(crate) fn failure_before(&self, position: Position) -> Option<Error> {
        let failed = self.failed.load(Ordering::Acquire);
        failed.then(|| self.failure_in(&self.state.lock(), position).cloned())?
    }

    /// As `failure_before`, for a caller that holds the lock.
    pub(super) fn failure_in<'a>(
        &self,
        state: &'a TimelineState,
        position: Position,
    ) -> Option<&'a Error> {
        let Failure { after, error, .. } = state.failure.as_deref()?;
        (*after < position && !self.has_finished(position)).then_some(error)
    }

    /// The failure that skips a piece of host work which comes after the position `after`.
    #[inline]
    pub(super) fn failure_for_host_work(&self, after: Position) -> Option<Error> {
        // Acquire: a source's failure was stored here before the driver let this stream go on.
        let state = self.failed.load(Ordering::Acquire).then(|| self.state.lock())?;
        let failure = state.failure.as_deref()?;
        (failure.skips_all_host_work || failure.after <= after).then(|| failure.error.clone())
    }

    /// Takes a position for a wait whose outcome the caller will learn later.
    pub(crate) fn unresolved_wait(self: &Arc<Self>) -> UnresolvedWait {
        UnresolvedWait {
            timeline: Arc::clone(self),
            position: self.add_unresolved_wait(),
            failure: None,
        }
    }

    fn add_unresolved_wait(&self) -> Position {
        let mut state = self.state.lock();
        // The flag is set first, so that whoever takes a later position sees it.
        self.may_fail.store(true, Ordering::Release);
        let position = self.stream().take_position();
        state.unresolved.get_or_insert_default().waits.push_back((position, false));
        position
    }

    /// Fails this timeline from now on.
    pub(crate) fn fail(self: &Arc<Self>, error: Error) {
        self.unresolved_wait().resolve(Some(error));
    }

    /// Fails every position that has not been seen finished, as a device fault does.
    pub(crate) fn fail_unfinished(self: &Arc<Self>, error: Error) {
        let finished = self.finished.load(Ordering::Acquire);
        // There need be no wait at this position. It only says that everything after it fails.
        propagate(Arc::clone(self), Resolved::Wait(finished), Some(error));
    }

    /// Makes this timeline fail from here on if `awaited` on `source` fails. Call it once the
    /// driver has accepted the wait.
    #[inline]
    pub(crate) fn add_dependency(self: &Arc<Self>, source: &Timeline, awaited: Point) {
        if source.may_fail_before(awaited) {
            self.add_dependency_slow(source, awaited);
        }
    }

    fn add_dependency_slow(self: &Arc<Self>, source: &Timeline, awaited: Point) {
        let (wait, timeline) = (self.add_unresolved_wait(), Arc::clone(self));
        let mut state = source.state.lock();
        let failure = source.failure_in(&state, awaited.position).cloned();
        let unresolved = state.unresolved.get_or_insert_default();
        if failure.is_none()
            && !unresolved.is_resolved_before(awaited, source.host_work.count_and_force_lock())
        {
            unresolved.dependents.push(Dependent { awaited, timeline, wait });
        } else {
            drop(state);
            propagate(timeline, Resolved::Wait(wait), failure);
        }
    }

    /// Keeps the timeline alive until its outstanding host work has run.
    #[cold]
    pub(super) fn retain_for_host_work(self: &Arc<Self>) {
        let mut state = self.state.lock();
        let unresolved = state.unresolved.get_or_insert_default();
        let counted = self.host_work.count_and_force_lock() + unresolved.withdrawn.len() as u64;
        if counted < self.queued.load(Ordering::Relaxed) {
            unresolved.self_ref = Some(Arc::clone(self));
        }
    }

    /// Stores `new`, and moves the dependents that it fails to `worklist`.
    fn add_failure(&self, state: &mut TimelineState, mut new: Failure, worklist: &mut Worklist) {
        if let Some(old) = state.failure.take() {
            // The earlier failure's error wins, unless someone may already have been given the old
            // one.
            if old.after <= new.after || self.has_ended(old.after + 1) {
                new.error = old.error;
            }
            new.after = new.after.min(old.after);
            new.skips_all_host_work |= old.skips_all_host_work;
        }
        state.failure = Some(Box::new(new));
        self.may_fail.store(true, Ordering::Release);
        self.failed.store(true, Ordering::Release);
        while let Some(last) = state.unresolved.as_ref().and_then(|it| it.dependents.last())
            && let Some(error) = self.failure_in(state, last.awaited.position).cloned()
            && let Some(last) = state.unresolved.as_mut().and_then(|it| it.dependents.pop_last())
        {
            worklist.push((last, Some(error)));
        }
    }

    /// Applies one outcome to this timeline, and moves the dependents that it resolves to
    /// `worklist`.
    fn apply(&self, resolved: Resolved, failure: Option<Error>, worklist: &mut Worklist) {
        let mut state = self.state.lock();
        if let (Resolved::Wait(after) | Resolved::HostWork(after), Some(error)) =
            (resolved, failure)
        {
            let skips_all_host_work = matches!(resolved, Resolved::HostWork(_));
            self.add_failure(&mut state, Failure { after, error, skips_all_host_work }, worklist);
        }
        let failed = state.failure.is_some();
        let unresolved = state.unresolved.get_or_insert_default();
        let Unresolved { waits, withdrawn, .. } = &mut **unresolved;
        match resolved {
            Resolved::Wait(position) => {
                if let Ok(index) = waits.binary_search_by_key(&position, |&(at, _)| at) {
                    waits[index].1 = true;
                }
                while waits.pop_front_if(|(_, is_resolved)| *is_resolved).is_some() {}
            }
            Resolved::HostWork(_) => {
                self.host_work.stop_running();
                self.host_work.add(1);
            }
            Resolved::Withdrawn(ticket) => {
                withdrawn.insert(withdrawn.partition_point(|&other| other < ticket), ticket);
            }
        }
        if unresolved.needs_host_work_ends() {
            let ran = self.count_withdrawn_if_idle(unresolved);
            while let Some(first) = unresolved.dependents.first()
                && unresolved.is_resolved_before(first.awaited, ran)
            {
                worklist.extend(unresolved.dependents.pop_first().map(|first| (first, None)));
            }
        }
        if !unresolved.needs_host_work_ends() {
            unresolved.dependents.shrink();
            self.host_work.stop_forcing_lock();
        }
        if unresolved.waits.is_empty() {
            unresolved.waits.shrink_to(KEPT_CAPACITY);
            self.may_fail.store(failed, Ordering::Release);
        }
    }

    /// If only withdrawn host work is left, counts it and drops `self_ref`. Returns the count.
    fn count_withdrawn_if_idle(&self, unresolved: &mut Unresolved) -> u64 {
        let (ran, withdrawn) =
            (self.host_work.count_and_force_lock(), unresolved.withdrawn.len() as u64);
        // `queued` is read by a write, because a stale value could be too low.
        if (withdrawn == 0 && unresolved.self_ref.is_none())
            || ran + withdrawn != self.queued.fetch_add(0, Ordering::SeqCst)
        {
            return ran;
        }
        self.host_work.add(withdrawn);
        // `propagate` holds a reference too, so this one is not the last.
        (unresolved.withdrawn, unresolved.self_ref) = (Vec::new(), None);
        ran + withdrawn
    }
}

/// Applies an outcome to `timeline`, and then to every dependent that it resolves, directly or not.
/// This is a loop and not a recursion, because a chain of streams can be longer than the stack is
/// deep.
pub(super) fn propagate(timeline: Arc<Timeline>, resolved: Resolved, failure: Option<Error>) {
    let _lock = failure.is_some().then(|| PROPAGATING.get().lock());
    let mut worklist = Vec::new();
    timeline.apply(resolved, failure, &mut worklist);
    while let Some((Dependent { timeline, wait, .. }, failure)) = worklist.pop() {
        timeline.apply(Resolved::Wait(wait), failure, &mut worklist);
    }
}

/// A wait that may yet fail its stream. Dropping it resolves it with no failure.
pub(crate) struct UnresolvedWait {
    timeline: Arc<Timeline>,
    position: Position,
    failure: Option<Error>,
}

impl UnresolvedWait {
    pub(crate) fn resolve(mut self, failure: Option<Error>) {
        self.failure = failure;
    }
}

impl Drop for UnresolvedWait {
    fn drop(&mut self) {
        propagate(Arc::clone(&self.timeline), Resolved::Wait(self.position), self.failure.take());
    }
}
