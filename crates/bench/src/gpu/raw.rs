//! Memory straight from the driver. Whoever queues work on it waits for that before dropping it.

use std::ffi::c_void;
use std::slice;

use cudarc::driver::sys::{CUdeviceptr, CUstream};
use cudarc::driver::{result, sys};
use device_sync::Pod;

use crate::Result;
use crate::gpu::bare::Handle;

pub(super) struct DeviceMemory {
    pub(super) address: CUdeviceptr,
    pub(super) bytes: usize,
}

impl DeviceMemory {
    pub(super) fn new(bytes: usize) -> Result<Self> {
        // SAFETY: any bytes will do as its contents.
        Ok(Self { address: unsafe { result::malloc_sync(bytes) }?, bytes })
    }

    /// Queues a copy into all of it.
    ///
    /// # Safety
    ///
    /// `from` has as many bytes, and both last until the copy has ended.
    pub(super) unsafe fn upload(&self, from: *const c_void, stream: Handle) -> Result {
        let stream = stream.0 as CUstream;
        // SAFETY: the caller's promise.
        Ok(unsafe { sys::cuMemcpyHtoDAsync_v2(self.address, from, self.bytes, stream) }.result()?)
    }

    /// Queues a copy out of all of it.
    ///
    /// # Safety
    ///
    /// `to` has as many bytes, and both last until the copy has ended.
    pub(super) unsafe fn download(&self, to: *mut c_void, stream: Handle) -> Result {
        let stream = stream.0 as CUstream;
        // SAFETY: the caller's promise.
        Ok(unsafe { sys::cuMemcpyDtoHAsync_v2(to, self.address, self.bytes, stream) }.result()?)
    }
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        // SAFETY: it is freed once, and the driver first waits for any work that is left.
        let _ = unsafe { result::free_sync(self.address) };
    }
}

pub(super) struct PinnedMemory {
    pub(super) address: *mut c_void,
    bytes: usize,
}

// SAFETY: it owns its memory, which any thread may use and free.
unsafe impl Send for PinnedMemory {}

impl PinnedMemory {
    pub(super) fn zeroed(bytes: usize) -> Result<Self> {
        Self::with_flags(bytes, 0)
    }

    /// Memory that some machines upload faster, and that the host reads slowly.
    pub(super) fn write_combined(bytes: usize) -> Result<Self> {
        Self::with_flags(bytes, sys::CU_MEMHOSTALLOC_WRITECOMBINED)
    }

    fn with_flags(bytes: usize, flags: u32) -> Result<Self> {
        // SAFETY: the new memory has that many bytes.
        unsafe {
            let address = result::malloc_host(bytes, flags)?;
            address.cast::<u8>().write_bytes(0, bytes);
            Ok(Self { address, bytes })
        }
    }

    /// Its contents. While a copy is pending, the host must leave them alone.
    pub(super) fn elements<T: Pod>(&mut self) -> &mut [T] {
        // SAFETY: the driver aligns the memory for any element, and any bytes are an element.
        unsafe { slice::from_raw_parts_mut(self.address.cast(), self.bytes / size_of::<T>()) }
    }
}

impl Drop for PinnedMemory {
    fn drop(&mut self) {
        // SAFETY: it is freed once, and the driver first waits for any work that is left.
        let _ = unsafe { result::free_host(self.address) };
    }
}
