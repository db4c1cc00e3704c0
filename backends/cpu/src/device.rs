//! A virtual device: its streams, and how the default one and the blocking ones wait for each other.

use std::sync::Arc;
use std::{fmt, mem};

use device_sync_core::backend::{StreamKind, StreamOptions, ThreadPool};
use device_sync_core::sync::{Mutex, WeakList};

use crate::command::Command;
use crate::counter::Point;
use crate::queue::Queue;

/// A queue with commands is kept alive by its runner, so one that has left a list has nothing to
/// run.
pub(crate) struct VirtualDevice {
    threads: Arc<ThreadPool>,
    default: Arc<Queue>,
    others: Mutex<WeakList<Queue>>,
    /// The blocking queues that may have commands which the default queue does not wait for. So an
    /// operation on the default stream takes constant time on average, however many there are.
    ///
    /// It is locked while the default queue or a blocking one is pushed to, so that of two racing
    /// pushes one is ordered after the other.
    unawaited: Mutex<WeakList<Queue>>,
}

impl VirtualDevice {
    pub(crate) fn new(threads: &Arc<ThreadPool>) -> Self {
        Self {
            threads: Arc::clone(threads),
            default: Queue::new(threads, StreamKind::Default, false),
            others: Mutex::default(),
            unawaited: Mutex::default(),
        }
    }

    /// The default queue, or a new one.
    pub(crate) fn queue(&self, options: &StreamOptions) -> Arc<Queue> {
        if options.kind == StreamKind::Default {
            return Arc::clone(&self.default);
        }
        let queue = Queue::new(&self.threads, options.kind, options.priority.level() < 0);
        self.others.lock().add(&queue);
        queue
    }

    /// Pushes `command` to the default queue or a blocking one, after the waits between those.
    pub(crate) fn push_after_implied_waits(&self, queue: &Arc<Queue>, command: Option<Command>) {
        let mut unawaited = self.unawaited.lock();
        let implied: Vec<Point> = if queue.kind == StreamKind::Default {
            let others = mem::take(&mut *unawaited).live();
            others.iter().for_each(|other| _ = other.set_listed(false));
            others.iter().filter_map(|other| other.tail()).collect()
        } else {
            if !queue.set_listed(true) {
                unawaited.add(queue);
            }
            queue.unawaited_tail_of(&self.default).into_iter().collect()
        };
        let start = queue.push(implied.into_iter().map(Command::wait).chain(command));
        drop(unawaited);
        drop(start);
    }

    /// Whether the default queue and all blocking ones are idle.
    pub(crate) fn is_default_idle(&self) -> bool {
        let mut unawaited = self.unawaited.lock();
        while let Some(queue) = unawaited.pop() {
            if queue.tail().is_some() {
                unawaited.add(&queue);
                return false;
            }
            queue.set_listed(false);
        }
        self.default.tail().is_none()
    }

    /// Waits for what the default queue and all blocking ones now hold.
    pub(crate) fn synchronize_default(&self) {
        let mut unawaited = self.unawaited.lock();
        let mut tails = Vec::from_iter(self.default.tail());
        for queue in mem::take(&mut *unawaited).live() {
            match queue.tail() {
                Some(tail) => {
                    tails.push(tail);
                    unawaited.add(&queue);
                }
                None => _ = queue.set_listed(false),
            }
        }
        drop(unawaited);
        wait_for_all(tails);
    }

    pub(crate) fn synchronize(&self) {
        let others = self.others.lock().live();
        let queues = others.into_iter().chain([Arc::clone(&self.default)]);
        wait_for_all(queues.filter_map(|queue| queue.tail()).collect());
    }
}

fn wait_for_all(points: Vec<Point>) {
    for point in points {
        point.wait(None);
    }
}

impl fmt::Debug for VirtualDevice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("VirtualDevice").finish_non_exhaustive()
    }
}
