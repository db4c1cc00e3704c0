//! The native stream.

use std::ffi::c_void;
use std::sync::OnceLock;
use std::{fmt, mem, ptr};

use cudarc::driver::sys::{CUcontext, CUstream, CUstream_flags};
use device_sync_core::backend::{HostFn, Progress, StreamKind, StreamOptions};
use device_sync_core::{Capabilities, Result};
use device_sync_driver_api::{Owner, call};

use crate::abi::Code;
use crate::device::Gpu;
use crate::driver::Driver;
use crate::view::{self, View};

/// The CUDA backend's native stream. [`CudaStreamExt`](crate::CudaStreamExt) gives its handle.
pub struct CudaStream {
    pub(crate) raw: CUstream,
    pub(crate) gpu: &'static Gpu,
    /// cudarc's view of it, once someone has asked. That view does not own the stream.
    view: OnceLock<View>,
    ownership: Ownership,
}

/// What keeps the native stream alive.
enum Ownership {
    /// It is ours to destroy.
    Ours,
    Borrowed(#[expect(dead_code, reason = "held for its drop")] Owner),
    /// It is cudarc's own stream.
    Cudarc(View),
}

/// The contexts whose streams can be imported.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ContextKind {
    Primary,
    /// A share of the primary context's processors, which has that one's memory and events.
    Green,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for CudaStream {}
// SAFETY: as above.
unsafe impl Sync for CudaStream {}

impl CudaStream {
    /// Creates a stream in the current context, which is `gpu`'s.
    pub(crate) fn create(gpu: &'static Gpu, options: &StreamOptions) -> Result<Self> {
        view::release_unviewed();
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
                0 => call!(gpu.driver, cuStreamCreate(&mut raw, flags)),
                level => {
                    call!(gpu.driver, cuStreamCreateWithPriority(&mut raw, flags, level) for PRIORITIES)
                }
            }
        }?;
        Ok(Self { raw, gpu, view: OnceLock::new(), ownership: Ownership::Ours })
    }

    /// # Safety
    ///
    /// `raw` is a stream of `gpu`'s primary context, or of a green one, that stays valid for as
    /// long as the result.
    pub(crate) unsafe fn borrowed(gpu: &'static Gpu, raw: CUstream, owner: Owner) -> Self {
        Self { raw, gpu, view: OnceLock::new(), ownership: Ownership::Borrowed(owner) }
    }

    pub(crate) fn of_cudarc(gpu: &'static Gpu, stream: View) -> Self {
        Self {
            raw: stream.cu_stream(),
            gpu,
            view: OnceLock::new(),
            ownership: Ownership::Cudarc(stream),
        }
    }

    /// The same stream for cudarc.
    #[inline]
    pub(crate) fn cudarc_view(&self) -> Result<&View> {
        if let Ownership::Cudarc(own) = &self.ownership {
            return Ok(own);
        }
        let context = self.gpu.cudarc_context()?;
        // SAFETY: the stream is of this context, and `drop` keeps it for this view.
        Ok(self.view.get_or_init(|| unsafe { context.wrap_borrowed_stream(self.raw) }))
    }

    /// It is `None` for another device's stream, and for a context in which our events do not work.
    pub(crate) fn context_kind(&self) -> Result<Option<ContextKind>> {
        let (driver, context) = (self.gpu.driver, self.context()?);
        if context == self.gpu.context()? {
            return Ok(Some(ContextKind::Primary));
        }
        let (Some(ask), mut green) = (driver.table.cuStreamGetGreenCtx, ptr::null_mut()) else {
            return Ok(None);
        };
        // SAFETY: the stream is live, and `green` is valid to write.
        driver.check("cuStreamGetGreenCtx", unsafe { ask(self.raw, &mut green) })?;
        if green.is_null() {
            return Ok(None);
        }
        self.gpu.in_context(|| {
            // SAFETY: the stream's context is live, and `in_context` puts the thread's own back.
            unsafe { call!(driver, cuCtxSetCurrent(context)) }?;
            let is_ours = driver.device_of_current(context)? == Some(self.gpu.index);
            Ok(is_ours.then_some(ContextKind::Green))
        })
    }

    fn context(&self) -> Result<CUcontext> {
        let mut context = ptr::null_mut();
        // SAFETY: the stream is live, and `context` is valid to write.
        unsafe { call!(self.gpu.driver, cuStreamGetCtx(self.raw, &mut context)) }?;
        Ok(context)
    }

    /// What the driver says that the stream is.
    pub(crate) fn options(&self) -> Result<StreamOptions> {
        let mut flags = 0;
        // SAFETY: the stream is live, and `flags` is valid to write.
        unsafe { call!(self.gpu.driver, cuStreamGetFlags(self.raw, &mut flags)) }?;
        let blocking = flags & CUstream_flags::CU_STREAM_NON_BLOCKING as u32 == 0;
        Ok(StreamOptions::new(StreamKind::blocking(blocking), self.level()?))
    }

    /// The level of priority that the driver gave it.
    pub(crate) fn level(&self) -> Result<i32> {
        let mut level = 0;
        if self.gpu.capabilities.contains(Capabilities::PRIORITIES) {
            // SAFETY: the stream is live, and `level` is valid to write.
            unsafe {
                call!(self.gpu.driver, cuStreamGetPriority(self.raw, &mut level) for PRIORITIES)
            }?;
        }
        Ok(level)
    }

    #[inline(always)]
    pub(crate) fn is_capturing(&self) -> Result<bool> {
        // SAFETY: a live handle.
        unsafe { self.gpu.driver.is_capturing(self.raw) }
    }

    #[inline(always)]
    pub(crate) fn query(&self) -> Result<Progress> {
        let driver = self.gpu.driver;
        // SAFETY: a live handle.
        driver.progress(
            "cuStreamQuery",
            driver.relaxed(|| unsafe { (driver.table.cuStreamQuery)(self.raw) }),
        )
    }

    /// Queues `work` as a stream callback. `cuLaunchHostFunc` would never run it after a fault.
    pub(crate) fn launch(&self, work: HostFn) -> Result<()> {
        unsafe extern "C" fn run(_: CUstream, code: Code, work: *mut c_void) {
            let status =
                Driver::get().and_then(|driver| driver.check("earlier work on the stream", code));
            // SAFETY: this is the pointer from below, and the driver calls back once.
            unsafe { HostFn::run_raw(work, status) }
        }
        // SAFETY: the stream is live, and a callback that the driver refuses is never called.
        unsafe {
            work.queue_raw(|work| {
                call!(self.gpu.driver, cuStreamAddCallback(self.raw, run, work, 0))
            })
        }
    }
}

impl Drop for CudaStream {
    fn drop(&mut self) {
        let shared =
            self.view.take().and_then(|mut view| view::is_shared(&mut view).then_some(view));
        // The null and per-thread handles are always valid.
        if let Some(view) = shared.filter(|_| self.raw.addr() > device_sync_driver_api::PER_THREAD)
        {
            let ownership = mem::replace(&mut self.ownership, Ownership::Borrowed(Box::new(())));
            view::keep_while_viewed(
                view,
                Self { raw: self.raw, gpu: self.gpu, view: OnceLock::new(), ownership },
            );
        } else if matches!(self.ownership, Ownership::Ours) {
            // SAFETY: the stream is ours, and not used again. This fails only in a dead context.
            let _ = unsafe { call!(self.gpu.driver, cuStreamDestroy_v2(self.raw)) };
        }
        view::release_unviewed();
    }
}

impl fmt::Debug for CudaStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CudaStream").field(&self.raw).finish()
    }
}
