//! Real kernels and copies.
//!
//! Nothing here is ever freed, because freeing stalls behind a shut gate.

use std::cell::RefCell;
use std::ptr;

use device_sync_conformance::Stamps;
use device_sync_core::{Device, DeviceGuard, Error, Result, Stream};

use crate::hiprtc;
use crate::raw::{self, Handle, made};

const PTX: &str = concat!(include_str!("kernels.ptx"), "\0");
const SLOTS: usize = <dyn Stamps>::SLOTS;
/// `CU_MEMHOSTALLOC_PORTABLE`, and HIP's twin.
const PORTABLE: u32 = 1;

#[derive(Clone, Copy)]
struct Kernels {
    stamp: Handle,
    fault: Handle,
}

impl Kernels {
    /// Loads them once for each thread and device, since loading stalls behind a shut gate too.
    fn on(device: Device) -> Result<Self> {
        thread_local!(static LOADED: RefCell<Vec<(Device, Kernels)>> = RefCell::default());
        let known = LOADED.with_borrow(|all| all.iter().find(|(on, _)| *on == device).copied());
        if let Some((_, kernels)) = known {
            return Ok(kernels);
        }
        let _current = DeviceGuard::new(device)?;
        let image = match raw::is_hip(device) && !raw::hip_runs_on_cuda() {
            true => hiprtc::compile(include_str!("kernels.hip"))
                .map_err(|why| Error::driver("hiprtc", 0, why))?,
            false => PTX.into(),
        };
        // SAFETY: the image is whole, and the module is never unloaded.
        let kernels = unsafe {
            let module = made(|out| raw::load(device, out, image.as_ptr()))?;
            let function = |name| made(|out| raw::function(device, out, module, name));
            Self { stamp: function(c"stamp".as_ptr())?, fault: function(c"fault".as_ptr())? }
        };
        LOADED.with_borrow_mut(|all| all.push((device, kernels)));
        Ok(kernels)
    }
}

/// # Safety
///
/// `parameters` point to what the kernel takes.
unsafe fn launch(kernel: Handle, stream: &Stream, parameters: &mut [Handle]) -> Result<()> {
    let (device, stream, parameters) =
        (stream.device(), raw::stream(stream)?, parameters.as_mut_ptr());
    // SAFETY: the caller's promise.
    unsafe { raw::launch(device, kernel, 1, 1, 1, 1, 1, 1, 0, stream, parameters, ptr::null_mut()) }
}

/// Queues a kernel that takes a while, and then does `*slot = ++*counter`.
///
/// # Safety
///
/// Both are device memory that this work may write.
pub(crate) unsafe fn stamp(
    stream: &Stream,
    mut counter: *mut u32,
    mut slot: *mut u32,
) -> Result<()> {
    let kernel = Kernels::on(stream.device())?.stamp;
    // SAFETY: the kernel takes two addresses, and the rest is the caller's promise.
    unsafe { launch(kernel, stream, &mut [(&raw mut counter).cast(), (&raw mut slot).cast()]) }
}

/// A kernel writes each stamp to device memory, and a copy brings it to the host.
struct GpuStamps {
    kernel: Handle,
    /// The slots, then the counter.
    on_device: *mut u32,
    on_host: *mut u32,
}

/// Stamps for the conformance kit. This also loads [`trap`]'s kernel for this thread.
pub(crate) fn stamps(device: Device) -> Result<Box<dyn Stamps>> {
    let (stream, bytes) = (Stream::new(device)?, (SLOTS + 1) * size_of::<u32>());
    // SAFETY: both allocations have `bytes` bytes, and the copy has ended before the host writes.
    unsafe {
        let on_host = made(|out| raw::allocate_host(device, out, bytes, PORTABLE))?.cast();
        let on_device = made(|out| raw::allocate(device, out, bytes))?.cast();
        let stamps = GpuStamps { kernel: Kernels::on(device)?.stamp, on_device, on_host };
        // A kernel's first launch may not be made behind a gate.
        stamps.stamp(&stream, 0)?;
        raw::fill(device, on_device.cast(), 0, bytes, raw::stream(&stream)?)?;
        stream.synchronize()?;
        on_host.write_bytes(0, SLOTS);
        Ok(Box::new(stamps))
    }
}

impl Stamps for GpuStamps {
    fn stamp(&self, stream: &Stream, slot: usize) -> Result<()> {
        assert!(slot < SLOTS);
        let [mut counter, mut cell] = [SLOTS, slot].map(|index| self.on_device.wrapping_add(index));
        // SAFETY: the kernel takes two addresses, and every address is inside its allocation.
        unsafe {
            launch(self.kernel, stream, &mut [(&raw mut counter).cast(), (&raw mut cell).cast()])?;
            let to = self.on_host.add(slot).cast();
            raw::download(stream.device(), to, cell.cast(), size_of::<u32>(), raw::stream(stream)?)
        }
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
