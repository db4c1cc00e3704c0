//! One backend's worker threads, and a count of the jobs that it has in the background.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use super::{DeviceType, Error, Result, Retries, Simulator};
use crate::threading::sync::Mutex;
use crate::threading::{MAX_WORKERS, TimerLease, WorkerPool};

pub(crate) struct Background {
    /// They run callbacks, and destroy what could not be destroyed where it was dropped.
    pub(crate) workers: WorkerPool,
    /// If there is one, it runs the jobs of the workers and the poller.
    pub(super) simulator: OnceLock<&'static dyn Simulator>,
    pub(super) retries: Retries,
    /// The message of the first callback to panic.
    pub(crate) first_panic: Mutex<Option<Arc<str>>>,
    // SeqCst on these two, because `idle_epoch` reads them as one.
    begun: AtomicU64,
    ended: AtomicU64,
}

impl Background {
    pub(super) fn new() -> Self {
        let (simulator, retries, first_panic, begun, ended) = Default::default();
        let workers = WorkerPool::new("dsync-worker", MAX_WORKERS);
        Self { workers, simulator, retries, first_panic, begun, ended }
    }

    /// Counts a job until the result is dropped. `release_all` waits for all counted jobs.
    pub(crate) fn job_guard(&'static self) -> JobGuard {
        self.begun.fetch_add(1, Ordering::SeqCst);
        JobGuard(self)
    }

    /// How many jobs there have ever been, or `None` while one is unfinished. If two calls give the
    /// same number, nothing ran in the background between them.
    pub(crate) fn idle_epoch(&self) -> Option<u64> {
        let ended = self.ended.load(Ordering::SeqCst);
        (self.begun.load(Ordering::SeqCst) == ended).then_some(ended)
    }
}

pub(crate) struct JobGuard(&'static Background);

impl Drop for JobGuard {
    fn drop(&mut self) {
        self.0.ended.fetch_add(1, Ordering::SeqCst);
    }
}

impl DeviceType {
    /// Runs `job` on a worker, where the driver may be called. If it blocks, it delays no other
    /// job.
    pub(crate) fn spawn_cleanup(self, job: impl FnOnce() + Send + 'static) {
        let job = self.background_job(job);
        let Some(simulator) = self.simulator() else { return self.background().workers.spawn(job) };
        simulator.submit(None, Box::new(job));
        simulator.catch_up();
    }

    /// Wraps `job` so that it can call the driver on a background thread. It is counted from now
    /// on.
    pub(crate) fn background_job<T>(
        self,
        job: impl FnOnce() -> T + Send,
    ) -> impl FnOnce() -> T + Send {
        let guard = self.background().job_guard();
        move || {
            let _guard = guard;
            self.background_call(|| {
                self.table().prepare_worker();
                job()
            })
        }
    }
}

/// Keeps the timer thread alive. Take one before accepting work that will need a thread later.
pub(crate) fn lease_timer() -> Result<TimerLease> {
    TimerLease::new().map_err(Error::no_thread)
}
