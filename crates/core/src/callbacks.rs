//! Users' callbacks and releases: where they run, and waiting for them.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::ptr;
use std::sync::Arc;

use crate::lane::{Lane, Task};
use crate::sync::{Condvar, Mutex, thread_local};
use crate::thread_pool::ThreadPool;
use crate::{Error, Result, host, process};

thread_local! {
    /// Whose callback this thread is running. Only ever compared.
    static RUNNING: Cell<*const Callbacks> = const { Cell::new(ptr::null()) };
}

/// Runs `work` soon on a worker thread, where the library may be called. Never blocks.
///
/// This is the way out of host work in stream order. What one stream's host work defers runs in
/// order, and [`Stream::wait_callbacks`](crate::Stream::wait_callbacks) waits for it. A panic in
/// `work` goes to the panic hook and no further.
///
/// ```
/// # use device_sync_core::*;
/// # let device = registry::register("doc", device_sync_cpu::Cpu::new())?.device(0)?;
/// let (first, second) = (Stream::new(device)?, Stream::new(device)?);
/// first.enqueue(move || defer(move || second.synchronize().unwrap()))?;
/// first.synchronize()?;
/// first.wait_callbacks()?;
/// # Ok::<(), Error>(())
/// ```
pub fn defer(work: impl FnOnce() + Send + 'static) {
    host::with_running(|track| match track {
        Some(track) => track.callbacks().promise().run(Box::new(work)),
        None => Arc::<Lane>::default().push(process::workers(), Box::new(work)),
    });
}

/// One stream's callbacks. They run in order, and a blocked one delays no other stream's.
pub(crate) struct Callbacks {
    pool: &'static ThreadPool,
    lane: Arc<Lane>,
    owed: Mutex<Owed>,
    paid: Condvar,
}

#[derive(Default)]
struct Owed {
    numbers: BTreeSet<u64>,
    issued: u64,
}

impl Callbacks {
    pub(crate) fn new(pool: &'static ThreadPool) -> Arc<Self> {
        Arc::new(Self { pool, lane: Arc::default(), owed: Mutex::default(), paid: Condvar::new() })
    }

    pub(crate) fn promise(self: &Arc<Self>) -> Promise {
        let mut owed = self.owed.lock();
        owed.issued += 1;
        let number = owed.issued;
        owed.numbers.insert(number);
        Promise { callbacks: Arc::clone(self), number }
    }

    /// Waits for the callbacks promised so far, and says whether there were any.
    pub(crate) fn wait(&self) -> Result<bool> {
        if ptr::eq(RUNNING.with(Cell::get), self) {
            return Err(Error::WouldDeadlock { problem: "a callback cannot wait for itself" });
        }
        let mut owed = self.owed.lock();
        let (last, any) = (owed.issued, !owed.numbers.is_empty());
        while owed.numbers.first().is_some_and(|&first| first <= last) {
            self.paid.wait(&mut owed);
        }
        Ok(any)
    }
}

/// A callback that has not finished running. Dropping this says that it has, or never will.
pub(crate) struct Promise {
    callbacks: Arc<Callbacks>,
    number: u64,
}

impl Promise {
    /// Runs the callback on a worker, after those that the stream has already handed over.
    pub(crate) fn run(self, callback: Task) {
        let Callbacks { pool, lane, .. } = &*Arc::clone(&self.callbacks);
        let task = move || {
            RUNNING.with(|running| running.set(Arc::as_ptr(&self.callbacks)));
            let _ = host::contain(callback);
            RUNNING.with(|running| running.set(ptr::null()));
            drop(self);
        };
        lane.push(pool, Box::new(task));
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        self.callbacks.owed.lock().numbers.remove(&self.number);
        self.callbacks.paid.notify_all();
    }
}
