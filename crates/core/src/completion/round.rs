//! A completion from one reset to the next. Users' code is never run or dropped under its lock.
//!
//! A forked child sees how the round was resolved, which is read without the lock, and has waiters
//! of its own. So it runs none of its parent's callbacks, and needs none of its locks.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Waker;
use std::time::Instant;

use arc_swap::ArcSwapOption;

use crate::device::{
    Awaited, Error, Result, SimulatedWait, Simulation, Status, in_host_fn, lease_timer,
};
use crate::marker::Marker;
use crate::observe::{self, Observation, SignalSpan, TaskKind, as_task};
use crate::threading::sync::{Condvar, Mutex, PerProcess};
use crate::threading::{SerialQueue, TimerLease, catch_panic, shared_workers};
use crate::values::CompletionStatus;

type Callback = Box<dyn FnOnce(Result<()>) + Send>;

/// How a round left `Initialized`. It never changes after that.
#[derive(Clone)]
pub(super) enum Resolution {
    Recorded(Marker),
    /// The outcome was set by a thread. The span is what observers know that moment by.
    Set(Result<()>, Option<Arc<SignalSpan>>),
}

impl Resolution {
    /// A resolution with `outcome`, which observers are told that this thread has brought about.
    pub(super) fn set(outcome: Result<()>) -> Self {
        Self::Set(outcome, SignalSpan::new().inspect(SignalSpan::raise).map(Arc::new))
    }
}

/// Returns an `outcome` that a user is about to get, and tells observers that it was seen.
pub(super) fn report_seen(outcome: Result<()>, signal: Option<Arc<SignalSpan>>) -> Result<()> {
    if let Some(signal) = signal {
        signal.seen();
    }
    outcome
}

pub(super) struct Round {
    /// Set once, under the waiters' lock.
    resolution: ArcSwapOption<Resolution>,
    waiters: PerProcess<Waiters>,
    /// The simulated schedule in which it was made, whose simulator runs its callbacks and wakers.
    made_in: Option<Simulation>,
}

impl Default for Round {
    fn default() -> Self {
        let (resolution, waiters) = Default::default();
        Self { resolution, waiters, made_in: Simulation::current() }
    }
}

#[derive(Default)]
struct Waiters {
    state: Mutex<State>,
    resolved: Condvar,
    /// Runs the callbacks, in order, when there is no stream to do so.
    queue: Arc<SerialQueue>,
}

#[derive(Default)]
struct State {
    /// How the marker was seen to end, for callers that may not ask the driver.
    seen: Option<Result<()>>,
    callbacks: Vec<(Callback, TimerLease)>,
    wakers: BTreeMap<u64, Waker>,
    blocked_threads: usize,
}

impl Round {
    fn resolution(&self) -> Option<Resolution> {
        self.resolution.load().as_deref().cloned()
    }

    pub(super) fn resolve(&self, resolution: Resolution) -> Result<()> {
        let waiters = self.waiters.get();
        let mut state = waiters.state.lock();
        if self.resolution.load().is_some() {
            drop(state);
            return Err(Error::CompletionUsed { status: self.status().0 });
        }
        self.resolution.store(Some(Arc::new(resolution.clone())));
        let (callbacks, wakers) = (mem::take(&mut state.callbacks), mem::take(&mut state.wakers));
        drop(state);
        waiters.resolved.notify_all();

        for (callback, _lease) in callbacks {
            // `on_complete` has already returned `Ok`, so the callback must run. If the marker
            // refuses it, it is run with that error instead.
            let shared = Arc::new(Mutex::new(Some(callback)));
            let once = |shared: Arc<Mutex<Option<Callback>>>| -> Callback {
                Box::new(move |outcome| {
                    if let Some(callback) = { shared.lock().take() } {
                        callback(outcome);
                    }
                })
            };
            if let Err(refusal) = self.schedule_callback(&resolution, once(Arc::clone(&shared))) {
                let _ = self.schedule_callback(&Resolution::Set(Err(refusal), None), once(shared));
            }
        }
        if let Some(simulator) = self.made_in.and_then(Simulation::simulator) {
            wakers.into_values().for_each(|it| simulator.submit(None, Box::new(|| it.wake())));
            simulator.catch_up();
            return Ok(());
        }
        // A waker may poll its task on the spot, which is not allowed in host work, so a worker
        // wakes it. If no thread can be had, waking it here is still better than never.
        let elsewhere = (!wakers.is_empty() && in_host_fn()).then(TimerLease::new);
        let wake =
            move || wakers.into_values().for_each(|waker| drop(catch_panic(|| waker.wake())));
        match elsewhere {
            Some(Ok(_lease)) => shared_workers().spawn(wake),
            _ => wake(),
        }
        Ok(())
    }

    /// Arranges for `callback` to run on a worker. The caller holds a timer lease.
    fn schedule_callback(&self, resolution: &Resolution, callback: Callback) -> Result<()> {
        match resolution.clone() {
            Resolution::Recorded(marker) => marker.on_complete(callback),
            Resolution::Set(outcome, signal) => {
                let task =
                    as_task(TaskKind::Detached, move |()| callback(report_seen(outcome, signal)));
                let (queue, task) = (&self.waiters.get().queue, move || task(()));
                match self.made_in.and_then(Simulation::simulator) {
                    Some(simulator) => {
                        // The job keeps the queue, so that no other lane gets its address.
                        let (lane, kept) = (Arc::as_ptr(queue).addr(), Arc::clone(queue));
                        let job = move || {
                            task();
                            drop(kept);
                        };
                        simulator.submit(Some(lane), Box::new(job));
                        simulator.catch_up();
                    }
                    None => queue.push(shared_workers(), Box::new(task)),
                }
                Ok(())
            }
        }
    }

    pub(super) fn on_complete(&self, callback: Callback) -> Result<()> {
        let lease = lease_timer()?;
        let mut state = self.waiters.get().state.lock();
        let Some(resolution) = self.resolution() else {
            state.callbacks.push((callback, lease));
            return Ok(());
        };
        drop(state);
        self.schedule_callback(&resolution, callback)
    }

    /// Tells the simulator of a wait, if this round or the calling thread has one.
    pub(super) fn begin_simulated_wait(&self, deadline: Option<Instant>) -> Option<SimulatedWait> {
        let begin = |it: Simulation| it.begin_wait(Awaited::Completion, deadline);
        self.made_in.and_then(begin).or_else(|| begin(Simulation::current()?))
    }

    /// Blocks until the round is resolved. If a simulator finds that it never will be, this waiter
    /// alone is given that error as the outcome.
    pub(super) fn wait(&self) -> Resolution {
        let waiters = self.waiters.get();
        if let Some(wait) = self.begin_simulated_wait(None) {
            waiters.state.lock().blocked_threads += 1;
            let waited = wait.block_until(|| self.resolution.load().is_some());
            waiters.state.lock().blocked_threads -= 1;
            if waited.is_err() {
                return Resolution::Set(waited, None);
            }
        }
        let mut state = waiters.state.lock();
        loop {
            if let Some(resolution) = self.resolution() {
                return resolution;
            }
            state.blocked_threads += 1;
            waiters.resolved.wait(&mut state);
            state.blocked_threads -= 1;
        }
    }

    /// Returns the resolution if there is one. Otherwise it keeps `waker` under `key`, to be woken
    /// by it.
    pub(super) fn poll(&self, key: &mut Option<u64>, waker: &Waker) -> Option<Resolution> {
        // Counted for the whole process, so that a key which came through a fork is still unique.
        static KEYS: AtomicU64 = AtomicU64::new(0);
        let waker = waker.clone();
        let mut state = self.waiters.get().state.lock();
        if let Some(resolution) = self.resolution() {
            return Some(resolution);
        }
        let key = *key.get_or_insert_with(|| KEYS.fetch_add(1, Ordering::Relaxed));
        let _dropped_unlocked = state.wakers.insert(key, waker);
        drop(state);
        None
    }

    pub(super) fn forget_waker(&self, key: u64) {
        let _dropped_unlocked = self.waiters.get().state.lock().wakers.remove(&key);
    }

    /// Whether a reset needs a new round. An unresolved round is kept, so that a waiter which has
    /// picked it up and not yet begun to wait is not left behind.
    pub(super) fn may_be_replaced(&self) -> Result<bool> {
        let state = self.waiters.get().state.lock();
        let awaited = state.blocked_threads + state.callbacks.len() + state.wakers.len() > 0;
        match self.resolution.load().is_some() {
            false if awaited => Err(Error::CompletionAwaited),
            resolved => Ok(resolved),
        }
    }

    /// The status, and the failure if there is one.
    pub(super) fn status(&self) -> (CompletionStatus, Option<Error>) {
        let state = &self.waiters.get().state;
        let seen = state.lock().seen.clone();
        let outcome = match (self.resolution(), seen) {
            (None, _) => return (CompletionStatus::Initialized, None),
            (Some(Resolution::Set(outcome, signal)), _) => report_seen(outcome, signal),
            (Some(Resolution::Recorded(marker)), Some(outcome)) => {
                observe::report(|| {
                    Some(Observation::Seen { point: marker.version()?.point_id()? })
                });
                outcome
            }
            (Some(Resolution::Recorded(marker)), None) => match marker.status() {
                Ok(Status::Pending) | Err(_) => return (CompletionStatus::Scheduled, None),
                Ok(ended) => state.lock().seen.insert(ended.into_result().map(drop)).clone(),
            },
        };
        match outcome {
            Ok(()) => (CompletionStatus::Success, None),
            Err(error) => (CompletionStatus::Failed, Some(error)),
        }
    }
}
