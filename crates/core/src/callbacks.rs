//! Users' callbacks and releases: where they run, and waiting for them.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::Arc;

use crate::helpers::Chore;
use crate::lane::{Lane, Task};
use crate::observe::{TaskKind, as_task};
use crate::sync::{Condvar, Mutex, thread_local};
use crate::timer::Standby;
use crate::{DeviceType, Error, Result, StreamId, host, process};

thread_local! {
    /// The stream whose callback this thread is running.
    static RUNNING: Cell<Option<(DeviceType, StreamId)>> = const { Cell::new(None) };
}

/// The backend whose callback this thread is running, if any.
pub(crate) fn running_backend() -> Option<DeviceType> {
    RUNNING.with(Cell::get).map(|(ty, _)| ty)
}

/// Runs `work` soon on a worker thread, where the library may be called. Never blocks.
///
/// This is the way out of host work in stream order. What one stream's host work defers runs in
/// order, and [`Stream::wait_callbacks`](crate::Stream::wait_callbacks) waits for it. A panic in
/// `work` goes to the panic hook and no further.
///
/// If the library has no thread at all and the system refuses it one, `work` runs on the calling
/// thread, outside any host work, so that it is not lost.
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
#[track_caller]
pub fn defer(work: impl FnOnce() + Send + 'static) {
    let stream = host::with_running(|track| {
        let track = track.filter(|track| !track.device().device_type().is_forked())?;
        Some((track.id(), track.callbacks().promise()))
    });
    let kind = stream.as_ref().map_or(TaskKind::Detached, |(id, _)| TaskKind::Callback(*id));
    let task = as_task(kind, move |()| work());
    match (stream, Standby::new()) {
        (Some((_, promise)), _) => promise.run(Box::new(move || task(()))),
        (None, Ok(_standby)) => process::workers().spawn(move || task(())),
        (None, Err(_)) => _ = host::contain(|| task(())),
    }
}

/// One stream's callbacks. They run in order, and a blocked one delays no other stream's.
pub(crate) struct Callbacks {
    ty: DeviceType,
    stream: StreamId,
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
    pub(crate) fn new(ty: DeviceType, stream: StreamId) -> Arc<Self> {
        Arc::new(Self {
            ty,
            stream,
            lane: Arc::default(),
            owed: Mutex::default(),
            paid: Condvar::default(),
        })
    }

    pub(crate) fn promise(self: &Arc<Self>) -> Promise {
        let mut owed = self.owed.lock();
        owed.issued += 1;
        let number = owed.issued;
        owed.numbers.insert(number);
        Promise { callbacks: Arc::clone(self), number, _chore: self.ty.helpers().chore() }
    }

    /// Waits for the callbacks promised so far.
    pub(crate) fn wait(&self) -> Result<()> {
        if RUNNING.with(Cell::get) == Some((self.ty, self.stream)) {
            return Err(Error::would_deadlock("a callback cannot wait for itself"));
        }
        self.ty.helpers().workers.require_thread()?;
        let mut owed = self.owed.lock();
        let last = owed.issued;
        while owed.numbers.first().is_some_and(|&first| first <= last) {
            self.paid.wait(&mut owed);
        }
        Ok(())
    }
}

/// A callback that has not finished running. Dropping this says that it has, or never will.
pub(crate) struct Promise {
    callbacks: Arc<Callbacks>,
    number: u64,
    _chore: Chore,
}

impl Promise {
    /// Runs the callback on a worker, after those that the stream has already handed over.
    pub(crate) fn run(self, callback: Task) {
        let callbacks = Arc::clone(&self.callbacks);
        let Callbacks { ty, stream, .. } = *callbacks;
        let task = move || {
            process::helper_call(ty, || ty.table().prepare_worker());
            let outer = RUNNING.with(|running| running.replace(Some((ty, stream))));
            let outcome = host::contain(callback);
            RUNNING.with(|running| running.set(outer));
            if let Some(panic) = outcome.err().filter(|_| !ty.is_forked()) {
                ty.helpers().note_panic(panic);
            }
            drop(self);
        };
        callbacks.lane.push(&ty.helpers().workers, Box::new(task));
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        if !self.callbacks.ty.is_forked() {
            self.callbacks.owed.lock().numbers.remove(&self.number);
            self.callbacks.paid.notify_all();
        }
    }
}
