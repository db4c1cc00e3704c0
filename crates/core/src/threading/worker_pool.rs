//! A pool of threads that exist only while there is work for them.
//!
//! A queued job never waits for a running one, because that one may be blocked. At most one thread
//! at a time is *searching*, which means that it is about to look at the queue. A new job wakes or
//! spawns a thread only if none is searching, and a worker that takes a job does the same for the
//! jobs behind it. So a burst of short jobs does not become a burst of threads.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fmt, io};

use super::sync::{HAS_CLOCK, Mutex, MutexGuard, PerProcess, per_process, thread};
use super::{
    ForkEpoch, SPIN_BEFORE_PARK, Timer, TimerLease, catch_panic, spin_until, take_process_affinity,
};

/// How long a thread waits for more work before it exits.
const IDLE_TIMEOUT: Duration = Duration::from_secs(if HAS_CLOCK { 1 } else { 0 });

/// How long the pool waits before it asks again for a thread that the system has refused.
const RETRY: Duration = Duration::from_millis(10);

/// How many streams can have a blocked callback before another stream's callback must wait.
pub(crate) const MAX_WORKERS: usize = 512;

/// Something that a [`ThreadPool`](crate::backend::ThreadPool) can run. It is shared, so that
/// queueing it allocates nothing.
pub trait Job: Send + Sync + 'static {
    /// Does the work. It may block; a panic is caught.
    fn run(self: Arc<Self>);
}

struct ClosureJob<F>(Mutex<Option<F>>);

impl<F: FnOnce() + Send + 'static> Job for ClosureJob<F> {
    fn run(self: Arc<Self>) {
        if let Some(work) = { self.0.lock().take() } {
            work();
        }
    }
}

/// The pool for callbacks that belong to no backend.
pub(crate) fn shared_workers() -> &'static WorkerPool {
    per_process!(
        static WORKERS: WorkerPool;
    );
    WORKERS.get_or_init(|| WorkerPool::new("dsync-worker", MAX_WORKERS))
}

pub(crate) struct WorkerPool {
    options: Options,
    shared: PerProcess<Arc<Shared>>,
}

#[derive(Clone)]
struct Options {
    name: String,
    limit: usize,
    on_thread_exit: Option<Arc<dyn Fn() + Send + Sync>>,
}

/// The field order keeps the two flags off the lock's cache line.
#[repr(C)]
struct Shared {
    state: Mutex<State>,
    options: Options,
    /// A hint that `state` has jobs, which the spinning worker reads without the lock.
    has_jobs: AtomicBool,
    /// The system has refused a thread, and a timer is set to ask again. It is written under the
    /// lock.
    retrying: AtomicBool,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Arc<dyn Job>>,
    /// The parked threads. The last to park is the first to be woken, so that the others time out.
    idle: Vec<thread::Thread>,
    /// A thread has been woken or spawned, or is spinning, and will look at `jobs`.
    searching: bool,
    threads: usize,
}

impl WorkerPool {
    pub(crate) fn new(name: &str, limit: usize) -> Self {
        let (name, limit) = (name.replace('\0', ""), limit.max(1));
        Self { options: Options { name, limit, on_thread_exit: None }, shared: PerProcess::new() }
    }

    pub(crate) fn on_thread_exit(mut self, hook: impl Fn() + Send + Sync + 'static) -> Self {
        self.options.on_thread_exit = Some(Arc::new(hook));
        self
    }

    /// Queues `job` with `push`. If the pool has no thread and the system refuses one, this fails
    /// and queues nothing.
    pub(crate) fn try_queue(
        &self,
        job: Arc<dyn Job>,
        push: impl FnOnce(&mut VecDeque<Arc<dyn Job>>, Arc<dyn Job>),
    ) -> io::Result<()> {
        let shared = self.shared();
        let mut state = shared.state.lock();
        if state.threads == 0 {
            shared.wake_or_spawn(&mut state)?;
        }
        push(&mut state.jobs, job);
        shared.ensure_worker(state);
        shared.has_jobs.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// Queues `job` last. If no thread can be had, the job stays queued until there is one.
    pub(crate) fn queue(&self, job: Arc<dyn Job>) {
        let shared = self.shared();
        let mut state = shared.state.lock();
        state.jobs.push_back(job);
        shared.ensure_worker(state);
        shared.has_jobs.store(true, Ordering::Relaxed);
    }

    /// As `queue`, for a closure.
    pub(crate) fn spawn(&self, work: impl FnOnce() + Send + 'static) {
        self.queue(Arc::new(ClosureJob(Mutex::new(Some(work)))));
    }

    /// Fails if jobs are queued, the pool has no thread, and the system refuses one.
    pub(crate) fn require_thread(&self) -> io::Result<()> {
        let shared = self.shared();
        let mut state = shared.state.lock();
        if state.threads == 0 && !state.jobs.is_empty() {
            shared.wake_or_spawn(&mut state)?;
        }
        Ok(())
    }

    /// Runs the queued jobs on this thread, if not even the timer thread can be had to retry for
    /// them.
    #[inline]
    pub(crate) fn run_stranded_jobs(&self) {
        let shared = self.shared();
        while shared.retrying.load(Ordering::Relaxed) && TimerLease::new().is_err() {
            let Some(job) = shared.state.lock().jobs.pop_front() else { return };
            let _ = catch_panic(|| job.run());
        }
    }

    /// Whether jobs are waiting because every thread is taken.
    pub(crate) fn is_saturated(&self) -> bool {
        let state = self.shared().state.lock();
        !state.jobs.is_empty() && !state.searching
    }

    #[inline]
    fn shared(&self) -> &Arc<Shared> {
        self.shared.get_or_init(|| {
            let (state, has_jobs, retrying) = Default::default();
            Arc::new(Shared { state, options: self.options.clone(), has_jobs, retrying })
        })
    }
}

impl Shared {
    /// Makes sure that any queued job gets a thread, now or once the system allows one.
    fn ensure_worker(self: &Arc<Self>, mut state: MutexGuard<'_, State>) {
        if state.jobs.is_empty() {
            return;
        }
        match self.wake_or_spawn(&mut state) {
            Ok(Some(parked)) => {
                drop(state);
                parked.unpark();
            }
            Err(_) if !self.retrying.swap(true, Ordering::Relaxed) => {
                let shared = Arc::clone(self);
                Timer::set(Instant::now() + RETRY, move || {
                    let state = shared.state.lock();
                    shared.retrying.store(false, Ordering::Relaxed);
                    shared.ensure_worker(state);
                });
            }
            Ok(None) | Err(_) => {}
        }
    }

    /// Makes a thread search, unless one does or all are busy. If that is a parked thread, the
    /// caller must unpark it after releasing the lock.
    fn wake_or_spawn(self: &Arc<Self>, state: &mut State) -> io::Result<Option<thread::Thread>> {
        if state.searching || (state.idle.is_empty() && state.threads == self.options.limit) {
            return Ok(None);
        }
        let parked = state.idle.pop();
        if parked.is_none() {
            // Each worker holds a lease, because its job may block and the next thread may be
            // refused.
            let (shared, lease) = (Arc::clone(self), TimerLease::new()?);
            thread::Builder::new().name(self.options.name.clone()).spawn(move || {
                take_process_affinity();
                shared.work();
                drop(lease);
            })?;
            state.threads += 1;
        }
        state.searching = true;
        Ok(parked)
    }

    fn work(self: Arc<Self>) {
        let (me, epoch) = (thread::current(), ForkEpoch::current());
        let mut state = self.state.lock();
        loop {
            state.searching = false;
            let found_work = !state.jobs.is_empty();
            while let Some(job) = state.jobs.pop_front() {
                self.ensure_worker(state);
                let _ = catch_panic(|| job.run());
                if !epoch.is_current() {
                    // The job has forked, and this is the child. The other jobs are the parent's.
                    return std::mem::forget(self);
                }
                state = self.state.lock();
            }
            if HAS_CLOCK && found_work && !state.searching {
                state.searching = true;
                self.has_jobs.store(false, Ordering::Relaxed);
                MutexGuard::unlocked(&mut state, || {
                    spin_until(SPIN_BEFORE_PARK, || self.has_jobs.load(Ordering::Relaxed));
                });
                continue;
            }
            state.idle.push(me.clone());
            let exit_at = Instant::now() + IDLE_TIMEOUT;
            // `wake_or_spawn` takes a thread off the list, which tells a real wake-up from a false
            // one.
            while let Some(index) = state.idle.iter().rposition(|idle| idle.id() == me.id()) {
                let left = exit_at.saturating_duration_since(Instant::now());
                if left.is_zero() {
                    state.idle.remove(index);
                    state.threads -= 1;
                    state.jobs.shrink_to_fit();
                    drop(state);
                    if let Some(hook) = &self.options.on_thread_exit {
                        hook();
                    }
                    return;
                }
                MutexGuard::unlocked(&mut state, || thread::park_timeout(left));
            }
        }
    }
}

impl fmt::Debug for WorkerPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}, at most {} threads", self.options.name, self.options.limit)
    }
}
