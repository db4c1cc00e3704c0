//! Gates: the stream waits for a counter in host memory that the GPU can read.

use std::ptr;

use cudarc::driver::sys;
use device_sync_core::backend::{GateCounter, NativeGate};
use device_sync_core::{Capabilities, Error, Result};

use crate::CudaStream;
use crate::driver::{Driver, call, check};

const COUNTERS_AT_ONCE: usize = 4096;
/// `CU_STREAM_WAIT_VALUE_GEQ`.
const AT_LEAST: u32 = 0;

pub(crate) fn hold(stream: &CudaStream) -> Result<Box<dyn NativeGate>> {
    let wait = Driver::get()?.wait_value.ok_or(Error::unsupported(Capabilities::GATES))?;
    stream.gpu.gates.hold(allocate, |address, value| {
        // SAFETY: the stream is live, and the counter is mapped for good.
        check("cuStreamWaitValue64", unsafe { wait(stream.raw, address, value, AT_LEAST) })
    })
}

/// The memory is never freed, since freeing stalls behind gates.
fn allocate() -> Result<Vec<GateCounter>> {
    let flags = sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;
    let (mut host, mut device) = (ptr::null_mut(), 0);
    // SAFETY: both are valid to write, and the memory is page-aligned and ours.
    unsafe {
        call!(cuMemHostAlloc(&mut host, COUNTERS_AT_ONCE * size_of::<u64>(), flags))?;
        call!(cuMemHostGetDevicePointer_v2(&mut device, host, 0))?;
        Ok(GateCounter::row(host.cast(), device, COUNTERS_AT_ONCE))
    }
}
