//! Native handles, out and in.

use std::mem::needs_drop;
use std::ptr;
use std::sync::Arc;

use cudarc::driver::CudaContext;
use cudarc::driver::sys::{CUevent, CUstream, CUstream_flags};
use device_sync_core::backend::{StreamImport, StreamKind, StreamOptions};
use device_sync_core::{
    Capabilities, Device, DeviceGuard, DeviceType, Dispatch, Error, Event, EventFlags, Priority,
    Result, Stream, registry,
};

use crate::capture::is_capturing;
use crate::device::Gpu;
use crate::driver::{self, call};
use crate::{Cuda, CudaEvent, CudaStream};

/// `CU_STREAM_LEGACY` and `CU_STREAM_PER_THREAD`.
const LEGACY: usize = 1;
const PER_THREAD: usize = 2;

/// The backend named `cuda`, which this registers if nobody has. Starts no driver.
pub fn device_type() -> Result<DeviceType> {
    let ty = match registry::register("cuda", Cuda::new()) {
        Err(Error::DuplicateBackend { existing, .. }) => existing,
        registered => registered?,
    };
    Ok(ty.downcast::<Cuda>()?.device_type())
}

mod sealed {
    pub trait Sealed {}
    impl Sealed for device_sync_core::Stream {}
    impl<B: device_sync_core::Dispatch> Sealed for device_sync_core::Event<B> {}
}

/// The ways from a [`Stream`] to CUDA. Each is [`Error::WrongBackend`] for another backend's stream.
pub trait CudaStreamExt: sealed::Sealed {
    /// The `CUstream`, valid while any clone of this stream lives. The default stream's is null,
    /// and means this stream only under a guard for its device.
    #[doc(alias = "ptr", alias = "raw_stream")]
    fn cuda_stream(&self) -> Result<CUstream>;

    /// The same stream for cudarc. The native stream lives for as long as either side needs it.
    ///
    /// cudarc does not count it among the streams that it orders by itself, so order the use of
    /// buffers with events. Its calls leave their context current; a guard undoes that.
    fn to_cudarc(&self) -> Result<Arc<cudarc::driver::CudaStream>>;
}

impl CudaStreamExt for Stream {
    #[inline]
    fn cuda_stream(&self) -> Result<CUstream> {
        Ok(native(self)?.raw)
    }

    fn to_cudarc(&self) -> Result<Arc<cudarc::driver::CudaStream>> {
        let stream = native(self)?;
        let context = match stream.gpu.cudarc.get() {
            Some(context) => context,
            None => {
                let _restore = DeviceGuard::new(self.device())?;
                let new = CudaContext::new(self.device().index());
                let new = new.map_err(|error| driver::error("cudarc", error.0 as u32))?;
                // Never dropped, even by the loser of a race: that would call the driver.
                std::mem::forget(Arc::clone(&new));
                stream.gpu.cudarc.get_or_init(|| new)
            }
        };
        // SAFETY: the stream is of this context, and `CudaStream`'s drop keeps it for this view.
        let wrap = || unsafe { context.wrap_borrowed_stream(stream.raw) };
        Ok(Arc::clone(stream.cudarc.get_or_init(wrap)))
    }
}

#[inline]
fn native(stream: &Stream) -> Result<&CudaStream> {
    stream.device().device_type().downcast::<Cuda>()?.native_stream(stream)
}

/// The way from an [`Event`] to CUDA.
pub trait CudaEventExt: sealed::Sealed {
    /// The `CUevent`, valid while this event lives. The event becomes a
    /// [shared](Event#shared-events) one.
    ///
    /// Fails if the event has no device yet, or if a `Marker` holds its current version.
    #[doc(alias = "ptr")]
    fn cuda_event(&self) -> Result<CUevent>;
}

impl<B: Dispatch> CudaEventExt for Event<B> {
    fn cuda_event(&self) -> Result<CUevent> {
        Ok(self.device_type().downcast::<Cuda>()?.export_event(self)?.raw)
    }
}

/// A cudarc stream as a [`Stream`], which keeps it alive. It must be of a primary context.
pub fn from_cudarc(stream: &Arc<cudarc::driver::CudaStream>) -> Result<Stream> {
    let device = device_type()?.device(stream.context().ordinal())?;
    if !stream.context().is_primary() {
        return Err(not_primary(device));
    }
    // SAFETY: the clone keeps the handle valid.
    unsafe { import_stream(device, stream.cu_stream(), Arc::clone(stream)) }
}

/// Another library's stream as a [`Stream`]. It is never destroyed here.
///
/// `owner` is dropped once the last clone has been and the stream is idle; pass `()` if there is
/// none. The null and legacy handles give the device's default stream. The per-thread handle gives
/// a stream that works on the calling thread only. A stream of another device, or of a context
/// other than the primary one, is [`Error::InvalidHandle`]. One that is being captured into a graph
/// reports normal priority, since the driver will not tell.
///
/// # Safety
///
/// `raw` is a valid stream until `owner` is dropped. If dropping `owner` does nothing, it need only
/// be valid while the result, its clones and any cudarc view of them live.
#[doc(alias = "ExternalStream", alias = "getStreamFromExternal")]
pub unsafe fn import_stream<O: Send + Sync + 'static>(
    device: Device,
    raw: CUstream,
    owner: O,
) -> Result<Stream> {
    let backend = device.device_type().downcast::<Cuda>()?;
    let _current = DeviceGuard::new(device)?;
    let gpu = Gpu::get(device.index())?;
    // SAFETY: the caller's promise; the context is checked before the stream is used.
    let native = unsafe { CudaStream::borrowed(gpu, raw, Box::new(owner)) };
    let mut import = StreamImport::default();
    import.keeps_alive = needs_drop::<O>();
    match raw.addr() {
        0 | LEGACY => import.options.kind = StreamKind::Default,
        PER_THREAD => import.options.kind = StreamKind::PerThread,
        // SAFETY: the caller's promise.
        _ => import.options = unsafe { inspect(device, gpu, raw) }?,
    }
    // SAFETY: `import` is what the driver says of the stream.
    unsafe { backend.import_stream(device, native, import) }
}

/// # Safety
///
/// `raw` is a valid stream.
unsafe fn inspect(device: Device, gpu: &Gpu, raw: CUstream) -> Result<StreamOptions> {
    let (mut context, mut flags, mut level) = (ptr::null_mut(), 0, 0);
    // SAFETY: the caller's promise, and all three are valid to write.
    unsafe {
        call!(cuStreamGetCtx(raw, &mut context))?;
        if is_capturing(raw)? {
            // The driver refuses both questions now. But it also refuses the legacy stream while a
            // blocking one is captured, so if that can be used, this one is not blocking.
            if is_capturing(ptr::null_mut()).is_ok() {
                flags = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
            }
        } else {
            call!(cuStreamGetFlags(raw, &mut flags))?;
            if gpu.capabilities.contains(Capabilities::PRIORITIES) {
                call!(cuStreamGetPriority(raw, &mut level))?;
            }
        }
    }
    if context != gpu.context()? {
        return Err(not_primary(device));
    }
    let mut options = StreamOptions::default();
    if flags & CUstream_flags::CU_STREAM_NON_BLOCKING as u32 == 0 {
        options.kind = StreamKind::Blocking;
    }
    if level != 0 {
        options.priority = Priority::Level(level);
    }
    Ok(options)
}

fn not_primary(device: Device) -> Error {
    let problem = format!("the stream does not belong to the primary context of {device}");
    Error::InvalidHandle { problem: problem.into() }
}

/// Another library's event as a [shared](Event#shared-events) [`Event`]. It is never destroyed here.
///
/// `owner` is dropped with the result; pass `()` if there is none.
///
/// # Safety
///
/// `raw` is an event of `device` that was created with `flags`, and stays valid while the result
/// lives.
pub unsafe fn import_event(
    device: Device,
    raw: CUevent,
    flags: EventFlags,
    owner: impl Send + Sync + 'static,
) -> Result<Event> {
    let backend = device.device_type().downcast::<Cuda>()?;
    if raw.is_null() {
        return Err(Error::InvalidHandle { problem: "the event is null".into() });
    }
    // SAFETY: the caller's promise.
    unsafe { backend.import_event(device, CudaEvent::borrowed(raw, Box::new(owner)), flags) }
}
