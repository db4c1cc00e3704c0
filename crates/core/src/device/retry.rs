//! Retrying cleanup that could not be done when it fell due, such as freeing a value or a stream.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::{DeviceType, Error, Result};
use crate::threading::Timer;
use crate::threading::sync::Mutex;

/// The pause after an attempt is this, plus a quarter of the time since the first. So cleanup that
/// never becomes possible is tried about 60 times in its first day.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);

/// One backend's cleanup that is waiting for its next attempt.
#[derive(Default)]
pub(crate) struct Retries(Mutex<State>);

#[derive(Default)]
struct State {
    waiting: BTreeMap<u64, Retry>,
    issued: u64,
}

struct Retry {
    attempt: Box<dyn FnMut() -> Result<()> + Send>,
    /// What the last attempt gave.
    reason: Error,
    since: Instant,
}

impl DeviceType {
    /// Calls `attempt` now, and if it fails, again and again on a worker until it succeeds.
    pub(crate) fn retry_until_ok(self, mut attempt: impl FnMut() -> Result<()> + Send + 'static) {
        if let Err(reason) = attempt() {
            self.schedule_retry(Retry {
                attempt: Box::new(attempt),
                reason,
                since: Instant::now(),
            });
        }
    }

    /// Has workers make every waiting attempt now.
    pub(crate) fn retry_all_now(self) {
        let keys: Vec<u64> = self.background().retries.0.lock().waiting.keys().copied().collect();
        keys.into_iter().for_each(|key| self.run_retry(key));
    }

    /// The error of the attempt that has waited longest, if any is waiting.
    pub(crate) fn oldest_retry_error(self) -> Option<Error> {
        let state = self.background().retries.0.lock();
        state.waiting.values().next().map(|retry| retry.reason.clone())
    }

    fn schedule_retry(self, retry: Retry) {
        let due = Instant::now() + SHORTEST_PAUSE + retry.since.elapsed() / 4;
        let mut state = self.background().retries.0.lock();
        state.issued += 1;
        let key = state.issued;
        state.waiting.insert(key, retry);
        drop(state);
        Timer::set(due, move || self.run_retry(key));
    }

    fn run_retry(self, key: u64) {
        // The job is counted before the entry leaves the list, so that `release_all` sees one or
        // the other.
        let _guard = self.background().job_guard();
        let Some(mut retry) = self.background().retries.0.lock().waiting.remove(&key) else {
            return;
        };
        self.spawn_cleanup(move || {
            if let Err(reason) = (retry.attempt)() {
                self.schedule_retry(Retry { reason, ..retry });
            }
        });
    }
}
