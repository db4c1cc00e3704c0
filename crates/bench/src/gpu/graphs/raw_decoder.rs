//! The `decode` example on raw memory and one stream, with its temporaries allocated once.

use cudarc::driver::result;
use cudarc::driver::sys::{CUfunction, CUstream};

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

    pub(super) fn device_memory(&self) -> impl Iterator<Item = &DeviceMemory> {
        self.layers.iter().flatten().chain([&self.state, &self.hidden, &self.update])
    }

    /// Queues a kernel. At the floor, `allocated` of its buffers count as new ones.
    ///
    /// # Safety
    ///
    /// As for the example's [`launch`].
    #[inline]
    unsafe fn launch<const N: usize>(
        &self,
        is_floor: bool,
        kernel: CUfunction,
        buffers: [*const f32; N],
        allocated: usize,
    ) -> Result {
        // SAFETY: the caller's promise.
        let queue = || unsafe { launch(kernel, self.stream.0 as CUstream, buffers) };
        let queued = if is_floor {
            self.bare.floor(self.stream, N, allocated, queue)
        } else {
            Some(queue())
        };
        Ok(queued.ok_or("a call of the driver failed")??)
    }

    /// Queues one step. At the floor, each launch also does the least that one of ours must.
    pub(super) fn step(&self, is_floor: bool) -> Result {
        let CudaKernels { dense, mix } = self.kernels;
        let pointer = |memory: &DeviceMemory| memory.address as *const f32;
        let [state, hidden, update] = [&self.state, &self.hidden, &self.update].map(pointer);
        // SAFETY: each buffer has the size that its copies and kernels expect, and every step is
        // waited for.
        unsafe {
            self.update.upload(self.input.address, self.stream)?;
            self.launch(is_floor, mix, [update, state], 1)?;
            for [first, second] in &self.layers {
                self.launch(is_floor, dense, [pointer(first), state, hidden], 1)?;
                self.launch(is_floor, dense, [pointer(second), hidden, update], 1)?;
                self.launch(is_floor, mix, [update, state], 0)?;
            }
            self.state.download(self.output.address, self.stream)
        }
    }

    /// As the example's, where `step` queues each step and waits for it.
    pub(super) fn generate(&self, steps: usize, step: impl Fn() -> Result) -> Result<Vec<Vector>> {
        let (state, stream) = (&self.state, self.stream);
        // SAFETY: those are the state's bytes, and the first step waits for the fill.
        unsafe { result::memset_d8_async(state.address, 0, state.bytes, stream.0 as CUstream) }?;
        // SAFETY: the pinned buffers hold a vector each, and the host touches them only between
        // steps.
        model::generate(steps, |input| unsafe {
            self.input.address.cast::<Vector>().write(*input);
            step()?;
            Ok(self.output.address.cast::<Vector>().read())
        })
    }
}
