//! The primitives that core's protocols are built from. With `--cfg device_sync_loom` they are
//! loom's, so that its models check the very code that ships.
//!
//! The public ones are shared with this project's other crates, and are not part of the stable API.

mod fork_local;
mod lock;
#[cfg(device_sync_loom)]
mod modelled;

pub use fork_local::PerProcess;
pub use lock::{Condvar, Mutex, MutexGuard};
#[cfg(device_sync_loom)]
pub(crate) use modelled::*;
#[cfg(not(device_sync_loom))]
pub(crate) use real::*;

#[cfg(not(device_sync_loom))]
mod real {
    pub(crate) use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
    pub(crate) use std::{sync as raw, thread, thread_local};

    /// For a hot section of a few instructions that threads seldom meet in. Its unlock is a plain store.
    pub(crate) type BriefMutex<T> = spin::mutex::SpinMutex<T, spin::relax::Yield>;

    /// A load that takes part in the one order of all `SeqCst` operations.
    #[inline]
    pub(crate) fn load_in_order(value: &AtomicU64) -> u64 {
        value.load(Ordering::SeqCst)
    }

    /// Whether time passes. In a model it does not, so nothing may sleep or linger.
    pub(crate) const HAS_CLOCK: bool = true;

    /// Declares a static [`PerProcess`](super::PerProcess). In a model, each run has its own.
    macro_rules! per_process {
        ($(#[$doc:meta])* static $name:ident: $ty:ty;) => {
            $(#[$doc])* static $name: $crate::sync::PerProcess<$ty> = $crate::sync::PerProcess::new();
        };
    }
    pub(crate) use per_process;
}
