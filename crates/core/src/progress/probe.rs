//! Asking the driver about a stream without a `Stream`, which is a later layer's type.

use std::sync::Weak;

use super::{StreamState, Timeline};
use crate::device::{Error, Result};
use crate::values::{Position, Progress};

/// The questions that this layer puts to a native stream. `Stream`'s inner value answers them.
pub(crate) trait StreamProbe: Send + Sync {
    fn is_capturing(&self) -> Result<bool>;
    /// The driver's own answer, whatever core knows of the stream.
    fn query_driver(&self) -> Result<Progress>;
}

impl StreamState {
    /// `None` if the driver cannot be asked, or its call fails.
    pub(crate) fn is_capturing(&self) -> Option<bool> {
        self.probe.as_ref()?.upgrade()?.is_capturing().ok()
    }

    /// Whether the stream is idle, whatever its failure. It is `None` if no handle keeps the native
    /// stream alive, or if the stream belongs to another thread.
    ///
    /// A query can ruin a capture that begins at that very moment, so ask only when core cannot
    /// tell.
    pub(crate) fn query_driver(&self) -> Result<Option<Progress>> {
        let Some(probe) = self.probe.as_ref().and_then(Weak::upgrade) else { return Ok(None) };
        match probe.query_driver() {
            Ok(progress) => Ok(Some(progress)),
            Err(Error::DeviceFault(_)) if !self.device.running_host_work_has_returned() => {
                Ok(Some(Progress::Pending))
            }
            Err(Error::DeviceFault(_) | Error::Released { .. }) => Ok(Some(Progress::Done)),
            Err(Error::WrongThread { .. }) => Ok(None),
            Err(error) => Err(error),
        }
    }
}

impl Timeline {
    /// Whether the stream's own work before `position` is certain to have ended, by a fault or not.
    pub(crate) fn has_reached(&self, position: Position) -> Result<bool> {
        Ok(self.has_ended(position)
            || self.stream().device.fault().is_some()
            || self.stream().query_driver()? == Some(Progress::Done))
    }
}
