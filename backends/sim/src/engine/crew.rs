//! The threads that run items. There is one, and one more for each item that is blocked.
//!
//! A test captures the output of the threads that it starts. So when another thread's run takes the
//! engine, the old crew leaves at once and a new one is started.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::{Duration, Instant};

use device_sync_core::registry::simulation::adopt_thread;
use device_sync_core::sync::MutexGuard;

use super::jobs::Job;
use super::round::{Goal, Item};
use super::{Engine, Guard};
use crate::probe::Thread;
use crate::world::Step;

/// How long an idle thread looks for a round before it sleeps, and how long it then stays.
const SPIN: Duration = Duration::from_micros(50);
const IDLE_TIMEOUT: Duration = Duration::from_secs(1);

thread_local! {
    /// While this thread is in an item: how many of that item's questions were answered "pending".
    pub(super) static ITEM_POLLS: Cell<Option<u32>> = const { Cell::new(None) };
}

#[derive(Default)]
pub(super) struct Crew {
    /// The thread whose runs this crew serves.
    owner: Option<Thread>,
    /// Rises with each new crew.
    generation: u64,
    /// How many of its threads will look for a round before they exit, and how many of those spin.
    idle: usize,
    spinning: usize,
    /// How many items have started or ended.
    pub(super) items: u64,
}

impl Engine {
    /// Whether the calling thread is running an item of any engine.
    pub(crate) fn is_in_item() -> bool {
        ITEM_POLLS.get().is_some()
    }

    /// Replaces the crew, unless it is the calling thread's.
    pub(super) fn hire_crew(self: &Arc<Self>, state: &mut Guard<'_>) {
        let owner = Some(Thread::current());
        if state.crew.owner != owner {
            self.wait_for_turn(state);
            let Crew { generation, items, .. } = state.crew;
            state.crew = Crew { owner, generation: generation + 1, items, ..Crew::default() };
            self.posted.notify_all();
            self.add_thread(state);
        }
    }

    /// Has a thread take the round that was just put on the stack.
    pub(super) fn post_round(self: &Arc<Self>, state: &mut Guard<'_>) {
        self.rounds_begun.fetch_add(1, Ordering::Relaxed);
        if state.crew.idle == 0 && !self.add_thread(state) {
            // No thread can be had, so the work runs here and is not lost.
            self.run_items(state);
        } else if state.crew.spinning == 0 {
            self.posted.notify_all();
        }
    }

    fn add_thread(self: &Arc<Self>, state: &mut Guard<'_>) -> bool {
        let (engine, generation) = (Arc::clone(self), state.crew.generation);
        let builder = thread::Builder::new().name("dsync-sim".into());
        let is_started = builder.spawn(move || engine.serve(generation)).is_ok();
        state.crew.idle += usize::from(is_started);
        is_started
    }

    fn serve(self: Arc<Self>, generation: u64) {
        let mut state = self.lock();
        let mut idle_since = Instant::now();
        while state.crew.generation == generation {
            state.crew.idle -= 1;
            if self.run_items(&mut state) {
                idle_since = Instant::now();
            }
            if state.crew.generation != generation || idle_since.elapsed() >= IDLE_TIMEOUT {
                return;
            }
            state.crew.idle += 1;
            if state.rounds.has_unclaimed() {
                continue;
            }
            if idle_since.elapsed() >= SPIN {
                self.posted.wait_for(&mut state, IDLE_TIMEOUT.saturating_sub(idle_since.elapsed()));
                continue;
            }
            state.crew.spinning += 1;
            let begun = self.rounds_begun.load(Ordering::Relaxed);
            MutexGuard::unlocked(&mut state, || {
                while self.rounds_begun.load(Ordering::Relaxed) == begun
                    && idle_since.elapsed() < SPIN
                {
                    thread::yield_now();
                }
            });
            state.crew.spinning -= usize::from(state.crew.generation == generation);
        }
    }

    /// Runs the top round to its end, unless another thread has it. Returns whether it did any.
    fn run_items(self: &Arc<Self>, state: &mut Guard<'_>) -> bool {
        let Some((number, mut course, first)) = state.rounds.claim() else { return false };
        adopt_thread(state.ty);
        let (mut next, calls) = (Some(first), state.stats.host_calls);
        while let Some(item) = next {
            self.run_item(state, item);
            if !state.rounds.is_on_top(number) {
                // The round was abandoned, so nobody waits for the jobs that the item has left.
                state.jobs.is_unattended |= state.jobs.has_next(true);
                self.notify_change(state);
                return true;
            }
            let goes_on = match (&course.goal, state.stats.host) {
                // Whatever wakes a thread does so before it returns, so this sample is up to date.
                (&Goal::Wake(block @ Some(_)), Some(host)) => {
                    MutexGuard::unlocked(state, || host.block() == block)
                        && state.stats.host_calls == calls
                }
                (goal, _) => !matches!(goal, Goal::Wake(_)),
            };
            next = goes_on.then(|| state.next(&mut course)).flatten();
        }
        self.end_round(state);
        true
    }

    fn run_item(self: &Arc<Self>, state: &mut Guard<'_>, item: Item) {
        let (me, epoch, outer) = (Thread::current(), state.epoch, ITEM_POLLS.replace(Some(0)));
        state.workers.push(me);
        state.crew.items += 1;
        match item {
            Item::Step(Step { queue, work, status }) => {
                state.pieces.push(me);
                let panic = MutexGuard::unlocked(state, || work.and_then(|work| work.run(status)));
                state.pieces.retain(|&piece| piece != me);
                if state.epoch == epoch {
                    state.stats.failure =
                        state.stats.failure.take().or(panic.map(|it| it.to_string()));
                    state.world.end(queue);
                }
            }
            Item::Job(Job { lane, task }) => {
                // The panic hook has reported a panic, and core keeps that of a stream's callback.
                MutexGuard::unlocked(state, || drop(catch_unwind(AssertUnwindSafe(task))));
                state.jobs.end(lane);
            }
        }
        state.crew.items += 1;
        state.workers.retain(|&worker| worker != me);
        ITEM_POLLS.set(outer);
        self.notify_change(state);
    }
}
