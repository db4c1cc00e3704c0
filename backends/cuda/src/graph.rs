//! Native graphs.
//!
//! A launch cannot be captured, so a nested graph is added to the capture's graph by hand. Host
//! functions and timed records take the same route, which is the only one that HIP has for them.

use std::ffi::c_uint;
use std::ptr;

use cudarc::driver::sys::{CUgraph, CUgraphExec, CUgraphNode};
use device_sync_core::Result;
use device_sync_driver_api::{HostNodeParams, call, has_all};

use crate::abi::Code;
use crate::capture::RELAXED;
use crate::driver::Driver;
use crate::event::CudaEvent;
use crate::stream::CudaStream;

/// `CU_STREAM_CAPTURE_STATUS_ACTIVE`.
const ACTIVE: c_uint = 1;
/// `CU_STREAM_SET_CAPTURE_DEPENDENCIES`.
const REPLACE: c_uint = 1;
/// `CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH`. Without it, a graph in which another library
/// allocates memory and does not free it can be launched only once.
const AUTO_FREE: u64 = 1;
const ILLEGAL_STATE: Code = 401;
const CAPTURE_INVALIDATED: Code = 901;

/// A captured graph.
pub(crate) struct CudaGraph {
    driver: &'static Driver,
    /// The nodes, which a graph that nests this one copies.
    graph: CUgraph,
    /// What is launched. It is null only if instantiating failed.
    exec: CUgraphExec,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for CudaGraph {}
// SAFETY: every call on a shared graph is unsafe, and core makes them one at a time.
unsafe impl Sync for CudaGraph {}

impl Driver {
    /// A driver that lacks one of the calls has no graphs to offer. All have them from CUDA 11.4.
    pub(crate) fn has_graphs(&self) -> bool {
        has_all!(
            self.table,
            cuGraphAddChildGraphNode,
            cuGraphAddEventRecordNode,
            cuGraphAddHostNode,
            cuGraphDestroy,
            cuGraphExecDestroy,
            cuGraphInstantiateWithFlags,
            cuGraphLaunch,
            cuStreamBeginCapture_v2,
            cuStreamEndCapture,
            cuStreamGetCaptureInfo_v2,
            cuStreamUpdateCaptureDependencies
        )
    }
}

impl CudaStream {
    /// # Safety
    ///
    /// As for the backend's `begin_capture`.
    pub(crate) unsafe fn begin_capture(&self) -> Result<()> {
        // SAFETY: the stream is live.
        unsafe { call!(self.gpu.driver, cuStreamBeginCapture_v2(self.raw, RELAXED) for graphs) }
    }

    /// # Safety
    ///
    /// As for the backend's `end_capture`.
    pub(crate) unsafe fn end_capture(&self) -> Result<CudaGraph> {
        let (driver, mut graph, mut exec) = (self.gpu.driver, ptr::null_mut(), ptr::null_mut());
        // Instantiating ruins another thread's capture unless this thread is in relaxed mode.
        // SAFETY: the stream is live, and both handles are valid to write.
        driver.relaxed(|| unsafe {
            call!(driver, cuStreamEndCapture(self.raw, &mut graph) for graphs)?;
            let mut made = CudaGraph { driver, graph, exec };
            call!(driver, cuGraphInstantiateWithFlags(&mut exec, graph, AUTO_FREE) for graphs)?;
            made.exec = exec;
            Ok(made)
        })
    }

    /// # Safety
    ///
    /// As for the backend's `capture_host_fn`.
    pub(crate) unsafe fn capture_host_fn(&self, host: &HostNodeParams) -> Result<()> {
        let driver = self.gpu.driver;
        // SAFETY: the caller's promise, and the driver copies `host`.
        self.append(|node, graph, after, count| unsafe {
            call!(driver, cuGraphAddHostNode(node, graph, after, count, host) for graphs)
        })
    }

    /// # Safety
    ///
    /// As for the backend's `capture_record`.
    pub(crate) unsafe fn capture_record(&self, event: &CudaEvent) -> Result<()> {
        let driver = self.gpu.driver;
        // SAFETY: the caller's promise.
        self.append(|node, graph, after, count| unsafe {
            call!(driver, cuGraphAddEventRecordNode(node, graph, after, count, event.raw) for graphs)
        })
    }

    /// The driver refuses a graph that allocates or frees memory, and the capture goes on.
    ///
    /// # Safety
    ///
    /// As for the backend's `capture_graph`.
    pub(crate) unsafe fn capture_graph(&self, inner: &CudaGraph) -> Result<()> {
        let driver = self.gpu.driver;
        // SAFETY: the caller's promise.
        self.append(|node, graph, after, count| unsafe {
            call!(driver, cuGraphAddChildGraphNode(node, graph, after, count, inner.graph) for graphs)
        })
    }

    /// # Safety
    ///
    /// As for the backend's `launch_graph`.
    #[inline(always)]
    pub(crate) unsafe fn launch_graph(&self, graph: &CudaGraph) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(graph.driver, cuGraphLaunch(graph.exec, self.raw) for graphs) }
    }

    /// Has `add` make a node that follows the stream's captured work, and puts the stream's later
    /// work after that node. `add` gets the first four arguments of every `cuGraphAdd...Node`.
    fn append(
        &self,
        add: impl FnOnce(&mut CUgraphNode, CUgraph, *const CUgraphNode, usize) -> Result<()>,
    ) -> Result<()> {
        let (driver, stream, mut node) = (self.gpu.driver, self.raw, ptr::null_mut());
        let (mut status, mut graph, mut after, mut count) = (0, ptr::null_mut(), ptr::null(), 0);
        // SAFETY: the stream is live, and each pointer is valid to write. The driver keeps `after`
        // valid until the next call on the stream.
        driver.relaxed(|| unsafe {
            call!(driver, cuStreamGetCaptureInfo_v2(stream, &mut status, &mut 0, &mut graph, &mut after, &mut count) for graphs)?;
            if status != ACTIVE {
                let code = if status == 0 { ILLEGAL_STATE } else { CAPTURE_INVALIDATED };
                return Err(driver.error("adding a node to a capture", code));
            }
            add(&mut node, graph, after, count)?;
            call!(driver, cuStreamUpdateCaptureDependencies(stream, &mut node, 1, REPLACE) for graphs)
        })
    }
}

/// Neither call needs a context, but destroying ruins another thread's capture unless this thread
/// is in relaxed mode.
impl Drop for CudaGraph {
    fn drop(&mut self) {
        // SAFETY: both handles are ours, and not used again.
        self.driver.relaxed(|| unsafe {
            if !self.exec.is_null() {
                let _ = call!(self.driver, cuGraphExecDestroy(self.exec) for graphs);
            }
            let _ = call!(self.driver, cuGraphDestroy(self.graph) for graphs);
        });
    }
}
