//! How long threads spin and sleep while they wait.
//!
//! Each time names the row of the benchmark that it serves. A backend with `SLEEPING_WAIT` paces
//! its own host waits.

use std::hint;
use std::ops::Range;
use std::time::{Duration, Instant};

use crate::threading::sync::{HAS_CLOCK, thread};

/// How long a host wait spins before its first sleep. A sleep cannot be much shorter than this.
/// Row: "tiny kernel, then a wait for an event".
const SPIN: Duration = Duration::from_micros(80);

/// How long a future's first poll may spin, which is about the cost of being woken by the poller.
/// Row: "tiny kernel, then `.await`".
pub(crate) const AWAIT_SPIN: Duration = Duration::from_micros(25);
/// An await that was over within this, wake-up included, would have been caught by that spin.
pub(crate) const SHORT_AWAIT: Duration = Duration::from_micros(45);

/// How long the poller lets more work end, when some has and more is pending. Its queries slow the
/// thread that is queueing that work. Row: "200 tiny kernels, each with a callback".
pub(crate) const POLLER_PAUSE: Duration = Duration::from_micros(10);

/// How long a worker that has run out of jobs looks for more before it parks. Waking a parked
/// thread takes tens of microseconds. Row: "task, record, host wait".
pub(crate) const SPIN_BEFORE_PARK: Duration = Duration::from_micros(50);
/// A yield is a system call, which takes longer than another core's answer. The same row.
const SPIN_BEFORE_YIELD: Duration = Duration::from_micros(2);

// The sleeps of a long wait. Each costs a few microseconds of a core, and delays the answer by up
// to its length. Rows: "waiting for a 20 ms kernel".
const SHORTEST_SLEEP: Duration = Duration::from_micros(20);
/// A sleep is a quarter of the wait so far, up to this.
const STEADY_SLEEP: Duration = Duration::from_micros(190);
/// Once the wait is longer than this, a sleep is a thirty-second of the excess, up to the longest.
const STEADY_UNTIL: Duration = Duration::from_millis(16);
const LONGEST_SLEEP: Duration = Duration::from_millis(8);

/// A wait in a loop usually lasts as long as the last one. If that was at most this, the wait spins
/// again around the time that it should end. A longer one loses too little by sleeping.
/// Row: "decode, as a graph".
const LONGEST_EXPECTED: Duration = Duration::from_millis(4);
/// That spin starts this long before the expected end, which is more than a sleep overruns.
const SPIN_AHEAD: Duration = Duration::from_micros(600);

/// Spins briefly, then sleeps for longer the longer the wait has lasted.
pub(crate) struct Backoff {
    start: Instant,
    spin: Duration,
    /// When it spins again.
    second_spin: Range<Duration>,
}

impl Backoff {
    pub(crate) fn spinning() -> Self {
        Self { spin: SPIN, ..Self::sleeping() }
    }

    pub(crate) fn sleeping() -> Self {
        Self { start: Instant::now(), spin: Duration::ZERO, second_spin: Range::default() }
    }

    /// Makes it spin around the time at which a wait of `length` would end.
    pub(crate) fn expecting(self, length: Duration) -> Self {
        let length = if length <= LONGEST_EXPECTED { length } else { Duration::ZERO };
        Self { second_spin: length.saturating_sub(SPIN_AHEAD)..length + length / 8, ..self }
    }

    pub(crate) fn elapsed(&self) -> Duration {
        self.start.elapsed()
    }

    /// How long to sleep before asking again; `None` while it is time to spin.
    pub(crate) fn next_sleep(&self) -> Option<Duration> {
        self.sleep_after(self.start.elapsed())
    }

    fn sleep_after(&self, waited: Duration) -> Option<Duration> {
        let early = (waited / 4).clamp(SHORTEST_SLEEP, STEADY_SLEEP);
        let late = (waited.saturating_sub(STEADY_UNTIL) / 32).min(LONGEST_SLEEP);
        (HAS_CLOCK && waited >= self.spin && !self.second_spin.contains(&waited))
            .then(|| early.max(late))
    }

    /// Whether it is still time to spin.
    pub(crate) fn spin(&self) -> bool {
        HAS_CLOCK && self.start.elapsed() < self.spin
    }

    /// Spins or sleeps once. If the deadline has already passed, it returns `false` at once.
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

/// Waits until `done`, or for `limit` at most, without sleeping. After a moment it yields to other
/// threads between its looks.
pub fn spin_until(limit: Duration, done: impl Fn() -> bool) {
    let start = Instant::now();
    while HAS_CLOCK && !done() {
        match start.elapsed() {
            waited if waited >= limit => return,
            waited if waited < SPIN_BEFORE_YIELD => hint::spin_loop(),
            _ => thread::yield_now(),
        }
    }
}

#[cfg(all(test, not(device_sync_loom)))]
mod tests {
    use super::*;

    const US: Duration = Duration::from_micros(1);

    #[test]
    fn a_wait_spins_first_unless_it_is_told_to_sleep() {
        assert_eq!(Backoff::spinning().sleep_after(SPIN - US), None);
        assert_eq!(Backoff::spinning().sleep_after(SPIN), Some(SHORTEST_SLEEP));
        assert_eq!(Backoff::sleeping().sleep_after(Duration::ZERO), Some(SHORTEST_SLEEP));
    }

    #[test]
    fn a_wait_spins_again_only_around_an_end_that_is_expected_soon() {
        let spins = |expected, waited| {
            Backoff::spinning().expecting(US * expected).sleep_after(US * waited).is_none()
        };
        assert_eq!(
            [300, 800, 1100, 1200].map(|waited| spins(1000, waited)),
            [false, true, true, false]
        );
        assert!(!spins(20_000, 20_000));
    }

    #[test]
    fn sleeps_never_shrink_and_never_pass_the_longest() {
        let backoff = Backoff::sleeping();
        let sleeps: Vec<_> =
            (0..32).map(|power| backoff.sleep_after(US * (1 << power)).unwrap()).collect();
        assert!(sleeps.is_sorted());
        assert_eq!(sleeps.last(), Some(&LONGEST_SLEEP));
    }

    #[test]
    fn a_pause_says_when_its_deadline_has_passed() {
        assert!(!Backoff::sleeping().pause(Some(Instant::now())));
        assert!(Backoff::sleeping().pause(None));
    }
}
