//! Rounds: which item runs next, and how a caller waits for the crew to reach its goal.
//!
//! Rounds form a stack, because a callback may wait for work. Only the top one moves. If its item
//! does not return, the round is *abandoned*: the item goes on alone, and the caller makes another.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::{Duration, Instant};

use device_sync_core::sync::MutexGuard;

use super::jobs::Job;
use super::{Engine, Guard, State};
use crate::probe::{Block, INTERVAL, StallTimer, Thread};
use crate::world::{Demand, Point, Step};

/// How far a round is to go. Each also runs the jobs that come up on the way.
#[derive(Clone)]
pub(crate) enum Goal {
    /// No host work.
    Jobs,
    /// As far as the schedule likes.
    Free,
    /// Until the points are reached, or the wait with that number has run out.
    Reach(Arc<[Point]>, Option<u64>),
    /// One step: for the points if they can use one, or else any.
    StepTo(Arc<[Point]>),
    /// One step, for what futures and callbacks wait for if that can use one.
    Step,
    /// Such steps for as long as the host stays in this block. With none, it is a single item.
    Wake(Option<Block>),
}

pub(super) enum Item {
    Step(Step),
    Job(Job),
}

/// A round's goal, and how far it has got.
pub(super) struct Course {
    pub(super) goal: Goal,
    /// A job has made the round. Other jobs run in it only as a last resort, or each would nest.
    is_nested: bool,
    has_stepped: bool,
}

struct Round {
    number: u64,
    /// What its thread starts with, until one has taken it.
    start: Option<(Course, Item)>,
    worker: Option<Thread>,
}

#[derive(Default)]
pub(super) struct Rounds {
    stack: Vec<Round>,
    pub(super) issued: u64,
    /// The abandoned rounds whose callers have yet to notice.
    abandoned: Vec<u64>,
}

impl Rounds {
    pub(super) fn is_empty(&self) -> bool {
        self.stack.is_empty()
    }

    pub(super) fn is_on_top(&self, number: u64) -> bool {
        self.stack.last().is_some_and(|round| round.number == number)
    }

    /// Whether the calling thread is running the top round's item.
    pub(super) fn is_mine(&self) -> bool {
        self.stack.last().is_some_and(|round| round.worker == Some(Thread::current()))
    }

    pub(super) fn has_unclaimed(&self) -> bool {
        self.stack.last().is_some_and(|round| round.start.is_some())
    }

    /// Gives the top round to the calling thread, unless another has it.
    pub(super) fn claim(&mut self) -> Option<(u64, Course, Item)> {
        let round = self.stack.last_mut()?;
        let (course, item) = round.start.take()?;
        round.worker = Some(Thread::current());
        Some((round.number, course, item))
    }
}

impl State {
    /// Starts the round's next item. It is `None` if the round is over.
    pub(super) fn next(&mut self, course: &mut Course) -> Option<Item> {
        let is_late = self.stalls.as_ref().is_some_and(|it| it.has_late_callbacks);
        loop {
            if !course.is_nested
                && let Some(job) = self.jobs.start_next(!is_late || self.stats.is_draining)
            {
                return Some(Item::Job(job));
            }
            let demand = match &course.goal {
                Goal::Jobs => return None,
                Goal::Free => return self.step(None),
                Goal::Reach(_, Some(wait)) if self.waits.has_run_out(*wait) => return None,
                Goal::Reach(points, _) => (!self.world.aim(points)).then_some(Demand::Goal)?,
                Goal::StepTo(_) | Goal::Step if course.has_stepped => return None,
                Goal::StepTo(points) => {
                    self.world.aim(points);
                    Demand::Goal
                }
                Goal::Step | Goal::Wake(_) => Demand::Subscriptions,
            };
            course.has_stepped = true;
            if !self.stall_if_due() {
                return self
                    .step(Some(demand))
                    .or_else(|| self.jobs.start_next(true).map(Item::Job));
            }
        }
    }

    fn step(&mut self, demand: Option<Demand>) -> Option<Item> {
        self.has_thread().then(|| self.world.next(demand))?.map(Item::Step)
    }
}

impl Engine {
    /// Runs items towards `goal`, for as long as any can start.
    pub(crate) fn run_round(self: &Arc<Self>, state: &mut Guard<'_>, goal: Goal) {
        let epoch = state.epoch;
        loop {
            self.wait_for_turn(state);
            let is_nested = !state.rounds.is_empty();
            let mut course = Course { goal: goal.clone(), is_nested, has_stepped: false };
            // The goal's points mean nothing in a later schedule.
            let Some(item) = (state.epoch == epoch).then(|| state.next(&mut course)).flatten()
            else {
                return;
            };
            state.rounds.issued += 1;
            let number = state.rounds.issued;
            state.rounds.stack.push(Round { number, start: Some((course, item)), worker: None });
            self.post_round(state);
            if self.wait_for_round(state, number)
                || matches!(goal, Goal::StepTo(_) | Goal::Step | Goal::Wake(_))
            {
                return;
            }
        }
    }

    /// Waits until no other thread's round is under way.
    pub(super) fn wait_for_turn(&self, state: &mut Guard<'_>) {
        while !state.rounds.is_empty() && !state.rounds.is_mine() {
            self.sleep(state, Duration::from_secs(1));
        }
    }

    /// Waits for a change, or for `limit`. An item that calls this lets its round go on without it.
    pub(super) fn sleep(&self, state: &mut Guard<'_>, limit: Duration) {
        if state.rounds.is_mine() {
            self.abandon_round(state);
        }
        as_sleeper(state, |state| self.changed.wait_for(state, limit));
    }

    /// Takes the top round off the stack.
    pub(super) fn end_round(&self, state: &mut Guard<'_>) {
        state.rounds.stack.pop();
        self.rounds_ended.fetch_add(1, Ordering::Relaxed);
        self.changed.notify_all();
    }

    fn abandon_round(&self, state: &mut Guard<'_>) {
        let number = state.rounds.stack.last().map(|round| round.number);
        state.rounds.abandoned.extend(number);
        state.stats.depends_on_timing = true;
        self.end_round(state);
    }

    /// Waits for the round to end. Returns `false` if it was abandoned.
    fn wait_for_round(&self, state: &mut Guard<'_>, number: u64) -> bool {
        let is_over = |state: &State| state.rounds.stack.iter().all(|it| it.number != number);
        as_sleeper(state, |state| {
            if !is_over(state) {
                let (ended, start) = (self.rounds_ended.load(Ordering::Relaxed), Instant::now());
                MutexGuard::unlocked(state, || {
                    while self.rounds_ended.load(Ordering::Relaxed) == ended
                        && start.elapsed() < INTERVAL
                    {
                        thread::yield_now();
                    }
                });
            }
            let mut timer = StallTimer::new();
            while !is_over(state) {
                if self.is_item_stuck(state, number, &mut timer) {
                    self.abandon_round(state);
                } else if !is_over(state) {
                    self.changed.wait_for(state, INTERVAL);
                }
            }
        });
        state.rounds.abandoned.extract_if(.., |it| *it == number).next().is_none()
    }

    /// Whether the round is on top, and its item is blocked or has outlasted the patience.
    fn is_item_stuck(&self, state: &mut Guard<'_>, number: u64, timer: &mut StallTimer) -> bool {
        let top = state.rounds.stack.last().filter(|round| round.number == number);
        let Some(worker) = top.and_then(|round| round.worker) else { return false };
        let may_sleep = state.has_work_past_a_fault() && !state.pieces.contains(&worker);
        let patience = if may_sleep { INTERVAL * 10 } else { state.options.patience };
        let items = state.crew.items;
        // Unlocked, or the worker could be found blocked on this very lock.
        let is_stuck = MutexGuard::unlocked(state, || {
            timer.lasting_block(items, worker, false).is_some()
                || timer.unchanged_for(items) >= patience
        });
        // Between two items, and while it waits for a round of its own, the worker is not stuck.
        is_stuck
            && state.crew.items == items
            && state.rounds.is_on_top(number)
            && state.workers.contains(&worker)
            && !state.sleepers.contains(&worker)
    }
}

/// Calls `wait` with this thread listed as one that waits inside the engine.
fn as_sleeper<'a, T>(state: &mut Guard<'a>, wait: impl FnOnce(&mut Guard<'a>) -> T) {
    let me = Thread::current();
    state.sleepers.push(me);
    wait(state);
    state.sleepers.retain(|&sleeper| sleeper != me);
}
