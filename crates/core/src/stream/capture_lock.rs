//! Keeping other threads off a stream that a capture of ours has taken.
//!
//! Their work would become part of the graph, most other calls would ruin it, and CUDA crashes if a
//! record meets the start or the end of a capture.

use std::sync::atomic::{AtomicU32, Ordering};

use super::{StreamInner, capture};
use crate::device::{Error, Result};
use crate::values::StreamKind;

/// A capture wants the stream, so no new use may begin.
const CLAIMED: u32 = 1 << 31;
/// The capture has the stream, so only its thread may make calls on it.
const CAPTURED: u32 = 1 << 30;

/// Those two flags, above the number of driver calls that are under way. Acquire and Release are as
/// for a reader-writer lock.
#[derive(Default)]
pub(super) struct CaptureLock(AtomicU32);

/// A driver call that is under way.
pub(crate) struct CallGuard<'a>(&'a CaptureLock);

impl CaptureLock {
    #[inline(always)]
    pub(super) fn is_captured(&self) -> bool {
        self.0.load(Ordering::Acquire) & CAPTURED != 0
    }

    /// SeqCst, with `OpenUses`: either a new use sees the claim, or the capture sees the use.
    #[inline]
    pub(super) fn is_claimed(&self) -> bool {
        self.0.load(Ordering::SeqCst) & CLAIMED != 0
    }
}

impl Drop for CallGuard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, Ordering::Release);
    }
}

impl StreamInner {
    /// Keeps captures from beginning or ending on the stream during a driver call. Without native
    /// graphs the driver never hears of a capture, so no call needs that.
    #[inline(always)]
    pub(crate) fn begin_call(&self) -> Result<Option<CallGuard<'_>>> {
        if !self.native.device().has_native_graphs() {
            return Ok(None);
        }
        let word = self.capture_lock.0.fetch_add(1, Ordering::Acquire);
        let guard = CallGuard(&self.capture_lock);
        if word & CAPTURED != 0 && !capture::has_joined(self.state.id) {
            return Err(Error::Capturing);
        }
        Ok(Some(guard))
    }

    /// Takes the stream for this thread's capture, once other threads' uses and calls have returned.
    pub(super) fn lock_for_capture(&self) -> Result<()> {
        let (word, device) = (&self.capture_lock.0, self.native.device());
        if self.kind == StreamKind::Default
            || word.fetch_or(CLAIMED, Ordering::SeqCst) & CLAIMED != 0
        {
            return Err(Error::Capturing);
        }
        let take = || {
            let taken = CLAIMED | CAPTURED;
            word.compare_exchange(CLAIMED, taken, Ordering::AcqRel, Ordering::Relaxed).is_ok()
        };
        self.refuse_capture()
            .and_then(|()| device.wait_before_capture(|| self.open_uses.is_empty()))
            // Earlier uses cannot be recorded during the capture, and others may need them then.
            .and_then(|()| self.record_uses())
            .and_then(|()| device.wait_before_capture(take))
            .inspect_err(|_| _ = word.fetch_and(!CLAIMED, Ordering::Release))?;
        if self.kind != StreamKind::NonBlocking {
            device.captures().blocking_streams.fetch_add(1, Ordering::Relaxed);
        }
        Ok(())
    }

    pub(super) fn unlock_after_capture(&self) {
        if self.kind != StreamKind::NonBlocking {
            self.native.device().captures().blocking_streams.fetch_sub(1, Ordering::Relaxed);
        }
        self.capture_lock.0.fetch_and(!(CLAIMED | CAPTURED), Ordering::Release);
    }
}
