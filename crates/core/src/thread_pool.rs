//! Threads that exist only while there is work for them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fmt, io};

use crate::backoff::linger;
use crate::process::ForkEpoch;
use crate::sync::{HAS_CLOCK, Mutex, MutexGuard, PerProcess, thread};
use crate::timer::{Standby, Timer};
use crate::{Error, Result, host};

/// How long a thread waits for more work before it exits.
const LINGER: Duration = Duration::from_secs(if HAS_CLOCK { 1 } else { 0 });

/// How long one thread at a time looks out for more work before it sleeps. To wake a sleeper costs
/// whoever brings the work a system call, and the work tens of microseconds.
const LOOKOUT: Duration = Duration::from_micros(50);

/// How long after the system has refused a thread the pool asks again.
const RETRY: Duration = Duration::from_millis(10);

/// How many streams can have a callback blocked before another's must wait.
pub(crate) const MAX_WORKERS: usize = 512;

/// Something that a [`ThreadPool`] can run. It is shared, so that queueing it allocates nothing.
pub trait Job: Send + Sync + 'static {
    /// Does the work. It may block; a panic is caught.
    fn run(self: Arc<Self>);
}

/// A pool in which a job never waits for a blocked one, up to a limit of threads.
///
/// Core runs callbacks on one, and a backend that runs streams on the host can use another. It has
/// no thread until it has a job, and a thread that has been idle for a second exits. If the system
/// refuses it a thread, it keeps asking. In a forked child it starts empty.
pub struct ThreadPool {
    options: Options,
    shared: PerProcess<Arc<Shared>>,
}

#[derive(Clone)]
struct Options {
    name: String,
    limit: usize,
    /// Each thread calls this as it exits.
    farewell: Option<Arc<dyn Fn() + Send + Sync>>,
}

#[repr(C)]
struct Shared {
    state: Mutex<State>,
    options: Options,
    /// Whether `state` has jobs, for the lookout to read without the lock. Only a hint,
    /// and last so that it is off the lock's cache line.
    has_jobs: AtomicBool,
    /// The system has refused a thread, and a timer is set to ask again. Written under the lock.
    retrying: AtomicBool,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Arc<dyn Job>>,
    /// Parked threads, the most recent last, so that the others time out.
    idle: Vec<thread::Thread>,
    /// Threads that have been woken or spawned, or look out, and will look for a job. Each that finds
    /// one summons the next, so a burst of short jobs does not become a burst of threads.
    summoned: usize,
    threads: usize,
}

impl ThreadPool {
    /// A pool of at most `limit` threads, and at least one, each called `name`.
    pub fn new(name: &str, limit: usize) -> Self {
        let options = Options { name: name.replace('\0', ""), limit: limit.max(1), farewell: None };
        Self { options, shared: PerProcess::new() }
    }

    /// Has each thread call `farewell` as it exits.
    pub(crate) fn with_farewell(mut self, farewell: impl Fn() + Send + Sync + 'static) -> Self {
        self.options.farewell = Some(Arc::new(farewell));
        self
    }

    /// Queues `job` last. Fails, with nothing queued, only if the pool has no thread and the system
    /// refuses one.
    pub fn run(&self, job: Arc<dyn Job>) -> Result<()> {
        self.submit(job, VecDeque::push_back)
    }

    /// As [`run`](Self::run) for a closure, which is kept if no thread can be had.
    ///
    /// It then runs once threads are to be had again, provided that one of the library's threads is
    /// left to see that. One is while any host work of the backend is outstanding.
    pub fn spawn(&self, work: impl FnOnce() + Send + 'static) {
        crate::lane::run_alone(self, Box::new(work));
    }

    /// As [`run`](Self::run), ahead of the jobs that are waiting.
    pub fn run_next(&self, job: Arc<dyn Job>) -> Result<()> {
        self.submit(job, VecDeque::push_front)
    }

    /// As [`run`](Self::run), but with no thread to be had, the job stays queued until there is one.
    pub(crate) fn keep(&self, job: Arc<dyn Job>) {
        let shared = self.shared();
        let mut state = shared.state.lock();
        state.jobs.push_back(job);
        shared.has_jobs.store(true, Ordering::Relaxed);
        shared.attend(state);
    }

    /// Fails if jobs are queued, the pool has no thread, and the system refuses one.
    pub(crate) fn require_thread(&self) -> Result<()> {
        let shared = self.shared();
        let mut state = shared.state.lock();
        if state.threads == 0 && !state.jobs.is_empty() {
            shared.summon(&mut state).map_err(Error::no_thread)?;
        }
        Ok(())
    }

    /// If jobs are queued and no thread is left that would ever start one for them, runs them here.
    #[inline]
    pub(crate) fn run_stranded_jobs(&self) {
        let shared = self.shared();
        while shared.retrying.load(Ordering::Relaxed) && Standby::new().is_err() {
            let Some(job) = shared.state.lock().jobs.pop_front() else { return };
            let _ = host::contain(|| job.run());
        }
    }

    /// Whether jobs are waiting because every thread is taken. A long job should then queue itself
    /// again and return.
    pub fn is_saturated(&self) -> bool {
        let state = self.shared().state.lock();
        !state.jobs.is_empty() && state.summoned == 0
    }

    #[inline]
    fn shared(&self) -> &Arc<Shared> {
        self.shared.get_or_init(|| {
            let (state, has_jobs, retrying) = Default::default();
            Arc::new(Shared { state, options: self.options.clone(), has_jobs, retrying })
        })
    }

    fn submit(
        &self,
        job: Arc<dyn Job>,
        push: impl FnOnce(&mut VecDeque<Arc<dyn Job>>, Arc<dyn Job>),
    ) -> Result<()> {
        let shared = self.shared();
        let mut state = shared.state.lock();
        let sleeper = match shared.summon(&mut state) {
            Ok(sleeper) => sleeper,
            Err(cause) if state.threads == 0 => return Err(Error::no_thread(cause)),
            Err(_) => {
                shared.retry_later();
                None
            }
        };
        push(&mut state.jobs, job);
        drop(state);
        shared.has_jobs.store(true, Ordering::Relaxed);
        sleeper.iter().for_each(thread::Thread::unpark);
        Ok(())
    }
}

impl Shared {
    /// Sees to it that any queued job will get a thread, now or once the system allows one.
    fn attend(self: &Arc<Self>, mut state: MutexGuard<'_, State>) {
        if state.jobs.is_empty() {
            return;
        }
        match self.summon(&mut state) {
            Ok(sleeper) => {
                drop(state);
                sleeper.iter().for_each(thread::Thread::unpark);
            }
            Err(_) => self.retry_later(),
        }
    }

    /// Call it with the lock held.
    #[cold]
    fn retry_later(self: &Arc<Self>) {
        if !self.retrying.swap(true, Ordering::Relaxed) {
            let shared = Arc::clone(self);
            Timer::set(Instant::now() + RETRY, move || {
                let state = shared.state.lock();
                shared.retrying.store(false, Ordering::Relaxed);
                shared.attend(state);
            });
        }
    }

    /// Sees to it that a thread will look for a job. Returns one to unpark, once the lock is free.
    fn summon(self: &Arc<Self>, state: &mut State) -> io::Result<Option<thread::Thread>> {
        if state.summoned > 0 {
            return Ok(None);
        }
        let sleeper = state.idle.pop();
        if sleeper.is_none() {
            if state.threads == self.options.limit {
                return Ok(None);
            }
            // The new thread's job may block, and the thread for the next job may be refused.
            let (shared, standby) = (Arc::clone(self), Standby::new()?);
            thread::Builder::new().name(self.options.name.clone()).spawn(move || {
                shared.work();
                drop(standby);
            })?;
            state.threads += 1;
        }
        state.summoned += 1;
        Ok(sleeper)
    }

    fn work(self: Arc<Self>) {
        let (me, epoch) = (thread::current(), ForkEpoch::current());
        let mut state = self.state.lock();
        loop {
            state.summoned -= 1;
            let worked = !state.jobs.is_empty();
            while let Some(job) = state.jobs.pop_front() {
                self.attend(state);
                let _ = host::contain(|| job.run());
                if !epoch.is_current() {
                    // The job has forked, and this is the child. The other jobs are the parent's.
                    return std::mem::forget(self);
                }
                state = self.state.lock();
            }
            if HAS_CLOCK && worked && state.summoned == 0 {
                state.summoned += 1;
                self.has_jobs.store(false, Ordering::Relaxed);
                drop(state);
                linger(LOOKOUT, || self.has_jobs.load(Ordering::Relaxed));
                state = self.state.lock();
                continue;
            }
            state.idle.push(me.clone());
            let exit_at = Instant::now() + LINGER;
            // Whoever summons a thread takes it off the list.
            while let Some(index) = state.idle.iter().rposition(|idle| idle.id() == me.id()) {
                let left = exit_at.saturating_duration_since(Instant::now());
                if left.is_zero() {
                    state.idle.remove(index);
                    state.threads -= 1;
                    state.jobs.shrink_to_fit();
                    drop(state);
                    return self.options.farewell.iter().for_each(|farewell| farewell());
                }
                drop(state);
                thread::park_timeout(left);
                state = self.state.lock();
            }
        }
    }
}

impl fmt::Debug for ThreadPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Options { name, limit, .. } = &self.options;
        f.debug_struct("ThreadPool").field("name", name).field("limit", limit).finish()
    }
}
