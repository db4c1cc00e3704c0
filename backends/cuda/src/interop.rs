//! Native handles, out and in.

use std::mem::needs_drop;
use std::sync::Arc;

use cudarc::driver::sys::{CUevent, CUstream};
use device_sync_core::backend::{StreamImport, StreamKind};
use device_sync_core::{
    Device, DeviceGuard, DeviceType, Dispatch, Error, Event, EventFlags, Result, Stream, registry,
};
use device_sync_driver_api::special_stream;

use crate::backend::Cuda;
use crate::device::Gpu;
use crate::driver::Driver;
use crate::event::CudaEvent;
use crate::stream::{ContextKind, CudaStream};
use crate::view::View;

/// The backend named `cuda`, which this registers if nobody has. Starts no driver.
pub fn device_type() -> Result<DeviceType> {
    registry::find_or_register("cuda", Cuda::new())
}

mod sealed {
    pub trait Sealed {}
    impl Sealed for device_sync_core::Stream {}
    impl<B: device_sync_core::Dispatch> Sealed for device_sync_core::Event<B> {}
}

/// The ways from a [`Stream`] to CUDA. Each is [`Error::WrongBackend`] for another backend's
/// stream.
pub trait CudaStreamExt: sealed::Sealed {
    /// The `CUstream`, valid while any clone of this stream lives. The default stream's is null,
    /// and means this stream only under a guard for its device.
    #[doc(alias = "ptr", alias = "raw_stream")]
    fn cuda_stream(&self) -> Result<CUstream>;

    /// The same stream for cudarc. The native stream lives for as long as either side needs it.
    ///
    /// A stream from [`from_cudarc`] gives the very stream that it came from, unless that was a
    /// default stream. All others of a device share one `CudaContext`, in which cudarc orders each
    /// slice's uses by itself, as it does for its own streams. cudarc's calls leave their context
    /// current; a guard undoes that.
    ///
    /// Two of cudarc's rules follow. A slice is tracked only if the context that allocated it has
    /// more than the default stream. And a capture is ruined by a tracked slice that was last used
    /// before it began, so allocate such slices after the context's unsafe
    /// `disable_event_tracking`.
    fn to_cudarc(&self) -> Result<Arc<cudarc::driver::CudaStream>>;
}

impl CudaStreamExt for Stream {
    #[inline]
    fn cuda_stream(&self) -> Result<CUstream> {
        Ok(native(self)?.raw)
    }

    fn to_cudarc(&self) -> Result<Arc<cudarc::driver::CudaStream>> {
        cudarc_view(self).cloned()
    }
}

/// The view that keeps alive the owner which came with this handle. No default stream needs one.
#[inline]
pub(crate) fn cudarc_view(stream: &Stream) -> Result<&View> {
    match stream.is_default() {
        true => native(stream)?,
        false => stream.device().device_type().downcast::<Cuda>()?.owning_stream(stream)?,
    }
    .cudarc_view()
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

/// A cudarc stream as a [`Stream`], which keeps it alive. It must be of a primary context, or of a
/// green one. As with [`import_stream`], one native stream is one `Stream`.
pub fn from_cudarc(stream: &Arc<cudarc::driver::CudaStream>) -> Result<Stream> {
    let device = device_type()?.device(stream.context().ordinal())?;
    // Another context's default stream has the same handle as the primary one's.
    if !stream.context().is_primary() && special_stream(stream.cu_stream().addr()).is_some() {
        return Err(not_primary(device));
    }
    import(device, true, |gpu| CudaStream::of_cudarc(gpu, Arc::clone(stream)))
}

/// Another library's stream as a [`Stream`]. It is never destroyed here.
///
/// If the native stream already has a `Stream`, from this library or an earlier import, the result
/// is equal to that one and shares its order, failure and data.
///
/// `owner` is dropped once the result and its clones have been, and the work queued by then has
/// ended; pass `()` if there is none. The first import's owner also outlasts all later imports, so
/// that one must not hold any of them. The null and legacy handles give the device's default stream.
/// The per-thread handle gives a stream that works on the calling thread only. A stream of another
/// device, or of a context that is neither the primary one nor a green one, is
/// [`Error::InvalidHandle`]. One that is first imported while it is being captured into a graph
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
    // SAFETY: the caller's promise; the context is checked before the stream is used.
    import(device, needs_drop::<O>(), |gpu| unsafe {
        CudaStream::borrowed(gpu, raw, Box::new(owner))
    })
}

/// `keeps_alive` is as in [`StreamImport`].
fn import(
    device: Device,
    keeps_alive: bool,
    wrap: impl FnOnce(&'static Gpu) -> CudaStream,
) -> Result<Stream> {
    let backend = device.device_type().downcast::<Cuda>()?;
    let _current = DeviceGuard::new(device)?;
    let gpu = Gpu::get(device.index())?;
    let (native, mut import) = (wrap(gpu), StreamImport::default());
    import.keeps_alive = keeps_alive;
    import.options = match special_stream(native.raw.addr()) {
        Some(options) => options,
        None => {
            let context = native.context_kind()?.ok_or_else(|| not_primary(device))?;
            let mut options = backend.describe_stream(device, &native, || native.options())?;
            if context == ContextKind::Green {
                // Whatever its flags say, nothing promises that it waits for our default stream.
                options.kind = StreamKind::NonBlocking;
            }
            options
        }
    };
    // SAFETY: the options are what the driver says of the stream.
    unsafe { backend.import_stream(device, native, import) }
}

fn not_primary(device: Device) -> Error {
    let problem = format!(
        "the stream does not belong to the primary context of {device}, nor to a green one"
    );
    Error::InvalidHandle { problem: problem.into() }
}

/// Another library's event as a [shared](Event#shared-events) [`Event`]. It is never destroyed
/// here.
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
    unsafe {
        backend.import_event(
            device,
            CudaEvent::borrowed(Driver::get()?, raw, Box::new(owner)),
            flags,
        )
    }
}
