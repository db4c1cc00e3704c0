//! What a device remembers of a fault. `progress/fault.rs` waits for the host work that one
//! interrupts.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use super::{Device, Error, Result};
use crate::threading::sync::Mutex;

#[derive(Default)]
pub(crate) struct Faults {
    /// The first fault that any call reported.
    first: Mutex<Option<Error>>,
    /// Whether `first` is set, so that a healthy device takes no lock.
    faulted: AtomicBool,
    /// All host work that was running at the fault has been seen to return.
    pub(crate) host_work_returned: AtomicBool,
    /// How many host nodes of graphs are running. They have no ticket to say so.
    pub(crate) running_nodes: AtomicUsize,
    /// The callbacks from `add_callback` that the driver has yet to run.
    pub(crate) callbacks_in_driver: PendingCount,
    /// Those that came after the fault, and that a worker has yet to run.
    pub(crate) late_callbacks: PendingCount,
}

impl Faults {
    /// Makes a simulated device healthy again.
    pub(crate) fn clear(&self) {
        self.faulted.store(false, Ordering::Release);
        self.host_work_returned.store(false, Ordering::Release);
        *self.first.lock() = None;
    }
}

impl Device {
    pub(crate) fn faults(self) -> &'static Faults {
        &self.0.get().faults
    }

    #[inline]
    pub(crate) fn fault(self) -> Option<Error> {
        // Acquire, with Release in `record_error`, gives the order that `Ticket::begin` relies on.
        if self.0.faults.faulted.load(Ordering::Acquire) { self.known_fault() } else { None }
    }

    #[cold]
    fn known_fault(self) -> Option<Error> {
        self.0.faults.first.lock().clone()
    }

    /// Returns a backend's `answer`, and remembers it if it is the device's first fault. A later
    /// fault is replaced by the first.
    #[inline(always)]
    pub(crate) fn record_fault<T>(self, answer: Result<T>) -> Result<T> {
        match answer {
            Ok(value) => Ok(value),
            Err(error) => Err(self.record_error(error)),
        }
    }

    #[cold]
    fn record_error(self, error: Error) -> Error {
        match error {
            Error::DeviceFault(_) => {
                let first = self.0.faults.first.lock().get_or_insert(error).clone();
                self.0.faults.faulted.store(true, Ordering::Release);
                first
            }
            _ => error,
        }
    }
}

/// A count of callbacks that have not returned. With Acquire and Release, their effects are visible
/// to whoever reads zero.
#[derive(Default)]
pub(crate) struct PendingCount(AtomicUsize);

impl PendingCount {
    /// Counts one more, until the result is dropped.
    pub(crate) fn add(&'static self) -> impl Send + 'static {
        struct Counted(&'static PendingCount);
        impl Drop for Counted {
            fn drop(&mut self) {
                self.0.0.fetch_sub(1, Ordering::Release);
            }
        }
        self.0.fetch_add(1, Ordering::Relaxed);
        Counted(self)
    }

    pub(crate) fn is_zero(&self) -> bool {
        self.0.load(Ordering::Acquire) == 0
    }
}
