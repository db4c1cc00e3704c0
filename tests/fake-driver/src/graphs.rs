//! Graphs, and launching them.
//!
//! A graph is a list of nodes, each of which follows only earlier ones. A nested graph is copied in
//! between two empty nodes. Instantiating deals the nodes out to queues that no stream names, so
//! that a node waits only for its ancestors, and a launch queues them there as ordinary work.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use crate::capture::UNSUPPORTED;
use crate::devices::put;
use crate::engine::{
    Code, Driver, HostFn, INVALID_HANDLE, INVALID_VALUE, NOT_SUPPORTED, Point, Queue, Status, Work,
    call,
};

const AUTO_FREE: u64 = 1;
/// A node's handle is its graph's handle, shifted by this many bits, plus its index.
const INDEX_BITS: u32 = 24;

#[derive(Clone)]
pub(crate) enum Action {
    Work(Work),
    /// Records the event with this handle and serial.
    Record(usize, usize),
    /// Waits for the record that is the event's newest at the launch.
    Wait(usize),
    /// Stands for an allocation that the graph does not free.
    Allocate(#[expect(dead_code, reason = "held for its memory")] Arc<[AtomicU64]>),
}

#[derive(Clone)]
struct Node {
    /// The indices of the nodes that it follows.
    after: Vec<usize>,
    action: Action,
}

#[derive(Clone)]
pub(crate) struct Graph {
    first_handle: usize,
    nodes: Vec<Node>,
}

struct Exec {
    graph: Graph,
    /// The queue of each node.
    queues: Vec<usize>,
    auto_free: bool,
    /// The end of the latest launch, which the next launch waits for.
    last_launch: Option<Point>,
}

/// The handles of graphs are never used again, so that any use of a destroyed one is seen.
#[derive(Default)]
pub(crate) struct Graphs {
    pub(crate) captured: BTreeMap<usize, Graph>,
    execs: BTreeMap<usize, Exec>,
    /// The queues of destroyed execs. Each is used again once it is idle.
    spare_queues: Vec<usize>,
}

#[repr(C)]
pub(crate) struct HostNodeParams(HostFn, *mut c_void);

impl Graphs {
    /// How many handles are live. A graph and its exec count as two.
    pub(crate) fn live(&self) -> usize {
        self.captured.len() + self.execs.len()
    }
}

impl Graph {
    pub(crate) fn new(handle: usize) -> Self {
        Self { first_handle: handle << INDEX_BITS, nodes: Vec::new() }
    }

    /// Adds a node that follows the nodes with these handles, and gives its handle.
    pub(crate) fn add(&mut self, mut after: Vec<usize>, action: Action) -> usize {
        after.iter_mut().for_each(|node| *node -= self.first_handle);
        self.nodes.push(Node { after, action });
        self.handles().end - 1
    }

    fn handles(&self) -> std::ops::Range<usize> {
        self.first_handle..self.first_handle + self.nodes.len()
    }

    /// Reads a list of handles, which must all be this graph's.
    ///
    /// # Safety
    ///
    /// `nodes` points to `count` handles.
    pub(crate) unsafe fn own_nodes(&self, nodes: *const usize, count: usize) -> Status<Vec<usize>> {
        // SAFETY: the caller's promise.
        let handles = (0..count).map(|index| unsafe { *nodes.add(index) });
        handles.map(|it| self.handles().contains(&it).then_some(it).ok_or(INVALID_HANDLE)).collect()
    }

    /// The handles of the nodes that no node follows.
    fn leaves(&self) -> Vec<usize> {
        let mut followed = vec![false; self.nodes.len()];
        self.nodes.iter().flat_map(|node| &node.after).for_each(|&index| followed[index] = true);
        self.handles().filter(|handle| !followed[handle - self.first_handle]).collect()
    }

    /// Whether every node is one of these, or comes before one.
    pub(crate) fn ends_in(&self, handles: &[usize]) -> bool {
        self.leaves().iter().all(|leaf| handles.contains(leaf))
    }

    fn allocates(&self) -> bool {
        self.nodes.iter().any(|node| matches!(node.action, Action::Allocate(_)))
    }

    fn nest(&mut self, after: Vec<usize>, inner: &Self) -> usize {
        let start = self.add(after, Action::Work(Work::Nothing));
        for node in &inner.nodes {
            let after = node.after.iter().map(|index| start + 1 + index).chain([start]);
            self.add(after.collect(), node.action.clone());
        }
        let leaves = inner.leaves().into_iter().map(|leaf| start + 1 + leaf - inner.first_handle);
        self.add(leaves.chain([start]).collect(), Action::Work(Work::Nothing))
    }

    /// Gives each node a branch on which every earlier node is its ancestor.
    fn branches(&self) -> Vec<usize> {
        // `lengths` counts each branch's nodes, and `seen` those that each node is or comes after.
        let (mut lengths, mut seen) = (Vec::<usize>::new(), Vec::<Vec<usize>>::new());
        let place = |node: &Node| {
            let mut clock = vec![0; lengths.len()];
            for &earlier in &node.after {
                clock.iter_mut().zip(&seen[earlier]).for_each(|(own, &it)| *own = it.max(*own));
            }
            let free = clock.iter().zip(&lengths).position(|(seen, length)| seen == length);
            let branch = free.unwrap_or_else(|| {
                lengths.push(0);
                clock.push(0);
                lengths.len() - 1
            });
            lengths[branch] += 1;
            clock[branch] += 1;
            seen.push(clock);
            branch
        };
        self.nodes.iter().map(place).collect()
    }
}

impl Driver {
    fn graph(&self, handle: usize) -> Status<&Graph> {
        self.graphs.captured.get(&handle).ok_or(INVALID_HANDLE)
    }

    pub(crate) fn create_graph(&mut self) -> usize {
        let handle = self.serial();
        self.graphs.captured.insert(handle, Graph::new(handle));
        handle
    }

    pub(crate) fn add_wait_node(&mut self, graph: usize, event: usize) -> Status<usize> {
        self.events.get(&event).ok_or(INVALID_HANDLE)?;
        let graph = self.graphs.captured.get_mut(&graph).ok_or(INVALID_HANDLE)?;
        Ok(graph.add(Vec::new(), Action::Wait(event)))
    }

    fn branch_queue(&mut self, context: usize) -> usize {
        let is_free = |&queue: &usize| {
            self.queues[queue].context == context && self.queues[queue].operations.is_empty()
        };
        if let Some(index) = self.graphs.spare_queues.iter().position(is_free) {
            return self.graphs.spare_queues.swap_remove(index);
        }
        self.queues.push(Queue { context, ..Queue::default() });
        self.queues.len() - 1
    }

    /// Queues every node after `start`, and gives the points that end the launch.
    fn queue_nodes(&mut self, exec: &Exec, start: Point) -> Vec<Point> {
        let (mut points, mut ends) = (Vec::with_capacity(exec.queues.len()), BTreeMap::new());
        for (node, &queue) in exec.graph.nodes.iter().zip(&exec.queues) {
            let mut after: Vec<_> =
                node.after.iter().map(|&it| points[it]).chain([start]).collect();
            let work = match &node.action {
                Action::Work(work) => work.clone(),
                Action::Record(event, _) => self.record_next(*event, queue),
                Action::Wait(event) => {
                    after.extend(self.events[event].record);
                    Work::Nothing
                }
                Action::Allocate(_) => Work::Nothing,
            };
            let point = self.push(queue, &after, work);
            points.push(point);
            ends.insert(queue, point);
        }
        ends.into_values().collect()
    }
}

/// Adds a node to the graph of a capture, which is the only kind that can be changed here.
///
/// # Safety
///
/// `after` points to `count` handles.
unsafe fn add_node(
    driver: &mut Driver,
    graph: usize,
    after: *const usize,
    count: usize,
    add: impl FnOnce(&mut Graph, Vec<usize>) -> usize,
) -> Status<usize> {
    let graph = &mut driver.captures.get_mut(&graph).ok_or(INVALID_HANDLE)?.graph;
    // SAFETY: the caller's promise.
    let after = unsafe { graph.own_nodes(after, count) }?;
    Ok(add(graph, after))
}

#[unsafe(no_mangle)]
pub(crate) unsafe extern "C" fn cuGraphAddEmptyNode(
    out: &mut usize,
    graph: usize,
    after: *const usize,
    count: usize,
) -> Code {
    call("cuGraphAddEmptyNode", |driver| {
        let add = |graph: &mut Graph, after| graph.add(after, Action::Work(Work::Nothing));
        // SAFETY: the caller passes that many nodes.
        put(out, unsafe { add_node(driver, graph, after, count, add) }?)
    })
}

#[unsafe(no_mangle)]
pub(crate) unsafe extern "C" fn cuGraphAddHostNode(
    out: &mut usize,
    graph: usize,
    after: *const usize,
    count: usize,
    host: &HostNodeParams,
) -> Code {
    call("cuGraphAddHostNode", |driver| {
        let action = Action::Work(Work::Host(host.0, host.1 as usize));
        // SAFETY: the caller passes that many nodes.
        put(out, unsafe {
            add_node(driver, graph, after, count, |it, after| it.add(after, action))
        }?)
    })
}

#[unsafe(no_mangle)]
pub(crate) unsafe extern "C" fn cuGraphAddEventRecordNode(
    out: &mut usize,
    graph: usize,
    after: *const usize,
    count: usize,
    event: usize,
) -> Code {
    call("cuGraphAddEventRecordNode", |driver| {
        let action = Action::Record(event, driver.events.get(&event).ok_or(INVALID_HANDLE)?.serial);
        // SAFETY: the caller passes that many nodes.
        put(out, unsafe {
            add_node(driver, graph, after, count, |it, after| it.add(after, action))
        }?)
    })
}

#[unsafe(no_mangle)]
pub(crate) unsafe extern "C" fn cuGraphAddChildGraphNode(
    out: &mut usize,
    graph: usize,
    after: *const usize,
    count: usize,
    inner: usize,
) -> Code {
    call("cuGraphAddChildGraphNode", |driver| {
        let inner = driver.graph(inner)?.clone();
        if inner.allocates() {
            return Err(NOT_SUPPORTED);
        }
        // SAFETY: the caller passes that many nodes.
        put(out, unsafe {
            add_node(driver, graph, after, count, |it, after| it.nest(after, &inner))
        }?)
    })
}

/// Whether a live graph is empty or allocates, which AMD's runtime does not check before nesting it.
pub(crate) fn is_unfit_for_amd(driver: &Driver, graph: usize) -> bool {
    driver.graph(graph).is_ok_and(|graph| graph.nodes.is_empty() || graph.allocates())
}

#[unsafe(no_mangle)]
pub(crate) unsafe extern "C" fn cuGraphGetNodes(
    graph: usize,
    nodes: *mut usize,
    count: &mut usize,
) -> Code {
    call("cuGraphGetNodes", |driver| {
        let handles = driver.graph(graph)?.handles();
        if nodes.is_null() {
            return put(count, handles.len());
        }
        *count = handles.len().min(*count);
        // SAFETY: the caller has room for that many nodes.
        (0..*count).zip(handles).for_each(|(index, handle)| unsafe { *nodes.add(index) = handle });
        Ok(())
    })
}

/// Copies and fills pass for kernels.
#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuGraphNodeGetType(node: usize, out: &mut u32) -> Code {
    call("cuGraphNodeGetType", |driver| {
        let graph = driver.graph(node >> INDEX_BITS)?;
        let kind = match graph.nodes.get(node - graph.first_handle).ok_or(INVALID_HANDLE)?.action {
            Action::Work(Work::Host(..)) => 3,
            Action::Work(Work::Nothing) => 5,
            Action::Work(_) => 0,
            Action::Wait(_) => 6,
            Action::Record(..) => 7,
            Action::Allocate(_) => 10,
        };
        put(out, kind)
    })
}

/// The devices have no memory pools, so this works only in a capture, where it adds a node.
#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuMemAllocAsync(out: &mut usize, bytes: usize, stream: usize) -> Code {
    call("cuMemAllocAsync", |driver| {
        let queue = driver.queue(stream)?;
        let capture = driver.capture_for_work(queue)?.ok_or(NOT_SUPPORTED)?;
        let memory: Arc<[_]> = (0..bytes.div_ceil(8)).map(|_| AtomicU64::new(u64::MAX)).collect();
        *out = memory.as_ptr() as usize;
        capture.append(queue, Action::Allocate(memory));
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuGraphInstantiateWithFlags(
    out: &mut usize,
    graph: usize,
    flags: u64,
) -> Code {
    call("cuGraphInstantiateWithFlags", |driver| {
        driver.may_ask()?;
        let (context, graph) = (driver.current()?, driver.graph(graph)?.clone());
        let mut own = BTreeMap::new();
        let queue_of = |branch| *own.entry(branch).or_insert_with(|| driver.branch_queue(context));
        let queues = graph.branches().into_iter().map(queue_of).collect();
        let exec = Exec { graph, queues, auto_free: flags & AUTO_FREE != 0, last_launch: None };
        let handle = driver.serial();
        driver.graphs.execs.insert(handle, exec);
        put(out, handle)
    })
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuGraphLaunch(handle: usize, stream: usize) -> Code {
    call("cuGraphLaunch", |driver| {
        let queue = driver.queue(stream)?;
        if let Some(capture) = driver.capture_for_work(queue)? {
            return capture.ruin(UNSUPPORTED);
        }
        let exec = driver.graphs.execs.get(&handle).ok_or(INVALID_HANDLE)?;
        let lacks_event = |node: &Node| match node.action {
            Action::Record(event, serial) => {
                driver.events.get(&event).is_none_or(|event| event.serial != serial)
            }
            Action::Wait(event) => !driver.events.contains_key(&event),
            _ => false,
        };
        if exec.graph.nodes.iter().any(lacks_event) {
            return Err(INVALID_HANDLE);
        }
        if exec.last_launch.is_some() && !exec.auto_free && exec.graph.allocates() {
            return Err(INVALID_VALUE);
        }
        let mut exec = driver.graphs.execs.remove(&handle).ok_or(INVALID_HANDLE)?;
        let start = driver.push(queue, exec.last_launch.as_slice(), Work::Nothing);
        let ends = driver.queue_nodes(&exec, start);
        exec.last_launch = Some(driver.push(queue, &ends, Work::Nothing));
        driver.graphs.execs.insert(handle, exec);
        Ok(())
    })
}

/// A launch that is pending goes on.
#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuGraphExecDestroy(exec: usize) -> Code {
    call("cuGraphExecDestroy", |driver| {
        driver.may_ask()?;
        let mut queues = driver.graphs.execs.remove(&exec).ok_or(INVALID_HANDLE)?.queues;
        queues.sort_unstable();
        queues.dedup();
        driver.graphs.spare_queues.extend(queues);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn cuGraphDestroy(graph: usize) -> Code {
    call("cuGraphDestroy", |driver| {
        driver.graphs.captured.remove(&graph).map(drop).ok_or(INVALID_HANDLE)
    })
}
