//! Gates: the stream waits for a counter that the host can write.

use std::ptr;

use device_sync_core::Result;
use device_sync_core::backend::{GateCounter, NativeGate};
use device_sync_driver_api::call;

use crate::abi;
use crate::driver::Runtime;
use crate::stream::HipStream;

const COUNTERS_AT_ONCE: usize = 4096;

pub(crate) fn hold(stream: &HipStream) -> Result<Box<dyn NativeGate>> {
    let runtime = stream.gpu.runtime;
    let wait = |address, value| {
        let (address, at_least) =
            (ptr::with_exposed_provenance_mut(address as usize), abi::hipStreamWaitValueGte);
        // SAFETY: the stream is live, and the counter is mapped for good.
        unsafe {
            call!(runtime, hipStreamWaitValue64(stream.raw, address, value, at_least, u64::MAX) for GATES)
        }
    };
    stream.gpu.gates.hold(|| allocate(runtime), wait)
}

/// AMD documents the wait for signal memory alone, which comes a counter at a time. Its layer over
/// CUDA has none, and takes mapped host memory. Neither is ever freed: that stalls behind gates.
fn allocate(runtime: &Runtime) -> Result<Vec<GateCounter>> {
    let (mut host, mut device, size) = (ptr::null_mut(), ptr::null_mut(), size_of::<u64>());
    let mapped = abi::hipHostMallocPortable | abi::hipHostMallocMapped | abi::hipHostMallocCoherent;
    // SAFETY: both are valid to write, and either memory is aligned and ours.
    unsafe {
        if runtime.table.hipExtMallocWithFlags.is_some() {
            call!(runtime, hipExtMallocWithFlags(&mut host, size, abi::hipMallocSignalMemory) for GATES)?;
            return Ok(GateCounter::row(host.cast(), host.expose_provenance() as u64, 1));
        }
        call!(runtime, hipHostMalloc(&mut host, COUNTERS_AT_ONCE * size, mapped) for GATES)?;
        call!(runtime, hipHostGetDevicePointer(&mut device, host, 0) for GATES)?;
        Ok(GateCounter::row(host.cast(), device.expose_provenance() as u64, COUNTERS_AT_ONCE))
    }
}
