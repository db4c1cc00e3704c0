//! The native stream.

use std::ffi::c_void;
use std::{fmt, ptr};

use device_sync_core::Result;
use device_sync_core::backend::{HostFn, StreamKind, StreamOptions};
use device_sync_driver_api::{Owner, call};

use crate::abi::{self, Callback, CaptureStatus, Code, RawStream, StreamGetDevice};
use crate::device::Gpu;
use crate::driver::Runtime;

/// The HIP backend's native stream. [`HipStreamExt`](crate::HipStreamExt) gives its handle.
pub struct HipStream {
    pub(crate) raw: RawStream,
    pub(crate) gpu: &'static Gpu,
    /// `None` if the stream is ours to destroy.
    owner: Option<Owner>,
}

impl HipStream {
    /// Creates a stream on the current device, which is `gpu`.
    pub(crate) fn create(gpu: &'static Gpu, options: &StreamOptions) -> Result<Self> {
        let mut raw = RawStream(ptr::null_mut());
        let flags = match options.kind {
            // SAFETY: the null stream is always valid. `hipStreamLegacy` is not, before version 6.2.
            StreamKind::Default => return Ok(unsafe { Self::borrowed(gpu, raw, Box::new(())) }),
            StreamKind::NonBlocking => abi::hipStreamNonBlocking,
            _ => 0,
        };
        // SAFETY: `raw` is valid to write. The runtime clamps the priority to its range.
        unsafe {
            match options.level() {
                0 => call!(gpu.runtime, hipStreamCreateWithFlags(&mut raw, flags)),
                level => {
                    call!(gpu.runtime, hipStreamCreateWithPriority(&mut raw, flags, level) for PRIORITIES)
                }
            }
        }?;
        Ok(Self { raw, gpu, owner: None })
    }

    /// # Safety
    ///
    /// `raw` stays valid for as long as the result.
    pub(crate) unsafe fn borrowed(gpu: &'static Gpu, raw: RawStream, owner: Owner) -> Self {
        Self { raw, gpu, owner: Some(owner) }
    }

    /// Whether the runtime says that it is another device's. Before version 5.5 it cannot be asked.
    pub(crate) fn is_foreign(&self) -> Result<bool> {
        const NAME: &str = "hipStreamGetDevice";
        let (runtime, mut index) = (self.gpu.runtime, self.gpu.index);
        // SAFETY: this is the type that HIP declares for it.
        if let Ok(ask) = unsafe { runtime.library.function::<StreamGetDevice>(NAME) } {
            // SAFETY: the stream is live, and `index` is valid to write.
            runtime.check(NAME, unsafe { ask(self.raw, &mut index) })?;
        }
        Ok(index != self.gpu.index)
    }

    /// What the runtime says that the stream is.
    pub(crate) fn options(&self) -> Result<StreamOptions> {
        let (runtime, mut flags, mut level) = (self.gpu.runtime, 0, 0);
        // SAFETY: the stream is live, and both are valid to write.
        unsafe {
            call!(runtime, hipStreamGetFlags(self.raw, &mut flags))?;
            if runtime.table.hipStreamGetPriority.is_some() {
                call!(runtime, hipStreamGetPriority(self.raw, &mut level) for PRIORITIES)?;
            }
        }
        Ok(StreamOptions::new(StreamKind::blocking(flags & abi::hipStreamNonBlocking == 0), level))
    }

    #[inline]
    pub(crate) fn is_capturing(&self) -> Result<bool> {
        let mut status = CaptureStatus(abi::hipStreamCaptureStatusNone);
        // SAFETY: the stream is live, and `status` is valid to write.
        unsafe {
            call!(self.gpu.runtime, hipStreamIsCapturing(self.raw, &mut status) for CAPTURE)
        }?;
        Ok(status.0 != abi::hipStreamCaptureStatusNone)
    }

    /// Queues `work` as a stream callback. Version 5.2 has no `hipLaunchHostFunc`.
    pub(crate) fn launch(&self, work: HostFn) -> Result<()> {
        unsafe extern "C" fn run(_: RawStream, status: Code, work: *mut c_void) {
            // SAFETY: this is the pointer from below, and the runtime calls back once.
            unsafe { HostFn::run_raw(work, Runtime::status_in_callback(status)) }
        }
        let runtime = self.gpu.runtime;
        // SAFETY: the stream is live, and a callback that the runtime refuses is never called.
        unsafe {
            work.queue_raw(|work| {
                call!(runtime, hipStreamAddCallback(self.raw, Callback(run), work, 0))
            })
        }
    }
}

/// The runtime waits here for the stream's work, and afterwards ignores waits for its events. Both
/// are harmless, since core drops a stream only when it is idle.
impl Drop for HipStream {
    fn drop(&mut self) {
        if self.owner.is_none() {
            // SAFETY: the stream is ours, and not used again.
            let _ = unsafe { call!(self.gpu.runtime, hipStreamDestroy(self.raw)) };
        }
    }
}

impl fmt::Debug for HipStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("HipStream").field(&self.raw.0).finish()
    }
}
