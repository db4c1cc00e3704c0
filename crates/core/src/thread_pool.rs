//! Threads that exist only while there is work for them.

use std::collections::VecDeque;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use crate::backoff::linger;
use crate::sync::{HAS_CLOCK, Mutex, thread};
use crate::{Error, Result, host};

/// How long a thread waits for more work before it exits.
const LINGER: Duration = Duration::from_secs(if HAS_CLOCK { 1 } else { 0 });

/// How long one thread at a time looks out for more work before it sleeps. To wake a sleeper costs
/// whoever brings the work a system call, and the work tens of microseconds.
const LOOKOUT: Duration = Duration::from_micros(50);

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
/// no thread until it has a job, and a thread that has been idle for a second exits.
pub struct ThreadPool(Arc<Shared>);

#[repr(C)]
struct Shared {
    state: Mutex<State>,
    name: String,
    limit: usize,
    farewell: OnceLock<Box<dyn Fn() + Send + Sync>>,
    /// Whether `state` has jobs, for the lookout to read without the lock. Only a hint,
    /// and last so that it is off the lock's cache line.
    has_jobs: AtomicBool,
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
        let name = name.replace('\0', "");
        Self(Arc::new(Shared {
            name,
            limit: limit.max(1),
            state: Mutex::default(),
            farewell: OnceLock::new(),
            has_jobs: AtomicBool::new(false),
        }))
    }

    /// Queues `job` last. Fails, with nothing queued, only if the pool has no thread and the system
    /// refuses one.
    pub fn run(&self, job: Arc<dyn Job>) -> Result<()> {
        self.submit(job, VecDeque::push_back)
    }

    /// As [`run`](Self::run) for a closure, which is kept if no thread can be had and runs with the
    /// next that can.
    pub fn spawn(&self, work: impl FnOnce() + Send + 'static) {
        crate::lane::run_alone(self, Box::new(work));
    }

    /// As [`run`](Self::run), ahead of the jobs that are waiting.
    pub fn run_next(&self, job: Arc<dyn Job>) -> Result<()> {
        self.submit(job, VecDeque::push_front)
    }

    /// As [`run`](Self::run), but with no thread to be had, the job stays queued for a later call.
    pub(crate) fn keep(&self, job: Arc<dyn Job>) {
        self.0.state.lock().jobs.push_back(job);
        self.0.has_jobs.store(true, Ordering::Relaxed);
        let _ = self.attend();
    }

    /// Has each thread call `farewell` as it exits. A pool keeps the first that it is given.
    pub(crate) fn set_farewell(&self, farewell: impl Fn() + Send + Sync + 'static) {
        self.0.farewell.get_or_init(|| Box::new(farewell));
    }

    /// Sees to it that any queued job will get a thread.
    pub(crate) fn attend(&self) -> Result<()> {
        let mut state = self.0.state.lock();
        let sleeper = if state.jobs.is_empty() { None } else { self.0.summon(&mut state)? };
        drop(state);
        sleeper.iter().for_each(thread::Thread::unpark);
        Ok(())
    }

    /// Whether jobs are waiting because every thread is taken. A long job should then queue itself
    /// again and return.
    pub fn is_saturated(&self) -> bool {
        let state = self.0.state.lock();
        !state.jobs.is_empty() && state.summoned == 0
    }

    fn submit(
        &self,
        job: Arc<dyn Job>,
        push: impl FnOnce(&mut VecDeque<Arc<dyn Job>>, Arc<dyn Job>),
    ) -> Result<()> {
        let mut state = self.0.state.lock();
        let sleeper = self.0.summon(&mut state)?;
        push(&mut state.jobs, job);
        drop(state);
        self.0.has_jobs.store(true, Ordering::Relaxed);
        sleeper.iter().for_each(thread::Thread::unpark);
        Ok(())
    }
}

impl Shared {
    /// Sees to it that a thread will look for a job. Returns one to unpark, once the lock is free.
    fn summon(self: &Arc<Self>, state: &mut State) -> Result<Option<thread::Thread>> {
        if state.summoned > 0 {
            return Ok(None);
        }
        let sleeper = state.idle.pop();
        if sleeper.is_none() {
            if state.threads == self.limit {
                return Ok(None);
            }
            let shared = Arc::clone(self);
            match thread::Builder::new().name(self.name.clone()).spawn(move || shared.work()) {
                Ok(_detached) => state.threads += 1,
                Err(_) if state.threads > 0 => return Ok(None),
                Err(cause) => return Err(Error::NoThread { cause: cause.to_string().into() }),
            }
        }
        state.summoned += 1;
        Ok(sleeper)
    }

    fn work(self: Arc<Self>) {
        let me = thread::current();
        let mut state = self.state.lock();
        loop {
            state.summoned -= 1;
            let worked = !state.jobs.is_empty();
            while let Some(job) = state.jobs.pop_front() {
                let next = (!state.jobs.is_empty()).then(|| self.summon(&mut state));
                drop(state);
                if let Some(Ok(Some(sleeper))) = next {
                    sleeper.unpark();
                }
                let _ = host::contain(|| job.run());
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
                    return self.farewell.get().into_iter().for_each(|farewell| farewell());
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
        let Shared { name, limit, .. } = &*self.0;
        f.debug_struct("ThreadPool").field("name", name).field("limit", limit).finish()
    }
}
