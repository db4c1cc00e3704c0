//! A virtual device: its default stream, and a list of its other streams.

use std::fmt;
use std::sync::Arc;

use device_sync_core::backend::{StreamKind, ThreadPool};
use device_sync_core::sync::{Mutex, WeakList};

use crate::counter::Point;
use crate::queue::Queue;

/// A queue with commands is kept alive by its runner, so one that has left a list has nothing to
/// run.
pub(crate) struct VirtualDevice {
    pub(crate) threads: Arc<ThreadPool>,
    pub(crate) default: Arc<Queue>,
    /// Held while pushing to the default stream or a blocking one, so that of two racing pushes
    /// one is ordered after the other.
    pub(crate) blocking: Mutex<WeakList<Queue>>,
    pub(crate) non_blocking: Mutex<WeakList<Queue>>,
}

impl VirtualDevice {
    pub(crate) fn new(threads: &Arc<ThreadPool>) -> Self {
        Self {
            threads: Arc::clone(threads),
            default: Queue::new(threads, StreamKind::Default, false),
            blocking: Mutex::default(),
            non_blocking: Mutex::default(),
        }
    }

    pub(crate) fn synchronize(&self) {
        let lists = [&self.blocking, &self.non_blocking];
        let queues = lists
            .into_iter()
            .flat_map(|list| list.lock().live())
            .chain([Arc::clone(&self.default)]);
        let tails: Vec<Point> = queues.filter_map(|queue| queue.tail()).collect();
        for tail in tails {
            tail.wait(None);
        }
    }
}

impl fmt::Debug for VirtualDevice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("VirtualDevice").finish_non_exhaustive()
    }
}
