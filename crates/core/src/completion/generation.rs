//! A completion from one reset to the next. Users' code is never run or dropped under its lock.
//!
//! A forked child sees how the generation was resolved, which is read without the lock, and has
//! waiters of its own. So it runs none of its parent's callbacks, and needs none of its locks.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Waker;

use arc_swap::ArcSwapOption;

use super::CompletionStatus;
use crate::lane::Lane;
use crate::observe::{self, Observation, Signal, TaskKind, as_task};
use crate::sync::{Condvar, Mutex, PerProcess};
use crate::timer::Standby;
use crate::{Error, Marker, Result, Status, host, process};

type Callback = Box<dyn FnOnce(Result<()>) + Send>;

/// How a generation left `Initialized`. It never changes after that.
#[derive(Clone)]
pub(super) enum Resolution {
    Recorded(Marker),
    /// With the point that observers know it by.
    Set(Result<()>, Option<Arc<Signal>>),
}

impl Resolution {
    /// An end that this thread brings about now.
    pub(super) fn set(outcome: Result<()>) -> Self {
        Self::Set(outcome, Signal::new().inspect(Signal::raise).map(Arc::new))
    }
}

/// Passes on an outcome that a user is about to get.
pub(super) fn told(outcome: Result<()>, signal: Option<Arc<Signal>>) -> Result<()> {
    signal.iter().for_each(|signal| signal.seen());
    outcome
}

#[derive(Default)]
pub(super) struct Generation {
    /// Set once, under the waiters' lock.
    resolution: ArcSwapOption<Resolution>,
    waiters: PerProcess<Waiters>,
}

#[derive(Default)]
struct Waiters {
    state: Mutex<State>,
    resolved: Condvar,
    /// Runs the callbacks, in order, when there is no stream to do so.
    lane: Arc<Lane>,
}

#[derive(Default)]
struct State {
    /// How the marker was seen to end, for callers that may not ask the driver.
    seen: Option<Result<()>>,
    callbacks: Vec<(Callback, Standby)>,
    wakers: BTreeMap<u64, Waker>,
    blocked_threads: usize,
}

impl Generation {
    fn resolution(&self) -> Option<Resolution> {
        self.resolution.load().as_deref().cloned()
    }

    pub(super) fn resolve(&self, resolution: Resolution) -> Result<()> {
        let waiters = self.waiters.get();
        let mut state = waiters.state.lock();
        if self.resolution.load().is_some() {
            drop(state);
            return Err(Error::CompletionUsed { status: self.look().0 });
        }
        self.resolution.store(Some(Arc::new(resolution.clone())));
        let (callbacks, wakers) = (mem::take(&mut state.callbacks), mem::take(&mut state.wakers));
        drop(state);
        waiters.resolved.notify_all();

        for (callback, _standby) in callbacks {
            // Its caller was told `Ok`, so if the marker refuses it, it hears why.
            let shared = Arc::new(Mutex::new(Some(callback)));
            let once = |shared: Arc<Mutex<Option<Callback>>>| -> Callback {
                Box::new(move |outcome| {
                    let callback = shared.lock().take();
                    callback.into_iter().for_each(|callback| callback(outcome.clone()));
                })
            };
            if let Err(refusal) = self.hand_over(&resolution, once(Arc::clone(&shared))) {
                let _ = self.hand_over(&Resolution::Set(Err(refusal), None), once(shared));
            }
        }
        // A waker may poll its task on the spot, which host work must not. Even so, that is better
        // than to leave the task asleep when no thread is to be had.
        let elsewhere = (!wakers.is_empty() && host::is_in_stream_order()).then(Standby::new);
        let wake =
            move || wakers.into_values().for_each(|waker| drop(host::contain(|| waker.wake())));
        match elsewhere {
            Some(Ok(_standby)) => process::workers().spawn(wake),
            _ => wake(),
        }
        Ok(())
    }

    /// The caller holds a [`Standby`].
    fn hand_over(&self, resolution: &Resolution, callback: Callback) -> Result<()> {
        match resolution.clone() {
            Resolution::Recorded(marker) => marker.on_complete(callback),
            Resolution::Set(outcome, signal) => {
                let task = as_task(TaskKind::Detached, move |()| callback(told(outcome, signal)));
                self.waiters.get().lane.push(process::workers(), Box::new(move || task(())));
                Ok(())
            }
        }
    }

    pub(super) fn on_complete(&self, callback: Callback) -> Result<()> {
        let standby = Standby::new().map_err(Error::no_thread)?;
        let mut state = self.waiters.get().state.lock();
        let Some(resolution) = self.resolution() else {
            state.callbacks.push((callback, standby));
            return Ok(());
        };
        drop(state);
        self.hand_over(&resolution, callback)
    }

    pub(super) fn wait(&self) -> Resolution {
        let waiters = self.waiters.get();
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

    /// The resolution, or else keeps `waker` under `key` until there is one.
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

    /// Whether a reset needs a new generation. An unused one is kept, so that a waiter that has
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
    pub(super) fn look(&self) -> (CompletionStatus, Option<Error>) {
        let state = &self.waiters.get().state;
        let seen = state.lock().seen.clone();
        let outcome = match (self.resolution(), seen) {
            (None, _) => return (CompletionStatus::Initialized, None),
            (Some(Resolution::Set(outcome, signal)), _) => told(outcome, signal),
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
