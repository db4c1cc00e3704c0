//! Letting the data crate record a stream's uses before it is too late.
//!
//! That crate records an event for a use only when another stream needs one. Such a record goes at
//! the stream's end, so it must be made before a gate or a wait is queued there, and before the
//! stream goes.

use std::any::Any;
use std::sync::Arc;

use super::StreamInner;
use crate::device::{Error, Result};
use crate::marker::Marker;
use crate::progress::Version;
use crate::values::RecordSite;

/// What the data crate keeps for a stream.
pub trait StreamExtension: Any + Send + Sync {
    /// Calls `mark` for a marker if any use after the position `ended` has none.
    fn record_uses(&self, ended: u64, mark: &dyn Fn() -> Result<Marker>) -> Result<()>;
}

impl StreamInner {
    #[inline]
    pub(crate) fn extension(&self) -> Option<&dyn StreamExtension> {
        self.state.extension()?.downcast_ref::<Box<dyn StreamExtension>>().map(|it| &**it)
    }

    #[inline(always)]
    pub(super) fn record_uses(&self) -> Result<()> {
        if self.state.extension().is_some() { self.record_uses_slow() } else { Ok(()) }
    }

    #[inline(never)]
    fn record_uses_slow(&self) -> Result<()> {
        let Some(extension) = self.extension() else { return Ok(()) };
        match extension.record_uses(self.timeline().ended(), &|| {
            self.mark_outside_capture(RecordSite::first())
        }) {
            // Another library is capturing the stream, so the record must be left until it has
            // done.
            Err(Error::Capturing) => Ok(()),
            outcome => outcome,
        }
    }

    /// Gives every use the version `last`, for a stream that has no handle left. `None` says that
    /// it is idle.
    pub(super) fn cover_uses(&self, last: Option<&Arc<Version>>) {
        if let Some(extension) = self.extension() {
            let _ = extension.record_uses(0, &|| Ok(Marker::new(last.cloned())));
        }
    }

    /// A marker that observers are not told of.
    pub(crate) fn mark_outside_capture(&self, origin: RecordSite) -> Result<Marker> {
        self.refuse_capture()?;
        let version = self.mark(origin)?;
        if version.is_captured() { Err(Error::Capturing) } else { Ok(Marker::new(Some(version))) }
    }
}
