//! A completion from one reset to the next. Users' code is never run or dropped under its lock.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::task::Waker;

use super::CompletionStatus;
use crate::lane::{self, Lane};
use crate::observe::{self, Observation, Signal, TaskKind, as_task};
use crate::process::Process;
use crate::sync::{Condvar, Mutex};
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
    state: Mutex<State>,
    born_in: Process,
    resolved: Condvar,
    /// Runs the callbacks, in order, when there is no stream to do so.
    lane: Arc<Lane>,
}

#[derive(Default)]
struct State {
    resolution: Option<Resolution>,
    /// How the marker was seen to end, for callers that may not ask the driver.
    seen: Option<Result<()>>,
    callbacks: Vec<Callback>,
    wakers: BTreeMap<u64, Waker>,
    wakers_issued: u64,
    blocked_threads: usize,
}

impl Generation {
    /// Whether it, and so its waiters, came through a fork.
    pub(super) fn is_inherited(&self) -> bool {
        self.born_in != Process::default()
    }

    pub(super) fn resolve(&self, resolution: Resolution) -> Result<()> {
        let mut state = self.state.lock();
        if state.resolution.is_some() {
            drop(state);
            return Err(Error::CompletionUsed { status: self.look().0 });
        }
        state.resolution = Some(resolution.clone());
        let (callbacks, wakers) = (mem::take(&mut state.callbacks), mem::take(&mut state.wakers));
        drop(state);
        self.resolved.notify_all();

        for callback in callbacks {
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
        let any = !wakers.is_empty();
        let wake =
            move || wakers.into_values().for_each(|waker| drop(host::contain(|| waker.wake())));
        // A waker may poll its task on the spot, which host work must not.
        if any && host::is_in_stream_order() {
            lane::run_alone(process::workers(), Box::new(wake));
        } else {
            wake();
        }
        Ok(())
    }

    fn hand_over(&self, resolution: &Resolution, callback: Callback) -> Result<()> {
        match resolution.clone() {
            Resolution::Recorded(marker) => marker.on_complete(callback),
            Resolution::Set(outcome, signal) => {
                let task = as_task(TaskKind::Detached, move |()| callback(told(outcome, signal)));
                self.lane.push(process::workers(), Box::new(move || task(())));
                Ok(())
            }
        }
    }

    pub(super) fn on_complete(&self, callback: Callback) -> Result<()> {
        let mut state = self.state.lock();
        let Some(resolution) = state.resolution.clone() else {
            state.callbacks.push(callback);
            return Ok(());
        };
        drop(state);
        self.hand_over(&resolution, callback)
    }

    pub(super) fn wait(&self) -> Resolution {
        let mut state = self.state.lock();
        loop {
            if let Some(resolution) = &state.resolution {
                return resolution.clone();
            }
            state.blocked_threads += 1;
            self.resolved.wait(&mut state);
            state.blocked_threads -= 1;
        }
    }

    /// The resolution, or else keeps `waker` under `key` until there is one.
    pub(super) fn poll(&self, key: &mut Option<u64>, waker: &Waker) -> Option<Resolution> {
        let waker = waker.clone();
        let mut state = self.state.lock();
        if state.resolution.is_some() {
            return state.resolution.clone();
        }
        state.wakers_issued += 1;
        let key = *key.get_or_insert(state.wakers_issued);
        let _dropped_unlocked = state.wakers.insert(key, waker);
        drop(state);
        None
    }

    pub(super) fn forget_waker(&self, key: u64) {
        let _dropped_unlocked = self.state.lock().wakers.remove(&key);
    }

    /// Whether a reset needs a new generation. An unused one is kept, so that a waiter that has
    /// picked it up and not yet begun to wait is not left behind.
    pub(super) fn may_be_replaced(&self) -> Result<bool> {
        let state = self.state.lock();
        let awaited = state.blocked_threads + state.callbacks.len() + state.wakers.len() > 0;
        match state.resolution {
            None if awaited => Err(Error::CompletionAwaited),
            _ => Ok(state.resolution.is_some()),
        }
    }

    /// The status, and the failure if there is one.
    pub(super) fn look(&self) -> (CompletionStatus, Option<Error>) {
        let state = self.state.lock();
        let (resolution, seen) = (state.resolution.clone(), state.seen.clone());
        drop(state);
        let outcome = match (resolution, seen) {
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
                Ok(ended) => self.state.lock().seen.insert(ended.into_result().map(drop)).clone(),
            },
        };
        match outcome {
            Ok(()) => (CompletionStatus::Success, None),
            Err(error) => (CompletionStatus::Failed, Some(error)),
        }
    }
}
