//! Gates: the stream waits for a counter in host memory that the GPU can read.

use std::ptr;

use cudarc::driver::sys;
use device_sync_core::Result;
use device_sync_core::backend::{GateCounter, NativeGate};
use device_sync_driver_api::call;

use crate::driver::Driver;
use crate::stream::CudaStream;

const COUNTERS_AT_ONCE: usize = 4096;
/// `CU_STREAM_WAIT_VALUE_GEQ`.
const AT_LEAST: u32 = 0;

pub(crate) fn hold(stream: &CudaStream) -> Result<Box<dyn NativeGate>> {
    let driver = stream.gpu.driver;
    // SAFETY: the stream is live, and the counter is mapped for good.
    let wait = |address, value| unsafe {
        call!(driver, cuStreamWaitValue64_v2(stream.raw, address, value, AT_LEAST) for GATES)
    };
    stream.gpu.gates.hold(|| allocate(driver), wait)
}

/// The memory is never freed, since freeing stalls behind gates.
fn allocate(driver: &Driver) -> Result<Vec<GateCounter>> {
    let flags = sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;
    let (mut host, mut device) = (ptr::null_mut(), 0);
    // SAFETY: both are valid to write, and the memory is page-aligned and ours.
    unsafe {
        call!(driver, cuMemHostAlloc(&mut host, COUNTERS_AT_ONCE * size_of::<u64>(), flags) for GATES)?;
        call!(driver, cuMemHostGetDevicePointer_v2(&mut device, host, 0) for GATES)?;
        Ok(GateCounter::row(host.cast(), device, COUNTERS_AT_ONCE))
    }
}
