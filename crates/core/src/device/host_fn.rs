//! Host work on its way through a backend.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::Arc;
use std::{fmt, ptr};

use smallbox::{SmallBox, smallbox};

use super::{Error, Result};
use crate::threading::catch_panic;
use crate::threading::sync::{Mutex, thread_local};

thread_local! {
    /// Null, or the stream whose host work this thread is running. Its type is a later layer's.
    static RUNNING: Cell<*const ()> = const { Cell::new(ptr::null()) };
}

/// Null, or what the innermost `run_as_host_fn` on this thread was given.
#[inline]
pub(crate) fn host_fn_stream() -> *const () {
    RUNNING.with(Cell::get)
}

/// Whether this thread is running host work in stream order, where drivers forbid calls.
#[inline]
pub(crate) fn in_host_fn() -> bool {
    !host_fn_stream().is_null()
}

#[inline]
pub(crate) fn refuse_in_host_fn() -> Result<()> {
    if in_host_fn() { Err(Error::InsideHostFunction) } else { Ok(()) }
}

/// Runs `work` as host work of `stream`. A panic comes back as its message.
#[inline]
pub(crate) fn run_as_host_fn(stream: *const (), work: impl FnOnce()) -> Result<(), Arc<str>> {
    let outer = RUNNING.with(|running| running.replace(stream));
    let outcome = catch_panic(work);
    RUNNING.with(|running| running.set(outer));
    outcome
}

/// What a [`HostFn`] holds. `progress/host_work.rs` implements it.
pub(crate) trait HostWork: Send + 'static {
    /// As [`HostFn::run`]. It is called at most once.
    fn run(&mut self, status: Result<()>) -> Option<Error>;
}

/// What the `void *` of a C callback points to.
type Slot = Mutex<Option<HostFn>>;

/// A piece of host work that a backend runs in stream order.
///
/// Core wraps the user's closure: it catches panics, skips the work on a failed stream and keeps
/// the closure from calling the library. Drop it unrun only when refusing to queue it.
pub struct HostFn(
    /// The room is for a ticket and a closure of six words, such as the slices of three buffers. A
    /// larger one is allocated by one thread and freed by another, which can double a task's cost.
    SmallBox<dyn HostWork, [usize; 9]>,
);

impl HostFn {
    #[inline]
    pub(crate) fn new(work: impl HostWork) -> Self {
        Self(smallbox!(work))
    }

    /// Runs the work on this thread. `status` is the device's: `Ok`, or its fault. Never unwinds.
    ///
    /// Returns the work's own panic, which core has already dealt with, for a backend that wants
    /// it.
    #[inline]
    pub fn run(mut self, status: Result<()>) -> Option<Error> {
        self.0.run(status)
    }

    /// Turns the work into the `void *` of a C callback, and gives that to `queue`. If that fails
    /// or panics, the work is dropped unrun.
    ///
    /// # Safety
    ///
    /// If `queue` succeeds, the pointer goes to [`run_raw`](Self::run_raw) at most once. If it
    /// fails, the pointer is not used again.
    pub unsafe fn queue_raw(self, queue: impl FnOnce(*mut c_void) -> Result<()>) -> Result<()> {
        /// Takes the work back out of the slot, unless it has run. After a panic nobody knows
        /// whether the driver holds the pointer, so the empty slot is leaked.
        struct Withdraw(Option<Arc<Slot>>);
        impl Drop for Withdraw {
            fn drop(&mut self) {
                let _dropped_unlocked = self.0.take().and_then(|slot| slot.lock().take());
            }
        }
        let slot = Arc::new(Mutex::new(Some(self)));
        let (raw, mut withdraw) = (Arc::into_raw(Arc::clone(&slot)), Withdraw(Some(slot)));
        // SAFETY: when `queue` fails, the caller promises that nobody else uses the pointer.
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
        f.debug_struct("HostFn").finish_non_exhaustive()
    }
}
