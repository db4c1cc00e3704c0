//! The pace of polling.

use std::time::{Duration, Instant};

use crate::sync::{HAS_CLOCK, thread};

/// Covers a short kernel. A sleep cannot be much shorter than this, so it would only add delay.
const SPIN: Duration = Duration::from_micros(80);
const SHORTEST_SLEEP: Duration = Duration::from_micros(20);
/// Sleeps grow to this as a quarter of the wait so far. Each costs a few microseconds of a core.
const STEADY_SLEEP: Duration = Duration::from_micros(190);
/// Then they grow again, as a thirty-second of the wait past this, up to the longest.
const STEADY_UNTIL: Duration = Duration::from_millis(16);
const LONGEST_SLEEP: Duration = Duration::from_millis(8);

/// The sleep around the time at which a wait is likely to end.
const CLOSE_SLEEP: Duration = Duration::from_micros(60);

/// Spins briefly, then sleeps for longer the longer the wait has lasted.
pub(crate) struct Backoff {
    start: Instant,
    spin: Duration,
    /// How long the wait is likely to be, or zero.
    likely: Duration,
}

impl Backoff {
    pub(crate) fn spinning() -> Self {
        Self { start: Instant::now(), spin: SPIN, likely: Duration::ZERO }
    }

    pub(crate) fn sleeping() -> Self {
        Self { start: Instant::now(), spin: Duration::ZERO, likely: Duration::ZERO }
    }

    /// Programs often wait for the same work again and again. So until shortly before `likely`, sleeps
    /// are as long as an eighth of the wait so far, and around it they are short.
    pub(crate) fn expect(&mut self, likely: Duration) {
        self.likely = likely;
    }

    pub(crate) fn waited(&self) -> Duration {
        self.start.elapsed()
    }

    /// How long to sleep before asking again; `None` while it is time to spin.
    pub(crate) fn next_sleep(&self) -> Option<Duration> {
        let waited = self.start.elapsed();
        let early = || (waited / 4).clamp(SHORTEST_SLEEP, STEADY_SLEEP);
        let late = || (waited.saturating_sub(STEADY_UNTIL) / 32).min(LONGEST_SLEEP);
        (HAS_CLOCK && waited >= self.spin).then(|| {
            let (usual, margin) = (early().max(late()), self.likely / 10);
            match (self.likely - margin).checked_sub(waited) {
                Some(ahead) => usual.max(ahead.min(waited / 8).min(LONGEST_SLEEP)),
                None if waited < self.likely + margin => usual.min(CLOSE_SLEEP.max(margin / 32)),
                None => usual,
            }
        })
    }

    /// Whether it is still time to spin.
    pub(crate) fn spin(&self) -> bool {
        HAS_CLOCK && self.start.elapsed() < self.spin
    }

    /// Lets time pass. Returns `false`, at once, if the deadline is already behind.
    pub(crate) fn pause(&self, deadline: Option<Instant>) -> bool {
        let left =
            deadline.map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now()));
        match self.next_sleep() {
            _ if left.is_zero() => return false,
            Some(sleep) => std::thread::sleep(sleep.min(left)),
            None if HAS_CLOCK => {}
            None => thread::yield_now(),
        }
        true
    }
}

/// Gives way to other threads until `done`, or for `limit` at most. Says whether it is done.
pub(crate) fn linger(limit: Duration, done: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    while HAS_CLOCK && !done() && start.elapsed() < limit {
        thread::yield_now();
    }
    done()
}
