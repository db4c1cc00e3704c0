//! Running the world's host work, and waiting for it.
//!
//! Work runs in *rounds*. A caller sets a goal and waits while a thread of the pool runs one piece
//! after another. If a piece does not return, the round is taken from that thread, and goes on without it.

mod monitor;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Waker;
use std::thread;
use std::time::{Duration, Instant};

use device_sync_core::backend::{Job, Progress, ThreadPool};
use device_sync_core::sync::{Condvar, Mutex, MutexGuard};
use device_sync_core::{DeviceType, Error, PendingWork, Result};

use crate::options::Sim;
use crate::probe::{INTERVAL, StallTimer, Thread};
use crate::world::{Goal, Point, Step, World};

/// How many pieces of host work can be blocked at once.
const MAX_THREADS: usize = 512;
/// How many times the usual patience is given to a wait that may only be slow.
pub(crate) const SLOW_FACTOR: u32 = 8;

pub(crate) struct Engine {
    state: Mutex<State>,
    /// Signalled when the world has changed, or a round has ended.
    pub(crate) changed: Condvar,
    /// Wakes the monitor.
    pub(crate) alert: Condvar,
    pub(crate) monitor_thread: ThreadPool,
    /// The number of the last round to end, for its caller to read without the lock.
    ended: AtomicU64,
}

pub(crate) struct State {
    pub(crate) options: Sim,
    pub(crate) world: World,
    /// Rises with each schedule. A handle works only in its own.
    pub(crate) epoch: u64,
    pub(crate) stats: RunStats,
    pub(crate) ty: Option<DeviceType>,
    monitor: monitor::Status,
    pool: Arc<ThreadPool>,
    rounds: u64,
    round: Option<Round>,
    /// The threads that are in a piece of host work.
    workers: Vec<Thread>,
}

/// What has happened in this schedule.
#[derive(Default)]
pub(crate) struct RunStats {
    /// The thread whose calls move the schedule on: the last to make a stream or queue work.
    pub(crate) host: Option<Thread>,
    pub(crate) host_calls: u64,
    /// Questions in a row that were answered "pending".
    pub(crate) polls: u32,
    /// When polls first found that no work could move, and the world's count of changes then.
    pub(crate) idle_polls_since: Option<(Instant, u64)>,
    pub(crate) streams: u64,
    pub(crate) events: u64,
    /// The first thing that went wrong.
    pub(crate) failure: Option<String>,
    /// Every wait for pending work now gives this.
    pub(crate) deadlock: Option<Error>,
    /// A timeout has decided some of the order, so the seed may not replay.
    pub(crate) depends_on_timing: bool,
}

struct Round {
    number: u64,
    goal: Goal,
    /// Its next piece, until a thread takes it.
    step: Option<Step>,
    worker: Option<Thread>,
}

pub(crate) type Guard<'a> = MutexGuard<'a, State>;

impl State {
    pub(crate) fn is_host(&self) -> bool {
        self.stats.host == Some(Thread::current())
    }

    pub(crate) fn in_round(&self) -> bool {
        self.round.is_some()
    }

    /// Whether some host work could start.
    pub(crate) fn can_step(&self) -> bool {
        self.world.has_choice() && self.has_thread()
    }

    fn has_thread(&self) -> bool {
        self.world.running() < if self.options.one_host_thread { 1 } else { MAX_THREADS }
    }

    fn next(&mut self, goal: &Goal) -> Option<Step> {
        self.has_thread().then(|| self.world.next(goal))?
    }

    /// Whether a piece of host work is running, and not known to be blocked.
    pub(crate) fn is_working(&self) -> bool {
        self.workers.iter().any(|worker| worker.is_blocked() != Some(true))
    }

    /// Sets the options. The pool is replaced, so that the calling test captures the output of its threads.
    pub(crate) fn configure(&mut self, options: &Sim) {
        (self.options, self.pool) = (options.clone(), new_pool());
    }

    /// Returns the old world, to be dropped once the lock is free.
    pub(crate) fn begin_schedule(&mut self, seed: u64) -> World {
        let world = World::new(self.options.devices, seed, self.options.fault_after);
        (self.epoch, self.stats) =
            (self.epoch + 1, RunStats { host: Some(Thread::current()), ..RunStats::default() });
        std::mem::replace(&mut self.world, world)
    }
}

fn new_pool() -> Arc<ThreadPool> {
    Arc::new(ThreadPool::new("dsync-sim", MAX_THREADS + 1))
}

impl Engine {
    pub(crate) fn new(options: &Sim) -> Arc<Self> {
        let state = State {
            options: options.clone(),
            world: World::new(
                options.devices.min(DeviceType::MAX_DEVICES),
                options.seeds.start,
                options.fault_after,
            ),
            epoch: 0,
            stats: RunStats::default(),
            ty: None,
            monitor: Default::default(),
            pool: new_pool(),
            rounds: 0,
            round: None,
            workers: Vec::new(),
        };
        let (changed, alert) = (Condvar::default(), Condvar::default());
        let (monitor_thread, ended) = (ThreadPool::new("dsync-sim-watch", 1), AtomicU64::new(0));
        Arc::new(Self { state: Mutex::new(state), changed, alert, monitor_thread, ended })
    }

    pub(crate) fn lock(&self) -> Guard<'_> {
        self.state.lock()
    }

    /// Tells everyone who waits for a change.
    pub(crate) fn notify_change(self: &Arc<Self>, state: &mut Guard<'_>) {
        self.changed.notify_all();
        if !state.world.is_idle() {
            self.ensure_monitor(state);
        }
        let all = state.stats.deadlock.is_some();
        let due = state.world.due(all);
        if !due.is_empty() {
            MutexGuard::unlocked(state, || due.into_iter().for_each(Waker::wake));
        }
    }

    /// Runs host work towards `goal`, for as long as any can start.
    pub(crate) fn run_round(self: &Arc<Self>, state: &mut Guard<'_>, goal: Goal) {
        loop {
            while state.in_round() {
                self.changed.wait(state);
            }
            let Some(step) = state.next(&goal) else { return };
            state.rounds += 1;
            let number = state.rounds;
            state.round =
                Some(Round { number, goal: goal.clone(), step: Some(step), worker: None });
            if state.pool.run(Arc::clone(self) as _).is_err() {
                // No thread can be had, so the work runs here and is not lost.
                MutexGuard::unlocked(state, || Arc::clone(self).run());
            }
            if self.wait_for_round(state, number) || matches!(goal, Goal::OneStep(_)) {
                return;
            }
        }
    }

    /// Waits for the round to end. Returns `false` if it had to be taken from a piece that is stuck.
    fn wait_for_round(&self, state: &mut Guard<'_>, number: u64) -> bool {
        // Relaxed: the lock is taken again before anything is read.
        let has_ended = || self.ended.load(Ordering::Relaxed) >= number;
        MutexGuard::unlocked(state, || {
            let start = Instant::now();
            while !has_ended() && start.elapsed() < INTERVAL {
                thread::yield_now();
            }
        });
        let mut stall = StallTimer::new();
        while let Some(round) = state.round.as_ref().filter(|round| round.number == number) {
            let (worker, changes, patience) =
                (round.worker, state.world.changes, state.options.patience);
            // Unlocked, or the worker could be found blocked on this very lock.
            if worker.is_some()
                && MutexGuard::unlocked(state, || stall.is_stuck(changes, worker, patience))
            {
                if state.round.take_if(|round| round.number == number).is_none() {
                    break;
                }
                state.stats.depends_on_timing = true;
                self.changed.notify_all();
                return false;
            }
            if !has_ended() {
                self.changed.wait_for(state, INTERVAL);
            }
        }
        true
    }

    /// Runs work until `points` are reached, and fails if they never can be.
    pub(crate) fn reach(
        self: &Arc<Self>,
        state: &mut Guard<'_>,
        points: &[Point],
        deadline: Option<Instant>,
    ) -> Result<Progress> {
        let (epoch, mut stall) = (state.epoch, StallTimer::new());
        while state.epoch == epoch && !state.world.are_reached(points) {
            state.stats.deadlock.clone().map_or(Ok(()), Err)?;
            if state.can_step() {
                self.run_round(state, Goal::Reach(points.to_vec()));
                continue;
            }
            let left = deadline.map(|at| at.saturating_duration_since(Instant::now()));
            if left == Some(Duration::ZERO) {
                return Ok(Progress::Pending);
            }
            let patience = state.options.patience;
            let limit = if state.world.running() > 0 {
                patience.saturating_mul(SLOW_FACTOR)
            } else {
                patience
            };
            if left.is_none()
                && stall.unchanged_for(state.world.changes) >= limit
                && !state.is_working()
            {
                return Err(self.declare_deadlock(state));
            }
            self.changed.wait_for(state, left.unwrap_or(patience / 4).min(Duration::from_secs(1)));
        }
        Ok(Progress::Done)
    }

    /// Fails the schedule, with the chains of who waits for whom.
    pub(crate) fn declare_deadlock(self: &Arc<Self>, state: &mut Guard<'_>) -> Error {
        // Core's questions must not count as the program's.
        let (ty, host) = (state.ty, state.stats.host.take());
        let pending =
            MutexGuard::unlocked(state, || ty.and_then(|ty| ty.pending().ok())).unwrap_or_default();
        state.stats.host = host;
        let is_awaited = |work: &PendingWork| {
            pending
                .iter()
                .flat_map(|other| &other.chain[1..])
                .any(|link| link.stream == work.chain[0].stream)
        };
        let mut parts: Vec<_> =
            pending.iter().filter(|work| !is_awaited(work)).map(ToString::to_string).collect();
        if parts.is_empty() {
            parts.extend(pending.iter().map(ToString::to_string));
        }
        if let Some(depth) =
            state.options.queue_depth.filter(|&depth| state.world.has_full_queue(depth))
        {
            parts.push(format!("a stream is full at {depth} operations"));
        }
        if state.options.one_host_thread && state.world.running() > 0 {
            parts.push("host work is blocked on the one thread that all streams share".into());
        } else if state.world.running() == 0 {
            parts
                .push("nobody opens the gate (if another thread will, raise Sim::patience)".into());
        }
        let error = Error::would_deadlock(parts.join("; "));
        state.stats.failure.get_or_insert_with(|| error.to_string());
        // A standing backend goes on, and only this wait fails.
        state.stats.deadlock = ty.map(|_| error.clone());
        self.notify_change(state);
        error
    }
}

impl Job for Engine {
    fn run(self: Arc<Self>) {
        let (me, mut state) = (Thread::current(), self.lock());
        let Some(round) = state.round.as_mut().filter(|round| round.worker.is_none()) else {
            return;
        };
        round.worker = Some(me);
        let (number, goal, mut next) = (round.number, round.goal.clone(), round.step.take());
        while let Some(Step { queue, work, status }) = next {
            let epoch = state.epoch;
            state.workers.push(me);
            let panic = MutexGuard::unlocked(&mut state, || work.and_then(|work| work.run(status)));
            state.workers.retain(|&worker| worker != me);
            if state.epoch == epoch {
                state.stats.failure =
                    state.stats.failure.take().or(panic.map(|panic| panic.to_string()));
                state.world.end(queue);
                self.notify_change(&mut state);
            }
            if state.round.as_ref().is_none_or(|round| round.number != number) {
                return;
            }
            next = if matches!(goal, Goal::OneStep(_)) { None } else { state.next(&goal) };
        }
        state.round = None;
        drop(state);
        self.ended.fetch_max(number, Ordering::Relaxed);
        self.changed.notify_all();
    }
}
