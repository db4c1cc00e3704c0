//! Allocations, copies and fills.

use std::ptr;

use device_sync_core::backend::{Address, MemoryKind, MemoryModel};
use device_sync_core::{Error, MemoryInfo, Result};
use device_sync_driver_api::call;

use crate::abi::{self, CopyKind};
use crate::device::Gpu;
use crate::driver::Runtime;
use crate::stream::HipStream;

impl Runtime {
    /// A runtime that lacks one of the calls has no memory to offer.
    pub(crate) fn memory_model(&self) -> MemoryModel {
        let table = &self.table;
        let has_all = table.hipMalloc.and(table.hipFree).is_some()
            && table.hipHostMalloc.and(table.hipHostFree).is_some()
            && table.hipMemcpyAsync.and(table.hipMemGetInfo).is_some()
            && table.hipMemsetD8Async.and(table.hipMemsetD32Async).is_some();
        if has_all { MemoryModel::Pointers } else { MemoryModel::None }
    }
}

impl Gpu {
    pub(crate) fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<Option<usize>> {
        let (runtime, mut address) = (self.runtime, ptr::null_mut());
        let flags = abi::hipHostMallocPortable | abi::hipHostMallocMapped;
        // SAFETY: `address` is valid to write.
        let outcome = self.beside_captures(|| unsafe {
            match kind {
                MemoryKind::Pinned => {
                    call!(runtime, hipHostMalloc(&mut address, bytes, flags) for memory)
                }
                _ => call!(runtime, hipMalloc(&mut address, bytes) for memory),
            }
        });
        match outcome {
            Err(Error::Driver(error)) if error.code == abi::hipErrorOutOfMemory.into() => Ok(None),
            // Some runtimes report success and give null for pinned memory that they cannot get.
            outcome => outcome.map(|()| (!address.is_null()).then(|| address.expose_provenance())),
        }
    }

    /// # Safety
    ///
    /// `address` came from `allocate` with this kind, and nothing uses it any more.
    pub(crate) unsafe fn free(&self, kind: MemoryKind, address: usize) -> Result<()> {
        let (runtime, address) = (self.runtime, ptr::with_exposed_provenance_mut(address));
        // SAFETY: the caller's promise.
        self.beside_captures(|| unsafe {
            match kind {
                MemoryKind::Pinned => call!(runtime, hipHostFree(address) for memory),
                _ => call!(runtime, hipFree(address) for memory),
            }
        })
    }

    pub(crate) fn memory_info(&self) -> Result<MemoryInfo> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: both are valid to write.
        self.beside_captures(|| unsafe {
            call!(self.runtime, hipMemGetInfo(&mut free, &mut total) for memory)
        })?;
        Ok(MemoryInfo::new(free, total))
    }
}

impl HipStream {
    /// # Safety
    ///
    /// As for the backend's `queue_copy`.
    pub(crate) unsafe fn copy(&self, from: Address, to: Address, bytes: usize) -> Result<()> {
        let kind = CopyKind(match (from, to) {
            (Address::Host(_), _) => abi::hipMemcpyHostToDevice,
            (_, Address::Host(_)) => abi::hipMemcpyDeviceToHost,
            _ => abi::hipMemcpyDeviceToDevice,
        });
        let (from, to) =
            (ptr::with_exposed_provenance(from.get()), ptr::with_exposed_provenance_mut(to.get()));
        // SAFETY: the caller's promise.
        unsafe {
            call!(self.gpu.runtime, hipMemcpyAsync(to, from, bytes, kind, self.raw) for memory)
        }
    }

    /// # Safety
    ///
    /// As for the backend's `queue_fill`.
    pub(crate) unsafe fn fill(&self, to: Address, bytes: usize, pattern: [u8; 4]) -> Result<()> {
        let (runtime, word) = (self.gpu.runtime, i32::from_ne_bytes(pattern));
        let to = ptr::with_exposed_provenance_mut(to.get());
        // SAFETY: the caller's promise.
        unsafe {
            match pattern == [pattern[0]; 4] {
                true => {
                    call!(runtime, hipMemsetD8Async(to, pattern[0], bytes, self.raw) for memory)
                }
                false => {
                    call!(runtime, hipMemsetD32Async(to, word, bytes / 4, self.raw) for memory)
                }
            }
        }
    }
}
