//! A stream's handle, and how it orders against the default stream.

use std::fmt;
use std::sync::Arc;

use device_sync_core::backend::{HostFn, NativeGate, Progress, StreamKind, StreamOptions};
use device_sync_core::sync::Mutex;

use crate::command::{Command, Task, Wait};
use crate::counter::{Counter, Point};
use crate::device::{QueueList, VirtualDevice};
use crate::queue::Queue;

/// The CPU backend's native stream.
pub struct CpuStream {
    queue: Arc<Queue>,
    device: Arc<VirtualDevice>,
    kind: StreamKind,
}

impl CpuStream {
    pub(crate) fn new(device: Arc<VirtualDevice>, options: &StreamOptions) -> Self {
        let listed = |list: &Mutex<QueueList>| {
            let queue = Queue::new(&device.threads, options.priority.level() < 0);
            list.lock().add(&queue);
            queue
        };
        let queue = match options.kind {
            StreamKind::Default => Arc::clone(&device.default),
            StreamKind::NonBlocking => listed(&device.non_blocking),
            _ => listed(&device.blocking),
        };
        Self { queue, device, kind: options.kind }
    }

    /// Queues `command` after the waits that the default stream implies. With no command it queues
    /// those waits alone.
    #[inline]
    fn submit(&self, command: Option<Command>) {
        if command.is_some() || self.kind != StreamKind::NonBlocking {
            self.queue.wait_for_room();
        }
        if self.kind == StreamKind::NonBlocking {
            return drop(command.map(|command| self.queue.push([command])));
        }
        self.submit_coupled(command);
    }

    fn submit_coupled(&self, command: Option<Command>) {
        let mut blocking = self.device.blocking.lock();
        let implied = match self.kind {
            StreamKind::Default => blocking.new_tails(),
            _ => self.device.default.tail_past(&self.queue.awaits_default).into_iter().collect(),
        };
        let duty =
            self.queue.push(implied.into_iter().map(|tail| Wait(tail).into()).chain(command));
        drop(blocking);
        drop(duty);
    }

    /// The point after `command`, and after all that is now queued or implied.
    pub(crate) fn record(&self, command: Option<Command>) -> Option<Point> {
        self.submit(command);
        self.queue.tail()
    }

    #[inline]
    pub(crate) fn launch(&self, work: HostFn) {
        self.submit(Some(Task(work).into()));
    }

    pub(crate) fn wait(&self, point: Option<Point>) {
        self.submit(point.filter(|point| !point.is_reached()).map(|point| Wait(point).into()));
    }

    pub(crate) fn hold(&self) -> Box<dyn NativeGate> {
        let counter = Counter::new();
        self.wait(Some(Point::new(&counter, 1)));
        Box::new(CpuGate(counter))
    }

    /// What must be reached for the stream to count as idle.
    fn backlog(&self) -> impl Iterator<Item = Point> {
        let others =
            (self.kind == StreamKind::Default).then(|| self.device.blocking.lock().tails());
        self.queue.tail().into_iter().chain(others.into_iter().flatten())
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
        f.debug_struct("CpuStream").field("kind", &self.kind).finish_non_exhaustive()
    }
}

struct CpuGate(Arc<Counter>);

impl NativeGate for CpuGate {
    fn open(self: Box<Self>) {
        self.0.advance();
    }
}
