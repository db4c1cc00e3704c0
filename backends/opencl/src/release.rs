//! Releasing queues and buffers at a moment when the specification allows it.
//!
//! OpenCL leaves it undefined to release any object but an event while a command waits for a user
//! event that has not been set (see `clSetUserEventStatus`). Every gate and every piece of host
//! work is such an event. So a release waits in a list until none of ours is unset, and no new one
//! is made while the list is being emptied.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, mem};

use device_sync_core::backend::{ThreadPool, unless_exiting};
use device_sync_core::sync::{Condvar, Mutex, MutexGuard};

/// How long new user events may be held back, so that pending host work can end.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Host work that always overlaps leaves no moment for releases. So a pause is made each time that
/// the list has grown by this many.
const PAUSE_EVERY: usize = 256;

/// What a user event is for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// The user sets it, perhaps only after further calls, so nothing may wait for it.
    Gate,
    /// It is set when the work returns.
    HostWork,
}

/// One context's unset user events, and the releases that wait for them.
pub(crate) struct Releases {
    state: Mutex<State>,
    changed: Condvar,
    threads: Arc<ThreadPool>,
}

#[derive(Default)]
struct State {
    /// How many user events are unset.
    unset: usize,
    /// How many of those are gates.
    gates: usize,
    /// One thread is in `empty`, and `unset` does not grow until it has left.
    is_paused: bool,
    /// How many pauses have run out.
    timeouts: u64,
    /// How many of the unset user events have outlasted a pause.
    overdue: usize,
    waiting: Vec<Box<dyn FnOnce() + Send>>,
}

impl State {
    /// How long a pause may be. The same work must not cost a whole one again and again.
    fn allowed_pause(&self) -> Duration {
        if self.overdue > 0 { Duration::ZERO } else { LONGEST_PAUSE }
    }
}

/// Counts one user event as unset until it is dropped. Dropping it calls no driver.
pub(crate) struct Unset {
    releases: Arc<Releases>,
    purpose: Purpose,
    /// The state's `timeouts` when this was made.
    timeouts: u64,
}

impl Releases {
    pub(crate) fn new(threads: Arc<ThreadPool>) -> Arc<Self> {
        Arc::new(Self { state: Mutex::default(), changed: Condvar::default(), threads })
    }

    /// Call this before making a user event. It waits for releases that are under way.
    pub(crate) fn count_unset(self: &Arc<Self>, purpose: Purpose) -> Unset {
        let mut state = self.lock_unpaused();
        state.unset += 1;
        state.gates += usize::from(purpose == Purpose::Gate);
        Unset { releases: Arc::clone(self), purpose, timeouts: state.timeouts }
    }

    /// Calls `release` now if that is allowed, and otherwise later. It waits for no work.
    pub(crate) fn when_allowed(self: &Arc<Self>, release: impl FnOnce() + Send + 'static) {
        let mut state = self.state.lock();
        state.waiting.push(Box::new(release));
        if state.waiting.len() == 1 && !state.is_paused {
            self.empty(state, Duration::ZERO);
        } else if state.waiting.len().is_multiple_of(PAUSE_EVERY) {
            drop(state);
            self.empty_on_a_worker(State::allowed_pause);
        }
    }

    /// As `when_allowed`, but waits a while for pending host work, for a caller that needs the room.
    pub(crate) fn after_host_work(&self, release: impl FnOnce() + Send + 'static) {
        let mut state = self.lock_unpaused();
        let pause = state.allowed_pause();
        state.waiting.push(Box::new(release));
        self.empty(state, pause);
    }

    /// Waits for all pending host work, however long it takes, and makes the waiting releases. While
    /// a gate is shut it does neither.
    pub(crate) fn finish(&self) {
        self.empty(self.lock_unpaused(), Duration::MAX);
    }

    fn lock_unpaused(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        while state.is_paused {
            self.changed.wait(&mut state);
        }
        state
    }

    fn empty_on_a_worker(self: &Arc<Self>, pause: fn(&State) -> Duration) {
        let releases = Arc::clone(self);
        self.threads.spawn(move || {
            let state = releases.lock_unpaused();
            let pause = pause(&state);
            releases.empty(state, pause);
        });
    }

    /// Makes the waiting releases, if all user events are set within `pause`.
    fn empty(&self, mut state: MutexGuard<'_, State>, pause: Duration) {
        state.is_paused = true;
        let start = Instant::now();
        while state.unset > 0 && state.gates == 0 && !pause.is_zero() {
            let left = pause.saturating_sub(start.elapsed());
            // Once the process is exiting, host work leaves its user event unset.
            if left.is_zero() || unless_exiting(|| ()).is_err() {
                (state.timeouts, state.overdue) = (state.timeouts + 1, state.unset);
                break;
            }
            self.changed.wait_for(&mut state, left.min(LONGEST_PAUSE));
        }
        while state.unset == 0 && !state.waiting.is_empty() {
            let due = mem::take(&mut state.waiting);
            MutexGuard::unlocked(&mut state, || {
                due.into_iter().for_each(|release| unless_exiting(release).unwrap_or_default());
            });
        }
        state.is_paused = false;
        self.changed.notify_all();
    }
}

impl Drop for Unset {
    fn drop(&mut self) {
        let mut state = self.releases.state.lock();
        state.unset -= 1;
        state.gates -= usize::from(self.purpose == Purpose::Gate);
        state.overdue -= usize::from(self.timeouts < state.timeouts);
        if state.unset == 0 && state.is_paused {
            self.releases.changed.notify_all();
        } else if state.unset == 0 && !state.waiting.is_empty() {
            drop(state);
            // A release may block, and opening a gate may not.
            self.releases.empty_on_a_worker(|_| Duration::ZERO);
        }
    }
}

impl fmt::Debug for Releases {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Releases").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    /// Releases, and the user event of host work that has outlasted a pause.
    fn with_overdue_work() -> (Arc<Releases>, Unset) {
        let releases = Releases::new(Arc::new(ThreadPool::new("test", 4)));
        let work = releases.count_unset(Purpose::HostWork);
        releases.empty(releases.lock_unpaused(), Duration::from_millis(1));
        (releases, work)
    }

    #[test]
    fn work_that_has_outlasted_one_pause_causes_no_other() {
        let (releases, _long) = with_overdue_work();
        (0..PAUSE_EVERY).for_each(|_| releases.when_allowed(|| ()));
        thread::sleep(Duration::from_millis(50));
        let start = Instant::now();
        drop(releases.count_unset(Purpose::HostWork));
        assert!(start.elapsed() < LONGEST_PAUSE / 2);
    }

    #[test]
    fn pauses_come_back_when_that_work_ends_though_other_work_overlaps_it() {
        let (releases, long) = with_overdue_work();
        drop(releases.count_unset(Purpose::HostWork));
        assert_eq!(releases.state.lock().allowed_pause(), Duration::ZERO);
        let _next = releases.count_unset(Purpose::HostWork);
        drop(long);
        assert_eq!(releases.state.lock().allowed_pause(), LONGEST_PAUSE);
    }
}
