//! The model's native graphs, and their launches.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use device_sync::backend::NativeGraph;
use parking_lot::Mutex;

use super::capture::{Action, Node};
use super::engine::{Engine, HostCall, Operation, Point, State};
use super::event::{EventRecord, Record};
use super::panic_if_planned;
use crate::ledger::violation;

/// What core owns. Its drop destroys the graph.
struct ModelGraph {
    engine: Arc<Engine>,
    body: Arc<GraphBody>,
}

/// The part of a graph that those which nest it share.
pub(super) struct GraphBody {
    pub(super) nodes: Vec<Node>,
    /// The end of each launch that has included it.
    launches: Mutex<Vec<Point>>,
    is_destroyed: AtomicBool,
}

/// One operation of a launch, and the event that it records, if it does.
type Step = (Operation, Option<Arc<EventRecord>>);

pub(super) fn new(engine: &Arc<Engine>, state: &mut State, nodes: Vec<Node>) -> NativeGraph {
    state.live_graphs += 1;
    let body = GraphBody { nodes, launches: Mutex::default(), is_destroyed: false.into() };
    Box::new(ModelGraph { engine: Arc::clone(engine), body: Arc::new(body) })
}

pub(super) fn body_of(graph: &NativeGraph) -> &Arc<GraphBody> {
    let graph = graph.downcast_ref::<ModelGraph>();
    &graph.unwrap_or_else(|| violation("the model was given another backend's graph")).body
}

impl GraphBody {
    pub(super) fn launch(&self, state: &mut State, queue: usize) {
        state.captures.forbid(queue, "a graph's launch");
        let mut included = Vec::new();
        for (operation, event) in self.steps(&mut included) {
            state.push(queue, operation);
            if let Some(event) = event {
                *event.lock() = Record::Queued { point: state.tail(queue), polls: 0 };
            }
        }
        state.push(queue, Operation::Record);
        included.iter().for_each(|body| body.launches.lock().push(state.tail(queue)));
    }

    /// Each node must come after every earlier one that it conflicts with. This waits for a launch,
    /// because core may end a capture that has gone wrong, and discard its graph.
    fn check_edges(&self) {
        for (index, node) in self.nodes.iter().enumerate() {
            let mut unordered = (0..index).filter(|earlier| !node.after.contains(earlier));
            if unordered.any(|earlier| self.nodes[earlier].action.conflicts_with(&node.action)) {
                violation("a graph lacks an edge between two nodes that conflict");
            }
        }
    }

    /// The operations of one launch. They take their turns in the order of the capture, but run in
    /// the order that is furthest from it, so that a missing edge shows.
    fn steps<'a>(&'a self, included: &mut Vec<&'a Self>) -> Vec<Step> {
        if self.is_destroyed.load(SeqCst) {
            violation("a graph was destroyed before one that nests it was launched");
        }
        self.check_edges();
        included.push(self);
        let steps = |node: &'a Node| match &node.action {
            Action::Kernel(buffer) => vec![(Operation::Kernel(buffer.clone()), None)],
            Action::Memory(work) => vec![(Operation::Memory(work.queue()), None)],
            Action::Host(node) => vec![(Operation::Host(Some(HostCall::Node(*node))), None)],
            Action::Record(event) => match event.upgrade() {
                Some(event) => vec![(Operation::Record, Some(event))],
                None => violation("a graph recorded an event that had been destroyed"),
            },
            Action::Graph(body) => body.steps(included),
        };
        let mut waiting: Vec<_> = self.nodes.iter().map(steps).enumerate().collect();
        let mut ordered = Vec::new();
        while let Some(ready) = waiting.iter().rposition(|&(node, _)| {
            waiting.iter().all(|(other, _)| !self.nodes[node].after.contains(other))
        }) {
            ordered.extend(waiting.remove(ready).1);
        }
        ordered
    }
}

impl Drop for ModelGraph {
    fn drop(&mut self) {
        let mut state = self.engine.lock();
        if !self.body.launches.lock().iter().all(|&end| state.is_reached(end)) {
            violation("a graph was destroyed while a launch of it was pending");
        }
        self.body.is_destroyed.store(true, SeqCst);
        state.live_graphs -= 1;
        drop(state);
        panic_if_planned();
    }
}
