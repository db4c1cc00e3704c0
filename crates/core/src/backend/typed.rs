//! A registered backend under its own type.

use std::fmt;
use std::ops::Deref;

use super::{DeviceGuardImpl, StreamImport, StreamKind, StreamOptions};
use crate::native::{Native, erase};
use crate::table::guarded;
use crate::{Capabilities, Device, DeviceType, Dispatch, Error, Event, EventFlags, Result, Stream};

/// A registered backend whose type is known, from [`DeviceType::downcast`].
///
/// It converts between core's handles and the backend's own. A backend's crate builds its
/// raw-handle functions on it.
pub struct Backend<B: 'static> {
    ty: DeviceType,
    backend: &'static B,
}

impl<B: DeviceGuardImpl> Backend<B> {
    pub(crate) fn new(ty: DeviceType, backend: &'static B) -> Self {
        Self { ty, backend }
    }

    pub(crate) fn get(self) -> &'static B {
        self.backend
    }

    /// The backend's entry in the registry.
    pub fn device_type(self) -> DeviceType {
        self.ty
    }

    /// For a simulator, between two runs: waits for the backend's work and callbacks, and then makes
    /// core forget its pooled streams and events, its devices' faults and its default streams'
    /// failures. Gives the message of the first callback that has panicked since the last call.
    ///
    /// A backend that [has a driver](DeviceGuardImpl::has_driver) keeps its faults, and one that
    /// [may not trim](DeviceGuardImpl::may_trim_events) its events keeps those. What has failed
    /// stays failed. It is [`Error::WouldDeadlock`] while a gate is shut.
    pub fn start_over(self) -> Result<Option<String>> {
        self.ty.quiesce()?;
        self.ty.started_devices().for_each(Device::start_over);
        Ok(self.ty.helpers().take_panic().map(|message| message.to_string()))
    }

    /// The backend's value behind `stream`.
    pub fn native_stream(self, stream: &Stream) -> Result<&B::Stream> {
        stream.enter()?;
        self.ty.expect(stream.device().device_type())?;
        stream.native().get()
    }

    /// The backend's value behind `event`. Whoever has it can re-record it, so from now on the
    /// event is [shared](Event#shared-events).
    pub fn export_event(self, event: &Event<impl Dispatch>) -> Result<&B::Event> {
        self.ty.expect(event.device_type())?;
        event.export()?.get()
    }

    /// What a stream that is to be imported is. `ask` puts the question to the driver, unless the
    /// stream is being captured, when that would ruin the capture. Its priority then reads normal.
    pub fn describe_stream(
        self,
        device: Device,
        native: &B::Stream,
        ask: impl FnOnce() -> Result<StreamOptions>,
    ) -> Result<StreamOptions> {
        self.ty.expect(device.device_type())?;
        self.ty.enter()?;
        let is_capturing = || guarded("is_capturing", || self.is_capturing(native));
        if !(device.capabilities().contains(Capabilities::CAPTURE) && is_capturing()?) {
            return ask();
        }
        // The default stream is refused while a blocking one is captured, and only then.
        let kind = match device.default_stream()?.is_capturing() {
            Ok(_) => StreamKind::NonBlocking,
            Err(Error::Capturing) => StreamKind::Blocking,
            Err(error) => return Err(error),
        };
        Ok(StreamOptions { kind, ..StreamOptions::default() })
    }

    /// Wraps a stream that core did not create. A default stream gives [`Device::default_stream`].
    ///
    /// # Safety
    ///
    /// `native` is a stream of `device`, and `import` describes it truly.
    pub unsafe fn import_stream(
        self,
        device: Device,
        native: B::Stream,
        import: StreamImport,
    ) -> Result<Stream> {
        self.ty.expect(device.device_type())?;
        let native = Native::new(device, erase(native));
        self.ty.enter()?;
        if import.options.kind == StreamKind::Default {
            return device.default_stream();
        }
        Ok(Stream::from_native(native, import.options, import.keeps_alive))
    }

    /// Wraps an event that core did not create, as a [shared](Event#shared-events) one.
    ///
    /// # Safety
    ///
    /// `native` is an event of `device` that was created with `flags`.
    pub unsafe fn import_event(
        self,
        device: Device,
        native: B::Event,
        flags: EventFlags,
    ) -> Result<Event> {
        self.ty.expect(device.device_type())?;
        let native = Native::new(device, erase(native));
        self.ty.enter()?;
        Event::from_native(native, flags)
    }
}

impl<B> Deref for Backend<B> {
    type Target = B;

    fn deref(&self) -> &B {
        self.backend
    }
}

impl<B> Clone for Backend<B> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<B> Copy for Backend<B> {}

impl<B> fmt::Debug for Backend<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Backend").field(&self.ty).finish()
    }
}
