//! The native event.

use std::ffi::c_char;
use std::{fmt, ptr};

use cudarc::driver::sys::{CUevent, CUevent_flags, CUipcEventHandle};
use device_sync_core::backend::IpcHandle;
use device_sync_core::{EventFlags, Result};
use device_sync_driver_api::{Owner, call};

use crate::driver::Driver;

/// The CUDA backend's native event. [`CudaEventExt`](crate::CudaEventExt) gives its handle.
pub struct CudaEvent {
    pub(crate) raw: CUevent,
    pub(crate) driver: &'static Driver,
    /// `None` if the event is ours to destroy.
    owner: Option<Owner>,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for CudaEvent {}
// SAFETY: as above.
unsafe impl Sync for CudaEvent {}

impl CudaEvent {
    /// Creates an event in the current context.
    pub(crate) fn create(driver: &'static Driver, flags: EventFlags) -> Result<Self> {
        let bits = flags.to_native(
            CUevent_flags::CU_EVENT_DISABLE_TIMING as u32,
            CUevent_flags::CU_EVENT_BLOCKING_SYNC as u32,
            CUevent_flags::CU_EVENT_INTERPROCESS as u32,
        );
        let mut raw = ptr::null_mut();
        // SAFETY: `raw` is valid to write.
        unsafe { call!(driver, cuEventCreate(&mut raw, bits)) }?;
        Ok(Self { raw, driver, owner: None })
    }

    pub(crate) fn ipc_handle(&self) -> Result<IpcHandle> {
        let mut handle = CUipcEventHandle { reserved: [0; 64] };
        // SAFETY: a live event, and `handle` is valid to write.
        self.driver.relaxed(|| unsafe {
            call!(self.driver, cuIpcGetEventHandle(&mut handle, self.raw) for IPC)
        })?;
        Ok(handle.reserved.map(|byte| byte.to_ne_bytes()[0]))
    }

    /// Opens another process's event in the current context.
    pub(crate) fn open(driver: &'static Driver, handle: &IpcHandle) -> Result<Self> {
        let handle =
            CUipcEventHandle { reserved: handle.map(|byte| c_char::from_ne_bytes([byte])) };
        let mut raw = ptr::null_mut();
        // SAFETY: `raw` is valid to write, and the driver checks the bytes.
        let open = || unsafe { call!(driver, cuIpcOpenEventHandle(&mut raw, handle) for IPC) };
        driver.relaxed(open)?;
        Ok(Self { raw, driver, owner: None })
    }

    /// # Safety
    ///
    /// `raw` stays valid for as long as the result.
    pub(crate) unsafe fn borrowed(driver: &'static Driver, raw: CUevent, owner: Owner) -> Self {
        Self { raw, driver, owner: Some(owner) }
    }
}

impl Drop for CudaEvent {
    fn drop(&mut self) {
        if self.owner.is_none() {
            // SAFETY: the event is ours, and not used again. This fails only in a dead context.
            let _ = unsafe { call!(self.driver, cuEventDestroy_v2(self.raw)) };
        }
    }
}

impl fmt::Debug for CudaEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CudaEvent").field(&self.raw).finish()
    }
}
