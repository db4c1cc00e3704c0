//! Gates: the stream waits for a counter in host memory that the GPU can read.
//!
//! A host function could not serve, since all streams' host functions share one thread. Opening is
//! a plain store, so it needs no driver call and cannot block.

use std::sync::atomic::{AtomicU64, Ordering};
use std::{ptr, slice};

use cudarc::driver::sys::{self, CUdeviceptr, CUstream};
use device_sync_core::backend::NativeGate;
use device_sync_core::{Capabilities, Error, Result};
use parking_lot::Mutex;

use crate::driver::{Driver, call, check};

const SLOTS_PER_SLAB: usize = 4096;
/// `CU_STREAM_WAIT_VALUE_GEQ`.
const AT_LEAST: u32 = 0;

/// One device's unused counters. Their memory is never freed, since freeing stalls behind gates.
#[derive(Default)]
pub(crate) struct GateSlots(Mutex<Vec<Slot>>);

/// The counter only rises, so a slot can be used again before the GPU has seen its last opening.
#[derive(Clone, Copy)]
struct Slot {
    counter: &'static AtomicU64,
    on_device: CUdeviceptr,
}

struct CudaGate {
    slot: Slot,
    home: &'static GateSlots,
}

impl GateSlots {
    /// # Safety
    ///
    /// `stream` is a live stream of this device.
    pub(crate) unsafe fn hold(&'static self, stream: CUstream) -> Result<Box<dyn NativeGate>> {
        let wait = Driver::get()?.wait_value.ok_or(Error::unsupported(Capabilities::GATES))?;
        let gate = Box::new(CudaGate { slot: self.take()?, home: self });
        // Relaxed: the slot is ours alone, and came through the lock.
        let opened = gate.slot.counter.load(Ordering::Relaxed) + 1;
        // SAFETY: the stream is live, and the counter is mapped for good.
        let code = unsafe { wait(stream, gate.slot.on_device, opened, AT_LEAST) };
        if let Err(error) = check("cuStreamWaitValue64", code) {
            gate.open();
            return Err(error);
        }
        Ok(gate)
    }

    fn take(&self) -> Result<Slot> {
        loop {
            if let Some(slot) = self.0.lock().pop() {
                return Ok(slot);
            }
            let slab = new_slab()?;
            self.0.lock().extend(slab);
        }
    }
}

fn new_slab() -> Result<impl Iterator<Item = Slot>> {
    let flags = sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;
    let (mut host, mut device) = (ptr::null_mut(), 0);
    // SAFETY: both are valid to write. The memory is page-aligned, zeroed here and never freed.
    let counters: &[AtomicU64] = unsafe {
        call!(cuMemHostAlloc(&mut host, SLOTS_PER_SLAB * size_of::<u64>(), flags))?;
        call!(cuMemHostGetDevicePointer_v2(&mut device, host, 0))?;
        host.cast::<u64>().write_bytes(0, SLOTS_PER_SLAB);
        slice::from_raw_parts(host.cast(), SLOTS_PER_SLAB)
    };
    let addresses = (device..).step_by(size_of::<u64>());
    Ok(counters.iter().zip(addresses).map(|(counter, on_device)| Slot { counter, on_device }))
}

impl NativeGate for CudaGate {
    fn open(self: Box<Self>) {
        // SeqCst: a full fence, so the opener's earlier writes reach the GPU first.
        self.slot.counter.fetch_add(1, Ordering::SeqCst);
        self.home.0.lock().push(self.slot);
    }
}
