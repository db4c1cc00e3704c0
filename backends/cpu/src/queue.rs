//! A stream's commands, and running them.
//!
//! A queue that has commands has exactly one *runner*, and an idle queue has none. The runner is
//! the thread that pushed to the idle queue, a job in the pool, or a subscription to the point that
//! the queue waits for. Each runner goes as far as it can and then appoints the next.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use device_sync_core::backend::{Job, StreamKind, ThreadPool};
use device_sync_core::sync::{
    AtomicBool, AtomicU64, HAS_CLOCK, Ordering, SpinMutex, thread, thread_local,
};

use crate::command::{Command, Control};
use crate::counter::{Counter, Point};

/// How many commands a queue holds before the caller must wait.
pub(crate) const DEPTH: u64 = 65_536;

/// How many commands a worker runs before it checks whether other streams lack a thread.
const TIME_SLICE: u32 = 64;

/// An idle queue keeps room for this many commands.
const KEPT_CAPACITY: usize = 64;

/// How long a worker that has caught up with a busy producer waits for more commands. Without it
/// the two would fight for the lock after every command. The benchmark's row is "small tasks".
const SPIN_FOR_MORE: Duration = Duration::from_micros(2);

// The atomics are all relaxed. Each is either written under a lock, or safe to read stale.
pub(crate) struct Queue {
    commands: SpinMutex<Commands>,
    /// Whether the queue has a runner. It is read and written under the lock.
    has_runner: AtomicBool,
    /// How many commands have ever been pushed. It is written under the lock.
    pushed: AtomicU64,
    /// `pushed` may rise to this without a look at `done`, which the runner keeps writing.
    room_until: AtomicU64,
    /// How many commands have returned.
    done: Arc<Counter>,
    /// Only a blocking stream has these.
    implied: Option<Box<ImpliedWaits>>,
    threads: Arc<ThreadPool>,
    pub(crate) kind: StreamKind,
    high_priority: bool,
}

#[derive(Default)]
struct Commands {
    /// The runner takes these all at once, so that it seldom meets a producer at the lock.
    incoming: VecDeque<Command>,
    /// What the last runner had taken and not run. These come first.
    taken: VecDeque<Command>,
}

/// What a blocking queue and the default queue owe each other. It is used under the lock of the
/// device's list of unawaited queues.
#[derive(Default)]
struct ImpliedWaits {
    /// Whether the queue is in that list.
    is_listed: AtomicBool,
    /// How many of the default queue's commands it already waits for.
    for_default: AtomicU64,
}

/// What kind of thread is running a queue.
#[derive(Clone, Copy, PartialEq)]
enum Runner {
    /// A thread with other business. It passes waits and stamps, and hands host work to the pool.
    Inline,
    /// A thread of the pool, or an inline one that must run host work because the pool has no
    /// thread.
    Worker,
}

/// Starts an idle queue that has just been pushed to. It does so when dropped, so that the pusher
/// can release its own locks first.
#[must_use]
pub(crate) struct StartGuard<'a>(Option<&'a Arc<Queue>>);

impl Drop for StartGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(queue) = self.0 {
            queue.run_commands(Runner::Inline);
        }
    }
}

impl Queue {
    pub(crate) fn new(
        threads: &Arc<ThreadPool>,
        kind: StreamKind,
        high_priority: bool,
    ) -> Arc<Self> {
        let is_blocking = !matches!(kind, StreamKind::Default | StreamKind::NonBlocking);
        Arc::new(Self {
            commands: SpinMutex::default(),
            has_runner: AtomicBool::new(false),
            pushed: AtomicU64::new(0),
            room_until: AtomicU64::new(DEPTH),
            done: Counter::new(),
            implied: is_blocking.then(Box::default),
            threads: Arc::clone(threads),
            kind,
            high_priority,
        })
    }

    /// It counts every push that happened before the call, and need count no other.
    #[inline]
    fn pushed(&self) -> u64 {
        self.pushed.load(Ordering::Relaxed)
    }

    /// The point at which all that is now queued has returned, or `None` if it already has.
    pub(crate) fn tail(&self) -> Option<Point> {
        let pushed = self.pushed();
        (self.done.get() < pushed).then(|| Point::new(&self.done, pushed))
    }

    /// Notes whether this blocking queue is in its device's list, and returns whether it was.
    pub(crate) fn set_listed(&self, is_listed: bool) -> bool {
        self.implied.as_ref().is_some_and(|it| it.is_listed.swap(is_listed, Ordering::Relaxed))
    }

    /// The `default` queue's tail, unless this blocking queue already waits for it. The caller
    /// queues that wait.
    pub(crate) fn unawaited_tail_of(&self, default: &Self) -> Option<Point> {
        let (awaited, pushed) = (&self.implied.as_ref()?.for_default, default.pushed());
        (awaited.swap(pushed, Ordering::Relaxed) < pushed).then(|| default.tail())?
    }

    /// Blocks while the queue is full.
    #[inline]
    pub(crate) fn wait_for_room(&self) {
        while self.pushed() >= self.room_until.load(Ordering::Relaxed) {
            Point::new(&self.done, self.pushed() + 1 - DEPTH).wait(None);
            self.room_until.store(self.done.get() + DEPTH, Ordering::Relaxed);
        }
    }

    #[inline]
    pub(crate) fn push(self: &Arc<Self>, new: impl IntoIterator<Item = Command>) -> StartGuard<'_> {
        let (mut commands, mut added) = (self.commands.lock(), 0);
        if commands.incoming.capacity() == 0 {
            // Many streams only ever hold one wait, and `push_back` would make room for four.
            commands.incoming.reserve_exact(1);
        }
        for command in new {
            commands.incoming.push_back(command);
            added += 1;
        }
        self.pushed.store(self.pushed() + added, Ordering::Relaxed);
        let must_start = added > 0 && !self.has_runner.load(Ordering::Relaxed);
        if must_start {
            self.has_runner.store(true, Ordering::Relaxed);
        }
        StartGuard(must_start.then_some(self))
    }

    /// Queues it as a job in the pool. Returns `false` if there is no thread to be had.
    fn schedule(self: &Arc<Self>) -> bool {
        let run = if self.high_priority { ThreadPool::run_next } else { ThreadPool::run };
        run(&self.threads, Arc::clone(self) as _).is_ok()
    }

    /// Runs commands until the queue is empty or another runner has been appointed.
    fn run_commands(self: &Arc<Self>, mut runner: Runner) {
        // This is read once, because producers keep writing the cache line that it is on.
        let done = &*self.done;
        let mut batch = mem::take(&mut self.commands.lock().taken);
        let (mut ran, mut producer_is_busy) = (0_u32, false);
        loop {
            let handed_over = match batch.front() {
                None => {
                    if !self.refill(&mut batch, runner == Runner::Worker && producer_is_busy) {
                        return;
                    }
                    producer_is_busy = ran > 0;
                    false
                }
                Some(Command::Control(Control::Wait(point))) if !point.is_reached() => {
                    let point = point.clone();
                    self.hand_over(&mut batch, || {
                        point.subscribe(Waker::from(Arc::clone(self))).is_ok()
                    })
                }
                Some(Command::Task(_)) if runner == Runner::Inline => {
                    runner = Runner::Worker;
                    self.hand_over(&mut batch, || self.schedule())
                }
                Some(Command::Task(_)) if ran > TIME_SLICE => {
                    ran = 1;
                    self.threads.is_saturated()
                        && self.hand_over(&mut batch, || self.threads.run(self.clone()).is_ok())
                }
                Some(_) => {
                    if let Some(command) = batch.pop_front() {
                        command.execute();
                    }
                    done.advance();
                    ran = ran.saturating_add(1);
                    false
                }
            };
            if handed_over {
                return;
            }
        }
    }

    /// Leaves `batch` for the runner that `appoint` finds, or takes it back if there is none.
    fn hand_over(&self, batch: &mut VecDeque<Command>, appoint: impl FnOnce() -> bool) -> bool {
        self.commands.lock().taken = mem::take(batch);
        let appointed = appoint();
        if !appointed {
            *batch = mem::take(&mut self.commands.lock().taken);
        }
        appointed
    }

    /// Fills the empty `batch`. If there is nothing to run, it leaves the queue idle and returns
    /// `false`.
    fn refill(&self, batch: &mut VecDeque<Command>, spin_for_more: bool) -> bool {
        if HAS_CLOCK && spin_for_more {
            let start = Instant::now();
            thread::yield_now();
            while self.pushed() == self.done.get() && start.elapsed() < SPIN_FOR_MORE {
                thread::yield_now();
            }
        }
        let mut commands = self.commands.lock();
        mem::swap(batch, &mut commands.incoming);
        if !batch.is_empty() {
            return true;
        }
        batch.shrink_to(KEPT_CAPACITY);
        commands.incoming.shrink_to(KEPT_CAPACITY);
        commands.taken = mem::take(batch);
        self.has_runner.store(false, Ordering::Relaxed);
        false
    }
}

impl Job for Queue {
    fn run(self: Arc<Self>) {
        self.run_commands(Runner::Worker);
    }
}

thread_local! {
    /// While this thread is resuming a queue, the others that it has woken in doing so.
    static WOKEN: RefCell<Option<Vec<Arc<Queue>>>> = const { RefCell::new(None) };
}

/// Resumes a queue whose point has been reached. That can wake others, which go on a list instead
/// of being resumed recursively, because a chain of waiting streams may be longer than the stack is
/// deep.
impl Wake for Queue {
    fn wake(self: Arc<Self>) {
        let is_nested = WOKEN.try_with(|woken| {
            let mut woken = woken.borrow_mut();
            let is_nested = woken.is_some();
            woken.get_or_insert_default().extend(is_nested.then(|| Arc::clone(&self)));
            is_nested
        });
        match is_nested {
            Ok(true) => {}
            Ok(false) => {
                self.run_commands(Runner::Inline);
                while let Some(next) = WOKEN.with(|woken| woken.borrow_mut().as_mut()?.pop()) {
                    next.run_commands(Runner::Inline);
                }
                WOKEN.with(|woken| woken.take());
            }
            // This thread is exiting and has no list, so a worker resumes the queue.
            Err(_) if self.schedule() => {}
            Err(_) => self.run_commands(Runner::Inline),
        }
    }
}
