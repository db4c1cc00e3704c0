//! A count that only rises, and those who wait for its values.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use device_sync_core::sync::thread::{self, Thread};
use device_sync_core::sync::{AtomicU64, Ordering, SpinMutex, load_seq_cst, spin_until};

/// How long a host wait spins before it sleeps: about what a sleep and a wake-up would cost.
const SPIN: Duration = Duration::from_micros(20);

pub(crate) struct Counter {
    value: AtomicU64,
    /// The lowest value that anyone waits for. `advance` takes no lock until it gets there.
    awaited: AtomicU64,
    /// It is allocated for the first waiter.
    waiters: SpinMutex<Option<Box<Waiters>>>,
}

#[derive(Default)]
struct Waiters {
    by_value: BTreeMap<WaiterKey, Waker>,
    issued: u64,
}

/// The value waited for, and a number that tells its waiters apart.
type WaiterKey = (u64, u64);

impl Counter {
    pub(crate) fn new() -> Arc<Self> {
        let (value, awaited) = (AtomicU64::new(0), AtomicU64::new(u64::MAX));
        Arc::new(Self { value, awaited, waiters: SpinMutex::default() })
    }

    pub(crate) fn get(&self) -> u64 {
        // SeqCst: `subscribe` writes `awaited` and then reads `value`, and `advance` does the
        // reverse. So when the two race, at least one sees the other.
        load_seq_cst(&self.value)
    }

    /// Adds one, and wakes whoever waited for that.
    pub(crate) fn advance(&self) {
        let value = self.value.fetch_add(1, Ordering::SeqCst) + 1;
        while load_seq_cst(&self.awaited) <= value {
            let mut lock = self.waiters.lock();
            let waiters = lock.get_or_insert_default();
            let due = waiters.by_value.first_entry().filter(|first| first.key().0 <= value);
            let due = due.map(|entry| entry.remove());
            self.update_awaited(waiters);
            drop(lock);
            if let Some(waker) = due {
                waker.wake();
            }
        }
    }

    fn update_awaited(&self, waiters: &Waiters) {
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
    pub(crate) fn subscribe(&self, waker: Waker) -> Result<WaiterKey, Waker> {
        let mut lock = self.counter.waiters.lock();
        let waiters = lock.get_or_insert_default();
        self.counter.awaited.fetch_min(self.value, Ordering::SeqCst);
        if self.is_reached() {
            self.counter.update_awaited(waiters);
            return Err(waker);
        }
        waiters.issued += 1;
        let key = (self.value, waiters.issued);
        waiters.by_value.insert(key, waker);
        Ok(key)
    }

    /// Spins for a moment, in case the point is about to be reached, and then sleeps.
    pub(crate) fn wait(&self, deadline: Option<Instant>) -> bool {
        let left = deadline.map_or(SPIN, |at| at.saturating_duration_since(Instant::now()));
        spin_until(left.min(SPIN), || self.is_reached());
        self.is_reached() || self.sleep(deadline)
    }

    /// Sleeps until the point is reached or the deadline passes, and says whether it was reached.
    pub(crate) fn sleep(&self, deadline: Option<Instant>) -> bool {
        let Ok(key) = self.subscribe(Arc::new(Sleeper(thread::current())).into()) else {
            return true;
        };
        while !self.is_reached() {
            match deadline.map(|at| at.saturating_duration_since(Instant::now())) {
                None => thread::park(),
                Some(left) if !left.is_zero() => thread::park_timeout(left),
                Some(_) => {
                    self.counter.waiters.lock().get_or_insert_default().by_value.remove(&key);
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
