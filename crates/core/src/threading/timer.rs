//! One thread for the whole process, which runs brief actions at set times.
//!
//! It serves deadlines, and it tries again whatever could not be done earlier, such as starting a
//! thread. That works only if it is already running when the system begins to refuse threads. So
//! whoever accepts work for later holds a [`TimerLease`] until then, and so does every pool's
//! thread.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::{ForkEpoch, catch_panic, take_process_affinity};
use crate::threading::sync::{HAS_CLOCK, Mutex, MutexGuard, PerProcess};

/// How often the idle timer thread checks whether it is still needed.
const IDLE_CHECK: Duration = Duration::from_millis(250);

/// The bit of `Timers::users` that says that the thread is running.
const RUNNING: usize = 1;
const ONE_LEASE: usize = 2;

static TIMERS: PerProcess<Timers> = PerProcess::new();

#[derive(Default)]
struct Timers {
    /// The number of live leases, above the `RUNNING` bit. That bit changes only under the lock.
    /// All accesses are relaxed, because this one word alone decides whether the thread stays.
    users: AtomicUsize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    due: BTreeMap<(Instant, u64), Box<dyn FnOnce() + Send>>,
    issued: u64,
    thread: Option<Thread>,
}

/// Keeps the timer thread running until it is dropped.
#[derive(Debug)]
pub struct TimerLease(ForkEpoch);

impl TimerLease {
    /// Fails if the thread is not running and the system refuses it.
    pub(crate) fn new() -> io::Result<Self> {
        // A loom model has no timer thread, because its threads are never refused.
        let users = &TIMERS.get().users;
        let stopped = users.fetch_add(ONE_LEASE, Ordering::Relaxed) & RUNNING == 0 && HAS_CLOCK;
        let lease = Self(ForkEpoch::current());
        if stopped {
            start(&mut TIMERS.get().state.lock())?;
        }
        Ok(lease)
    }
}

impl Drop for TimerLease {
    fn drop(&mut self) {
        if self.0.is_current() {
            TIMERS.get().users.fetch_sub(ONE_LEASE, Ordering::Relaxed);
        }
    }
}

/// An action that has yet to run. Dropping this value does not cancel it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timer {
    key: (Instant, u64),
    set_in: ForkEpoch,
}

impl Timer {
    /// Has `action`, which must not block, run at `time`. If the thread is not running and the
    /// system refuses it, the action waits until something else starts the thread.
    pub(crate) fn set(time: Instant, action: impl FnOnce() + Send + 'static) -> Self {
        if !HAS_CLOCK {
            return Self { key: (time, 0), set_in: ForkEpoch::current() };
        }
        let mut state = TIMERS.get().state.lock();
        state.issued += 1;
        let key = (time, state.issued);
        state.due.insert(key, Box::new(action));
        let is_first = state.due.first_key_value().is_some_and(|(first, _)| *first == key);
        match &state.thread {
            Some(thread) if is_first => thread.unpark(),
            _ => _ = start(&mut state),
        }
        Self { key, set_in: ForkEpoch::current() }
    }

    /// Drops the action, unless it has begun to run.
    pub(crate) fn cancel(self) {
        if self.set_in.is_current() {
            let _dropped_unlocked = TIMERS.get().state.lock().due.remove(&self.key);
        }
    }
}

fn start(state: &mut State) -> io::Result<()> {
    if state.thread.is_none() {
        let handle = thread::Builder::new().name("dsync_timer".into()).spawn(run)?;
        state.thread = Some(handle.thread().clone());
        TIMERS.get().users.fetch_or(RUNNING, Ordering::Relaxed);
    }
    Ok(())
}

fn run() {
    take_process_affinity();
    let (timers, epoch) = (TIMERS.get(), ForkEpoch::current());
    let mut state = timers.state.lock();
    loop {
        let now = Instant::now();
        let sleep = match state.due.first_entry() {
            Some(first) if first.key().0 <= now => {
                let action = first.remove();
                drop(state);
                let _ = catch_panic(action);
                if !epoch.is_current() {
                    return;
                }
                state = timers.state.lock();
                continue;
            }
            // The sleep is capped, because nothing wakes this thread when a timer is cancelled.
            first => first.map_or(IDLE_CHECK, |first| (first.key().0 - now).min(IDLE_CHECK)),
        };
        MutexGuard::unlocked(&mut state, || thread::park_timeout(sleep));
        let stop =
            || timers.users.compare_exchange(RUNNING, 0, Ordering::Relaxed, Ordering::Relaxed);
        if state.due.is_empty() && stop().is_ok() {
            state.thread = None;
            return;
        }
    }
}

#[cfg(all(test, not(device_sync_loom)))]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn timers_run_in_the_order_of_their_times_unless_cancelled() {
        let ((sender, ran), (open, gate)) = (mpsc::channel(), mpsc::channel::<()>());
        let start = Instant::now();
        // This holds the timer thread until all the others are set.
        Timer::set(start, move || _ = gate.recv());
        let [_, cancelled, _] = [3, 2, 1].map(|ms| {
            let sender = sender.clone();
            Timer::set(start + Duration::from_millis(ms), move || sender.send(ms).unwrap())
        });
        cancelled.cancel();
        drop((open, sender));
        let next = || ran.recv_timeout(Duration::from_secs(60)).ok();
        assert_eq!([next(), next(), next()], [Some(1), Some(3), None]);
    }
}
