//! Users' callbacks and releases: where they run, and waiting for them.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::device::{Awaited, DeviceType, Error, JobGuard, Result, Simulation};
use crate::threading::sync::{Condvar, HAS_CLOCK, Mutex, MutexGuard, thread_local};
use crate::threading::{SerialQueue, Task, catch_panic};
use crate::values::StreamId;

/// How often a thread that waits for callbacks asks whether the driver will still run them.
const CHECK_EVERY: Duration = Duration::from_millis(50);

thread_local! {
    /// The stream whose callback this thread is running.
    static RUNNING: Cell<Option<(DeviceType, StreamId)>> = const { Cell::new(None) };
}

/// The backend whose callback this thread is running, if any.
pub(crate) fn callback_backend() -> Option<DeviceType> {
    RUNNING.with(Cell::get).map(|(ty, _)| ty)
}

/// One stream's callbacks. They run in order, and a blocked one delays no other stream's.
pub(crate) struct CallbackQueue {
    ty: DeviceType,
    stream: StreamId,
    queue: Arc<SerialQueue>,
    unfinished: Mutex<Unfinished>,
    finished: Condvar,
}

#[derive(Default)]
struct Unfinished {
    numbers: BTreeSet<u64>,
    issued: u64,
}

impl Unfinished {
    fn has_any_up_to(&self, last: u64) -> bool {
        self.numbers.first().is_some_and(|&first| first <= last)
    }
}

impl CallbackQueue {
    pub(crate) fn new(ty: DeviceType, stream: StreamId) -> Arc<Self> {
        let (queue, unfinished, finished) = Default::default();
        Arc::new(Self { ty, stream, queue, unfinished, finished })
    }

    /// Counts a callback from now on, though it is handed to a worker only later.
    pub(crate) fn reserve(self: &Arc<Self>) -> PendingCallback {
        let mut unfinished = self.unfinished.lock();
        unfinished.issued += 1;
        let number = unfinished.issued;
        unfinished.numbers.insert(number);
        PendingCallback {
            callbacks: Arc::clone(self),
            number,
            _guard: self.ty.background().job_guard(),
        }
    }

    /// Waits for the callbacks that have been reserved so far.
    pub(crate) fn wait(&self) -> Result<()> {
        if RUNNING.with(Cell::get) == Some((self.ty, self.stream)) {
            return Err(Error::would_deadlock("a callback cannot wait for itself"));
        }
        if !self.unfinished.lock().numbers.is_empty() {
            self.ty.background().workers.require_thread().map_err(Error::no_thread)?;
        }
        let last = self.unfinished.lock().issued;
        if let Some(wait) =
            Simulation::of(self.ty).and_then(|it| it.begin_wait(Awaited::Callbacks, None))
        {
            wait.block_until(|| !self.unfinished.lock().has_any_up_to(last))?;
        }
        let mut unfinished = self.unfinished.lock();
        let mut checked = None;
        while unfinished.has_any_up_to(last) {
            if !HAS_CLOCK || !self.ty.has_driver() || self.ty.is_forked_or_exiting() {
                self.finished.wait(&mut unfinished);
            } else if checked.get_or_insert_with(Instant::now).elapsed() < CHECK_EVERY {
                self.finished.wait_for(&mut unfinished, CHECK_EVERY);
            } else {
                MutexGuard::unlocked(&mut unfinished, || self.ty.table().check_running())?;
                checked = None;
            }
        }
        Ok(())
    }
}

/// A callback that has not finished running. Dropping this says that it has, or never will.
pub(crate) struct PendingCallback {
    callbacks: Arc<CallbackQueue>,
    number: u64,
    _guard: JobGuard,
}

impl PendingCallback {
    /// Runs the callback on a worker, after those that the stream has already handed over.
    pub(crate) fn run(self, callback: Task) {
        let callbacks = Arc::clone(&self.callbacks);
        let CallbackQueue { ty, stream, .. } = *callbacks;
        let task = move || {
            ty.background_call(|| ty.table().prepare_worker());
            let outer = RUNNING.with(|running| running.replace(Some((ty, stream))));
            let outcome = catch_panic(callback);
            RUNNING.with(|running| running.set(outer));
            if let Some(panic) = outcome.err().filter(|_| !ty.is_forked()) {
                ty.background().first_panic.lock().get_or_insert(panic);
            }
            drop(self);
        };
        let Some(simulator) = ty.simulator() else {
            return callbacks.queue.push(&ty.background().workers, Box::new(task));
        };
        simulator.submit(Some(Arc::as_ptr(&callbacks).addr()), Box::new(task));
        simulator.catch_up();
    }
}

impl Drop for PendingCallback {
    fn drop(&mut self) {
        if !self.callbacks.ty.is_forked() {
            self.callbacks.unfinished.lock().numbers.remove(&self.number);
            self.callbacks.finished.notify_all();
        }
    }
}
