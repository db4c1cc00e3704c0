//! A connection in cudarc at its best: tracking off, pinned memory, and everything made once.
//! It waits on a blocking thread, or with a future of cuda-async.

use std::sync::Arc;

use cudarc::driver::result::event;
use cudarc::driver::sys::{CUevent, CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{CudaContext, CudaFunction, CudaGraph, CudaSlice, CudaStream, PushKernelArg};
use tokio::task::spawn_blocking;

use super::request::{GRID, KERNELS, Outcome, Queueing, Request, WORDS};
use crate::Result;
use crate::gpu::bare::{Bare, Handle};
use crate::gpu::cuda_async::{AsyncStream, CudaAsync};
use crate::gpu::raw::PinnedMemory;

/// How a request uses its blocking thread.
#[derive(Clone, Copy)]
pub(super) struct Style {
    /// Whether that thread queues the work too. Otherwise the task does, and the thread only waits.
    queues: bool,
    sleeps: bool,
}

pub(super) const STYLES: [(&str, Style); 4] = [
    ("a thread queues and spins", Style { queues: true, sleeps: false }),
    ("a thread queues and sleeps", Style { queues: true, sleeps: true }),
    ("the task queues and a thread spins", Style { queues: false, sleeps: false }),
    ("the task queues and a thread sleeps", Style { queues: false, sleeps: true }),
];

struct SendGraph(CudaGraph);

// SAFETY: any thread may use a graph, as long as no two do at once.
unsafe impl Send for SendGraph {}

pub(super) struct Connection {
    graph: Option<SendGraph>,
    /// The request whose reply `output` has or will get.
    latest: Option<Request>,
    awaited: Option<AsyncStream>,
    stream: Arc<CudaStream>,
    kernel: CudaFunction,
    /// It sleeps and is untimed, which cudarc's own events cannot both be.
    sleeping: Handle,
    slices: [CudaSlice<u32>; 2],
    /// cudarc's own pinned slices would add an event to each copy.
    input: PinnedMemory,
    output: PinnedMemory,
}

impl Connection {
    pub(super) fn new(
        context: &Arc<CudaContext>,
        kernel: &CudaFunction,
        cuda_async: Option<CudaAsync>,
        queueing: Queueing,
    ) -> Result<Box<Self>> {
        let (stream, bytes) = (context.new_stream()?, size_of::<[u32; WORDS]>());
        let mut this = Box::new(Self {
            graph: None,
            latest: None,
            awaited: cuda_async
                .map(|it| it.view(Handle(stream.cu_stream() as usize)))
                .transpose()?,
            kernel: kernel.clone(),
            sleeping: Bare::event(true)?,
            slices: [stream.alloc_zeros(WORDS)?, stream.alloc_zeros(WORDS)?],
            input: PinnedMemory::zeroed(bytes)?,
            output: PinnedMemory::zeroed(bytes)?,
            stream,
        });
        if queueing == Queueing::Graph {
            this.stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)?;
            let queued = this.step().map_err(|error| error.to_string());
            let graph = this.stream.end_capture(CUgraphInstantiate_flags(0));
            queued?;
            this.graph = Some(SendGraph(graph?.ok_or("the capture gave no graph")?));
        }
        Ok(this)
    }

    fn queue(&mut self, request: Request) -> Outcome {
        request.write(self.input.elements());
        self.latest = Some(request);
        match &self.graph {
            Some(SendGraph(graph)) => Ok(graph.launch()?),
            None => self.step(),
        }
    }

    fn step(&mut self) -> Outcome {
        let (stream, [mut x, mut y]) = (&self.stream, self.slices.each_mut());
        stream.memcpy_htod(self.input.elements::<u32>(), x)?;
        for _ in 0..KERNELS {
            // SAFETY: those are the kernel's parameters, and each has a word for each thread.
            unsafe { stream.launch_builder(&self.kernel).arg(&*x).arg(&mut *y).launch(GRID) }?;
            (x, y) = (y, x);
        }
        Ok(stream.memcpy_dtoh(x, self.output.elements::<u32>())?)
    }

    fn wait(&self, sleeps: bool) -> Outcome {
        if !sleeps {
            return Ok(self.stream.synchronize()?);
        }
        self.stream.context().bind_to_thread()?;
        // SAFETY: the event is never destroyed.
        Ok(unsafe { event::synchronize(self.sleeping.0 as CUevent) }?)
    }

    pub(super) async fn serve(
        mut self: Box<Self>,
        request: Request,
        style: Style,
    ) -> Outcome<Box<Self>> {
        let queue = move |this: &mut Self| -> Outcome {
            this.queue(request)?;
            if style.sleeps {
                // SAFETY: the event is never destroyed, and the stream is live.
                unsafe { event::record(this.sleeping.0 as CUevent, this.stream.cu_stream()) }?;
            }
            Ok(())
        };
        if !style.queues {
            queue(&mut self)?;
        }
        let blocking = move || {
            if style.queues {
                queue(&mut self)?;
            }
            self.wait(style.sleeps).map(|()| self)
        };
        let mut this = spawn_blocking(blocking).await??;
        request.check(this.output.elements())?;
        Ok(this)
    }

    /// Takes the reply to the request before, and queues this one.
    pub(super) fn serve_in_turn(&mut self, request: Request) -> Outcome {
        self.wait(false)?;
        self.latest.map_or(Ok(()), |latest| latest.check(self.output.elements()))?;
        self.queue(request)
    }

    pub(super) async fn serve_with_cuda_async(
        mut self: Box<Self>,
        request: Request,
    ) -> Outcome<Box<Self>> {
        self.queue(request)?;
        if !self.awaited.as_mut().ok_or("cuda-async is not there")?.wait().await {
            return Err("the future failed".into());
        }
        request.check(self.output.elements())?;
        Ok(self)
    }
}
