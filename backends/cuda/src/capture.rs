//! Living beside graph capture, whoever began it.

use std::ffi::c_uint;

use cudarc::driver::sys::CUstream;
use device_sync_core::Result;
use device_sync_core::backend::in_capture_mode;
use device_sync_driver_api::call;

use crate::driver::Driver;

/// `CU_STREAM_CAPTURE_MODE_RELAXED`.
pub(crate) const RELAXED: c_uint = 2;

impl Driver {
    /// # Safety
    ///
    /// `stream` is live.
    #[inline(always)]
    pub(crate) unsafe fn is_capturing(&self, stream: CUstream) -> Result<bool> {
        let mut status = 0;
        // SAFETY: the caller's promise, and `status` is valid to write.
        unsafe { call!(self, cuStreamIsCapturing(stream, &mut status)) }?;
        Ok(status != 0)
    }

    /// Makes calls that would otherwise ruin an unrelated capture.
    #[inline(always)]
    pub(crate) fn relaxed<T>(&self, calls: impl FnOnce() -> T) -> T {
        in_capture_mode(RELAXED, |mode| self.swap_capture_mode(mode), calls)
    }

    /// As [`relaxed`](Self::relaxed), for the rest of this thread's life: a buffer that comes due
    /// during someone's capture is freed by a worker.
    pub(crate) fn relax_this_thread(&self) {
        self.swap_capture_mode(&mut { RELAXED });
    }

    #[inline(always)]
    fn swap_capture_mode(&self, mode: &mut c_uint) -> bool {
        // SAFETY: `mode` is valid to read and write. A failure leaves it, and the thread, as they were.
        unsafe { (self.table.cuThreadExchangeStreamCaptureMode)(mode) == 0 }
    }
}
