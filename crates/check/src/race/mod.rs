//! The race checker.

mod buffer;
mod clock;
mod finding;
mod findings;
mod frontier;
mod hints;
mod memory;
mod needless;
mod order;
mod point;
mod slots;

use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

pub use buffer::Buffer;
use clock::Clock;
use device_sync_core::observe::{self, Observation, Observer, Subscription};
use device_sync_core::sync::{Condvar, Mutex, PerProcess};
pub use finding::{Access, AccessKind, Actor, Finding, Place, Report, Rerecord};
use memory::Identity;
pub use needless::{NeedlessWait, NeedlessWaits};
use order::Order;

/// How long `finish` waits for one more piece of host work to end.
const PATIENCE: Duration = Duration::from_secs(10);

/// Finds declared accesses that no wait orders, on any backend and whatever the timing.
///
/// ```
/// # use device_sync_core::*;
/// # let device = registry::register("doc", device_sync_cpu::Cpu::new())?.device(0)?;
/// let checker = device_sync_check::Checker::new();
/// let (upload, compute, input) = (Stream::new(device)?, Stream::new(device)?, checker.buffer("input"));
/// input.write(&upload); // beside the real copy
/// input.read(&compute); // beside the real launch, with no wait between
/// assert!(checker.finish().unwrap_err().to_string().contains("wait_stream"));
/// # Ok::<(), Error>(())
/// ```
///
/// Work that names a `DeviceBuffer`, a `HostBuffer` or a `Tracked` value needs no declaration. The
/// library declares it, with the source line of the use.
///
/// # What orders two accesses
///
/// A stream's own order; a call on the host before the work that it queues; waits, within a backend
/// and across them; a query or a host wait that shows an end; the default stream and blocking
/// streams; a gate's opening; a completion; and a callback's place after its marker and before
/// `wait_callbacks`.
///
/// # What it cannot see
///
/// - **Ordering between host threads.** All of the program's threads count as one, in the order in
///   which their calls happened. So locks and channels raise no alarm, and a race that hangs on which
///   thread came first is found only in a run where it goes wrong.
/// - Callbacks and host work are not part of that one. If they tell a thread something by a channel
///   or a lock, pass a [`Handoff`] along. A finding that may lack one says so.
/// - Waits and records made on native handles, and anything inside a graph capture.
/// - Anything in a forked child. A checker that came through the fork finds nothing there.
/// - That a program ignores a query's answer. One that happens to say "finished" orders what follows.
///
/// Tests that run in parallel do not raise each other's alarms, but on a shared device one's
/// `Device::synchronize` can hide another's race.
#[must_use = "nothing is reported until `finish` is called"]
pub struct Checker {
    shared: Arc<Shared>,
    _subscription: Subscription,
}

struct Shared {
    /// `None` once the check has ended, and in a forked child.
    order: PerProcess<Mutex<Option<Order>>>,
    task_ended: Condvar,
    buffers: AtomicU64,
}

impl Shared {
    fn with<T>(&self, action: impl FnOnce(&mut Order) -> T) -> Option<T> {
        self.order.get().lock().as_mut().map(action)
    }
}

impl Observer for Shared {
    fn observe(&self, observation: &Observation<'_>) {
        self.with(|order| order.observe(observation));
        if matches!(observation, Observation::Ended { .. }) {
            self.task_ended.notify_all();
        }
    }
}

impl Checker {
    /// The most findings that a report keeps.
    pub const MAX_FINDINGS: usize = 1000;

    /// Starts to watch every backend.
    #[expect(clippy::new_without_default, reason = "it is no plain value: it starts watching")]
    pub fn new() -> Self {
        let order = PerProcess::with(Mutex::new(Some(Order::new())));
        let shared =
            Arc::new(Shared { order, task_ended: Condvar::default(), buffers: AtomicU64::new(0) });
        Self { _subscription: observe::subscribe(Arc::clone(&shared) as _), shared }
    }

    /// A new buffer, whose name is for reports.
    #[track_caller]
    pub fn buffer(&self, name: impl AsRef<str>) -> Buffer {
        self.shared.with(|order| order.activity.has_work = true);
        // Relaxed: only uniqueness matters.
        let number = self.shared.buffers.fetch_add(1, Ordering::Relaxed);
        Buffer::new(
            Arc::clone(&self.shared),
            Identity { number, name: name.as_ref().into(), site: Location::caller() },
        )
    }

    /// A way to tell the checker of an ordering that it cannot see.
    pub fn handoff(&self) -> Handoff {
        Handoff { checker: Arc::clone(&self.shared), sent: Arc::default() }
    }

    /// Stops reporting waits for an event that was never recorded. A race that one leaves is still
    /// found. Without this, only a line that also waits for records is let off, as in a loop.
    pub fn allow_unrecorded_waits(self) -> Self {
        self.shared.with(|order| order.memory.findings.allow_unrecorded_waits());
        self
    }

    /// Starts to look for waits that other waits imply. They are no findings.
    pub fn needless_waits(&self) -> NeedlessWaits {
        let start =
            |order: &mut Order| order.needless.get_or_insert_with(NeedlessWaits::new).clone();
        self.shared.with(start).unwrap_or_else(NeedlessWaits::new)
    }

    /// What has been found so far, for a program that runs on. Never blocks. Accesses behind a shut
    /// gate, or behind host work that has not run, are checked later.
    pub fn check(&self) -> Result<(), Report> {
        self.shared.with(|order| order.memory.findings.report()).unwrap_or(Ok(()))
    }

    /// Ends the check. First it waits for the host work and callbacks that the checker's own thread
    /// has queued, since they may declare accesses, unless a gate holds them or none ends for 10 seconds.
    ///
    /// A check that has seen no access is [`Finding::NothingDeclared`].
    pub fn finish(self) -> Result<(), Report> {
        let mut order = self.shared.order.get().lock();
        let mut due = Vec::new();
        while let Some(state) = order.as_ref() {
            while due.pop_if(|task| !state.is_due(*task)).is_some() {}
            if due.is_empty() {
                due = state.due_tasks();
            }
            if due.is_empty() || !self.shared.task_ended.wait_for(&mut order, PATIENCE) {
                break;
            }
        }
        order.as_mut().map_or(Ok(()), |order| {
            order.flush();
            order.memory.findings.report()
        })
    }
}

impl Drop for Checker {
    fn drop(&mut self) {
        *self.shared.order.get().lock() = None;
    }
}

impl fmt::Debug for Checker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Checker").finish_non_exhaustive()
    }
}

/// Stands beside a channel or a lock through which a callback or host work orders other code.
///
/// A pool whose slots come back from [`keep_alive`](device_sync_core::Stream::keep_alive) needs one:
///
/// ```
/// # use device_sync_core::*;
/// # use device_sync_check::*;
/// # let device = registry::register("doc", device_sync_cpu::Cpu::new())?.device(0)?;
/// struct Lease(Buffer, Handoff, std::sync::mpsc::Sender<Buffer>);
/// impl Drop for Lease {
///     fn drop(&mut self) {
///         self.1.send();
///         self.2.send(self.0.clone()).unwrap();
///     }
/// }
///
/// let (checker, stream, (back, pool)) = (Checker::new(), Stream::new(device)?, std::sync::mpsc::channel());
/// let (slot, returned) = (checker.buffer("slot"), checker.handoff());
/// slot.read(&stream);
/// stream.keep_alive(Lease(slot, returned.clone(), back))?;
/// let slot = pool.recv().unwrap();
/// returned.receive();
/// slot.write_here();
/// checker.finish().unwrap();
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct Handoff {
    checker: Arc<Shared>,
    sent: Arc<Mutex<Clock>>,
}

impl Handoff {
    /// Call it before the real send or unlock.
    ///
    /// It may be in the drop of a value that an `Arc` shares, whichever clone goes last. So it also
    /// passes on what the host, and the callbacks and releases that have begun, have seen.
    pub fn send(&self) {
        self.checker.with(|order| self.sent.lock().join(&order.clock_of_last_drop()));
    }

    /// Call it after the real receive or lock. What follows comes after every `send` so far.
    pub fn receive(&self) {
        self.checker.with(|order| order.clock_here().join(&self.sent.lock()));
    }
}

impl fmt::Debug for Handoff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handoff").finish_non_exhaustive()
    }
}
