//! The native event.

use std::{fmt, ptr};

use device_sync_core::backend::IpcHandle;
use device_sync_core::{EventFlags, Result};
use device_sync_driver_api::{Owner, call};

use crate::abi::{self, RawEvent, RawIpcHandle};
use crate::capture::CapturedRecord;
use crate::driver::Runtime;

/// The HIP backend's native event. [`HipEventExt`](crate::HipEventExt) gives its handle.
pub struct HipEvent {
    pub(crate) raw: RawEvent,
    pub(crate) runtime: &'static Runtime,
    pub(crate) captured: CapturedRecord,
    /// `None` if the event is ours to destroy.
    owner: Option<Owner>,
}

impl HipEvent {
    /// Creates an event on the current device.
    pub(crate) fn create(runtime: &'static Runtime, flags: EventFlags) -> Result<Self> {
        let bits = flags.to_native(
            abi::hipEventDisableTiming,
            abi::hipEventBlockingSync,
            abi::hipEventInterprocess,
        );
        let mut raw = RawEvent(ptr::null_mut());
        // SAFETY: `raw` is valid to write.
        unsafe { call!(runtime, hipEventCreateWithFlags(&mut raw, bits)) }?;
        Ok(Self { raw, runtime, captured: CapturedRecord::default(), owner: None })
    }

    pub(crate) fn ipc_handle(&self) -> Result<IpcHandle> {
        let (runtime, mut handle) = (self.runtime, RawIpcHandle([0; 64]));
        // SAFETY: a live event, and `handle` is valid to write.
        runtime.relaxed(|| unsafe {
            call!(runtime, hipIpcGetEventHandle(&mut handle, self.raw) for IPC)
        })?;
        Ok(handle.0)
    }

    /// Opens another process's event on the current device.
    pub(crate) fn open(runtime: &'static Runtime, handle: &IpcHandle) -> Result<Self> {
        let (mut raw, handle) = (RawEvent(ptr::null_mut()), RawIpcHandle(*handle));
        // SAFETY: `raw` is valid to write, and the runtime checks the bytes.
        runtime.relaxed(|| unsafe {
            call!(runtime, hipIpcOpenEventHandle(&mut raw, handle) for IPC)
        })?;
        Ok(Self { raw, runtime, captured: CapturedRecord::default(), owner: None })
    }

    /// # Safety
    ///
    /// `raw` stays valid for as long as the result.
    pub(crate) unsafe fn borrowed(runtime: &'static Runtime, raw: RawEvent, owner: Owner) -> Self {
        let captured = CapturedRecord::default();
        captured.share();
        Self { raw, runtime, captured, owner: Some(owner) }
    }
}

impl Drop for HipEvent {
    fn drop(&mut self) {
        if self.owner.is_none() {
            // SAFETY: the event is ours, and not used again.
            let _ = unsafe { call!(self.runtime, hipEventDestroy(self.raw)) };
        }
    }
}

impl fmt::Debug for HipEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("HipEvent").field(&self.raw.0).finish()
    }
}
