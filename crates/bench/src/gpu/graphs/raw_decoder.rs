//! The `decode` example on raw memory and one stream, with its temporaries allocated once.

use cudarc::driver::result;
use cudarc::driver::sys::CUstream;

use super::raw_graph::RawGraph;
use crate::Result;
use crate::decode::cuda::{CudaKernels, launch};
use crate::decode::model::{self, Layer, Vector};
use crate::gpu::bare::{Bare, Handle};
use crate::gpu::check;
use crate::gpu::raw::{DeviceMemory, PinnedMemory};

pub(super) struct RawDecoder<'a> {
    bare: &'a Bare,
    stream: Handle,
    kernels: CudaKernels,
    layers: Vec<[DeviceMemory; 2]>,
    state: DeviceMemory,
    hidden: DeviceMemory,
    update: DeviceMemory,
    input: PinnedMemory,
    output: PinnedMemory,
}

impl<'a> RawDecoder<'a> {
    pub(super) fn new(
        bare: &'a Bare,
        stream: Handle,
        kernels: CudaKernels,
        layers: &[Layer],
    ) -> Result<Self> {
        let upload = |matrix: &[f32]| {
            let memory = DeviceMemory::new(size_of_val(matrix))?;
            // SAFETY: the two have the same size, and the copy is waited for at once.
            unsafe { memory.upload(matrix.as_ptr().cast(), stream) }?;
            check((bare.drain)(stream) == 0).map(|()| memory)
        };
        let layers = layers.iter().map(|[first, second]| Ok([upload(first)?, upload(second)?]));
        let bytes = size_of::<Vector>();
        Ok(Self {
            bare,
            stream,
            kernels,
            layers: layers.collect::<Result<_>>()?,
            state: DeviceMemory::new(bytes)?,
            hidden: DeviceMemory::new(bytes)?,
            update: DeviceMemory::new(bytes)?,
            input: PinnedMemory::zeroed(bytes)?,
            output: PinnedMemory::zeroed(bytes)?,
        })
    }

    fn step(&self) -> Result {
        let (stream, CudaKernels { dense, mix }) = (self.stream.0 as CUstream, self.kernels);
        let pointer = |memory: &DeviceMemory| memory.address as *const f32;
        let [state, hidden, update] = [&self.state, &self.hidden, &self.update].map(pointer);
        // SAFETY: each buffer has the size that its copies and kernels expect, and every step is
        // waited for.
        unsafe {
            self.update.upload(self.input.0, self.stream)?;
            launch(mix, stream, [update, state])?;
            for [first, second] in &self.layers {
                launch(dense, stream, [pointer(first), state, hidden])?;
                launch(dense, stream, [pointer(second), hidden, update])?;
                launch(mix, stream, [update, state])?;
            }
            self.state.download(self.output.0, self.stream)
        }
    }

    /// As the example's, or as a graph if `graph` is one from [`capture`](Self::capture).
    pub(super) fn generate(&self, steps: usize, graph: Option<&RawGraph>) -> Result<Vec<Vector>> {
        let (state, stream) = (&self.state, self.stream);
        // SAFETY: those are the state's bytes, and the first step waits for the fill.
        unsafe { result::memset_d8_async(state.address, 0, state.bytes, stream.0 as CUstream) }?;
        // SAFETY: the pinned buffers hold a vector each, and the host touches them only between
        // steps. The graph uses this decoder's memory alone.
        model::generate(steps, |input| unsafe {
            self.input.0.cast::<Vector>().write(*input);
            match graph {
                Some(graph) => check(graph.launch(self.bare, stream))?,
                None => self.step()?,
            }
            check((self.bare.drain)(stream) == 0)?;
            Ok(self.output.0.cast::<Vector>().read())
        })
    }

    pub(super) fn capture(&self) -> Result<RawGraph> {
        RawGraph::capture(self.stream, || self.step())
    }
}
