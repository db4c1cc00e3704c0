//! The monitor thread, which runs work for a program that waits where the simulator cannot see it: on
//! a channel, in an executor, or for a completion.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use device_sync_core::sync::MutexGuard;

use super::{Engine, Guard, SLOW_FACTOR};
use crate::probe::{INTERVAL, StallTimer};
use crate::world::Goal;

/// How long the monitor rests when no work can start. After as many rests as make a second, with
/// nothing queued, its thread exits.
const REST: Duration = Duration::from_millis(50);
const RESTS: u32 = 20;

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Status {
    #[default]
    Absent,
    Resting,
    Watching,
}

impl Engine {
    /// Wakes or starts the monitor, unless it is already watching.
    pub(crate) fn ensure_monitor(self: &Arc<Self>, state: &mut Guard<'_>) {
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
        let (mut state, mut stall, mut world_stall, mut rests) =
            (self.lock(), StallTimer::new(), StallTimer::new(), 0);
        loop {
            let (host, patience) = (state.stats.host, state.options.patience);
            let calls = state.stats.host_calls + (state.epoch << 32);
            let stuck = MutexGuard::unlocked(&mut state, || {
                thread::sleep(INTERVAL);
                stall.is_stuck(calls, host, patience)
            });
            if calls != state.stats.host_calls + (state.epoch << 32) || state.in_round() {
                stall = StallTimer::new();
            } else if state.can_step() {
                if stuck {
                    state.stats.depends_on_timing |= stall.unchanged_for(calls) >= patience;
                    self.run_for_blocked_host(&mut state);
                    // Whoever was woken gets time to act.
                    stall.restart_samples();
                }
            } else {
                let still =
                    world_stall.unchanged_for(calls.wrapping_add(state.world.changes << 16));
                let is_awaited = !state.world.is_idle() && state.ty.is_some();
                let is_blocked = || host.and_then(|host| host.is_blocked()) == Some(true);
                if is_awaited
                    && still >= patience.saturating_mul(SLOW_FACTOR)
                    && is_blocked()
                    && !state.is_working()
                {
                    self.declare_deadlock(&mut state);
                    // The host may wait for work that is queued. After a fault that is dropped unrun.
                    state.world.fault_all();
                    self.notify_change(&mut state);
                    continue;
                }
                state.monitor = Status::Resting;
                self.alert.wait_for(&mut state, REST);
                rests = if state.world.is_idle() && state.monitor == Status::Resting {
                    rests + 1
                } else {
                    0
                };
                if rests == RESTS {
                    state.monitor = Status::Absent;
                    return;
                }
                state.monitor = Status::Watching;
            }
        }
    }

    /// Runs work for the blocked program: up to the first point that is awaited, or else one piece.
    fn run_for_blocked_host(self: &Arc<Self>, state: &mut Guard<'_>) {
        let (awaited, epoch, calls) =
            (state.world.subscribed(), state.epoch, state.stats.host_calls);
        let host = state.stats.host;
        loop {
            self.run_round(state, Goal::OneStep(awaited.clone()));
            let unchanged = state.epoch == epoch && state.stats.host_calls == calls;
            if !unchanged
                || !state.can_step()
                || awaited.iter().any(|&point| state.world.is_reached(point))
            {
                return;
            }
            // A channel wakes its receiver before the sender goes on, so this is up to date.
            if host.and_then(|host| host.is_blocked()) != Some(true) {
                return;
            }
        }
    }
}
