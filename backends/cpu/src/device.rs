//! A virtual device: its default stream, and a list of its other streams.

use std::fmt;
use std::sync::{Arc, Weak};

use device_sync_core::backend::ThreadPool;
use device_sync_core::sync::Mutex;

use crate::counter::Point;
use crate::queue::Queue;

pub(crate) struct VirtualDevice {
    pub(crate) threads: Arc<ThreadPool>,
    pub(crate) default: Arc<Queue>,
    /// Held while pushing to the default stream or a blocking one, so that of two racing pushes
    /// one is ordered after the other.
    pub(crate) blocking: Mutex<QueueList>,
    pub(crate) non_blocking: Mutex<QueueList>,
}

impl VirtualDevice {
    pub(crate) fn new(threads: &Arc<ThreadPool>) -> Self {
        Self {
            threads: Arc::clone(threads),
            default: Queue::new(threads, false),
            blocking: Mutex::default(),
            non_blocking: Mutex::default(),
        }
    }

    pub(crate) fn synchronize(&self) {
        let mut tails = self.blocking.lock().tails();
        tails.extend(self.non_blocking.lock().tails());
        for tail in tails.iter().chain(&self.default.tail()) {
            tail.wait(None);
        }
    }
}

impl fmt::Debug for VirtualDevice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("VirtualDevice").finish_non_exhaustive()
    }
}

/// A queue with commands is kept alive by its driver, so a dead entry has nothing left to run.
#[derive(Default)]
pub(crate) struct QueueList(Vec<Weak<Queue>>);

impl QueueList {
    pub(crate) fn add(&mut self, queue: &Arc<Queue>) {
        if self.0.len() == self.0.capacity() {
            self.prune();
            // Room for as many again, so that pruning costs a constant for each stream.
            self.0.reserve_exact(self.0.len());
            self.0.shrink_to(2 * self.0.len());
        }
        self.0.push(Arc::downgrade(queue));
    }

    /// Where each busy queue now ends.
    pub(crate) fn tails(&mut self) -> Vec<Point> {
        self.prune();
        self.0.iter().filter_map(|queue| queue.upgrade()?.tail()).collect()
    }

    /// As `tails`, without those that the default stream already waits for.
    pub(crate) fn new_tails(&mut self) -> Vec<Point> {
        self.prune();
        let queues = self.0.iter().filter_map(Weak::upgrade);
        queues.filter_map(|queue| queue.tail_past(&queue.awaited_by_default)).collect()
    }

    fn prune(&mut self) {
        self.0.retain(|queue| queue.strong_count() > 0);
    }
}
