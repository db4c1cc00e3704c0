//! The model's captures. A call that would ruin a capture on a GPU fails the process.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use device_sync::{Error, Result};

use super::engine::HostNode;
use super::event::EventRecord;
use super::graph::GraphBody;
use crate::Buffer;
use crate::ledger::violation;
use crate::memory::{CapturedWork, Footprint};

/// What a node does in each launch.
pub(super) enum Action {
    Kernel(Buffer),
    Memory(CapturedWork),
    Host(HostNode),
    Record(Weak<EventRecord>),
    Graph(Arc<GraphBody>),
}

pub(super) struct Node {
    pub(super) action: Action,
    /// Every node that ends before this one starts, by its index. All of them were captured earlier.
    pub(super) after: BTreeSet<usize>,
}

/// The place of a stream or an event in a capture.
#[derive(Clone, Debug)]
pub(super) struct Frontier {
    capture: u64,
    /// Every node that it comes after.
    after: BTreeSet<usize>,
}

struct Capture {
    /// The queue that it began on.
    origin: usize,
    nodes: Vec<Node>,
}

#[derive(Default)]
pub(super) struct Captures {
    open: BTreeMap<u64, Capture>,
    /// The queues that are being captured.
    joined: BTreeMap<usize, Frontier>,
    begun: u64,
}

impl Action {
    /// What it is known to touch. A host node's memory is not known.
    fn footprints(&self) -> Vec<&Footprint> {
        match self {
            Self::Memory(work) => vec![work.footprint()],
            Self::Graph(body) => body.nodes.iter().flat_map(|it| it.action.footprints()).collect(),
            Self::Kernel(_) | Self::Host(_) | Self::Record(_) => Vec::new(),
        }
    }

    pub(super) fn conflicts_with(&self, other: &Self) -> bool {
        let others = other.footprints();
        self.footprints().iter().any(|it| others.iter().any(|other| it.conflicts_with(other)))
    }
}

impl Captures {
    pub(super) fn frontier(&self, queue: usize) -> Option<&Frontier> {
        self.joined.get(&queue)
    }

    /// Fails the process if the queue is being captured.
    pub(super) fn forbid(&self, queue: usize, what: &str) {
        if self.joined.contains_key(&queue) {
            violation(format_args!("{what} ruined a capture"));
        }
    }

    /// The error for a question about a captured record. While its capture goes on, that is fatal.
    pub(super) fn refuse_question(&self, record: &Frontier) -> Error {
        if self.open.contains_key(&record.capture) {
            violation("a question about a captured event ruined a capture");
        }
        Error::driver("the model", 1, "the event was recorded in a capture that has ended")
    }

    pub(super) fn begin(&mut self, queue: usize) {
        self.forbid(queue, "a second capture of a stream");
        self.begun += 1;
        self.open.insert(self.begun, Capture { origin: queue, nodes: Vec::new() });
        self.joined.insert(queue, Frontier { capture: self.begun, after: BTreeSet::new() });
    }

    pub(super) fn add(&mut self, queue: usize, action: Action) {
        let Some(Frontier { capture, after }) = self.joined.get_mut(&queue) else {
            violation("a node was added to a stream that is not being captured");
        };
        let nodes =
            &mut self.open.get_mut(capture).expect("a joined queue's capture is open").nodes;
        nodes.push(Node { action, after: after.clone() });
        after.insert(nodes.len() - 1);
    }

    /// Makes the queue wait for a captured record, which joins it to that capture.
    pub(super) fn wait(&mut self, queue: usize, record: &Frontier) -> Result<()> {
        if !self.open.contains_key(&record.capture) {
            self.forbid(queue, "a wait for an event of an earlier capture");
            return Err(self.refuse_question(record));
        }
        let frontier = self.joined.entry(queue).or_insert_with(|| record.clone());
        if frontier.capture != record.capture {
            violation("a wait merged two captures");
        }
        frontier.after.extend(&record.after);
        Ok(())
    }

    /// Ends the capture, whatever the outcome.
    pub(super) fn end(&mut self, queue: usize) -> Result<Vec<Node>> {
        let ended = self.open.extract_if(.., |_, capture| capture.origin == queue).next();
        let Some((id, Capture { nodes, .. })) = ended else {
            violation("a capture was ended on a stream that it did not begin on");
        };
        let is_joined_back = self.joined[&queue].after.len() == nodes.len();
        self.joined.retain(|_, frontier| frontier.capture != id);
        let unjoined = || Error::driver("the model", 904, "a stream was not joined back");
        is_joined_back.then_some(nodes).ok_or_else(unjoined)
    }
}
