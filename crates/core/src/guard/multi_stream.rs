//! The guard for one stream on each of several devices.

use std::fmt;

use super::StreamFrame;
use crate::device::Result;
use crate::stream::Stream;

/// Makes each of several streams current for its own device. The current device stays as it is.
///
/// Of two streams on one device, the later counts.
///
/// ```
/// # use device_sync_core::*;
/// # let ty = registry::register("doc", device_sync_cpu::Cpu::with_devices(2))?;
/// let (a, b) = (Stream::new(ty.device(0)?)?, Stream::new(ty.device(1)?)?);
/// let _guard = MultiStreamGuard::new([&a, &b])?;
/// assert_eq!(ty.device(1)?.current_stream()?, b);
/// assert_eq!(ty.current_device()?, None);
/// # Ok::<(), Error>(())
/// ```
///
/// ```compile_fail,E0277
/// fn send<T: Send>() {}
/// send::<device_sync_core::MultiStreamGuard>();
/// ```
#[must_use = "the streams are restored when the guard is dropped"]
#[doc(alias = "CUDAMultiStreamGuard")]
pub struct MultiStreamGuard {
    _frames: Vec<StreamFrame>,
    original: Vec<Stream>,
    current: Vec<Stream>,
}

impl MultiStreamGuard {
    /// Makes the streams current. On an error none is.
    pub fn new<'a>(streams: impl IntoIterator<Item = &'a Stream>) -> Result<Self> {
        Self::replacing(streams, &[])
    }

    /// Points the guard at other streams and makes it the innermost guard. Devices that they leave
    /// out get their streams back. On an error nothing changes.
    pub fn set_streams<'a>(&mut self, streams: impl IntoIterator<Item = &'a Stream>) -> Result<()> {
        *self = Self::replacing(streams, &self.original)?;
        Ok(())
    }

    fn replacing<'a>(
        streams: impl IntoIterator<Item = &'a Stream>,
        known: &[Stream],
    ) -> Result<Self> {
        let current: Vec<Stream> = streams.into_iter().cloned().collect();
        let original_of = |stream: &Stream| {
            let known = known.iter().find(|original| original.device() == stream.device());
            known.cloned().map_or_else(|| stream.device().current_stream(), Ok)
        };
        let original = current.iter().map(original_of).collect::<Result<_>>()?;
        let frames = current
            .iter()
            .map(|stream| Ok(stream.check_usable().and_then(|()| StreamFrame::enter(stream))?.0))
            .collect::<Result<_>>()?;
        Ok(Self { _frames: frames, original, current })
    }

    /// For each of [`current_streams`](Self::current_streams), the stream that was current on its
    /// device before the guard.
    pub fn original_streams(&self) -> &[Stream] {
        &self.original
    }

    /// The streams that the guard last set, in the order given.
    pub fn current_streams(&self) -> &[Stream] {
        &self.current
    }
}

impl fmt::Debug for MultiStreamGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("MultiStreamGuard").field(&self.current).finish()
    }
}
