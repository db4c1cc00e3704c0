//! The native stream.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};
use std::{fmt, ptr};

use cudarc::driver::sys::{CUcontext, CUresult, CUstream, CUstream_flags};
use device_sync_core::backend::{HostFn, StreamKind, StreamOptions};
use device_sync_core::{Capabilities, Result};
use parking_lot::Mutex;

use crate::device::{Gpu, current_context};
use crate::driver::{call, check};

/// Whatever keeps an imported handle alive.
pub(crate) type Owner = Box<dyn Send + Sync>;

/// Streams that we are done with and that cudarc still names. They are looked at again whenever
/// a stream is created or dropped.
static LENT: Mutex<Vec<(Arc<cudarc::driver::CudaStream>, Handle)>> = Mutex::new(Vec::new());

/// The CUDA backend's native stream. [`CudaStreamExt`](crate::CudaStreamExt) gives its handle.
pub struct CudaStream {
    pub(crate) raw: CUstream,
    pub(crate) gpu: &'static Gpu,
    /// cudarc's view of it, once someone has asked. That view does not own the stream.
    pub(crate) cudarc: OnceLock<Arc<cudarc::driver::CudaStream>>,
    /// `None` only while being dropped.
    handle: Option<Handle>,
}

/// Dropping this ends our claim on the native stream.
enum Handle {
    Ours(CUstream),
    Borrowed(#[expect(dead_code, reason = "held for its drop")] Owner),
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Send for CudaStream {}
// SAFETY: as above.
unsafe impl Sync for CudaStream {}

impl CudaStream {
    /// Creates a stream in the current context, which is `gpu`'s.
    pub(crate) fn create(gpu: &'static Gpu, options: &StreamOptions) -> Result<Self> {
        release_lent();
        let flags = match options.kind {
            StreamKind::Default => {
                // SAFETY: the null stream is always valid.
                return Ok(unsafe { Self::borrowed(gpu, ptr::null_mut(), Box::new(())) });
            }
            StreamKind::NonBlocking => CUstream_flags::CU_STREAM_NON_BLOCKING as u32,
            _ => CUstream_flags::CU_STREAM_DEFAULT as u32,
        };
        let mut raw = ptr::null_mut();
        // SAFETY: `raw` is valid to write. The driver clamps the priority to its range.
        unsafe {
            match options.level() {
                0 => call!(cuStreamCreate(&mut raw, flags)),
                level => {
                    gpu.require(Capabilities::PRIORITIES)?;
                    call!(cuStreamCreateWithPriority(&mut raw, flags, level))
                }
            }
        }?;
        Ok(Self { raw, gpu, cudarc: OnceLock::new(), handle: Some(Handle::Ours(raw)) })
    }

    /// # Safety
    ///
    /// `raw` is a stream of `gpu`'s primary context that stays valid for as long as the result.
    pub(crate) unsafe fn borrowed(gpu: &'static Gpu, raw: CUstream, owner: Owner) -> Self {
        Self { raw, gpu, cudarc: OnceLock::new(), handle: Some(Handle::Borrowed(owner)) }
    }

    pub(crate) fn context(&self) -> Result<CUcontext> {
        let mut context = ptr::null_mut();
        // SAFETY: the stream is live, and `context` is valid to write.
        unsafe { call!(cuStreamGetCtx(self.raw, &mut context)) }?;
        Ok(context)
    }

    /// What the driver says that the stream is.
    pub(crate) fn options(&self) -> Result<StreamOptions> {
        let (mut flags, mut level) = (0, 0);
        // SAFETY: the stream is live, and both are valid to write.
        unsafe {
            call!(cuStreamGetFlags(self.raw, &mut flags))?;
            if self.gpu.capabilities.contains(Capabilities::PRIORITIES) {
                call!(cuStreamGetPriority(self.raw, &mut level))?;
            }
        }
        let blocking = flags & CUstream_flags::CU_STREAM_NON_BLOCKING as u32 == 0;
        Ok(StreamOptions::new(StreamKind::blocking(blocking), level))
    }

    /// Queues `work` as a stream callback. `cuLaunchHostFunc` would never run it after a fault.
    pub(crate) fn launch(&self, work: HostFn) -> Result<()> {
        unsafe extern "C" fn run(_: CUstream, status: CUresult, work: *mut c_void) {
            // SAFETY: this is the pointer from below, and the driver calls back once.
            unsafe { HostFn::run_raw(work, check("earlier work on the stream", status as u32)) }
        }
        // SAFETY: the stream is live, and a callback that the driver refuses is never called.
        unsafe { work.queue_raw(|work| call!(cuStreamAddCallback(self.raw, Some(run), work, 0))) }
    }
}

/// Whether anyone else can still reach the stream through cudarc.
fn is_lent(view: &mut Arc<cudarc::driver::CudaStream>) -> bool {
    Arc::get_mut(view).is_none()
}

fn release_lent() {
    let returned: Vec<_> = LENT.lock().extract_if(.., |(view, _)| !is_lent(view)).collect();
    for stream in returned {
        // An owner's drop may switch context, as cudarc's does, or panic.
        let found = current_context();
        drop(catch_unwind(AssertUnwindSafe(|| drop(stream))));
        // SAFETY: null, or the context that this thread had a moment ago.
        let _ = found.and_then(|context| unsafe { call!(cuCtxSetCurrent(context)) });
    }
}

impl Drop for CudaStream {
    fn drop(&mut self) {
        if let Some((mut view, handle)) = self.cudarc.take().zip(self.handle.take())
            && is_lent(&mut view)
        {
            LENT.lock().push((view, handle));
        }
        release_lent();
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if let Self::Ours(raw) = *self {
            // SAFETY: the stream is ours, and not used again. This fails only in a dead context.
            let _ = unsafe { call!(cuStreamDestroy_v2(raw)) };
        }
    }
}

impl fmt::Debug for CudaStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CudaStream").field(&self.raw).finish()
    }
}
