//! Letting the data crate record a stream's uses before it is too late.
//!
//! That crate records an event for a use only when another stream needs one. Such a record goes at
//! the stream's end, so it must be made before a gate or a wait is queued there, and before the
//! stream goes.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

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

/// Counts the uses that are being queued on a stream. `clear_error` is refused while there is one:
/// it would let work run on failed input, or let skipped work count as done.
#[derive(Debug, Default)]
pub(crate) struct OpenUses(AtomicU32);

/// While this lives, its stream counts as busy for `clear_error`.
#[derive(Debug)]
pub struct UseGuard<'a>(&'a OpenUses);

/// The bit that is set while the timeline is being replaced.
const CLEARING: u32 = 1 << 31;

// Acquire and Release, as for a reader-writer lock. The reason for SeqCst is in `CaptureLock`.
impl OpenUses {
    pub(super) fn is_empty(&self) -> bool {
        self.0.load(Ordering::SeqCst) == 0
    }

    #[inline]
    fn enter(&self) -> UseGuard<'_> {
        let mut count = self.0.fetch_add(1, Ordering::SeqCst);
        while count & CLEARING != 0 {
            std::thread::yield_now();
            count = self.0.load(Ordering::Acquire);
        }
        UseGuard(self)
    }

    /// Calls `clear` unless a use is open, and keeps new ones back meanwhile. Returns whether it did.
    pub(super) fn if_none(&self, clear: impl FnOnce()) -> bool {
        loop {
            match self.0.compare_exchange(0, CLEARING, Ordering::Acquire, Ordering::Relaxed) {
                Ok(_) => break,
                Err(CLEARING) => crate::threading::sync::thread::yield_now(),
                Err(_) => return false,
            }
        }
        clear();
        self.0.fetch_sub(CLEARING, Ordering::Release);
        true
    }
}

impl Drop for UseGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Ordering::Release);
    }
}

impl StreamInner {
    /// Refuses a use that a capture would swallow.
    #[inline]
    pub(crate) fn open_use(&self) -> Result<UseGuard<'_>> {
        let guard = self.open_uses.enter();
        if self.capture_lock.is_claimed() {
            return Err(Error::Capturing);
        }
        self.refuse_capture().map(|()| guard)
    }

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
            // The stream is being captured, so the record must be left until that has ended.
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
