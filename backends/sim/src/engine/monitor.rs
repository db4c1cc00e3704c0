//! The monitor thread, which acts for a program that waits where the simulator cannot see it: on a
//! channel, or in an executor.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use device_sync_core::sync::MutexGuard;

use super::deadlock::SLOW_FACTOR;
use super::{Engine, Goal, Guard, State};
use crate::probe::{Block, INTERVAL, StallTimer};

/// How long the monitor rests when no work can start. After as many rests as make a second, with
/// nothing to watch, its thread exits.
const REST: Duration = Duration::from_millis(50);
const RESTS: u32 = 20;
/// The first nap after the host has made a call, while a future is pending. Later naps double.
const SHORTEST_NAP: Duration = Duration::from_micros(10);

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Status {
    #[default]
    Absent,
    Resting,
    Watching,
}

/// What the monitor remembers between two looks.
struct Watch {
    /// Follows the host's calls.
    host: StallTimer,
    /// Follows those and all other progress.
    world: StallTimer,
    nap: Duration,
    rests: u32,
}

impl State {
    fn host_activity(&self) -> u64 {
        self.stats.host_calls + (self.epoch << 40)
    }

    /// Whether the host is waiting for something that the engine is already attending to.
    fn is_host_attended(&self) -> bool {
        !self.rounds.is_empty() || self.stats.host.is_some_and(|it| self.sleepers.contains(&it))
    }
}

impl Engine {
    /// Wakes or starts the monitor, unless it is already watching.
    pub(super) fn ensure_monitor(self: &Arc<Self>, state: &mut Guard<'_>) {
        match state.monitor {
            Status::Watching => {}
            Status::Resting => self.alert.notify_all(),
            Status::Absent => {
                let engine = Arc::clone(self);
                self.monitor_thread.spawn(move || engine.watch());
            }
        }
        state.monitor = Status::Watching;
    }

    fn watch(self: Arc<Self>) {
        let mut state = self.lock();
        let mut watch =
            Watch { host: StallTimer::new(), world: StallTimer::new(), nap: INTERVAL, rests: 0 };
        while watch.rests < RESTS {
            if state.rounds.is_empty() && std::mem::take(&mut state.jobs.is_unattended) {
                self.run_round(&mut state, Goal::Jobs);
            }
            let stuck = self.sample_host(&mut state, &mut watch);
            let may_stall = state.stalls.is_some() && state.waits.earliest().is_some();
            if !state.rounds.is_empty() || state.jobs.is_unattended {
                continue;
            }
            match stuck {
                Some(block) if state.can_step() => self.run_round(&mut state, Goal::Wake(block)),
                Some(_)
                    if may_stall
                        && self.break_standstill(&mut state, Duration::ZERO, 0) == Ok(true) => {}
                _ if state.can_step() || (may_stall && stuck.is_none()) => continue,
                _ => self.rest(&mut state, &mut watch),
            }
            // Whoever was woken gets time to act.
            watch.host.restart_samples();
            watch.nap = SHORTEST_NAP;
        }
        state.monitor = Status::Absent;
    }

    /// Naps, and then looks whether the host waits out of sight. If so it gives the host's block, or
    /// none if the host has only been silent for too long.
    fn sample_host(&self, state: &mut Guard<'_>, watch: &mut Watch) -> Option<Option<Block>> {
        let is_awaiting = |state: &State| {
            state.world.has_subscriptions() || !state.waits.is_empty() || state.jobs.has_next(true)
        };
        let (nap, before) =
            (if is_awaiting(state) { watch.nap } else { INTERVAL }, state.host_activity());
        MutexGuard::unlocked(state, || thread::sleep(nap));
        let (activity, rounds, host) =
            (state.host_activity(), state.rounds.issued, state.stats.host);
        watch.nap = if activity == before { (nap * 2).min(INTERVAL) } else { SHORTEST_NAP };
        if state.is_host_attended() {
            watch.host = StallTimer::new();
            return None;
        }
        let is_expected = is_awaiting(state);
        // Unlocked, or the host could be found blocked on this very lock.
        let block =
            MutexGuard::unlocked(state, || watch.host.lasting_block(activity, host?, is_expected));
        if (state.host_activity(), state.rounds.issued, state.stats.host)
            != (activity, rounds, host)
            || state.is_host_attended()
        {
            return None;
        }
        let silence = watch.host.unchanged_for(activity);
        if block.is_none() && silence >= INTERVAL && host != state.stats.runner {
            state.stats.host = host.filter(|it| !it.has_exited()).or(state.stats.runner);
        }
        let is_silent = silence >= state.options.patience;
        state.stats.depends_on_timing |= is_silent && block.is_none() && state.can_step();
        (block.is_some() || is_silent).then_some(block)
    }

    /// For when no item can start: ends the waits that must end, and otherwise sleeps.
    fn rest(self: &Arc<Self>, state: &mut Guard<'_>, watch: &mut Watch) {
        let until_deadline = state
            .waits
            .earliest()
            .map(|(deadline, number)| (deadline.saturating_duration_since(Instant::now()), number));
        if let Some((Duration::ZERO, number)) = until_deadline {
            state.time_out(number);
            state.jobs.is_unattended = true;
            return self.notify_change(state);
        }
        let is_watched = state.stats.runner.is_some() && !state.is_idle();
        if is_watched && self.end_standstill(state, watch) {
            return;
        }
        state.monitor = Status::Resting;
        self.alert.wait_for(state, until_deadline.map_or(REST, |(left, _)| left.min(REST)));
        let is_needed = is_watched || state.monitor != Status::Resting;
        (watch.rests, state.monitor) =
            (if is_needed { 0 } else { watch.rests + 1 }, Status::Watching);
    }

    /// Deals with a run in which nothing has moved for long. Returns whether it has done anything.
    fn end_standstill(self: &Arc<Self>, state: &mut Guard<'_>, watch: &mut Watch) -> bool {
        let has_failed = state.stats.deadlock.is_some();
        let count = state.host_activity().wrapping_add(state.progress() << 16);
        let still = watch.world.unchanged_for(count ^ (u64::from(has_failed) << 63));
        let is_waiting = state.has_work_past_a_fault()
            || state.stats.host.is_some_and(|host| host.block().is_some());
        if !is_waiting {
            return false;
        }
        if !has_failed {
            return self.break_standstill(state, still, SLOW_FACTOR) != Ok(false);
        }
        // The error has not reached the host, so it waits for what queued work would do, such as
        // sending on a channel. After a fault that work is dropped unrun, which closes the channel.
        let drops_work = still >= state.options.patience && state.world.has_work_without_fault();
        if drops_work {
            state.world.fault_all();
            self.notify_change(state);
        }
        drops_work
    }
}
