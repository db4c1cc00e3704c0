//! What happens when nothing can move: a timed wait runs out, or the schedule fails.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use device_sync_core::sync::MutexGuard;
use device_sync_core::{Error, PendingWork, Result};

use super::crew::ITEM_POLLS;
use super::{Engine, Guard, State};
use crate::probe::Thread;

/// How many times the usual patience is given to a wait that may only be slow.
pub(super) const SLOW_FACTOR: u32 = 8;
/// After this many times the usual patience, a timed wait runs out however far off its deadline is.
const TIMED_FACTOR: u32 = 16;
/// A program that asks this often about work that cannot move is taken to be polling in a loop.
const MANY_POLLS: u32 = 100;
/// A report with more chains than this leaves the rest out.
const MOST_CHAINS: usize = 8;

impl State {
    pub(super) fn check_deadlock(&self) -> Result<()> {
        self.stats.deadlock.clone().map_or(Ok(()), Err)
    }

    /// Whether the test's closure is running on another thread, which is not known to be waiting.
    pub(super) fn is_runner_busy(&self) -> bool {
        let others = self.stats.runner.filter(|&it| it != Thread::current());
        others.is_some_and(|it| {
            !self.stats.is_draining && !self.sleepers.contains(&it) && it.block().is_none()
        })
    }

    /// Whether no item can start, and none is known to be getting anywhere.
    pub(super) fn is_at_standstill(&self) -> bool {
        !self.can_step() && (self.rounds.is_empty() || self.rounds.is_mine()) && !self.is_working()
    }
}

impl Engine {
    /// For a wait that has seen no progress for `still`, and is due `factor` times the patience.
    ///
    /// Whoever has a timed wait may act once that has run out, so there is no deadlock while one is
    /// pending. Returns whether one was made to run out.
    pub(super) fn break_standstill(
        self: &Arc<Self>,
        state: &mut Guard<'_>,
        still: Duration,
        factor: u32,
    ) -> Result<bool> {
        let patience = state.options.patience;
        let Some((_, earliest)) = state.waits.earliest() else {
            let still = state.waits.last_timeout.map_or(still, |it| still.min(it.elapsed()));
            let is_dead = still >= patience.saturating_mul(factor) && state.is_at_standstill();
            return if is_dead { Err(self.declare_deadlock(state)) } else { Ok(false) };
        };
        // Deadlines come from the real clock, so their order may not replay.
        let due = match state.stalls {
            Some(_) => state.waits.oldest_timed(),
            None => (still >= patience.saturating_mul(TIMED_FACTOR)).then_some(earliest),
        };
        let Some(number) = due.filter(|_| state.is_at_standstill()) else { return Ok(false) };
        state.time_out(number);
        self.notify_change(state);
        Ok(true)
    }

    /// Counts a question about work that cannot move, and fails if such questions have come without
    /// pause for a long time.
    pub(super) fn count_idle_poll(self: &Arc<Self>, state: &mut Guard<'_>) -> Result<()> {
        let changes = state.world.changes;
        let Some((since, _, polls)) = state.stats.idle_polls.filter(|it| it.1 == changes) else {
            (state.stats.idle_polls, state.stats.polls) = (Some((Instant::now(), changes, 0)), 0);
            return Ok(());
        };
        if state.waits.earliest().is_some() {
            // The questions of a timed wait do not count, because it ends by itself.
            if since.elapsed() >= state.options.patience.saturating_mul(TIMED_FACTOR) {
                self.break_standstill(state, since.elapsed(), SLOW_FACTOR)?;
            }
            return Ok(());
        }
        state.stats.idle_polls = Some((since, changes, polls.saturating_add(1)));
        if polls < MANY_POLLS {
            return Ok(());
        }
        let is_dead = since.elapsed() >= state.options.patience.saturating_mul(SLOW_FACTOR)
            && state.is_at_standstill();
        if is_dead { Err(self.declare_deadlock(state)) } else { Ok(()) }
    }

    /// Fails the schedule, with the chains of who waits for whom.
    fn declare_deadlock(self: &Arc<Self>, state: &mut Guard<'_>) -> Error {
        if let Some(declared) = &state.stats.deadlock {
            return declared.clone();
        }
        // Core's questions must not count as the program's.
        let (ty, host, polls) = (state.ty, state.stats.host.take(), ITEM_POLLS.take());
        let pending = MutexGuard::unlocked(state, || ty.and_then(|ty| ty.pending().ok()));
        state.stats.host = host;
        ITEM_POLLS.set(polls);
        let mut parts = chains(&pending.unwrap_or_default());
        parts.extend(causes(state));
        let error = Error::would_deadlock(parts.join("; "));
        state.stats.failure.get_or_insert_with(|| error.to_string());
        // A standing backend goes on, and only this wait fails.
        (state.stats.deadlock, state.stats.has_deadlocked) = (ty.map(|_| error.clone()), true);
        for waker in state.waits.take_wakers() {
            state.jobs.push(None, Box::new(|| waker.wake()));
            state.jobs.is_unattended = true;
        }
        self.notify_change(state);
        error
    }
}

/// The chains that are no part of a longer one, in words.
fn chains(pending: &[PendingWork]) -> Vec<String> {
    let awaited: HashSet<_> =
        pending.iter().flat_map(|work| &work.chain[1..]).map(|link| link.stream).collect();
    let mut longest: Vec<_> =
        pending.iter().filter(|work| !awaited.contains(&work.chain[0].stream)).collect();
    if longest.is_empty() {
        longest.extend(pending);
    }
    let mut parts: Vec<_> = longest.iter().take(MOST_CHAINS).map(ToString::to_string).collect();
    if longest.len() > MOST_CHAINS {
        parts.push(format!("{} more streams are stuck", longest.len() - MOST_CHAINS));
    }
    parts
}

/// What the simulator knows of the deadlock and core does not.
fn causes(state: &State) -> Vec<String> {
    let (world, mut parts) = (&state.world, Vec::new());
    if let Some(depth) = state.options.queue_depth.filter(|&depth| world.has_full_queue(depth)) {
        parts.push(format!("a stream is full at {depth} operations"));
    }
    if state.options.one_host_thread && world.running() > 0 {
        parts.push("host work is blocked on the one thread that all streams share".into());
    } else if world.running() == 0 && world.has_shut_gate() {
        parts.push("nobody opens the gate (if another thread will, raise Sim::patience)".into());
    }
    match state.jobs.running() {
        0 => {}
        1 => parts.push("a callback has not returned".into()),
        count => parts.push(format!("{count} callbacks have not returned")),
    }
    if state.waits.is_any_for_a_completion() {
        parts.push(
            "nobody finishes the completion (if another thread will, raise Sim::patience)".into(),
        );
    }
    parts
}
