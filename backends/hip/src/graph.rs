//! Native graphs.
//!
//! Host functions, timed records and nested graphs are added to the capture's graph by hand, since
//! older runtimes have no call that captures them.

use std::ptr;

use device_sync_core::{Capabilities, Error, Result};
use device_sync_driver_api::{call, has_all};

use crate::abi::{self, CaptureMode, HostNodeParams, NodeType, RawExec, RawGraph, RawNode};
use crate::driver::Runtime;
use crate::event::HipEvent;
use crate::stream::HipStream;

/// `hipGraphNodeTypeMemAlloc` and `hipGraphNodeTypeMemFree`, which are newer than Debian's header.
const MEMORY_NODES: [u32; 2] = [10, 11];

/// A captured graph.
pub(crate) struct HipGraph {
    runtime: &'static Runtime,
    /// The nodes, which a graph that nests this one copies.
    graph: RawGraph,
    /// What is launched. It is null until the graph has been instantiated.
    exec: RawExec,
}

// SAFETY: the runtime takes its handles from any thread.
unsafe impl Send for HipGraph {}
// SAFETY: every call on a shared graph is unsafe, and core makes them one at a time.
unsafe impl Sync for HipGraph {}

impl Runtime {
    /// A runtime that lacks one of the calls, or is known to lose order, has no graphs to offer.
    pub(crate) fn has_graphs(&self) -> bool {
        let has_calls = has_all!(
            self.table,
            hipGraphAddChildGraphNode,
            hipGraphAddEmptyNode,
            hipGraphAddEventRecordNode,
            hipGraphAddHostNode,
            hipGraphDestroy,
            hipGraphExecDestroy,
            hipGraphGetNodes,
            hipGraphInstantiateWithFlags,
            hipGraphLaunch,
            hipGraphNodeGetType,
            hipStreamBeginCapture,
            hipStreamEndCapture,
            hipStreamGetCaptureInfo_v2,
            hipStreamUpdateCaptureDependencies
        );
        has_calls
            && self.has_calls_for().contains(Capabilities::CAPTURE)
            && !self.release().graphs_lose_order()
    }

    pub(crate) fn has_wait_nodes(&self) -> bool {
        has_all!(self.table, hipGraphAddEventWaitNode, hipGraphCreate)
    }
}

impl HipStream {
    /// # Safety
    ///
    /// As for the backend's `begin_capture`.
    pub(crate) unsafe fn begin_capture(&self) -> Result<()> {
        let mode = CaptureMode(abi::hipStreamCaptureModeRelaxed);
        // SAFETY: the stream is live.
        unsafe { call!(self.gpu.runtime, hipStreamBeginCapture(self.raw, mode) for graphs) }
    }

    /// # Safety
    ///
    /// As for the backend's `end_capture`.
    pub(crate) unsafe fn end_capture(&self) -> Result<HipGraph> {
        let (runtime, mut graph) = (self.gpu.runtime, RawGraph(ptr::null_mut()));
        runtime.relaxed(|| {
            // SAFETY: the stream is live, and `graph` is valid to write.
            unsafe { call!(runtime, hipStreamEndCapture(self.raw, &mut graph) for graphs) }
                // SAFETY: the caller's promise.
                .inspect_err(|error| _ = unsafe { self.leave_failed_capture(error) })?;
            HipGraph { runtime, graph, exec: RawExec(ptr::null_mut()) }.instantiate()
        })
    }

    /// When a capture ends ruined or unjoined, AMD's runtime leaves its streams in it, and crashes if
    /// it is ended again (ROCm/rocm-systems#6509). An empty capture that ends well lets them all go.
    ///
    /// # Safety
    ///
    /// As for the backend's `end_capture`.
    unsafe fn leave_failed_capture(&self, error: &Error) -> Result<()> {
        let (runtime, mut graph) = (self.gpu.runtime, RawGraph(ptr::null_mut()));
        let codes = [abi::hipErrorStreamCaptureInvalidated, abi::hipErrorStreamCaptureUnjoined];
        let has_ended =
            matches!(error, Error::Driver(it) if codes.map(i64::from).contains(&it.code));
        if !(has_ended && runtime.release().is_amd() && self.is_capturing()?) {
            return Ok(());
        }
        // SAFETY: the caller's promise, and `graph` is valid to write.
        unsafe {
            // A new capture can begin only over a ruined one, and this question ruins it.
            let _ = call!(runtime, hipStreamQuery(self.raw));
            self.begin_capture()?;
            // The stream still points to nodes of the old graph.
            let _ = runtime.set_tail(self.raw, &mut []);
            call!(runtime, hipStreamEndCapture(self.raw, &mut graph) for graphs)?;
            call!(runtime, hipGraphDestroy(graph) for graphs)
        }
    }

    /// Launches a graph whose one node waits for the event's newest record.
    pub(crate) fn wait_by_graph(&self, event: &HipEvent) -> Result<()> {
        let (runtime, null) = (self.gpu.runtime, ptr::null_mut());
        let (mut graph, mut node) = (RawGraph(null), RawNode(null));
        // SAFETY: live handles, and both new ones are valid to write. The launch reads the event
        // before it returns, and the runtime keeps a destroyed graph until its launch has ended.
        unsafe {
            call!(runtime, hipGraphCreate(&mut graph, 0) for graphs)?;
            let made = HipGraph { runtime, graph, exec: RawExec(null) };
            call!(runtime, hipGraphAddEventWaitNode(&mut node, graph, ptr::null(), 0, event.raw) for graphs)?;
            self.launch_graph(&made.instantiate()?)
        }
    }

    /// # Safety
    ///
    /// As for the backend's `capture_host_fn`.
    pub(crate) unsafe fn capture_host_fn(&self, host: &HostNodeParams) -> Result<()> {
        let runtime = self.gpu.runtime;
        // SAFETY: the caller's promise, and the runtime copies `host`.
        self.append(|node, graph, after, count| unsafe {
            call!(runtime, hipGraphAddHostNode(node, graph, after, count, host) for graphs)
        })
    }

    /// # Safety
    ///
    /// As for the backend's `capture_record`.
    pub(crate) unsafe fn capture_record(&self, event: &HipEvent) -> Result<()> {
        let runtime = self.gpu.runtime;
        // SAFETY: the caller's promise.
        self.append(|node, graph, after, count| unsafe {
            call!(runtime, hipGraphAddEventRecordNode(node, graph, after, count, event.raw) for graphs)
        })
    }

    /// AMD's runtime checks nothing about a nested graph. So an empty one, whose first node it may
    /// read, is left out, and one that allocates or frees memory is refused as CUDA refuses it.
    ///
    /// # Safety
    ///
    /// As for the backend's `capture_graph`.
    pub(crate) unsafe fn capture_graph(&self, inner: &HipGraph) -> Result<()> {
        let runtime = self.gpu.runtime;
        let types = runtime.relaxed(|| inner.node_types())?;
        if types.is_empty() {
            return Ok(());
        }
        if types.iter().any(|kind| MEMORY_NODES.contains(kind)) {
            let why = "a graph that allocates or frees memory cannot be nested";
            return Err(Error::driver(
                "hipGraphAddChildGraphNode",
                abi::hipErrorNotSupported.into(),
                why,
            ));
        }
        // SAFETY: the caller's promise.
        self.append(|node, graph, after, count| unsafe {
            call!(runtime, hipGraphAddChildGraphNode(node, graph, after, count, inner.graph) for graphs)
        })?;
        // A node on another branch does not wait for a nested graph (`Graph::RunOneNode`), but it
        // does wait for an empty node that follows that graph on its own branch.
        // SAFETY: `append` passes valid arguments.
        self.append(|node, graph, after, count| unsafe {
            call!(runtime, hipGraphAddEmptyNode(node, graph, after, count) for graphs)
        })
    }

    /// # Safety
    ///
    /// As for the backend's `launch_graph`.
    #[inline]
    pub(crate) unsafe fn launch_graph(&self, graph: &HipGraph) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(graph.runtime, hipGraphLaunch(graph.exec, self.raw) for graphs) }
    }

    /// Has `add` make a node that follows the stream's captured work, and puts the stream's later
    /// work after that node. `add` gets the first four arguments of every `hipGraphAdd...Node`.
    fn append(
        &self,
        add: impl FnOnce(&mut RawNode, RawGraph, *const RawNode, usize) -> Result<()>,
    ) -> Result<()> {
        let (runtime, stream, mut node) = (self.gpu.runtime, self.raw, RawNode(ptr::null_mut()));
        // SAFETY: the stream is live, and the new node is of its capture.
        runtime.relaxed(|| unsafe {
            let tail = runtime.tail(stream)?;
            let after = tail.nodes.first().map_or(ptr::null(), |_| tail.nodes.as_ptr());
            add(&mut node, tail.graph, after, tail.nodes.len())?;
            runtime.set_tail(stream, &mut [node])
        })
    }
}

impl HipGraph {
    fn instantiate(mut self) -> Result<Self> {
        // Without this flag, a graph in which another library allocates memory and does not free it
        // can be launched only once.
        let flags = abi::hipGraphInstantiateFlagAutoFreeOnLaunch.into();
        // A failure can leave any value in `exec`.
        let mut exec = RawExec(ptr::null_mut());
        // SAFETY: the graph is live, and `exec` is valid to write.
        unsafe {
            call!(self.runtime, hipGraphInstantiateWithFlags(&mut exec, self.graph, flags) for graphs)
        }?;
        self.exec = exec;
        Ok(self)
    }

    fn node_types(&self) -> Result<Vec<u32>> {
        let (runtime, mut count) = (self.runtime, 0);
        // SAFETY: the graph is live, and a null array asks only for the count.
        unsafe {
            call!(runtime, hipGraphGetNodes(self.graph, ptr::null_mut(), &mut count) for graphs)
        }?;
        if count == 0 {
            return Ok(Vec::new());
        }
        let mut nodes = vec![RawNode(ptr::null_mut()); count];
        // SAFETY: the array has room for `count` nodes.
        unsafe {
            call!(runtime, hipGraphGetNodes(self.graph, nodes.as_mut_ptr(), &mut count) for graphs)
        }?;
        let type_of = |node| {
            let mut kind = NodeType(0);
            // SAFETY: the node lives as long as its graph, and `kind` is valid to write.
            unsafe { call!(runtime, hipGraphNodeGetType(node, &mut kind) for graphs) }?;
            Ok(kind.0)
        };
        nodes.into_iter().map(type_of).collect()
    }
}

impl Drop for HipGraph {
    fn drop(&mut self) {
        // SAFETY: both handles are ours, and not used again.
        self.runtime.relaxed(|| unsafe {
            if !self.exec.0.is_null() {
                let _ = call!(self.runtime, hipGraphExecDestroy(self.exec) for graphs);
            }
            let _ = call!(self.runtime, hipGraphDestroy(self.graph) for graphs);
        });
    }
}
