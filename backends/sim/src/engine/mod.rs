//! Running the world's host work and core's background jobs, and waiting for them.
//!
//! # Invariants
//!
//! - One *item*, which is a piece of host work or a job, runs at a time, while the host waits. So
//!   the seed fixes the order. Only an item that blocks is left to go on beside the others.
//! - Users' code and wakers are never run or dropped under the engine's lock.
//! - Every sleep in the engine ends: in progress, in a timeout, or in the error of a deadlock.
//!
//! # Terms
//!
//! - The *host* is the thread whose calls move the schedule: the last to make a stream or queue work.
//! - A *job* is what core's poller or workers would run on a real backend, such as a callback.
//! - In a *round*, a caller sets a goal and waits while a thread of the *crew* runs items towards it.
//! - The *monitor* makes rounds for a host that waits where the simulator cannot see it.

mod crew;
mod deadlock;
mod hooks;
mod jobs;
mod monitor;
mod reach;
mod round;
mod waits;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Waker;
use std::time::Instant;

use crew::Crew;
use device_sync_core::backend::ThreadPool;
use device_sync_core::sync::{Condvar, Mutex, MutexGuard};
use device_sync_core::{DeviceType, Error};
pub(crate) use hooks::{Hooks, take_site};
use jobs::Jobs;
pub(crate) use round::Goal;
use round::Rounds;
use waits::Waits;

use crate::options::Sim;
use crate::probe::Thread;
use crate::schedule::Schedule;
use crate::stalls::Stalls;
use crate::world::World;

/// How many pieces of host work can be blocked at once, and how many jobs.
const MAX_BLOCKED: usize = 512;

pub(crate) struct Engine {
    state: Mutex<State>,
    /// Signalled when the world has changed, or a round has ended.
    changed: Condvar,
    /// Wakes the monitor.
    alert: Condvar,
    /// Wakes the crew.
    posted: Condvar,
    monitor_thread: ThreadPool,
    /// How many rounds have begun and ended, for threads that spin without the lock. Both are
    /// relaxed, because those threads take the lock again before they read anything else.
    rounds_begun: AtomicU64,
    rounds_ended: AtomicU64,
    /// The epoch of the schedule that a run has under way, or 0. It is relaxed: a thread that uses
    /// the schedule was started by its closure, or has otherwise heard from it.
    current_schedule: AtomicU64,
}

pub(crate) struct State {
    pub(crate) options: Sim,
    pub(crate) world: World,
    /// Set if timed waits may run out early in this schedule.
    pub(crate) stalls: Option<Stalls>,
    /// Rises with each schedule. A handle works only in its own.
    pub(crate) epoch: u64,
    pub(crate) stats: RunStats,
    /// `None` for a standing backend, which no run is in charge of.
    pub(crate) ty: Option<DeviceType>,
    monitor: monitor::Status,
    crew: Crew,
    rounds: Rounds,
    jobs: Jobs,
    waits: Waits,
    /// The threads that are in an item, and those of them whose item is a piece of host work.
    workers: Vec<Thread>,
    pieces: Vec<Thread>,
    /// The threads that wait inside the engine.
    sleepers: Vec<Thread>,
}

/// What has happened in this schedule.
#[derive(Default)]
pub(crate) struct RunStats {
    pub(crate) host: Option<Thread>,
    /// The thread that runs the test's closure.
    runner: Option<Thread>,
    host_calls: u64,
    /// Questions in a row that were answered "pending".
    polls: u32,
    /// When polls first found that no work could move, the world's count of changes then, and how
    /// many such polls there have been.
    idle_polls: Option<(Instant, u64, u32)>,
    /// The closure has returned, and what it has left is being run.
    is_draining: bool,
    pub(crate) streams: u64,
    pub(crate) events: u64,
    /// The first thing that went wrong.
    pub(crate) failure: Option<String>,
    /// Every wait for pending work now gives this.
    deadlock: Option<Error>,
    pub(crate) has_deadlocked: bool,
    /// The clock has decided some of the order, so the seed may not replay.
    pub(crate) depends_on_timing: bool,
}

pub(crate) type Guard<'a> = MutexGuard<'a, State>;

impl State {
    pub(crate) fn is_host(&self) -> bool {
        self.stats.host == Some(Thread::current())
    }

    /// Whether some item could start.
    fn can_step(&self) -> bool {
        (self.world.has_choice() && self.has_thread()) || self.jobs.has_next(true)
    }

    fn has_thread(&self) -> bool {
        self.world.running() < if self.options.one_host_thread { 1 } else { MAX_BLOCKED }
    }

    /// Whether another thread is in an item, and not known to be blocked.
    fn is_working(&self) -> bool {
        let may_move = |it: &&Thread| **it != Thread::current() && !self.sleepers.contains(it);
        let workers = if self.has_work_past_a_fault() { &self.pieces } else { &self.workers };
        workers.iter().filter(may_move).any(|worker| worker.block().is_none())
    }

    /// Whether host work is running although a device has faulted. Core waits for such work by
    /// sleeping in a loop, so the host or a job may then be stuck without being blocked.
    fn has_work_past_a_fault(&self) -> bool {
        self.world.has_fault() && self.world.running() > 0
    }

    /// Whether nothing is queued, running or awaited.
    fn is_idle(&self) -> bool {
        self.world.is_idle() && self.jobs.is_idle() && self.waits.is_empty()
    }

    /// Rises whenever the program's work or callbacks get somewhere.
    fn progress(&self) -> u64 {
        self.world.changes + self.jobs.callbacks_ended + (self.epoch << 40)
    }
}

impl Engine {
    pub(crate) fn new(options: &Sim) -> Arc<Self> {
        let devices = options.devices.min(DeviceType::MAX_DEVICES);
        let state = State {
            options: options.clone(),
            world: World::new(devices, Schedule::new(options.seeds.start), options.fault_after),
            stalls: None,
            epoch: 0,
            stats: RunStats::default(),
            ty: None,
            monitor: Default::default(),
            crew: Crew::default(),
            rounds: Rounds::default(),
            jobs: Jobs::default(),
            waits: Waits::default(),
            workers: Vec::new(),
            pieces: Vec::new(),
            sleepers: Vec::new(),
        };
        Arc::new(Self {
            state: Mutex::new(state),
            changed: Condvar::default(),
            alert: Condvar::default(),
            posted: Condvar::default(),
            monitor_thread: ThreadPool::new("dsync-sim-watch", 1),
            rounds_begun: AtomicU64::new(0),
            rounds_ended: AtomicU64::new(0),
            current_schedule: AtomicU64::new(0),
        })
    }

    pub(crate) fn lock(&self) -> Guard<'_> {
        self.state.lock()
    }

    /// The state, for a call that the program makes.
    pub(crate) fn enter(&self) -> Guard<'_> {
        let mut state = self.lock();
        if state.is_host() {
            state.stats.host_calls += 1;
            // The item that has just woken the host must end before the host sees anything.
            self.wait_for_turn(&mut state);
        }
        state
    }

    /// Gives the engine to a run on the calling thread.
    pub(crate) fn configure(self: &Arc<Self>, options: &Sim, ty: DeviceType) {
        let mut state = self.lock();
        (state.options, state.ty) = (options.clone(), Some(ty));
        self.hire_crew(&mut state);
    }

    /// Starts a schedule whose host is the calling thread.
    pub(crate) fn begin_schedule(&self, world: World, stalls: Option<Stalls>) {
        let (mut state, me) = (self.lock(), Some(Thread::current()));
        self.wait_for_turn(&mut state);
        state.stats = RunStats { host: me, runner: me, ..RunStats::default() };
        (state.epoch, state.stalls) = (state.epoch + 1, stalls);
        self.current_schedule.store(state.epoch, Ordering::Relaxed);
        let _dropped_unlocked = std::mem::replace(&mut state.world, world);
        drop(state);
    }

    /// Ends the schedule. Futures that outlive it go on by the real clock.
    pub(crate) fn end_schedule(&self) {
        let mut state = self.lock();
        self.current_schedule.store(0, Ordering::Relaxed);
        (state.stats.host, state.stats.runner) = (None, None);
        let wakers = state.waits.take_wakers();
        state.waits = Waits::default();
        drop(state);
        self.changed.notify_all();
        wakers.into_iter().for_each(Waker::wake);
    }

    /// Tells everyone who waits for a change.
    pub(crate) fn notify_change(self: &Arc<Self>, state: &mut Guard<'_>) {
        self.changed.notify_all();
        if !state.is_idle() {
            self.ensure_monitor(state);
        }
        let all = state.stats.deadlock.is_some();
        let due = state.world.take_due(all);
        if !due.is_empty() {
            MutexGuard::unlocked(state, || due.into_iter().for_each(Waker::wake));
        }
    }

    /// Lets the schedule act on a change that the program has made.
    pub(crate) fn advance_after_change(self: &Arc<Self>, state: &mut Guard<'_>) {
        state.stats.host_calls += u64::from(state.is_host());
        self.notify_change(state);
        if state.is_host() {
            self.run_round(state, Goal::Free);
        }
    }
}
