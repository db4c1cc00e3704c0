//! The `decode` example in cudarc's API, with its temporaries allocated once.
//!
//! It has a graph only with cudarc's tracking off. Tracking makes a launch wait for events from
//! before the capture, which the driver refuses.

use std::sync::Arc;

use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{CudaFunction, CudaGraph, CudaSlice, CudaStream, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;

use crate::Result;
use crate::decode::cuda::PTX;
use crate::decode::model::{self, Layer, Vector, WIDTH};
use crate::gpu::raw::PinnedMemory;

const GRID: LaunchConfig =
    LaunchConfig { grid_dim: (1, 1, 1), block_dim: (WIDTH as u32, 1, 1), shared_mem_bytes: 0 };

pub(super) struct CudarcDecoder {
    stream: Arc<CudaStream>,
    dense: CudaFunction,
    mix: CudaFunction,
    layers: Vec<[CudaSlice<f32>; 2]>,
    state: CudaSlice<f32>,
    hidden: CudaSlice<f32>,
    update: CudaSlice<f32>,
    /// cudarc's own pinned slices would add an event to each copy, and cannot be captured.
    input: PinnedMemory,
    output: PinnedMemory,
}

impl CudarcDecoder {
    pub(super) fn new(stream: &Arc<CudaStream>, layers: &[Layer]) -> Result<Self> {
        let module = stream.context().load_module(Ptx::from_src(PTX.trim_end_matches('\0')))?;
        let upload = |matrix: &[f32]| stream.clone_htod(matrix);
        let layers = layers.iter().map(|[first, second]| Ok([upload(first)?, upload(second)?]));
        let pinned = || PinnedMemory::zeroed(size_of::<Vector>());
        Ok(Self {
            stream: Arc::clone(stream),
            dense: module.load_function("dense")?,
            mix: module.load_function("mix")?,
            layers: layers.collect::<Result<_>>()?,
            state: stream.alloc_zeros(WIDTH)?,
            hidden: stream.alloc_zeros(WIDTH)?,
            update: stream.alloc_zeros(WIDTH)?,
            input: pinned()?,
            output: pinned()?,
        })
    }

    fn step(&mut self) -> Result {
        let Self { stream, dense, mix, layers, state, hidden, update, input, output } = self;
        let dense = |matrix: &CudaSlice<f32>, x: &CudaSlice<f32>, y: &mut CudaSlice<f32>| {
            // SAFETY: those are the kernel's parameters, and they have the sizes that it expects.
            unsafe { stream.launch_builder(dense).arg(matrix).arg(x).arg(y).launch(GRID) }
        };
        let mix = |x: &CudaSlice<f32>, state: &mut CudaSlice<f32>| {
            // SAFETY: those are the kernel's parameters, and they have the sizes that it expects.
            unsafe { stream.launch_builder(mix).arg(x).arg(state).launch(GRID) }
        };
        stream.memcpy_htod(input.elements::<f32>(), update)?;
        mix(update, state)?;
        for [first, second] in layers {
            dense(first, state, hidden)?;
            dense(second, hidden, update)?;
            mix(update, state)?;
        }
        Ok(stream.memcpy_dtoh(state, output.elements::<f32>())?)
    }

    pub(super) fn capture(&mut self) -> Result<CudaGraph> {
        self.stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)?;
        let queued = self.step();
        let graph = self.stream.end_capture(CUgraphInstantiate_flags(0));
        queued.and(Ok(graph?.ok_or("the capture gave no graph")?))
    }

    /// As the example's, with the graph if there is one.
    pub(super) fn generate(
        &mut self,
        steps: usize,
        graph: Option<&CudaGraph>,
    ) -> Result<Vec<Vector>> {
        self.stream.memset_zeros(&mut self.state)?;
        model::generate(steps, |input| {
            self.input.elements().copy_from_slice(input);
            match graph {
                Some(graph) => graph.launch()?,
                None => self.step()?,
            }
            self.stream.synchronize()?;
            Ok(Vector::try_from(&*self.output.elements())?)
        })
    }
}
