//! The kernels on an NVIDIA GPU, through cudarc.

use std::ptr;

use device_sync::cuda::CudaStreamExt;
use device_sync::cuda::cudarc::driver::result::{self, module};
use device_sync::cuda::cudarc::driver::sys::{CUfunction, CUstream};
use device_sync::{Device, DeviceGuard, Error, Result};

use super::decoder::{Input, Kernels, Output};
use super::model::WIDTH;

pub(crate) const PTX: &str = concat!(include_str!("kernels.ptx"), "\0");

#[derive(Clone, Copy)]
pub(crate) struct CudaKernels {
    pub(crate) dense: CUfunction,
    pub(crate) mix: CUfunction,
}

impl CudaKernels {
    /// The module is never unloaded. One that is would go to `Graph::keep`, to outlive the replays.
    pub(crate) fn load(device: Device) -> Result<Self> {
        let _current = DeviceGuard::new(device)?;
        // SAFETY: the text is terminated PTX, and the module stays loaded.
        unsafe {
            let module = module::load_data(PTX.as_ptr().cast()).map_err(Error::other)?;
            let function = |name| module::get_function(module, name).map_err(Error::other);
            Ok(Self { dense: function(c"dense".into())?, mix: function(c"mix".into())? })
        }
    }
}

impl Kernels for CudaKernels {
    fn dense(&self, matrix: Input<'_>, x: Input<'_>, y: Output<'_>) -> Result<()> {
        assert_eq!([matrix.len(), x.len(), y.len()], [WIDTH * WIDTH, WIDTH, WIDTH]);
        let buffers = [matrix.as_ptr()?, x.as_ptr()?, y.as_mut_ptr()?];
        // SAFETY: those are the kernel's parameters, and the stream is the one they were lent for.
        unsafe { launch(self.dense, x.stream().cuda_stream()?, buffers) }
    }

    fn mix(&self, x: Input<'_>, state: Output<'_>) -> Result<()> {
        assert_eq!([x.len(), state.len()], [WIDTH, WIDTH]);
        let buffers = [x.as_ptr()?, state.as_mut_ptr()?];
        // SAFETY: those are the kernel's parameters, and the stream is the one they were lent for.
        unsafe { launch(self.mix, x.stream().cuda_stream()?, buffers) }
    }
}

/// Queues a kernel with a thread for each element of a vector.
///
/// # Safety
///
/// `buffers` are the kernel's parameters, and the stream may use them until it has run.
pub(crate) unsafe fn launch<const N: usize>(
    kernel: CUfunction,
    stream: CUstream,
    mut buffers: [*const f32; N],
) -> Result<()> {
    let parameters = &mut buffers.each_mut().map(|it| ptr::from_mut(it).cast());
    // SAFETY: the caller's promise.
    unsafe { result::launch_kernel(kernel, (1, 1, 1), (WIDTH as u32, 1, 1), 0, stream, parameters) }
        .map_err(Error::other)
}
