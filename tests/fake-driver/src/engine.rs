//! The driver's state, and running what streams have queued.

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::ffi::c_void;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Once};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::capture::Capture;
use crate::control::Failure;
use crate::graphs::Graphs;
use crate::hip::{LeftInCapture, release};
use crate::ipc::Page;

pub(crate) type Code = u32;
pub(crate) type Status<T = ()> = Result<T, Code>;

pub(crate) const INVALID_VALUE: Code = 1;
pub(crate) const INVALID_CONTEXT: Code = 201;
pub(crate) const INVALID_HANDLE: Code = 400;
pub(crate) const ILLEGAL_STATE: Code = 401;
pub(crate) const NOT_READY: Code = 600;
pub(crate) const LAUNCH_FAILED: Code = 719;
pub(crate) const NOT_PERMITTED: Code = 800;
pub(crate) const NOT_SUPPORTED: Code = 801;

/// The lowest address that a stream, an event or a context has.
pub(crate) const FIRST_HANDLE: usize = 0x1000;

pub(crate) type Callback = extern "C" fn(usize, Code, *mut c_void);

pub(crate) type HostFn = extern "C" fn(*mut c_void);

/// A queue, and how many of its operations must be done.
pub(crate) type Point = (usize, u64);

#[derive(Clone)]
pub(crate) enum Work {
    Nothing,
    Run(Arc<dyn Fn(&mut Driver) + Send + Sync>),
    /// A stream callback, which is told of a fault.
    Callback(Callback, usize),
    /// A graph's host node, which is skipped after a fault.
    Host(HostFn, usize),
    AtLeast(&'static AtomicU64, u64),
}

impl Work {
    pub(crate) fn run(work: impl Fn(&mut Driver) + Send + Sync + 'static) -> Self {
        Self::Run(Arc::new(work))
    }

    fn is_for_host(&self) -> bool {
        matches!(self, Self::Callback(..) | Self::Host(..))
    }
}

pub(crate) struct Operation {
    after: Vec<Point>,
    work: Work,
}

#[derive(Default)]
pub(crate) struct Queue {
    pub(crate) context: usize,
    pub(crate) blocking: bool,
    pub(crate) legacy: bool,
    pub(crate) destroyed: bool,
    pub(crate) priority: i32,
    pub(crate) operations: VecDeque<Operation>,
    pub(crate) queued: u64,
    pub(crate) done: u64,
}

#[derive(Default)]
pub(crate) struct Event {
    pub(crate) context: usize,
    /// What tells it from an earlier event with the same handle.
    pub(crate) serial: usize,
    pub(crate) timed: bool,
    pub(crate) record: Option<Point>,
    /// When the record was reached, if the event is timed.
    pub(crate) time: Option<Instant>,
    /// The capture that it was recorded in, and the nodes that it stands for there.
    pub(crate) captured: Option<(usize, Vec<usize>)>,
    pub(crate) page: Option<Page>,
    /// A thread holds the lock that it has in AMD's runtime.
    pub(crate) locked: bool,
    /// The event whose lock that thread is waiting for.
    pub(crate) holder_wants: Option<usize>,
    /// The queue that AMD's runtime keeps a pointer to.
    pub(crate) last_stream: Option<usize>,
}

pub(crate) struct Context {
    pub(crate) device: i32,
    pub(crate) primary: bool,
    pub(crate) fault: Option<Code>,
}

#[derive(Default)]
pub(crate) struct Driver {
    pub(crate) devices: Option<i32>,
    pub(crate) contexts: BTreeMap<usize, Context>,
    /// Never removed from, so that a `Point` outlives its stream.
    pub(crate) queues: Vec<Queue>,
    /// The queues that have operations.
    busy: Vec<usize>,
    pub(crate) streams: BTreeMap<usize, usize>,
    /// The legacy and per-thread streams, by context.
    implicit: Vec<(usize, Option<ThreadId>, usize)>,
    pub(crate) events: BTreeMap<usize, Event>,
    /// The captures that are under way, by the handle of the graph that each will give.
    pub(crate) captures: BTreeMap<usize, Capture>,
    pub(crate) left_in_capture: BTreeMap<usize, LeftInCapture>,
    pub(crate) graphs: Graphs,
    serials: usize,
    pub(crate) calls: BTreeMap<&'static str, u64>,
    pub(crate) failures: Vec<Failure>,
    /// Device and pinned memory, by address.
    pub(crate) allocations: BTreeMap<usize, std::alloc::Layout>,
    /// The addresses of HIP's signal memory.
    pub(crate) signals: Vec<usize>,
    /// Calls that a real driver forbids or would punish.
    pub(crate) violations: u64,
}

static DRIVER: LazyLock<Mutex<Driver>> = LazyLock::new(Mutex::default);
const QUESTIONS: [&str; 4] = ["Query", "ElapsedTime", "IsCapturing", "CaptureMode"];
static WORK: Condvar = Condvar::new();

thread_local! {
    pub(crate) static CURRENT: Cell<usize> = const { Cell::new(0) };
    static IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

pub(crate) fn lock() -> MutexGuard<'static, Driver> {
    DRIVER.lock()
}

/// Counts a driver call, and makes it unless it is forbidden or set to fail.
pub(crate) fn call(
    name: &'static str,
    body: impl FnOnce(&mut MutexGuard<'_, Driver>) -> Status,
) -> Code {
    let mut driver = lock();
    *driver.calls.entry(name).or_default() += 1;
    if IN_CALLBACK.get() {
        driver.punish(&format!("{name} is called from a host function"));
        return NOT_PERMITTED;
    }
    if let Some(index) = driver.failures.iter().position(|it| it.strikes(name)) {
        return driver.failures.remove(index).code;
    }
    driver.advance();
    let code = body(&mut driver).err().unwrap_or(0);
    if code == INVALID_HANDLE {
        driver.punish(&format!("{name} is given a dead or unfit handle"));
    }
    driver.advance();
    if !driver.busy.is_empty() {
        static START: Once = Once::new();
        START.call_once(|| drop(thread::spawn(run_callbacks)));
        // Every call advances the queues itself, so questions need not disturb that thread.
        if !QUESTIONS.iter().any(|question| name.contains(question))
            || driver.due_callback().is_some()
        {
            WORK.notify_one();
        }
    }
    code
}

/// The lowest free handle, so that addresses are used again at once.
pub(crate) fn free_handle<T>(used: &BTreeMap<usize, T>) -> usize {
    (FIRST_HANDLE..).find(|handle| !used.contains_key(handle)).expect("handles never run out")
}

/// It also returns once AMD's runtime has stopped.
pub(crate) fn wait_for(driver: &mut MutexGuard<'_, Driver>, points: &[Point]) {
    while !points.iter().all(|&point| driver.reached(point)) && not_stopped().is_ok() {
        MutexGuard::unlocked(driver, || thread::sleep(Duration::from_micros(50)));
    }
}

fn not_stopped() -> Status {
    match release::STOPPED.load(Ordering::SeqCst) {
        0 => Ok(()),
        code => Err(code),
    }
}

impl Driver {
    /// Counts a misuse. In a program that uses HIP it aborts, since AMD's runtime checks so little.
    pub(crate) fn punish(&mut self, misuse: &str) {
        self.violations += 1;
        if release::IS_STARTED.load(Ordering::SeqCst) {
            release::abort(misuse);
        }
    }

    /// A handle that is never used again.
    pub(crate) fn serial(&mut self) -> usize {
        self.serials += 1;
        FIRST_HANDLE + self.serials
    }

    pub(crate) fn healthy(&self, context: usize) -> Status<usize> {
        self.contexts.get(&context).ok_or(INVALID_CONTEXT)?.fault.map_or(Ok(context), Err)
    }

    pub(crate) fn current(&self) -> Status<usize> {
        not_stopped().and(self.healthy(CURRENT.get()))
    }

    /// The queue behind a stream's handle. The null, legacy and per-thread handles need a context.
    pub(crate) fn queue(&mut self, stream: usize) -> Status<usize> {
        if stream > 2 {
            let queue = *self.streams.get(&stream).ok_or(INVALID_HANDLE)?;
            return self.healthy(self.queues[queue].context).map(|_| queue);
        }
        let (context, thread) = (self.current()?, (stream == 2).then(|| thread::current().id()));
        if let Some(found) = self.implicit.iter().find(|(c, t, _)| (*c, *t) == (context, thread)) {
            return Ok(found.2);
        }
        self.queues.push(Queue { context, blocking: true, legacy: stream < 2, ..Queue::default() });
        self.implicit.push((context, thread, self.queues.len() - 1));
        Ok(self.queues.len() - 1)
    }

    pub(crate) fn reached(&self, (queue, count): Point) -> bool {
        self.queues[queue].done >= count
    }

    /// Where each busy queue that passes the filter now ends.
    pub(crate) fn tails(&self, filter: impl Fn(usize, &Queue) -> bool) -> Vec<Point> {
        let busy = self.busy.iter().filter(|&&index| filter(index, &self.queues[index]));
        busy.map(|&index| (index, self.queues[index].queued)).collect()
    }

    pub(crate) fn push(&mut self, index: usize, wait: &[Point], work: Work) -> Point {
        let this = &self.queues[index];
        let mut after = self.tails(|_, other| {
            let coupled = this.blocking && other.blocking && this.legacy != other.legacy;
            coupled && this.context == other.context
        });
        after.extend(wait);
        if !self.busy.contains(&index) {
            self.busy.push(index);
        }
        let queue = &mut self.queues[index];
        queue.operations.push_back(Operation { after, work });
        queue.queued += 1;
        (index, queue.queued)
    }

    fn fault(&self, queue: usize) -> Option<Code> {
        self.healthy(self.queues[queue].context).err()
    }

    /// The queue's first operation, if nothing holds it.
    fn ready(&self, queue: usize) -> Option<&Work> {
        let Operation { after, work } = self.queues[queue].operations.front()?;
        let held =
            matches!(work, Work::AtLeast(word, value) if word.load(Ordering::Acquire) < *value);
        let free = !held && after.iter().all(|&point| self.reached(point));
        (free || self.fault(queue).is_some()).then_some(work)
    }

    pub(crate) fn has_shut_gate(&self, context: usize) -> bool {
        let is_shut = |it: &Operation| matches!(it.work, Work::AtLeast(word, value) if word.load(Ordering::Acquire) < value);
        let queues = self.busy.iter().map(|&queue| &self.queues[queue]);
        queues.filter(|it| it.context == context).any(|it| it.operations.iter().any(is_shut))
    }

    fn due_callback(&self) -> Option<(usize, Work)> {
        self.busy.iter().find_map(|&queue| {
            self.ready(queue).filter(|work| work.is_for_host()).map(|work| (queue, work.clone()))
        })
    }

    fn finish(&mut self, index: usize) -> Option<Work> {
        let queue = &mut self.queues[index];
        let operation = queue.operations.pop_front()?;
        queue.done += 1;
        if queue.operations.is_empty() {
            self.busy.retain(|&busy| busy != index);
        }
        Some(operation.work)
    }

    /// Runs all that can run, but for callbacks.
    fn advance(&mut self) {
        let runnable =
            |driver: &Self, queue| driver.ready(queue).is_some_and(|work| !work.is_for_host());
        while let Some(queue) = self.busy.iter().copied().find(|&queue| runnable(self, queue)) {
            if let (Some(Work::Run(run)), None) = (self.finish(queue), self.fault(queue)) {
                run(self);
            }
        }
    }
}

/// The one thread that runs every stream's callbacks, and notices opened gates.
fn run_callbacks() {
    const SHORTEST_PAUSE: Duration = Duration::from_micros(100);
    let mut pause = SHORTEST_PAUSE;
    IN_CALLBACK.set(true);
    let mut driver = lock();
    loop {
        driver.advance();
        match driver.due_callback() {
            Some((queue, work)) => {
                let status = driver.fault(queue).unwrap_or(0);
                MutexGuard::unlocked(&mut driver, || match work {
                    Work::Callback(callback, data) => callback(0, status, data as *mut c_void),
                    Work::Host(host, data) if status == 0 => host(data as *mut c_void),
                    _ => {}
                });
                driver.finish(queue);
            }
            None if driver.busy.is_empty() => WORK.wait(&mut driver),
            None => {
                let timed_out = WORK.wait_for(&mut driver, pause).timed_out();
                pause =
                    if timed_out { (2 * pause).min(200 * SHORTEST_PAUSE) } else { SHORTEST_PAUSE };
            }
        }
    }
}
