//! Captures, and launches of the graphs that they make.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use device_sync_core::backend::NativeGraph;
use device_sync_core::{Error, Result};
use parking_lot::Mutex;

use super::event::{Newest, Record};
use super::fence::Fence;
use super::stream::{BrokenStream, DeviceState, Kind};
use crate::flaws::Flaw::*;
use crate::flaws::has;

/// What a node does in each launch.
pub(super) enum Action {
    Native(Arc<dyn Fn() + Send + Sync>),
    Host(HostNode),
    Record(Newest),
    Graph(Graph),
}

/// A host function, and the exposed address of its data.
#[derive(Clone, Copy)]
pub(super) struct HostNode(pub(super) unsafe extern "C" fn(*mut c_void), pub(super) usize);

impl HostNode {
    pub(super) fn call(self) {
        // SAFETY: the promise of `capture_host_fn`, which only a flaw breaks.
        unsafe { self.0(ptr::with_exposed_provenance_mut(self.1)) }
    }
}

struct Node {
    action: Action,
    /// The nodes that it waits for, by index. All of them were captured earlier.
    after: Vec<usize>,
}

#[derive(Clone)]
pub(super) struct Graph(Arc<(Vec<Node>, AtomicBool)>);

/// The place of a stream or an event in a capture.
#[derive(Clone)]
pub(super) struct Frontier {
    /// The nodes so far, or `None` once the capture has ended.
    capture: Arc<Mutex<Option<Vec<Node>>>>,
    after: Vec<usize>,
}

impl Frontier {
    pub(super) fn is_open(&self) -> bool {
        self.capture.lock().is_some()
    }
}

fn not_captured() -> Error {
    Error::driver("a capture", 401, "it has ended, or never began")
}

impl BrokenStream {
    pub(super) fn begin_capture(&self) -> Result<()> {
        self.check_live()?;
        let capture = Arc::new(Mutex::new(Some(Vec::new())));
        *self.queue.frontier.lock() = Some(Frontier { capture, after: Vec::new() });
        Ok(())
    }

    pub(super) fn end_capture(&self) -> Result<NativeGraph> {
        let frontier = self.queue.frontier.lock().take().ok_or_else(not_captured)?;
        let mut nodes = frontier.capture.lock().take().ok_or_else(not_captured)?;
        if has(SideStreamsStayCaptured) {
            *frontier.capture.lock() = Some(Vec::new());
        } else if has(GraphLosesItsLastNode) {
            nodes.pop();
        }
        self.device.health()?;
        Ok(Box::new(Graph(Arc::new((nodes, false.into())))))
    }

    pub(super) fn add_node(&self, action: Action) -> Result<()> {
        self.device.health()?;
        let mut frontier = self.queue.frontier.lock();
        let Frontier { capture, after } = frontier.as_mut().ok_or_else(not_captured)?;
        let mut nodes = capture.lock();
        let nodes = nodes.as_mut().ok_or_else(not_captured)?;
        let is_native = |action: &Action| matches!(action, Action::Native(_));
        let is_lost = |earlier: &Action| match (earlier, &action) {
            _ if has(GraphHasNoEdges) => true,
            (Action::Host(_), Action::Native(_)) => has(GraphLosesEdgesFromHostNodes),
            (Action::Native(_), Action::Host(_)) => has(GraphLosesEdgesToHostNodes),
            _ => is_native(earlier) && is_native(&action) && has(GraphLosesEdgesBetweenTransfers),
        };
        let mut edges = std::mem::replace(after, vec![nodes.len()]);
        edges.retain(|&earlier| !is_lost(&nodes[earlier].action));
        nodes.push(Node { action, after: edges });
        Ok(())
    }

    /// Waits for a captured record, which draws this stream into that capture.
    pub(super) fn join_capture(&self, record: &Frontier) -> Result<()> {
        if !record.is_open() {
            return Err(not_captured());
        }
        let mut frontier = match self.queue.capture() {
            None if has(WaitDoesNotJoinTheCapture) => return Ok(()),
            None => Frontier { after: Vec::new(), ..record.clone() },
            Some(frontier) => frontier,
        };
        if !has(GraphLosesEdgesBetweenStreams) {
            frontier.after.extend(&record.after);
            frontier.after.sort_unstable();
            frontier.after.dedup();
        }
        *self.queue.frontier.lock() = Some(frontier);
        Ok(())
    }

    pub(super) fn launch(&self, graph: &Graph) -> Result<()> {
        self.check_live()?;
        // A launch sets events, whose locks come before the stream's, so it is laid out first.
        let start = Fence::default();
        let end = graph.run(&self.device, vec![start.clone()]);
        self.submit(Kind::Graph, |after| {
            Fence::of_all(after).signals(&start);
            end
        });
        Ok(())
    }
}

impl Graph {
    pub(super) fn of(graph: &NativeGraph) -> &Self {
        graph.downcast_ref().expect("the graph is this backend's")
    }

    /// Runs every node once after `start`, and gives the fence of the whole.
    fn run(&self, device: &Arc<DeviceState>, start: Vec<Fence>) -> Fence {
        let (nodes, was_launched) = &*self.0;
        let is_first = !was_launched.swap(true, Ordering::Relaxed);
        let (start, mut ends) = (Fence::of_all(start), Vec::<Fence>::new());
        for node in nodes {
            let mut after = Vec::from_iter(node.after.iter().map(|&index| ends[index].clone()));
            after.push(start.clone());
            ends.push(node.action.run(device, after, is_first));
        }
        if has(LaunchEndsWithItsFirstNode) {
            ends.truncate(1);
        }
        ends.push(start);
        Fence::of_all(ends)
    }
}

impl Action {
    fn run(&self, device: &Arc<DeviceState>, after: Vec<Fence>, is_first: bool) -> Fence {
        let state = Arc::clone(device);
        match self {
            Self::Native(work) => {
                let work = Arc::clone(work);
                Fence::of_work(after, move || _ = state.runs_native_work().then(|| work()))
            }
            &Self::Host(node) => {
                let times = match () {
                    () if has(HostNodeIsSkipped) => 0,
                    () if has(HostNodeRunsInTheFirstLaunchOnly) => usize::from(is_first),
                    () if has(HostNodeRunsTwice) => 2,
                    () => 1,
                };
                let end = Fence::of_work(after.clone(), move || {
                    if !state.fault.is_signalled() || has(HostNodeRunsAfterAFault) {
                        (0..times).for_each(|_| node.call());
                    }
                });
                if has(HostNodeIsNotWaitedFor) { Fence::of_all(after) } else { end }
            }
            Self::Record(_) if has(RecordNodeIsSkipped) => Fence::of_all(after),
            Self::Record(_) if !is_first && has(RecordNodeKeepsItsFirstTime) => {
                Fence::of_all(after)
            }
            Self::Record(newest) => {
                let (record, end) = Record::after(after);
                *newest.lock() = record;
                end
            }
            Self::Graph(_) if has(InnerGraphIsSkipped) => Fence::of_all(after),
            Self::Graph(inner) if has(InnerGraphStartsAtOnce) => inner.run(device, Vec::new()),
            Self::Graph(inner) => inner.run(device, after),
        }
    }
}
