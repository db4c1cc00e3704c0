//! Host work on its way through a backend.

use std::ffi::c_void;
use std::sync::Arc;
use std::{fmt, mem};

use smallbox::{SmallBox, smallbox};

use crate::sync::Mutex;
use crate::timeline::Turn;
use crate::{Error, Result, host};

/// What the `void *` of a C callback points to.
type Slot = Mutex<Option<HostFn>>;

/// A piece of host work that a backend runs in stream order.
///
/// Core wraps the user's closure: it catches panics, skips the work on a failed stream and keeps
/// the closure from calling the library. Drop it unrun only when refusing to queue it.
pub struct HostFn {
    turn: Turn,
    /// Called once. A closure of up to three words is kept in place, which spares an allocation.
    work: SmallBox<dyn FnMut(Result<()>) + Send, [usize; 3]>,
}

impl HostFn {
    #[inline]
    pub(crate) fn new(turn: Turn, work: impl FnOnce(Result<()>) + Send + 'static) -> Self {
        let mut work = Some(work);
        let once = move |status| {
            if let Some(work) = work.take() {
                work(status);
            }
        };
        Self { turn, work: smallbox!(once) }
    }

    /// Runs the work on this thread. `status` is the device's: `Ok`, or its fault. Never unwinds.
    ///
    /// Returns the work's own panic, which core has already dealt with, for a backend that wants it.
    #[inline]
    pub fn run(self, status: Result<()>) -> Option<Error> {
        let ty = self.turn.timeline().backend();
        if ty.is_forked() {
            // Earlier host work has forked, and this is the child. The work is the parent's.
            mem::forget(self);
            return None;
        }
        let Self { mut turn, mut work } = self;
        let status = turn.timeline().track().device().note(status);
        let status = status.and(turn.begin());
        let track = turn.timeline().track();
        let outcome = host::in_stream_order(track, || work(status.clone())).map_err(|message| {
            Error::Panicked { stream: track.id(), origin: track.to_string().into(), message }
        });
        let panic = outcome.err();
        if ty.is_forked() {
            mem::forget(turn);
            return panic;
        }
        turn.end(status.and_then(|()| panic.clone().map_or(Ok(()), Err)));
        panic
    }

    /// Turns the work into the `void *` of a C callback, and gives that to `queue`. If that fails
    /// or panics, the work is dropped unrun.
    ///
    /// # Safety
    ///
    /// If `queue` succeeds, the pointer goes to [`run_raw`](Self::run_raw) at most once. If it
    /// fails, the pointer is not used again.
    pub unsafe fn queue_raw(self, queue: impl FnOnce(*mut c_void) -> Result<()>) -> Result<()> {
        /// Takes the work back, unless it has run. After a panic the driver may hold the pointer or
        /// not, so the empty slot is leaked.
        struct Withdraw(Option<Arc<Slot>>);
        impl Drop for Withdraw {
            fn drop(&mut self) {
                let _dropped_unlocked = self.0.take().and_then(|slot| slot.lock().take());
            }
        }
        let slot = Arc::new(Mutex::new(Some(self)));
        let (raw, mut withdraw) = (Arc::into_raw(Arc::clone(&slot)), Withdraw(Some(slot)));
        // SAFETY: the caller's promise leaves this count with us.
        queue(raw.cast_mut().cast()).inspect_err(|_| drop(unsafe { Arc::from_raw(raw) }))?;
        withdraw.0 = None;
        Ok(())
    }

    /// As [`run`](Self::run), from the C callback.
    ///
    /// # Safety
    ///
    /// `raw` came from [`queue_raw`](Self::queue_raw), and is not used again.
    pub unsafe fn run_raw(raw: *mut c_void, status: Result<()>) {
        // SAFETY: the caller's promise.
        let work = unsafe { Arc::from_raw(raw.cast::<Slot>()) }.lock().take();
        work.map(|work| work.run(status));
    }
}

impl fmt::Debug for HostFn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HostFn").field("stream", &self.turn.timeline().track().id()).finish()
    }
}
