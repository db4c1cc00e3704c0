//! The model's queues, and the one thread that runs their host functions.

use std::collections::{BTreeSet, VecDeque};
use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use device_sync::backend::{HostFn, StreamKind};
use device_sync::{Error, Result};
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::capture::{Action, Captures};
use crate::ledger::violation;
use crate::memory::Work;
use crate::{Buffer, Latch};

/// A queue, and how many of its operations must be done.
pub(super) type Point = (usize, u64);

pub(super) enum Operation {
    Kernel(Buffer),
    Memory(Work),
    /// `None` while it runs.
    Host(Option<HostCall>),
    Wait(Point),
    Gate(u64),
    Record,
}

pub(super) enum HostCall {
    /// The exposed address from `HostFn::queue_raw`.
    Once(usize),
    Node(HostNode),
}

/// A graph's host function, and the exposed address of its data. A faulted device skips it.
#[derive(Clone, Copy)]
pub(super) struct HostNode(pub(super) unsafe extern "C" fn(*mut c_void), pub(super) usize);

pub(super) struct Queue {
    pub(super) device: usize,
    pub(super) kind: StreamKind,
    operations: VecDeque<Operation>,
    done: u64,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) queues: Vec<Queue>,
    pub(super) faulted: [bool; 2],
    pub(super) shut: BTreeSet<u64>,
    /// The gates that core has asked for. The others stand for long kernels.
    pub(super) cores_gates: BTreeSet<u64>,
    pub(super) gates_made: u64,
    pub(super) wakers: Vec<(Point, Waker)>,
    /// Streams that have been made and not destroyed, but for default ones.
    pub(super) live_streams: usize,
    pub(super) captures: Captures,
    /// Graphs that have been made and not destroyed.
    pub(super) live_graphs: usize,
}

#[derive(Default)]
pub(super) struct Engine {
    state: Mutex<State>,
    changed: Condvar,
}

impl State {
    pub(super) fn health(&self, device: usize) -> Result<()> {
        if self.faulted[device] {
            Err(Error::fault("the model", 700, "an injected fault"))
        } else {
            Ok(())
        }
    }

    pub(super) fn add_queue(&mut self, device: usize, kind: StreamKind) -> usize {
        self.queues.push(Queue { device, kind, operations: VecDeque::new(), done: 0 });
        self.queues.len() - 1
    }

    pub(super) fn tail(&self, queue: usize) -> Point {
        (queue, self.queues[queue].done + self.queues[queue].operations.len() as u64)
    }

    pub(super) fn tails(&self, filter: impl Fn(&Queue) -> bool) -> Vec<Point> {
        (0..self.queues.len())
            .filter(|&at| filter(&self.queues[at]))
            .map(|at| self.tail(at))
            .collect()
    }

    pub(super) fn is_idle(&self, queue: usize) -> bool {
        self.queues[queue].operations.is_empty()
    }

    /// A fault lets every waiter go on at once, even past a host function that is still running.
    pub(super) fn is_reached(&self, (queue, count): Point) -> bool {
        self.queues[queue].done >= count || self.faulted[self.queues[queue].device]
    }

    /// The ends of the queues that the default stream couples this one to.
    pub(super) fn implied(&self, queue: usize) -> Vec<Point> {
        let this = &self.queues[queue];
        self.tails(|other| {
            let kinds = [this.kind, other.kind];
            other.device == this.device
                && kinds.contains(&StreamKind::Default)
                && kinds.contains(&StreamKind::Blocking)
        })
    }

    pub(super) fn push(&mut self, queue: usize, operation: Operation) {
        if self.captures.frontier(queue).is_some() {
            let action = match operation {
                Operation::Kernel(buffer) => Action::Kernel(buffer),
                Operation::Memory(work) => Action::Memory(work.capture()),
                _ => violation("a gate, a callback or a wait for outside work ruined a capture"),
            };
            return self.captures.add(queue, action);
        }
        let waits = self.implied(queue).into_iter().map(Operation::Wait);
        self.queues[queue].operations.extend(waits.chain([operation]));
    }

    /// Takes every queue as far as it can go without running a host function.
    fn advance(&mut self) {
        // A faulted device will touch no more memory, even behind a host function that still runs.
        let faulted = self.queues.iter_mut().filter(|queue| self.faulted[queue.device]);
        for operation in faulted.flat_map(|queue| &mut queue.operations) {
            if matches!(operation, Operation::Memory(_)) {
                *operation = Operation::Record;
            }
        }
        let can_pass = |state: &Self, queue: &Queue| match queue.operations.front() {
            None | Some(Operation::Host(_)) => false,
            Some(_) if state.faulted[queue.device] => true,
            Some(Operation::Wait(point)) => state.is_reached(*point),
            Some(Operation::Gate(gate)) => !state.shut.contains(gate),
            Some(Operation::Kernel(_) | Operation::Memory(_) | Operation::Record) => true,
        };
        while let Some(at) = self.queues.iter().position(|queue| can_pass(self, queue)) {
            let queue = &mut self.queues[at];
            match queue.operations.pop_front() {
                Some(Operation::Kernel(buffer)) if !self.faulted[queue.device] => buffer.touch(),
                Some(Operation::Memory(work)) => work.run(),
                _ => {}
            }
            queue.done += 1;
        }
    }

    fn due_host_fn(&mut self) -> Option<(usize, HostCall)> {
        self.queues.iter_mut().enumerate().find_map(|(at, queue)| {
            match queue.operations.front_mut()? {
                Operation::Host(work) => Some((at, work.take()?)),
                _ => None,
            }
        })
    }
}

impl Engine {
    pub(super) fn start() -> Arc<Self> {
        let engine = Arc::<Self>::default();
        let theirs = Arc::clone(&engine);
        crate::spawn(move || theirs.run_host_fns());
        engine
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Lets the queues and all who wait for them act on a change.
    pub(super) fn publish(&self, mut state: MutexGuard<'_, State>) {
        state.advance();
        let mut wakers = std::mem::take(&mut state.wakers);
        let due: Vec<_> = wakers.extract_if(.., |(point, _)| state.is_reached(*point)).collect();
        state.wakers = wakers;
        drop(state);
        self.changed.notify_all();
        due.into_iter().for_each(|(_, waker)| waker.wake());
    }

    pub(super) fn wait_for(
        &self,
        mut state: MutexGuard<'_, State>,
        device: usize,
        points: &[Point],
    ) -> Result<()> {
        while !points.iter().all(|&point| state.is_reached(point)) {
            self.changed.wait(&mut state);
        }
        state.health(device)
    }

    /// Whether `holds` comes true, with no host code blocked on a latch now.
    pub(super) fn soon(
        &self,
        state: &mut MutexGuard<'_, State>,
        holds: impl Fn(&State) -> bool,
    ) -> bool {
        !Latch::is_any_awaited()
            && !self
                .changed
                .wait_while_for(state, |state| !holds(state), Duration::from_secs(5))
                .timed_out()
    }

    fn run_host_fns(&self) {
        loop {
            let mut state = self.lock();
            let (queue, work) = loop {
                match state.due_host_fn() {
                    Some(due) => break due,
                    None => self.changed.wait(&mut state),
                }
            };
            let status = state.health(state.queues[queue].device);
            MutexGuard::unlocked(&mut state, || match work {
                // SAFETY: it came from `queue_raw`, and has been taken from its operation.
                HostCall::Once(raw) => unsafe {
                    HostFn::run_raw(ptr::with_exposed_provenance_mut(raw), status);
                },
                // SAFETY: this launch is pending, so the promise of `capture_host_fn` holds.
                HostCall::Node(HostNode(call, data)) if status.is_ok() => unsafe {
                    call(ptr::with_exposed_provenance_mut(data));
                },
                HostCall::Node(_) => {}
            });
            state.queues[queue].operations.pop_front();
            state.queues[queue].done += 1;
            self.publish(state);
        }
    }
}
