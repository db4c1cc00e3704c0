//! The `decode` example in cudarc's safe API, with its tracking on and its temporaries allocated once.
//!
//! It has no graph. Tracking makes a launch wait for events from before the capture, which the
//! driver refuses, and without tracking cudarc's graph is the one made by hand.

use std::sync::Arc;

use cudarc::driver::{
    CudaFunction, CudaSlice, CudaStream, LaunchConfig, PinnedHostSlice, PushKernelArg,
};
use cudarc::nvrtc::Ptx;

use crate::Result;
use crate::decode::cuda::PTX;
use crate::decode::model::{self, Layer, Vector, WIDTH};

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
    input: PinnedHostSlice<f32>,
    output: PinnedHostSlice<f32>,
}

impl CudarcDecoder {
    pub(super) fn new(stream: &Arc<CudaStream>, layers: &[Layer]) -> Result<Self> {
        let context = stream.context();
        if !context.is_managing_stream_synchronization() {
            return Err("cudarc is not tracking its slices".into());
        }
        let module = context.load_module(Ptx::from_src(PTX.trim_end_matches('\0')))?;
        let upload = |matrix: &[f32]| stream.clone_htod(matrix);
        let layers = layers.iter().map(|[first, second]| Ok([upload(first)?, upload(second)?]));
        // The default flags ask for write-combined memory, which the host reads slowly.
        // SAFETY: each is written before it is read.
        let pinned = || unsafe { context.alloc_pinned_with_flags(WIDTH, 0) };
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
        stream.memcpy_htod(input, update)?;
        mix(update, state)?;
        for [first, second] in layers {
            dense(first, state, hidden)?;
            dense(second, hidden, update)?;
            mix(update, state)?;
        }
        Ok(stream.memcpy_dtoh(state, output)?)
    }

    /// As the example's.
    pub(super) fn generate(&mut self, steps: usize) -> Result<Vec<Vector>> {
        self.stream.memset_zeros(&mut self.state)?;
        model::generate(steps, |input| {
            self.input.as_mut_slice()?.copy_from_slice(input);
            self.step()?;
            // This wait spins, and so it returns sooner than the sleeping one in `as_slice` would.
            self.stream.synchronize()?;
            Ok(self.output.as_slice()?.try_into()?)
        })
    }
}
