//! One backend's helper threads, and a count of what they have been given.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::ended::Postponed;
use crate::fence::Fences;
use crate::poller::Poller;
use crate::sync::Mutex;
use crate::thread_pool::{MAX_WORKERS, ThreadPool};

pub(crate) struct Helpers {
    pub(crate) poller: Arc<Poller>,
    /// Run callbacks, and destroy what could not be destroyed where it was dropped.
    pub(crate) workers: ThreadPool,
    pub(crate) postponed: Postponed,
    pub(crate) fences: Fences,
    begun: AtomicU64,
    ended: AtomicU64,
    /// The message of the first callback to panic.
    panic: Mutex<Option<Arc<str>>>,
}

// SeqCst throughout: `settled` reads two counters as one.
impl Helpers {
    /// The poller's thread calls `tidy` on the way out, when nothing has been watched for a while.
    pub(crate) fn new(tidy: impl Fn() + Send + Sync + 'static) -> Self {
        Self {
            poller: Poller::new(tidy),
            workers: ThreadPool::new("dsync-worker", MAX_WORKERS),
            postponed: Postponed::default(),
            fences: Fences::default(),
            begun: AtomicU64::new(0),
            ended: AtomicU64::new(0),
            panic: Mutex::new(None),
        }
    }

    /// Counts something that a helper is yet to do, until the result is dropped.
    pub(crate) fn chore(&'static self) -> Chore {
        self.begun.fetch_add(1, Ordering::SeqCst);
        Chore(self)
    }

    pub(crate) fn note_panic(&self, message: Arc<str>) {
        self.panic.lock().get_or_insert(message);
    }

    pub(crate) fn take_panic(&self) -> Option<Arc<str>> {
        self.panic.lock().take()
    }

    /// How many chores there have been, if none is left and the poller rests.
    pub(crate) fn settled(&self) -> Option<u64> {
        let ended = self.ended.load(Ordering::SeqCst);
        (self.poller.is_idle() && self.begun.load(Ordering::SeqCst) == ended).then_some(ended)
    }
}

pub(crate) struct Chore(&'static Helpers);

impl Drop for Chore {
    fn drop(&mut self) {
        self.0.ended.fetch_add(1, Ordering::SeqCst);
    }
}
