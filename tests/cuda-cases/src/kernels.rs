//! Real kernels and copies for the tests of the CUDA backend.
//!
//! Nothing here is ever freed, because freeing stalls behind a shut gate.

use std::ffi::{CStr, c_void};
use std::ptr;

use cudarc::driver::sys::{self, CUdeviceptr, CUfunction, CUmodule};
use cudarc::driver::{DriverError, result};
use device_sync_conformance::Stamps;
use device_sync_core::{Device, DeviceGuard, Error, Result, Stream};
use device_sync_cuda::CudaStreamExt;

const PTX: &str = concat!(include_str!("kernels.ptx"), "\0");
const SLOTS: usize = <dyn Stamps>::SLOTS;

fn failed(error: DriverError) -> Error {
    Error::driver("a test kernel", error.0 as i64, format!("{:?}", error.0))
}

#[derive(Clone, Copy)]
struct Kernels {
    stamp: CUfunction,
    fault: CUfunction,
}

impl Kernels {
    /// Loads them once for each thread and device, since loading stalls behind a shut gate too.
    fn on(device: Device) -> Result<Self> {
        thread_local!(static LOADED: std::cell::RefCell<Vec<(Device, Kernels)>> = Default::default());
        let known = LOADED.with_borrow(|all| all.iter().find(|(on, _)| *on == device).copied());
        if let Some((_, kernels)) = known {
            return Ok(kernels);
        }
        let _current = DeviceGuard::new(device)?;
        // SAFETY: the text is terminated PTX.
        let module = unsafe { result::module::load_data(PTX.as_ptr().cast()) }.map_err(failed)?;
        let kernels =
            Self { stamp: function(module, c"stamp")?, fault: function(module, c"fault")? };
        LOADED.with_borrow_mut(|all| all.push((device, kernels)));
        Ok(kernels)
    }
}

fn function(module: CUmodule, name: &CStr) -> Result<CUfunction> {
    // SAFETY: the module is never unloaded.
    unsafe { result::module::get_function(module, name.into()) }.map_err(failed)
}

/// # Safety
///
/// `parameters` point to what the kernel takes.
unsafe fn launch(
    kernel: CUfunction,
    stream: &Stream,
    parameters: &mut [*mut c_void],
) -> Result<()> {
    let (_current, raw) = (DeviceGuard::new(stream.device())?, stream.cuda_stream()?);
    // SAFETY: the caller's promise.
    unsafe { result::launch_kernel(kernel, (1, 1, 1), (1, 1, 1), 0, raw, parameters) }
        .map_err(failed)
}

/// A kernel writes each stamp to device memory, and a copy brings it to the host.
struct CudaStamps {
    kernel: CUfunction,
    /// The slots, then the counter.
    on_device: CUdeviceptr,
    on_host: *mut u32,
}

/// Stamps for the conformance kit. This also loads [`trap`]'s kernel for this thread.
pub(crate) fn stamps(device: Device) -> Result<Box<dyn Stamps>> {
    let (_current, stream) = (DeviceGuard::new(device)?, Stream::new(device)?);
    let bytes = (SLOTS + 1) * size_of::<u32>();
    // SAFETY: both allocations have `bytes` bytes.
    let stamps = unsafe {
        let on_host = result::malloc_host(bytes, sys::CU_MEMHOSTALLOC_PORTABLE).map_err(failed)?;
        let on_device = result::malloc_sync(bytes).map_err(failed)?;
        CudaStamps { kernel: Kernels::on(device)?.stamp, on_device, on_host: on_host.cast() }
    };
    // A kernel's first launch may not be made behind a gate.
    stamps.stamp(&stream, 0)?;
    // SAFETY: as above, and the copy has ended before the host writes.
    unsafe {
        result::memset_d8_async(stamps.on_device, 0, bytes, stream.cuda_stream()?)
            .map_err(failed)?;
        stream.synchronize()?;
        stamps.on_host.write_bytes(0, SLOTS);
    }
    Ok(Box::new(stamps))
}

impl Stamps for CudaStamps {
    fn stamp(&self, stream: &Stream, slot: usize) -> Result<()> {
        assert!(slot < SLOTS);
        let address = |index: usize| self.on_device + (index * size_of::<u32>()) as u64;
        let (mut counter, mut cell) = (address(SLOTS), address(slot));
        let _current = DeviceGuard::new(stream.device())?;
        // SAFETY: the kernel takes two addresses, and every address is inside its allocation.
        unsafe {
            launch(self.kernel, stream, &mut [(&raw mut counter).cast(), (&raw mut cell).cast()])?;
            let to = self.on_host.add(slot).cast();
            sys::cuMemcpyDtoHAsync_v2(to, cell, size_of::<u32>(), stream.cuda_stream()?).result()
        }
        .map_err(failed)
    }

    fn read(&self, slot: usize) -> u32 {
        assert!(slot < SLOTS);
        // SAFETY: inside the allocation. Volatile, since the GPU writes it.
        unsafe { ptr::read_volatile(self.on_host.add(slot)) }
    }
}

/// Queues a kernel that traps, which faults the device for the rest of the process.
pub fn trap(stream: &Stream) -> Result<()> {
    // SAFETY: the kernel takes nothing.
    unsafe { launch(Kernels::on(stream.device())?.fault, stream, &mut []) }
}
