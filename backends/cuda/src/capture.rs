//! Living beside graph capture, whoever began it.

use cudarc::driver::sys::{self, CUstream, CUstreamCaptureMode, CUstreamCaptureStatus};
use device_sync_core::backend::in_capture_mode;
use device_sync_core::{Error, Result};

use crate::driver::error;

/// `CUDA_ERROR_STREAM_CAPTURE_IMPLICIT`: the legacy stream, while a blocking stream is captured.
const IMPLICIT: u32 = 906;

/// # Safety
///
/// `stream` is live.
#[inline(always)]
pub(crate) unsafe fn is_capturing(stream: CUstream) -> Result<bool> {
    let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
    // SAFETY: the caller's promise, and `status` is valid to write.
    match unsafe { sys::cuStreamIsCapturing(stream, &mut status) } as u32 {
        0 => Ok(status != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE),
        // Any use of the stream would ruin that capture.
        IMPLICIT => Err(Error::Capturing),
        code => Err(error("cuStreamIsCapturing", code)),
    }
}

/// Makes calls that would otherwise ruin an unrelated capture.
///
/// # Safety
///
/// The driver is loaded.
#[inline(always)]
pub(crate) unsafe fn relaxed<T>(calls: impl FnOnce() -> T) -> T {
    // SAFETY: `mode` is valid to read and write. A failure leaves it, and the thread, as they were.
    let swap = |mode: &mut _| unsafe { sys::cuThreadExchangeStreamCaptureMode(mode) } as u32 == 0;
    in_capture_mode(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED, swap, calls)
}

/// As [`relaxed`], for the rest of this thread's life: a buffer that comes due during someone's
/// capture is freed by a worker.
///
/// # Safety
///
/// The driver is loaded.
pub(crate) unsafe fn relax_for_good() {
    let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
    // SAFETY: `mode` is valid to read and write.
    unsafe { sys::cuThreadExchangeStreamCaptureMode(&mut mode) };
}
