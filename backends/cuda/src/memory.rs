//! Allocations, copies and fills.

use std::ptr;

use cudarc::driver::sys;
use device_sync_core::backend::{Address, MemoryKind, MemoryModel};
use device_sync_core::{MemoryInfo, Result};
use device_sync_driver_api::call;

use crate::abi::Code;
use crate::device::Gpu;
use crate::driver::Driver;
use crate::stream::CudaStream;

const OUT_OF_MEMORY: Code = 2;

impl Driver {
    /// A driver that lacks one of the calls has no memory to offer.
    pub(crate) fn memory_model(&self) -> MemoryModel {
        let table = &self.table;
        let has_all = table.cuMemAlloc_v2.and(table.cuMemFree_v2).is_some()
            && table.cuMemHostAlloc.and(table.cuMemFreeHost).is_some()
            && table.cuMemcpyHtoDAsync_v2.and(table.cuMemcpyDtoHAsync_v2).is_some()
            && table.cuMemcpyDtoDAsync_v2.and(table.cuMemGetInfo_v2).is_some()
            && table.cuMemsetD8Async.and(table.cuMemsetD32Async).is_some();
        if has_all { MemoryModel::Pointers } else { MemoryModel::None }
    }
}

impl Gpu {
    pub(crate) fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<Option<usize>> {
        let (table, mut host, mut device) = (&self.driver.table, ptr::null_mut(), 0);
        self.beside_captures(|| {
            let flags = sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;
            // SAFETY: both are valid to write.
            let (name, code) = unsafe {
                match kind {
                    MemoryKind::Pinned => (
                        "cuMemHostAlloc",
                        table.cuMemHostAlloc.map(|it| it(&mut host, bytes, flags)),
                    ),
                    _ => ("cuMemAlloc", table.cuMemAlloc_v2.map(|it| it(&mut device, bytes))),
                }
            };
            match code.ok_or(device_sync_core::Error::NoDeviceMemory)? {
                OUT_OF_MEMORY => Ok(None),
                code => self.driver.check(name, code).map(|()| {
                    Some(if host.is_null() { device as usize } else { host.expose_provenance() })
                }),
            }
        })
    }

    /// # Safety
    ///
    /// `address` came from `allocate` with this kind, and nothing uses it any more.
    pub(crate) unsafe fn free(&self, kind: MemoryKind, address: usize) -> Result<()> {
        let (driver, host) = (self.driver, ptr::with_exposed_provenance_mut(address));
        // SAFETY: the caller's promise.
        self.beside_captures(|| unsafe {
            match kind {
                MemoryKind::Pinned => call!(driver, cuMemFreeHost(host) for memory),
                _ => call!(driver, cuMemFree_v2(address as u64) for memory),
            }
        })
    }

    pub(crate) fn memory_info(&self) -> Result<MemoryInfo> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: both are valid to write.
        self.beside_captures(|| unsafe {
            call!(self.driver, cuMemGetInfo_v2(&mut free, &mut total) for memory)
        })?;
        Ok(MemoryInfo::new(free, total))
    }
}

impl CudaStream {
    /// # Safety
    ///
    /// As for the backend's `queue_copy`.
    pub(crate) unsafe fn copy(&self, from: Address, to: Address, bytes: usize) -> Result<()> {
        let (driver, source, target) = (self.gpu.driver, from.get() as u64, to.get() as u64);
        // SAFETY: the caller's promise.
        unsafe {
            match (from, to) {
                (Address::Host(host), _) => {
                    let host = ptr::with_exposed_provenance(host);
                    call!(driver, cuMemcpyHtoDAsync_v2(target, host, bytes, self.raw) for memory)
                }
                (_, Address::Host(host)) => {
                    let host = ptr::with_exposed_provenance_mut(host);
                    call!(driver, cuMemcpyDtoHAsync_v2(host, source, bytes, self.raw) for memory)
                }
                _ => {
                    call!(driver, cuMemcpyDtoDAsync_v2(target, source, bytes, self.raw) for memory)
                }
            }
        }
    }

    /// # Safety
    ///
    /// As for the backend's `queue_fill`.
    pub(crate) unsafe fn fill(&self, to: Address, bytes: usize, pattern: [u8; 4]) -> Result<()> {
        let (driver, to, word) = (self.gpu.driver, to.get() as u64, u32::from_ne_bytes(pattern));
        // SAFETY: the caller's promise.
        unsafe {
            match pattern == [pattern[0]; 4] {
                true => call!(driver, cuMemsetD8Async(to, pattern[0], bytes, self.raw) for memory),
                false => call!(driver, cuMemsetD32Async(to, word, bytes / 4, self.raw) for memory),
            }
        }
    }
}
