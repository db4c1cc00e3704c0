//! A pool of threads for a backend's own use.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::device::{Error, Result};
use crate::threading::{Job, WorkerPool};

/// A pool in which a job never waits for a blocked one, up to a limit of threads.
///
/// Core runs callbacks on one, and a backend that runs streams on the host can use another. It has
/// no thread until it has a job, and a thread that has been idle for a second exits. If the system
/// refuses it a thread, it keeps asking. In a forked child it starts empty.
#[derive(Debug)]
pub struct ThreadPool(WorkerPool);

impl ThreadPool {
    /// A pool of at most `limit` threads, and at least one, each called `name`.
    pub fn new(name: &str, limit: usize) -> Self {
        Self(WorkerPool::new(name, limit))
    }

    /// Queues `job` last. Fails, with nothing queued, only if the pool has no thread and the system
    /// refuses one.
    pub fn run(&self, job: Arc<dyn Job>) -> Result<()> {
        self.0.try_queue(job, VecDeque::push_back).map_err(Error::no_thread)
    }

    /// As [`run`](Self::run), ahead of the jobs that are waiting.
    pub fn run_next(&self, job: Arc<dyn Job>) -> Result<()> {
        self.0.try_queue(job, VecDeque::push_front).map_err(Error::no_thread)
    }

    /// As [`run`](Self::run) for a closure, which is kept if no thread can be had.
    ///
    /// It then runs once threads are to be had again, provided that one of the library's threads is
    /// left to notice. One is left while any host work of the backend is outstanding.
    pub fn spawn(&self, work: impl FnOnce() + Send + 'static) {
        self.0.spawn(work);
    }

    /// Whether jobs are waiting because every thread is taken. A long job should then queue itself
    /// again and return.
    pub fn is_saturated(&self) -> bool {
        self.0.is_saturated()
    }
}
