//! Memory straight from the driver. Whoever queues work on it waits for that before dropping it.

use std::ffi::c_void;

use cudarc::driver::sys::{CUdeviceptr, CUstream};
use cudarc::driver::{result, sys};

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

pub(super) struct PinnedMemory(pub(super) *mut c_void);

impl PinnedMemory {
    pub(super) fn zeroed(bytes: usize) -> Result<Self> {
        // SAFETY: the new memory has that many bytes.
        unsafe {
            let memory = result::malloc_host(bytes, 0)?;
            memory.cast::<u8>().write_bytes(0, bytes);
            Ok(Self(memory))
        }
    }
}

impl Drop for PinnedMemory {
    fn drop(&mut self) {
        // SAFETY: it is freed once, and the driver first waits for any work that is left.
        let _ = unsafe { result::free_host(self.0) };
    }
}
