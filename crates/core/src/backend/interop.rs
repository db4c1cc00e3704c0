//! Converting between core's handles and a backend's own.

use crate::device::{
    Backend, Device, DeviceGuardImpl, Dispatch, Error, NativeHandle, Result, erase, guarded,
};
use crate::event::Event;
use crate::stream::Stream;
use crate::values::{Capabilities, EventFlags, StreamImport, StreamKind, StreamOptions};

impl<B: DeviceGuardImpl> Backend<B> {
    /// For a simulator, between two runs: waits for the backend's work and callbacks, and then
    /// makes core forget its pooled streams and events, its devices' faults and its default
    /// streams' failures. Gives the message of the first callback that has panicked since the last
    /// call.
    ///
    /// A backend that [has a driver](DeviceGuardImpl::has_driver) keeps its faults, and one that
    /// [may not trim](DeviceGuardImpl::may_trim_events) its events keeps those. What has failed
    /// stays failed. It is [`Error::WouldDeadlock`] while a gate is shut.
    pub fn start_over(self) -> Result<Option<String>> {
        self.ty.quiesce()?;
        self.ty.started_devices().for_each(Device::start_over);
        Ok(self.ty.background().first_panic.lock().take().map(|message| message.to_string()))
    }

    /// The backend's value behind `stream`.
    pub fn native_stream(self, stream: &Stream) -> Result<&B::Stream> {
        stream.check_usable()?;
        self.ty.expect(stream.device().device_type())?;
        stream.native().get()
    }

    /// The value that keeps the native stream alive for this very handle. It differs from
    /// [`native_stream`](Self::native_stream) if the handle is from a later import with an owner.
    #[inline]
    pub fn owning_stream(self, stream: &Stream) -> Result<&B::Stream> {
        self.native_stream(stream)?;
        stream.owning_native().get()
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
        self.ty.check_usable()?;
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
    /// If a live stream has the same [identity](DeviceGuardImpl::stream_identity), the result is
    /// that stream, and calls go on reaching the backend with its first value. `native` is then
    /// dropped at once, unless it [keeps the stream alive](StreamImport::keeps_alive). Such a value
    /// stays until the result and its clones have gone and the work queued by then has ended.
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
        let native = NativeHandle::new(device, erase(native));
        self.ty.check_usable()?;
        Stream::import(native, import)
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
        let native = NativeHandle::new(device, erase(native));
        self.ty.check_usable()?;
        Event::from_native(native, flags)
    }
}
