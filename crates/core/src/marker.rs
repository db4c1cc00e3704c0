//! One version of an event, for good.

use std::hash::{Hash, Hasher};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::{fmt, ptr};

use crate::version::Version;
use crate::{Device, Result, Status, StreamId};

/// A fixed point in a stream's work, from [`Stream::mark`](crate::Stream::mark) or
/// [`Event::marker`](crate::Event::marker).
///
/// Unlike an event it cannot be re-recorded, so it can be cloned and handed to any thread. Once it,
/// or a later point on its stream, has been seen finished, asking costs no driver call.
///
/// ```
/// # use device_sync_core::*;
/// # let device = registry::register("doc", device_sync_cpu::Cpu::new())?.device(0)?;
/// let stream = Stream::new(device)?;
/// let gate = stream.hold()?;
/// let marker = stream.mark()?;
/// assert_eq!(marker.status()?, Status::Pending);
/// gate.open();
/// marker.wait()?;
/// assert!(marker.query()?);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct Marker {
    /// `None` for an event that was never recorded, which counts as finished.
    version: Option<Arc<Version>>,
}

impl Marker {
    pub(crate) fn new(version: Option<Arc<Version>>) -> Self {
        Self { version }
    }

    #[inline]
    pub(crate) fn version(&self) -> Option<&Arc<Version>> {
        self.version.as_ref()
    }

    /// Whether the work has finished. Never blocks. A failure is an error here, as is not being
    /// able to ask; [`status`](Self::status) tells the two apart.
    #[inline]
    pub fn query(&self) -> Result<bool> {
        self.status()?.into_result()
    }

    /// Pending, finished or failed. Never blocks. An error means that the driver could not be
    /// asked, and the work may still be running.
    #[inline]
    pub fn status(&self) -> Result<Status> {
        self.version().map_or(Ok(Status::Finished), |version| version.status())
    }

    /// Blocks until the work has ended, and returns its failure if it had one. Spins briefly,
    /// then sleeps.
    #[inline]
    pub fn wait(&self) -> Result<()> {
        self.version().map_or(Ok(()), |version| version.wait(None)?.into_result().map(drop))
    }

    /// The device that it was recorded on; `None` for the marker of a never-recorded event.
    pub fn device(&self) -> Option<Device> {
        Some(self.version()?.device())
    }

    /// The stream that it was recorded on; `None` for the marker of a never-recorded event.
    pub fn stream_id(&self) -> Option<StreamId> {
        Some(self.version()?.record()?.timeline.track().id())
    }

    fn address(&self) -> *const Version {
        self.version().map_or(ptr::null(), Arc::as_ptr)
    }
}

/// Markers are equal when they come from one record.
impl PartialEq for Marker {
    fn eq(&self, other: &Self) -> bool {
        self.address() == other.address()
    }
}

impl Eq for Marker {}

impl Hash for Marker {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.address().hash(state);
    }
}

impl UnwindSafe for Marker {}
impl RefUnwindSafe for Marker {}

impl fmt::Debug for Marker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (device, stream) = (self.device(), self.stream_id());
        f.debug_struct("Marker").field("device", &device).field("stream", &stream).finish()
    }
}
