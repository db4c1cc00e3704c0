//! A graph's work, and queueing it again.
//!
//! A device with native graphs has it all in the driver's graph, whose host nodes call back here.
//! For any other, the nodes are compiled to [`Steps`], which ordinary calls replay. Nothing here
//! knows about data: the caller orders a replay as a whole.

mod steps;
mod work;

use std::sync::Arc;

use device_sync_core::extension::graph::{self, DriverGraph, Replay};
use device_sync_core::{Result, Stream};
use steps::Steps;
pub(crate) use work::{Command, HostNode, Node, Timestamp, Work, copy_on_host};

use crate::order::Site;

pub(crate) struct Program {
    /// It comes first, so that the driver's graph is destroyed before what that points to.
    body: Body,
    /// Its host nodes and timestamps, with those of the graphs inside it, once for each time that a
    /// replay reaches them.
    host_nodes: Vec<Arc<HostNode>>,
    timestamps: Vec<Arc<Timestamp>>,
    _nested: Vec<Arc<Program>>,
    /// 1, and one more for each level of graphs inside it.
    pub(crate) depth: usize,
}

enum Body {
    Native(DriverGraph),
    Recorded(Steps),
}

/// How far a replay got with queueing.
#[derive(Default)]
pub(crate) struct Queued {
    pub(crate) has_work: bool,
    /// Side streams that have work, and that a failed call has kept from being joined back.
    pub(crate) unjoined: Vec<Stream>,
}

impl Program {
    /// `streams` are those that the nodes were captured on.
    pub(crate) fn new(
        native: Option<DriverGraph>,
        nodes: &[Node],
        streams: &[Stream],
    ) -> Result<Self> {
        let (mut host_nodes, mut timestamps, mut nested) = (Vec::new(), Vec::new(), Vec::new());
        for node in nodes {
            match &node.work {
                Work::Host(node) => host_nodes.push(Arc::clone(node)),
                Work::Timestamp(timestamp) => timestamps.push(Arc::clone(timestamp)),
                Work::Graph(inner) => {
                    host_nodes.extend_from_slice(&inner.host_nodes);
                    timestamps.extend_from_slice(&inner.timestamps);
                    nested.push(Arc::clone(inner));
                }
                Work::Native | Work::Command(_) | Work::Wait(_) => {}
            }
        }
        let body = match native {
            Some(graph) => Body::Native(graph),
            None => Body::Recorded(Steps::compile(nodes, streams)?),
        };
        let depth = 1 + nested.iter().map(|it| it.depth).max().unwrap_or(0);
        Ok(Self { body, host_nodes, timestamps, _nested: nested, depth })
    }

    /// Queues a replay on `stream`.
    ///
    /// # Safety
    ///
    /// The replay is a use of all the data that its nodes touch, and a write of this program. Both
    /// stay alive until it has ended.
    #[track_caller]
    pub(crate) unsafe fn replay(&self, stream: &Stream, queued: &mut Queued) -> Result<()> {
        let site = std::panic::Location::caller();
        // SAFETY: the caller's promise.
        let mut queue =
            |replay: Option<&Arc<Replay>>| unsafe { self.queue(stream, replay, site, queued) };
        match self.host_nodes.is_empty() {
            true => queue(None),
            false => graph::replay_host_nodes(stream, |replay| queue(Some(replay))),
        }
    }

    /// # Safety
    ///
    /// As for `replay`. There is a `replay` if there are host nodes.
    unsafe fn queue(
        &self,
        stream: &Stream,
        replay: Option<&Arc<Replay>>,
        site: Site,
        queued: &mut Queued,
    ) -> Result<()> {
        let graph = match &self.body {
            Body::Native(graph) => graph,
            // SAFETY: the caller's promise.
            Body::Recorded(steps) => return unsafe { steps.queue(stream, replay, site, queued) },
        };
        if let Some(replay) = replay {
            self.host_nodes.iter().for_each(|node| node.expect_call(replay));
        }
        // SAFETY: the caller's promise.
        unsafe { graph.launch(stream) }
            .inspect_err(|_| self.host_nodes.iter().for_each(|node| node.cancel_call()))?;
        self.timestamps.iter().for_each(|it| it.note_recorded());
        queued.has_work = true;
        Ok(())
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // On a healthy device, a call that is still expected is that of another graph with the node.
        if matches!(&self.body, Body::Native(graph) if graph.has_faulted()) {
            self.host_nodes.iter().for_each(HostNode::outlive_missing_calls);
        }
    }
}
