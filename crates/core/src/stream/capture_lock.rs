//! Keeping other threads off a stream that a capture of ours has taken.
//!
//! Their work would become part of the graph, most other calls would ruin it, and CUDA crashes if a
//! record meets the start or the end of a capture. So a driver call first announces itself, and then
//! looks for a capture. A capture first takes the stream, and then waits for the announced calls.
//!
//! To count every call in and out would put `record` more than a fifth above the driver's cost. So
//! the first thread to call on a stream, its *home* thread, has a flag that it alone writes.

use std::cell::Cell;
use std::sync::atomic::{AtomicU32, Ordering, fence};

use super::{StreamInner, capture};
use crate::device::{Error, Result};
use crate::values::StreamKind;

/// A capture wants the stream, so no new use may begin.
const CLAIMED: u32 = 1 << 31;
/// The capture has the stream, so only its thread may make calls on it.
const CAPTURED: u32 = 1 << 30;
/// The home thread is in a call.
const CALLING: u32 = 1;

/// Acquire and Release are as for a reader-writer lock.
#[derive(Default)]
pub(super) struct CaptureLock {
    /// `CLAIMED` and `CAPTURED`, above the number of other threads' calls.
    state: AtomicU32,
    /// The home thread's number, or 0, with `CALLING`.
    home: AtomicU32,
}

/// A driver call that is under way.
pub(crate) struct CallGuard<'a> {
    lock: &'a CaptureLock,
    /// The home thread's number, if it is the caller.
    home: Option<u32>,
}

/// An even number that no other thread has, until the numbers run out.
#[inline(always)]
fn thread_number() -> Option<u32> {
    static LAST: AtomicU32 = AtomicU32::new(0);
    std::thread_local!(static NUMBER: Cell<Option<u32>> = const { Cell::new(None) });
    NUMBER.get().or_else(|| {
        let last = LAST.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |it| it.checked_add(2));
        NUMBER.set(last.ok().map(|it| it + 2));
        NUMBER.get()
    })
}

impl CaptureLock {
    #[inline(always)]
    pub(super) fn is_captured(&self) -> bool {
        self.state.load(Ordering::Acquire) & CAPTURED != 0
    }

    /// SeqCst, with `OpenUses`: either a new use sees the claim, or the capture sees the use.
    #[inline]
    pub(super) fn is_claimed(&self) -> bool {
        self.state.load(Ordering::SeqCst) & CLAIMED != 0
    }

    #[inline(always)]
    fn announce(&self) -> CallGuard<'_> {
        let become_home = |&number: &u32| match self.home.load(Ordering::Relaxed) {
            0 => {
                self.home.compare_exchange(0, number, Ordering::Relaxed, Ordering::Relaxed).is_ok()
            }
            home => home == number,
        };
        let home = thread_number().filter(become_home);
        match home {
            Some(number) => self.home.store(number | CALLING, Ordering::Relaxed),
            None => _ = self.state.fetch_add(1, Ordering::Acquire),
        }
        CallGuard { lock: self, home }
    }

    fn has_calls(&self) -> bool {
        self.state.load(Ordering::Acquire) & !(CLAIMED | CAPTURED) > 0
            || self.home.load(Ordering::Acquire) & CALLING != 0
    }
}

impl Drop for CallGuard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        match self.home {
            Some(number) => self.lock.home.store(number, Ordering::Release),
            None => _ = self.lock.state.fetch_sub(1, Ordering::Release),
        }
    }
}

impl StreamInner {
    /// Keeps captures from beginning on the stream during a driver call. The caller must then take a
    /// position or make a SeqCst fence, and then look for a capture. Without native graphs the driver
    /// never hears of one, so nothing is announced.
    #[inline(always)]
    pub(super) fn announce_call(&self) -> Option<CallGuard<'_>> {
        self.native.device().has_native_graphs().then(|| self.capture_lock.announce())
    }

    /// Announces a call, and refuses it if another thread is capturing the stream.
    #[inline(always)]
    pub(crate) fn begin_call(&self) -> Result<Option<CallGuard<'_>>> {
        let Some(guard) = self.announce_call() else { return Ok(None) };
        fence(Ordering::SeqCst);
        if self.capture_lock.is_captured() && !capture::has_joined(self.state.id) {
            return Err(Error::Capturing);
        }
        Ok(Some(guard))
    }

    /// Takes the stream for this thread's capture, once other threads' uses and calls have returned.
    pub(super) fn lock_for_capture(&self) -> Result<()> {
        let (lock, device) = (&self.capture_lock, self.native.device());
        if self.kind == StreamKind::Default
            || lock.state.fetch_or(CLAIMED, Ordering::SeqCst) & CLAIMED != 0
        {
            return Err(Error::Capturing);
        }
        let awaited = "another thread's call on its stream";
        let take = || {
            self.refuse_capture()?;
            device.wait_before_capture(awaited, || self.open_uses.is_empty())?;
            // Earlier uses cannot be recorded during the capture, and others may need them then.
            self.record_uses()?;
            lock.state.fetch_or(CAPTURED, Ordering::AcqRel);
            // One of these pairs with whichever of the two an announced call has made.
            self.state.take_position();
            fence(Ordering::SeqCst);
            device.wait_before_capture(awaited, || !lock.has_calls())
        };
        take()
            .inspect_err(|_| _ = lock.state.fetch_and(!(CLAIMED | CAPTURED), Ordering::Release))?;
        if self.kind != StreamKind::NonBlocking {
            device.captures().blocking_streams.fetch_add(1, Ordering::Relaxed);
        }
        Ok(())
    }

    pub(super) fn unlock_after_capture(&self) {
        if self.kind != StreamKind::NonBlocking {
            self.native.device().captures().blocking_streams.fetch_sub(1, Ordering::Relaxed);
        }
        self.capture_lock.state.fetch_and(!(CLAIMED | CAPTURED), Ordering::Release);
    }
}
