//! A stream's options.

use super::Stream;
use crate::device::{Device, Result};
use crate::values::{Priority, StreamKind, StreamOptions};

/// Options for a new stream, from [`Stream::builder`].
///
/// ```
/// # use device_sync_core::*;
/// # let device = registry::register("doc", device_sync_cpu::Cpu::new())?.device(0)?;
/// let upload = Stream::builder(device).name("upload").priority(Priority::High).build()?;
/// assert_eq!(upload.name(), Some("upload"));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct StreamBuilder {
    pub(super) device: Device,
    pub(super) options: StreamOptions,
}

impl StreamBuilder {
    /// A name for error messages. It need not be unique.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.options.name = Some(name.into());
        self
    }

    /// Anything but normal needs [`Capabilities::PRIORITIES`](crate::Capabilities::PRIORITIES).
    pub fn priority(mut self, priority: Priority) -> Self {
        self.options.priority = priority;
        self
    }

    /// Whether the stream and its device's default stream wait for each other's earlier work, as
    /// with CUDA's legacy stream. Off unless set.
    #[doc(alias = "non_blocking")]
    pub fn blocking(mut self, blocking: bool) -> Self {
        self.options.kind = StreamKind::blocking(blocking);
        self
    }

    /// Creates the stream.
    pub fn build(self) -> Result<Stream> {
        Stream::create(self.device, self.options)
    }
}
