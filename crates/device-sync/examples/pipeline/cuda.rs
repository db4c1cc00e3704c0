//! The kernel on an NVIDIA GPU, through cudarc.

use device_sync::cuda::CudaStreamExt;
use device_sync::cuda::cudarc::driver::result;
use device_sync::{Device, DeviceGuard};

use crate::Result;
use crate::schedule::Kernel;

const PTX: &str = concat!(include_str!("count.ptx"), "\0");

pub(crate) fn load(device: Device) -> Result<Kernel> {
    let _current = DeviceGuard::new(device)?;
    // SAFETY: the text is terminated PTX, and the module is never unloaded.
    let kernel = unsafe {
        let module = result::module::load_data(PTX.as_ptr().cast())?;
        result::module::get_function(module, c"count".into())?
    };
    Ok(Box::new(move |chunk, histogram| {
        assert_eq!(histogram.len(), 256);
        let (mut data, mut len) = (chunk.as_ptr()?, u32::try_from(chunk.len())?);
        let (mut bins, stream) = (histogram.as_mut_ptr()?, chunk.stream().cuda_stream()?);
        let parameters =
            &mut [(&raw mut data).cast(), (&raw mut len).cast(), (&raw mut bins).cast()];
        // SAFETY: the parameters are the kernel's, and it stays inside the two buffers.
        unsafe { result::launch_kernel(kernel, (512, 1, 1), (256, 1, 1), 0, stream, parameters) }?;
        Ok(())
    }))
}
