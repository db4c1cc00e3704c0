//! The program's waits and queries, which force work to run.

use std::sync::Arc;
use std::time::{Duration, Instant};

use device_sync_core::Result;
use device_sync_core::backend::Progress;

use super::crew::ITEM_POLLS;
use super::deadlock::SLOW_FACTOR;
use super::hooks::LAST_WAIT;
use super::{Engine, Goal, Guard};
use crate::probe::{INTERVAL, StallTimer};
use crate::world::Point;

/// A callback that has been told "pending" this often is taken to be polling in a loop.
const ITEM_POLLS_BEFORE_PROGRESS: u32 = 200;

impl Engine {
    /// Runs work until `points` are reached, and fails if they never can be.
    pub(crate) fn reach(
        self: &Arc<Self>,
        state: &mut Guard<'_>,
        points: &[Point],
        deadline: Option<Instant>,
    ) -> Result<Progress> {
        let (epoch, mut timer) = (state.epoch, StallTimer::new());
        let wait = deadline.and(LAST_WAIT.get());
        while state.epoch == epoch && !state.world.are_reached(points) {
            state.check_deadlock()?;
            if wait.is_some_and(|wait| state.waits.has_run_out(wait)) {
                return Ok(Progress::Pending);
            }
            if state.can_step() {
                self.run_round(state, Goal::Reach(points.into(), wait));
                continue;
            }
            let left = deadline.map(|at| at.saturating_duration_since(Instant::now()));
            if left == Some(Duration::ZERO) {
                return Ok(Progress::Pending);
            }
            let factor = if state.workers.is_empty() { 1 } else { SLOW_FACTOR };
            let still = timer.unchanged_for(state.progress());
            if left.is_some() || !self.break_standstill(state, still, factor)? {
                let nap = left.unwrap_or(state.options.patience / 4);
                self.sleep(state, nap.min(Duration::from_secs(1)));
            }
        }
        Ok(Progress::Done)
    }

    /// Answers a query. Repeated queries make the work advance, so that a polling loop ends.
    pub(crate) fn poll(
        self: &Arc<Self>,
        state: &mut Guard<'_>,
        points: &Arc<[Point]>,
    ) -> Result<Progress> {
        if state.world.are_reached(points) {
            return Ok(Progress::Done);
        }
        state.check_deadlock()?;
        let epoch = state.epoch;
        ITEM_POLLS.set(ITEM_POLLS.get().map(|polls| polls.saturating_add(1)));
        if ITEM_POLLS.get() > Some(ITEM_POLLS_BEFORE_PROGRESS) {
            if state.can_step() {
                self.run_round(state, Goal::StepTo(Arc::clone(points)));
            } else {
                self.count_idle_poll(state)?;
                self.sleep(state, INTERVAL);
            }
        } else if state.is_host() {
            state.stats.polls = state.stats.polls.saturating_add(1);
            if !state.can_step() {
                self.count_idle_poll(state)?;
            } else if state.stats.polls > state.world.schedule.polls_before_progress() {
                state.stats.polls = 0;
                self.run_round(state, Goal::StepTo(Arc::clone(points)));
            }
        }
        let is_done = state.epoch != epoch || state.world.are_reached(points);
        Ok(if is_done { Progress::Done } else { Progress::Pending })
    }

    /// Runs all the work and callbacks that the closure has left, and those that they set off.
    pub(crate) fn drain(self: &Arc<Self>, state: &mut Guard<'_>) -> Result<()> {
        (state.stats.host, state.stats.is_draining) = (state.stats.runner, true);
        // The closure's gates are open by now, so the work may get further than it did.
        state.stats.deadlock = None;
        let mut timer = StallTimer::new();
        loop {
            let tails = state.world.tails(|_| true);
            self.reach(state, &tails, None)?;
            self.run_round(state, Goal::Jobs);
            if state.world.is_idle() && state.jobs.is_idle() {
                return Ok(());
            }
            let still = timer.unchanged_for(state.progress());
            if state.world.is_idle() && !self.break_standstill(state, still, SLOW_FACTOR)? {
                self.sleep(state, INTERVAL * 10);
            }
        }
    }
}
