//! The host work inside one replay of a graph.
//!
//! A graph's host nodes take no tickets, because a driver never runs them after a fault. They share
//! a [`Replay`] instead. One ordinary piece of host work follows the graph on its stream, and fails
//! if any node has panicked. To the rest of core, that piece stands for them all.

use std::panic::resume_unwind;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use super::Timeline;
use crate::device::{Device, Result, run_as_host_fn};
use crate::threading::Backoff;
use crate::values::Position;

/// What the host nodes of one replay share.
pub struct Replay {
    timeline: Arc<Timeline>,
    /// The last position that was taken before the replay.
    after: Position,
    panic: OnceLock<Arc<str>>,
}

impl Replay {
    /// A replay that comes after all that is now queued on `timeline`.
    pub(crate) fn new(timeline: Arc<Timeline>) -> Self {
        Self { after: timeline.stream().next_position() - 1, timeline, panic: OnceLock::new() }
    }

    /// Runs a node's `work` as host work, unless the stream or an earlier node has failed. Call it
    /// in the node's turn. It never unwinds.
    pub fn run(&self, work: impl FnOnce()) {
        let stream = self.timeline.stream();
        if self.timeline.device_type().is_forked() {
            return;
        }
        // The node is counted before the fault is read, for the reason given in `Ticket::begin`.
        let running = &stream.device.faults().running_nodes;
        running.fetch_add(1, Ordering::AcqRel);
        if stream.device.fault().is_none()
            && self.panic.get().is_none()
            && self.timeline.failure_for_host_work(self.after).is_none()
            && let Err(message) = run_as_host_fn(Arc::as_ptr(stream).cast(), work)
        {
            let _ = self.panic.set(message);
        }
        running.fetch_sub(1, Ordering::AcqRel);
    }

    /// The host work that follows the graph.
    pub(crate) fn end(&self, status: Result<()>) {
        let (device, backoff) = (self.timeline.stream().device, Backoff::sleeping());
        // A fault drops the waits that join the branches, so a node may still be running.
        while device.fault().is_some() && device.is_running_host_node() && backoff.pause(None) {}
        if let (Ok(()), Some(message)) = (status, self.panic.get()) {
            // This does not call the panic hook, which has reported the panic already.
            resume_unwind(Box::new(message.to_string()));
        }
    }
}

impl Device {
    pub(super) fn is_running_host_node(self) -> bool {
        // This is a write, for the reason given in `Timeline::is_running_host_work`.
        self.faults().running_nodes.fetch_add(0, Ordering::AcqRel) > 0
    }
}

impl std::fmt::Debug for Replay {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Replay({})", self.timeline.stream())
    }
}
