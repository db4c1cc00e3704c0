//! The pace of polling.

use std::time::{Duration, Instant};

use crate::sync::{HAS_CLOCK, thread};

/// Covers a short kernel. A sleep cannot be much shorter than this, so it would only add delay.
const SPIN: Duration = Duration::from_micros(100);
const SHORTEST_SLEEP: Duration = Duration::from_micros(20);
const LONGEST_SLEEP: Duration = Duration::from_millis(4);
/// Between those bounds, a wait ends late by about this fraction of its length.
const LATENESS: u32 = 128;

/// Spins briefly, then sleeps for longer the longer the wait has lasted.
pub(crate) struct Backoff {
    start: Instant,
    spin: Duration,
}

impl Backoff {
    pub(crate) fn spinning() -> Self {
        Self { start: Instant::now(), spin: SPIN }
    }

    pub(crate) fn sleeping() -> Self {
        Self { start: Instant::now(), spin: Duration::ZERO }
    }

    /// How long to sleep before asking again; `None` while it is time to spin.
    pub(crate) fn next_sleep(&self) -> Option<Duration> {
        let waited = self.start.elapsed();
        (HAS_CLOCK && waited >= self.spin)
            .then(|| (waited / LATENESS).clamp(SHORTEST_SLEEP, LONGEST_SLEEP))
    }

    /// Lets time pass. Returns `false`, at once, if the deadline is already behind.
    pub(crate) fn pause(&self, deadline: Option<Instant>) -> bool {
        let left =
            deadline.map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now()));
        match self.next_sleep() {
            _ if left.is_zero() => return false,
            Some(sleep) => std::thread::sleep(sleep.min(left)),
            None if HAS_CLOCK => std::hint::spin_loop(),
            None => thread::yield_now(),
        }
        true
    }
}
