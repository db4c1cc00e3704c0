//! A stream's handle.

use std::fmt;
use std::sync::Arc;

use device_sync_core::backend::{HostFn, NativeGate, Progress, StreamKind, StreamOptions};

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
        Self { queue: device.queue(options), device }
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
        self.device.push_after_implied_waits(&self.queue, command);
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
        self.submit(point.filter(|point| !point.is_reached()).map(Command::wait));
    }

    pub(crate) fn hold(&self) -> Box<dyn NativeGate> {
        let counter = Counter::new();
        self.wait(Some(Point::new(&counter, 1)));
        Box::new(CpuGate(counter))
    }

    pub(crate) fn query(&self) -> Progress {
        let is_idle = match self.queue.kind {
            StreamKind::Default => self.device.is_default_idle(),
            _ => self.queue.tail().is_none(),
        };
        if is_idle { Progress::Done } else { Progress::Pending }
    }

    pub(crate) fn synchronize(&self) {
        if self.queue.kind == StreamKind::Default {
            self.device.synchronize_default();
        } else if let Some(tail) = self.queue.tail() {
            tail.wait(None);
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
