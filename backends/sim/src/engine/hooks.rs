//! The engine as core's simulator, which takes its background jobs and decides its timed waits.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Waker;
use std::time::{Duration, Instant};

use device_sync_core::registry::simulation::{Awaited, Simulator};
use device_sync_core::{Error, Result};

use super::deadlock::SLOW_FACTOR;
use super::{Engine, Goal, Guard};
use crate::plan::Site;
use crate::probe::StallTimer;

/// How long a blocked wait sleeps at most. Not all that ends one is announced to the engine.
const NAP: Duration = Duration::from_millis(1);
/// A future that is polled this often is taken to have an executor that never sleeps.
const POLLS_BEFORE_PROGRESS: u32 = 64;

thread_local! {
    static SITE: Cell<Option<Site>> = const { Cell::new(None) };
    /// The wait that this thread began last, to which a backend call with a deadline belongs.
    pub(super) static LAST_WAIT: Cell<Option<u64>> = const { Cell::new(None) };
}

/// Where the host work that this thread is queueing comes from, if core has told.
pub(crate) fn take_site() -> Option<Site> {
    SITE.take()
}

pub(crate) struct Hooks(pub(crate) Arc<Engine>);

impl Hooks {
    /// Makes the wait run out if its time is up and no work can move for it.
    fn check_deadline(&self, state: &mut Guard<'_>, number: u64, is_blocked: bool) {
        let Some(deadline) = state.waits.get_mut(number).and_then(|wait| wait.deadline) else {
            return;
        };
        let is_late = Instant::now() >= deadline && !state.can_step();
        let runs_out = match state.stalls {
            Some(_) => is_blocked && (is_late || state.is_at_standstill()),
            None => is_late,
        };
        if runs_out {
            state.time_out(number);
        }
    }
}

impl Simulator for Hooks {
    fn schedule(&self) -> Option<u64> {
        Some(self.0.current_schedule.load(Ordering::Relaxed)).filter(|&epoch| epoch > 0)
    }

    fn submit(&self, lane: Option<usize>, job: Box<dyn FnOnce() + Send>) {
        let mut state = self.0.lock();
        state.jobs.push(lane, job);
        if state.is_host() {
            state.stats.host_calls += 1;
        } else if !state.rounds.is_mine() {
            state.jobs.is_unattended = true;
            self.0.changed.notify_all();
        }
        self.0.ensure_monitor(&mut state);
    }

    fn catch_up(&self) {
        let mut state = self.0.enter();
        if !state.is_host() {
            self.0.changed.notify_all();
        } else if state.rounds.is_empty() {
            self.0.run_round(&mut state, Goal::Jobs);
        }
    }

    fn note_site(&self, site: Site) {
        SITE.set(Some(site));
    }

    fn begin_wait(&self, awaited: Awaited, deadline: Option<Instant>) -> u64 {
        let mut state = self.0.enter();
        if matches!(awaited, Awaited::Completion) && deadline.is_some() && !state.can_step() {
            // A loop of retries must end too. The wait's first question gives the error.
            let polls = state.stats.polls;
            let _ = self.0.count_idle_poll(&mut state);
            state.stats.polls = polls;
        }
        let number = state.begin_wait(awaited, deadline);
        LAST_WAIT.set(Some(number));
        self.0.ensure_monitor(&mut state);
        number
    }

    fn has_run_out(&self, number: u64, waker: Option<&Waker>) -> Result<bool> {
        // This is declared before the guard, so that the old waker is dropped unlocked.
        let mut swapped = waker.cloned();
        let mut state = self.0.enter();
        state.check_deadlock()?;
        let Some(wait) = state.waits.get_mut(number) else { return Ok(false) };
        if wait.has_run_out {
            return Ok(true);
        }
        wait.polls = wait.polls.saturating_add(1);
        let (polls, deadline) = (wait.polls, wait.deadline);
        let spins = waker.is_some() && polls > POLLS_BEFORE_PROGRESS;
        std::mem::swap(&mut wait.waker, &mut swapped);
        if polls == 1 && state.stalls.is_none() && deadline.is_some_and(|at| Instant::now() >= at) {
            // The caller has left no time at all, and so only wants to know if the work has ended.
            state.time_out(number);
        } else if deadline.is_some() {
            self.check_deadline(&mut state, number, spins);
        } else if spins && state.is_host() {
            if state.can_step() {
                self.0.run_round(&mut state, Goal::Step);
            } else {
                self.0.count_idle_poll(&mut state)?;
            }
        }
        Ok(state.waits.has_run_out(number))
    }

    fn pause(&self, number: u64) -> Result<()> {
        let mut state = self.0.enter();
        state.check_deadlock()?;
        let (progress, is_host) = (state.progress(), state.is_host());
        let Some(wait) = state.waits.get_mut(number) else { return Ok(()) };
        // The host's questions about a marker move the work by themselves.
        let polls = is_host && matches!(wait.awaited, Awaited::Marker(..));
        let is_for_others = !is_host && matches!(wait.awaited, Awaited::Completion);
        let mut still = wait.timer.unchanged_for(progress);
        if state.can_step() {
            if !polls {
                self.0.run_round(&mut state, Goal::Step);
            }
            return Ok(());
        }
        // The test's own thread may yet finish a completion, however long it takes. It also gets
        // time to wait for something else first.
        if is_for_others && state.is_runner_busy() {
            still = Duration::ZERO;
            if let Some(wait) = state.waits.get_mut(number) {
                wait.timer = StallTimer::new();
            }
        }
        self.check_deadline(&mut state, number, true);
        if !state.waits.has_run_out(number)
            && !self.0.break_standstill(&mut state, still, SLOW_FACTOR)?
        {
            self.0.sleep(&mut state, NAP);
        }
        Ok(())
    }

    fn end_wait(&self, number: u64) {
        let _dropped_unlocked = { self.0.lock().waits.remove(number) };
    }

    fn deadlock(&self) -> Option<Error> {
        self.0.lock().stats.deadlock.clone()
    }
}
