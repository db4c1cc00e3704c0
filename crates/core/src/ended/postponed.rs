//! Releases that could not be made when they fell due.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::sync::Mutex;
use crate::timer::Timer;
use crate::{DeviceType, Error, Result};

/// The pause after an attempt is this, plus a quarter of the time since the first. So a release
/// that never becomes possible is tried about 60 times in its first day.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);

/// One backend's postponed releases.
#[derive(Default)]
pub(crate) struct Postponed(Mutex<State>);

#[derive(Default)]
struct State {
    releases: BTreeMap<u64, Release>,
    issued: u64,
}

struct Release {
    attempt: Box<dyn FnMut() -> Result<()> + Send>,
    /// What the last attempt gave.
    reason: Error,
    since: Instant,
}

impl DeviceType {
    /// Calls `attempt` now, and if it fails, again and again on a worker until it succeeds.
    pub(crate) fn try_until_done(self, mut attempt: impl FnMut() -> Result<()> + Send + 'static) {
        if let Err(reason) = attempt() {
            self.postpone(Release { attempt: Box::new(attempt), reason, since: Instant::now() });
        }
    }

    /// Has workers try every postponed release now.
    pub(crate) fn retry_postponed(self) {
        let keys: Vec<u64> = self.helpers().postponed.0.lock().releases.keys().copied().collect();
        keys.into_iter().for_each(|key| self.retry(key));
    }

    /// Why the oldest postponed release cannot be made, if there is one.
    pub(crate) fn why_postponed(self) -> Option<Error> {
        let state = self.helpers().postponed.0.lock();
        state.releases.values().next().map(|release| release.reason.clone())
    }

    fn postpone(self, release: Release) {
        let due = Instant::now() + SHORTEST_PAUSE + release.since.elapsed() / 4;
        let mut state = self.helpers().postponed.0.lock();
        state.issued += 1;
        let key = state.issued;
        state.releases.insert(key, release);
        drop(state);
        Timer::set(due, move || self.retry(key));
    }

    fn retry(self, key: u64) {
        // Counted before the release leaves the list, so that `release_all` sees one or the other.
        let _chore = self.helpers().chore();
        let Some(mut release) = self.helpers().postponed.0.lock().releases.remove(&key) else {
            return;
        };
        self.reap(move || {
            if let Err(reason) = (release.attempt)() {
                self.postpone(Release { reason, ..release });
            }
        });
    }
}
