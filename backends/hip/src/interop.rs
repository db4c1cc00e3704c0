//! Native handles, out and in.

use std::mem;
use std::sync::Arc;

use device_sync_core::backend::StreamImport;
use device_sync_core::{
    Device, DeviceGuard, DeviceType, Dispatch, Error, Event, EventFlags, Result, Stream, registry,
};
use device_sync_driver_api::{Owner, special_stream};

use crate::abi::{RawEvent, RawStream};
use crate::backend::Hip;
use crate::device::Gpu;
use crate::driver::Runtime;
use crate::event::HipEvent;
use crate::stream::HipStream;

/// The backend named `hip`, which this registers if nobody has. Starts no runtime.
pub fn device_type() -> Result<DeviceType> {
    registry::find_or_register("hip", Hip::new())
}

/// Any function of the runtime that this backend uses, for a program with no bindings of its own.
/// A second copy of the runtime would not know our streams.
///
/// # Safety
///
/// `F` is the type of the function pointer that HIP declares for `name`.
pub unsafe fn symbol<F: Copy>(name: &str) -> Result<F> {
    // SAFETY: the caller's promise.
    unsafe { Runtime::get()?.library.function(name) }
}

mod sealed {
    pub trait Sealed {}
    impl Sealed for device_sync_core::Stream {}
    impl<B: device_sync_core::Dispatch> Sealed for device_sync_core::Event<B> {}
}

/// The way from a [`Stream`] to HIP.
pub trait HipStreamExt: sealed::Sealed {
    /// The `hipStream_t`, valid while any clone of this stream lives, or [`Error::WrongBackend`].
    /// The default stream's is null, and means this stream only under a guard for its device.
    fn hip_stream(&self) -> Result<RawStream>;
}

impl HipStreamExt for Stream {
    #[inline]
    fn hip_stream(&self) -> Result<RawStream> {
        Ok(self.device().device_type().downcast::<Hip>()?.native_stream(self)?.raw)
    }
}

/// The way from an [`Event`] to HIP.
pub trait HipEventExt: sealed::Sealed {
    /// The `hipEvent_t`, valid while this event lives, which from now on is [shared](Event#shared-events).
    ///
    /// Fails if the event has no device yet, or if a `Marker` holds its current version.
    fn hip_event(&self) -> Result<RawEvent>;
}

impl<B: Dispatch> HipEventExt for Event<B> {
    fn hip_event(&self) -> Result<RawEvent> {
        let event = self.device_type().downcast::<Hip>()?.export_event(self)?;
        event.captured.share();
        Ok(event.raw)
    }
}

/// Another library's stream as a [`Stream`], which never destroys it.
///
/// If the native stream already has a `Stream`, the result is equal to that one. `owner`, or `()`, is
/// dropped once the result and its clones have been, and the work queued by then has ended. The null
/// and legacy handles give the default stream, and `hipStreamPerThread` a stream for the calling
/// thread alone. Another device's stream is [`Error::InvalidHandle`], where the runtime can tell.
///
/// # Safety
///
/// `raw` is a stream of `device`, valid until `owner` is dropped. If dropping `owner` does nothing,
/// it need only be valid while the result and its clones live.
pub unsafe fn import_stream<O: Send + Sync + 'static>(
    device: Device,
    raw: impl Into<RawStream>,
    owner: O,
) -> Result<Stream> {
    let (backend, raw) = (device.device_type().downcast::<Hip>()?, raw.into());
    let _current = DeviceGuard::new(device)?;
    let owner = mem::needs_drop::<O>().then(|| Arc::new(Box::new(owner) as Owner));
    let weak_owner = owner.as_ref().map(Arc::downgrade);
    // SAFETY: the caller's promise.
    let native = unsafe { HipStream::borrowed(Gpu::get(device.index())?, raw, owner) };
    let options = match special_stream(raw.0.addr()) {
        Some(options) => options,
        None if native.is_foreign()? => {
            let problem = format!("the stream does not belong to {device}").into();
            return Err(Error::InvalidHandle { problem });
        }
        None => backend.describe_stream(device, &native, || native.options())?,
    };
    // SAFETY: the options are what the runtime says of the stream.
    let stream =
        unsafe { backend.import_stream(device, native, StreamImport::owned_by::<O>(options)) }?;
    if let Some(owner) = weak_owner {
        backend.native_stream(&stream)?.note_owner(owner);
    }
    Ok(stream)
}

/// Another library's event as a [shared](Event#shared-events) [`Event`], which never destroys it.
/// `owner`, or `()`, is dropped with the result.
///
/// AMD's runtime can be asked about an untimed event only by a call that reads the event's last
/// stream. This library sees to it that its own streams are still there, and a record that it makes
/// on an imported stream keeps that stream's owner. Any other stream must be kept until the event's
/// next record, as for its own library's queries.
///
/// # Safety
///
/// `raw` is an event of `device`, created with `flags`, that stays valid while the result lives.
pub unsafe fn import_event(
    device: Device,
    raw: impl Into<RawEvent>,
    flags: EventFlags,
    owner: impl Send + Sync + 'static,
) -> Result<Event> {
    let (backend, raw) = (device.device_type().downcast::<Hip>()?, raw.into());
    if raw.0.is_null() {
        return Err(Error::InvalidHandle { problem: "the event is null".into() });
    }
    // SAFETY: the caller's promise.
    unsafe {
        backend.import_event(
            device,
            HipEvent::borrowed(Runtime::get()?, raw, flags, Box::new(owner)),
            flags,
        )
    }
}
