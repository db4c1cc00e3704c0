//! A count that only rises, and those who wait for its values.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

/// For a section of a few instructions on the path of every command. Its unlock is a plain store.
pub(crate) type BriefMutex<T> = spin::mutex::SpinMutex<T, spin::relax::Yield>;

/// How long a host wait yields before it sleeps: about what a sleep and a wake-up would cost.
const SPIN: Duration = Duration::from_micros(20);

pub(crate) struct Counter {
    value: AtomicU64,
    /// The lowest value that anyone waits for, so that a rise takes no lock until then.
    awaited: AtomicU64,
    /// Made for the first waiter.
    waiters: BriefMutex<Option<Box<Waiters>>>,
}

#[derive(Default)]
struct Waiters {
    by_value: BTreeMap<Ticket, Waker>,
    issued: u64,
}

/// The value waited for, and a number that tells its waiters apart.
type Ticket = (u64, u64);

impl Counter {
    pub(crate) fn new() -> Arc<Self> {
        let (value, awaited) = (AtomicU64::new(0), AtomicU64::new(u64::MAX));
        Arc::new(Self { value, awaited, waiters: BriefMutex::default() })
    }

    pub(crate) fn get(&self) -> u64 {
        // SeqCst: this against `awaited` in `subscribe`, and the reverse in `advance`, lets at
        // least one of a rise and a new waiter see the other.
        self.value.load(Ordering::SeqCst)
    }

    /// Adds one, and wakes whoever waited for that.
    pub(crate) fn advance(&self) {
        let value = self.value.fetch_add(1, Ordering::SeqCst) + 1;
        while self.awaited.load(Ordering::SeqCst) <= value {
            let mut lock = self.waiters.lock();
            let waiters = lock.get_or_insert_default();
            let due = waiters.by_value.first_entry().filter(|first| first.key().0 <= value);
            let due = due.map(|entry| entry.remove());
            self.publish(waiters);
            drop(lock);
            due.into_iter().for_each(Waker::wake);
        }
    }

    fn publish(&self, waiters: &Waiters) {
        let lowest = waiters.by_value.first_key_value().map_or(u64::MAX, |(&(value, _), _)| value);
        self.awaited.store(lowest, Ordering::SeqCst);
    }
}

/// One value of one counter.
#[derive(Clone)]
pub(crate) struct Point {
    counter: Arc<Counter>,
    value: u64,
}

impl Point {
    pub(crate) fn new(counter: &Arc<Counter>, value: u64) -> Self {
        Self { counter: Arc::clone(counter), value }
    }

    pub(crate) fn is_reached(&self) -> bool {
        self.counter.get() >= self.value
    }

    /// Has `waker` woken exactly once when the point is reached, or gives it back if it has been.
    pub(crate) fn subscribe(&self, waker: Waker) -> Result<Ticket, Waker> {
        let mut lock = self.counter.waiters.lock();
        let waiters = lock.get_or_insert_default();
        self.counter.awaited.fetch_min(self.value, Ordering::SeqCst);
        if self.is_reached() {
            self.counter.publish(waiters);
            return Err(waker);
        }
        waiters.issued += 1;
        let ticket = (self.value, waiters.issued);
        waiters.by_value.insert(ticket, waker);
        Ok(ticket)
    }

    /// Yields for a moment, in case the point is about to be reached, and then sleeps.
    pub(crate) fn wait(&self, deadline: Option<Instant>) -> bool {
        let until = Instant::now() + SPIN;
        let until = deadline.map_or(until, |deadline| deadline.min(until));
        while !self.is_reached() && Instant::now() < until {
            thread::yield_now();
        }
        self.is_reached() || self.sleep(deadline)
    }

    /// Sleeps until the point is reached or the deadline passes, and says whether it was reached.
    pub(crate) fn sleep(&self, deadline: Option<Instant>) -> bool {
        let Ok(ticket) = self.subscribe(Arc::new(Sleeper(thread::current())).into()) else {
            return true;
        };
        while !self.is_reached() {
            match deadline.map(|at| at.saturating_duration_since(Instant::now())) {
                None => thread::park(),
                Some(left) if !left.is_zero() => thread::park_timeout(left),
                Some(_) => {
                    self.counter.waiters.lock().get_or_insert_default().by_value.remove(&ticket);
                    return false;
                }
            }
        }
        true
    }
}

struct Sleeper(Thread);

impl Wake for Sleeper {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
