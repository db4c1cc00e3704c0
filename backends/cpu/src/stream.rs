//! A stream's handle, and how it orders against the default stream.

use std::fmt;
use std::sync::Arc;

use device_sync_core::backend::{HostFn, NativeGate, Progress, StreamKind, StreamOptions};
use device_sync_core::sync::{Mutex, WeakList};

use crate::command::Command;
use crate::counter::{Counter, Point};
use crate::device::VirtualDevice;
use crate::queue::Queue;

/// The CPU backend's native stream.
pub struct CpuStream {
    queue: Arc<Queue>,
    device: Arc<VirtualDevice>,
}

impl CpuStream {
    pub(crate) fn new(device: Arc<VirtualDevice>, options: &StreamOptions) -> Self {
        let new_queue_in = |list: &Mutex<WeakList<Queue>>| {
            let queue = Queue::new(&device.threads, options.kind, options.priority.level() < 0);
            list.lock().add(&queue);
            queue
        };
        let queue = match options.kind {
            StreamKind::Default => Arc::clone(&device.default),
            StreamKind::NonBlocking => new_queue_in(&device.non_blocking),
            _ => new_queue_in(&device.blocking),
        };
        Self { queue, device }
    }

    /// Queues `command` after the waits that the default stream implies. With no command it queues
    /// those waits alone.
    #[inline]
    fn submit(&self, command: Option<Command>) {
        if command.is_some() || self.queue.kind != StreamKind::NonBlocking {
            self.queue.wait_for_room();
        }
        if self.queue.kind == StreamKind::NonBlocking {
            return drop(command.map(|command| self.queue.push([command])));
        }
        self.submit_after_implied_waits(command);
    }

    fn submit_after_implied_waits(&self, command: Option<Command>) {
        let mut blocking = self.device.blocking.lock();
        let implied: Vec<Point> = match self.queue.kind {
            StreamKind::Default => blocking
                .live()
                .iter()
                .filter_map(|other| other.tail_unawaited_by_default())
                .collect(),
            _ => self.queue.unawaited_tail_of(&self.device.default).into_iter().collect(),
        };
        let start = self.queue.push(implied.into_iter().map(Command::Wait).chain(command));
        drop(blocking);
        drop(start);
    }

    /// The point after `command`, and after all that is now queued or implied.
    pub(crate) fn record(&self, command: Option<Command>) -> Option<Point> {
        self.submit(command);
        self.queue.tail()
    }

    #[inline]
    pub(crate) fn launch(&self, work: HostFn) {
        self.submit(Some(Command::Task(work)));
    }

    pub(crate) fn wait(&self, point: Option<Point>) {
        self.submit(point.filter(|point| !point.is_reached()).map(Command::Wait));
    }

    pub(crate) fn hold(&self) -> Box<dyn NativeGate> {
        let counter = Counter::new();
        self.wait(Some(Point::new(&counter, 1)));
        Box::new(CpuGate(counter))
    }

    /// What must be reached for the stream to count as idle.
    fn backlog(&self) -> impl Iterator<Item = Point> {
        let is_default = self.queue.kind == StreamKind::Default;
        let others = if is_default { self.device.blocking.lock().live() } else { Vec::new() };
        let tails: Vec<Point> = others.iter().filter_map(|other| other.tail()).collect();
        self.queue.tail().into_iter().chain(tails)
    }

    pub(crate) fn query(&self) -> Progress {
        self.backlog().next().map_or(Progress::Done, |_| Progress::Pending)
    }

    pub(crate) fn synchronize(&self) {
        for point in self.backlog() {
            point.wait(None);
        }
    }
}

impl fmt::Debug for CpuStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CpuStream").field("kind", &self.queue.kind).finish_non_exhaustive()
    }
}

struct CpuGate(Arc<Counter>);

impl NativeGate for CpuGate {
    fn open(self: Box<Self>) {
        self.0.advance();
    }
}
