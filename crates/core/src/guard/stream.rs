//! The guard for a stream and its device.

use std::borrow::Cow;
use std::fmt;

use super::{DeviceGuard, StreamFrame};
use crate::device::{Device, Result};
use crate::stream::Stream;

/// Makes a stream current for its device on this thread, and that device current.
///
/// It keeps the stream alive, and restores both as a [`DeviceGuard`] does.
///
/// ```
/// # use device_sync_core::*;
/// # let device = registry::register("doc", device_sync_cpu::Cpu::new())?.device(0)?;
/// let stream = Stream::new(device)?;
/// let guard = StreamGuard::new(&stream)?;
/// assert_eq!(device.current_stream()?, stream);
/// drop(guard);
/// assert_eq!(device.current_stream()?, device.default_stream()?);
/// # Ok::<(), Error>(())
/// ```
///
/// ```compile_fail,E0277
/// fn send<T: Send>() {}
/// send::<device_sync_core::StreamGuard>();
/// ```
#[must_use = "the stream is restored when the guard is dropped"]
#[doc(alias = "CUDAStreamGuard", alias = "OptionalStreamGuard")]
pub struct StreamGuard {
    frame: StreamFrame,
    device: DeviceGuard,
    /// It is usually the device's default stream, which is never freed and so is borrowed without a
    /// count.
    original: Cow<'static, Stream>,
}

impl StreamGuard {
    /// Makes `stream` and its device current.
    #[inline(always)]
    pub fn new(stream: &Stream) -> Result<Self> {
        let (frame, original) = enter(stream)?;
        Ok(Self { frame, device: DeviceGuard::new(stream.device())?, original })
    }

    /// Points the guard at another stream and makes it the innermost guard. If that is on another
    /// device, the old device gets its stream back. On an error nothing changes.
    #[doc(alias = "reset_stream")]
    pub fn set_stream(&mut self, stream: &Stream) -> Result<()> {
        let (frame, found) = enter(stream)?;
        self.device.set_device(stream.device())?;
        if stream.device() != self.current_stream().device() {
            self.original = found;
        }
        self.frame = frame;
        Ok(())
    }

    /// The stream that was current, before the guard, on the device of the guard's stream.
    pub fn original_stream(&self) -> &Stream {
        &self.original
    }

    /// The stream that the guard last set.
    pub fn current_stream(&self) -> &Stream {
        self.frame.stream()
    }

    /// The backend's device from before the guard, if it had one.
    pub fn original_device(&self) -> Option<Device> {
        self.device.original_device()
    }

    /// The device of the stream that the guard last set.
    pub fn current_device(&self) -> Device {
        self.device.current_device()
    }
}

/// Pushes a frame for `stream`, and also returns the stream that was current on its device.
#[inline(always)]
fn enter(stream: &Stream) -> Result<(StreamFrame, Cow<'static, Stream>)> {
    stream.check_usable()?;
    let default = stream.device().kept_default_stream()?;
    let (frame, found) = StreamFrame::enter(stream)?;
    Ok((frame, found.map_or(Cow::Borrowed(default), Cow::Owned)))
}

impl fmt::Debug for StreamGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (original, current) = (self.original_stream(), self.current_stream());
        f.debug_struct("StreamGuard").field("original", original).field("current", current).finish()
    }
}
