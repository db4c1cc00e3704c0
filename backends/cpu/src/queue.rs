//! A stream's commands, and running them.
//!
//! A queue with commands has exactly one *driver*: the thread that pushed to it when it was idle,
//! a place in the pool, or a subscription to the point that it waits for. Each hands on to the next.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Waker;
use std::time::{Duration, Instant};
use std::{mem, thread};

use device_sync_core::backend::ThreadPool;

use crate::command::{Command, Execute, Needs};
use crate::counter::{BriefMutex, Counter, Point};
use crate::{Cpu, relay};

/// How many commands a worker runs before it checks whether other streams lack a thread.
const TURN: u32 = 64;

/// An idle queue keeps room for this many commands.
const KEPT_CAPACITY: usize = 64;

/// How long a worker that has caught up with a busy producer gives it to add more.
const PATIENCE: Duration = Duration::from_micros(2);

pub(crate) struct Queue {
    state: BriefMutex<State>,
    /// Commands ever pushed. Written under the lock.
    pushed: AtomicU64,
    /// `pushed` may rise to this without a look at `done`, which the driver keeps writing.
    room_until: AtomicU64,
    /// For a blocking stream: how much of it the default stream waits for, and the other way round.
    /// Read and written under the device's lock on its blocking streams.
    pub(crate) awaited_by_default: AtomicU64,
    pub(crate) awaits_default: AtomicU64,
    /// Commands that have returned.
    done: Arc<Counter>,
    threads: Arc<ThreadPool>,
    urgent: bool,
}

#[derive(Default)]
struct State {
    /// The driver takes these all at once, so that it meets producers at the lock seldom.
    incoming: VecDeque<Command>,
    /// What the last driver had taken and not run. They come first.
    taken: VecDeque<Command>,
    driven: bool,
}

/// What kind of thread drives a queue.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Driver {
    /// One that has other business, and runs only what is quick.
    Passer,
    /// The same, after the pool could get no thread. To run the work is better than to lose it.
    StandIn,
    Worker,
}

/// The duty to drive a queue, which falls to whoever pushed to it when it was idle. It is carried
/// out on drop, so that the pusher can first let go of its own locks.
#[must_use]
pub(crate) struct Duty<'a>(Option<(&'a Arc<Queue>, Needs)>);

impl Drop for Duty<'_> {
    #[inline]
    fn drop(&mut self) {
        // Most often the first command cannot run here, and need not be taken out to see that.
        match self.0.take() {
            None => {}
            Some((queue, Needs::Worker)) if queue.schedule() => {}
            Some((queue, Needs::Point(point))) if queue.resume_at(&point) => {}
            Some((queue, _)) => queue.drive(Driver::Passer),
        }
    }
}

impl Queue {
    pub(crate) fn new(threads: &Arc<ThreadPool>, urgent: bool) -> Arc<Self> {
        Arc::new(Self {
            state: BriefMutex::default(),
            pushed: AtomicU64::new(0),
            room_until: AtomicU64::new(Cpu::QUEUE_DEPTH as u64),
            awaited_by_default: AtomicU64::new(0),
            awaits_default: AtomicU64::new(0),
            done: Counter::new(),
            threads: Arc::clone(threads),
            urgent,
        })
    }

    #[inline]
    fn pushed(&self) -> u64 {
        // Relaxed: a push that happened before this call is seen, and no other need be.
        self.pushed.load(Ordering::Relaxed)
    }

    /// The point at which all that is now queued has returned; `None` if it already has.
    pub(crate) fn tail(&self) -> Option<Point> {
        let pushed = self.pushed();
        (self.done.get() < pushed).then(|| Point::new(&self.done, pushed))
    }

    /// As `tail`, unless another queue waits for that already. `awaited` counts the commands that it
    /// waits for, and is raised to all of them.
    pub(crate) fn tail_past(&self, awaited: &AtomicU64) -> Option<Point> {
        let pushed = self.pushed();
        (awaited.swap(pushed, Ordering::Relaxed) < pushed).then(|| self.tail())?
    }

    /// Blocks while the queue is full.
    #[inline]
    pub(crate) fn wait_for_room(&self) {
        const DEPTH: u64 = Cpu::QUEUE_DEPTH as u64;
        // Relaxed: an old value is only more careful.
        while self.pushed() >= self.room_until.load(Ordering::Relaxed) {
            Point::new(&self.done, self.pushed() + 1 - DEPTH).wait(None);
            self.room_until.store(self.done.get() + DEPTH, Ordering::Relaxed);
        }
    }

    #[inline]
    pub(crate) fn push(self: &Arc<Self>, commands: impl IntoIterator<Item = Command>) -> Duty<'_> {
        let (mut state, mut added) = (self.state.lock(), 0);
        if state.incoming.capacity() == 0 {
            // A stream that only ever waits needs no more.
            state.incoming.reserve_exact(1);
        }
        for command in commands {
            state.incoming.push_back(command);
            added += 1;
        }
        self.pushed.store(self.pushed() + added, Ordering::Relaxed);
        let was_idle = added > 0 && !mem::replace(&mut state.driven, true);
        Duty(state.incoming.front().filter(|_| was_idle).map(|first| (self, first.needs())))
    }

    /// Gives it a place in the pool. Fails only if there is no thread to be had.
    pub(crate) fn schedule(self: &Arc<Self>) -> bool {
        let run = if self.urgent { ThreadPool::run_next } else { ThreadPool::run };
        run(&self.threads, Arc::clone(self) as _).is_ok()
    }

    /// Has it resumed at `point`. Fails if that has been reached.
    fn resume_at(self: &Arc<Self>, point: &Point) -> bool {
        point.subscribe(Waker::from(Arc::clone(self))).is_ok()
    }

    pub(crate) fn pool(&self) -> &Arc<ThreadPool> {
        &self.threads
    }

    /// Runs commands until the queue is empty or another driver has taken over.
    pub(crate) fn drive(self: &Arc<Self>, mut driver: Driver) {
        // Producers keep writing the line that these are on.
        let (done, pool, mut turn) = (&*self.done, Arc::as_ptr(&self.threads), 0);
        let mut state = self.state.lock();
        let mut batch = mem::take(&mut state.taken);
        if batch.is_empty() {
            mem::swap(&mut batch, &mut state.incoming);
        }
        drop(state);
        // Whether more commands have come while this driver ran the last ones.
        let mut fed = false;
        loop {
            let Some(needs) = batch.front().map(Execute::needs) else {
                if self.refill(&mut batch, driver == Driver::Worker && fed) {
                    fed = turn > 0;
                    continue;
                }
                return;
            };
            let handed_on = match needs {
                Needs::Point(point) => self.hand_on(&mut batch, || self.resume_at(&point)),
                Needs::Worker if driver == Driver::Passer => {
                    driver = Driver::StandIn;
                    self.hand_on(&mut batch, || relay::keep(self) || self.schedule())
                }
                Needs::Worker if turn > TURN => {
                    turn = 1;
                    self.threads.is_saturated()
                        && self.hand_on(&mut batch, || self.threads.run(self.clone()).is_ok())
                }
                Needs::Worker | Needs::Nothing => {
                    if matches!(needs, Needs::Worker) {
                        relay::pass_on();
                    }
                    batch.pop_front().into_iter().for_each(Execute::execute);
                    if driver == Driver::Worker {
                        relay::open(pool);
                    }
                    done.advance();
                    turn = turn.saturating_add(1);
                    false
                }
            };
            if handed_on {
                return;
            }
        }
    }

    /// Leaves `batch` for the driver that `appoint` finds, or takes it back if there is none.
    fn hand_on(&self, batch: &mut VecDeque<Command>, appoint: impl FnOnce() -> bool) -> bool {
        self.state.lock().taken = mem::take(batch);
        let appointed = appoint();
        if !appointed {
            *batch = mem::take(&mut self.state.lock().taken);
        }
        appointed
    }

    /// Fills the empty `batch`, or gives up driving and returns `false`.
    fn refill(&self, batch: &mut VecDeque<Command>, patient: bool) -> bool {
        // A look after every command would fight the producer for the lock's cache line.
        if patient && !relay::is_kept() {
            let start = Instant::now();
            thread::yield_now();
            while self.pushed() == self.done.get() && start.elapsed() < PATIENCE {
                thread::yield_now();
            }
        }
        let mut state = self.state.lock();
        mem::swap(batch, &mut state.incoming);
        if batch.is_empty() {
            batch.shrink_to(KEPT_CAPACITY);
            state.incoming.shrink_to(KEPT_CAPACITY);
            (state.taken, state.driven) = (mem::take(batch), false);
        }
        state.driven
    }
}
