//! A graph straight from the driver. Whoever launches it keeps its memory until that has ended.

use cudarc::driver::result;
use cudarc::driver::sys::{CUgraphExec, CUgraphInstantiate_flags, CUstream, CUstreamCaptureMode};

use crate::Result;
use crate::gpu::bare::{Bare, Handle};

pub(super) struct RawGraph(CUgraphExec);

impl RawGraph {
    /// Captures what `body` queues on `stream`.
    pub(super) fn capture(stream: Handle, body: impl FnOnce() -> Result) -> Result<Self> {
        let stream = stream.0 as CUstream;
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the stream is live. An executable graph does not need the one it was made from.
        unsafe {
            result::stream::begin_capture(stream, mode)?;
            let queued = body();
            let graph = result::stream::end_capture(stream)?;
            let ready = result::graph::instantiate(graph, CUgraphInstantiate_flags(0)).map(Self);
            result::graph::destroy(graph)?;
            queued.and(Ok(ready?))
        }
    }

    /// Queues its work.
    ///
    /// # Safety
    ///
    /// All the memory that it uses lasts until that work has ended.
    #[inline]
    pub(super) unsafe fn launch(&self, bare: &Bare, stream: Handle) -> bool {
        // SAFETY: the graph is live, and the caller's promise.
        unsafe { (bare.launch_graph)(self.0, stream) == 0 }
    }
}

impl Drop for RawGraph {
    fn drop(&mut self) {
        // SAFETY: it is destroyed once, and the driver lets pending launches end first.
        let _ = unsafe { result::graph::exec_destroy(self.0) };
    }
}
