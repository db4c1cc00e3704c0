//! The primitives that core's protocols are built from. With `--cfg device_sync_loom` they are
//! loom's, so that the models check the very code that ships.
//!
//! The public ones are shared with this project's other crates, and are not part of the stable API.

mod lock;
#[cfg(device_sync_loom)]
mod loom;
mod per_process;
mod weak_list;

pub use lock::{Condvar, Mutex, MutexGuard};
pub use per_process::PerProcess;
pub use weak_list::WeakList;

pub use super::backoff::spin_until;

#[cfg(device_sync_loom)]
pub use self::loom::*;
#[cfg(not(device_sync_loom))]
pub use real::*;

#[cfg(not(device_sync_loom))]
mod real {
    pub(crate) use std::sync as raw;
    pub use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
    pub use std::{thread, thread_local};

    /// A lock for a hot section of a few instructions in which threads seldom meet. Its unlock is a
    /// plain store.
    pub type SpinMutex<T> = spin::mutex::SpinMutex<T, spin::relax::Yield>;

    /// A load that takes part in the single order of all `SeqCst` operations.
    #[inline]
    pub fn load_seq_cst(value: &AtomicU64) -> u64 {
        value.load(Ordering::SeqCst)
    }

    /// Whether time passes. In a loom model it does not, so nothing may sleep or spin for a time.
    pub const HAS_CLOCK: bool = true;

    /// Declares a static [`PerProcess`](super::PerProcess). In a model, each run has its own.
    macro_rules! per_process {
        ($(#[$doc:meta])* static $name:ident: $ty:ty;) => {
            $(#[$doc])* static $name: $crate::threading::sync::PerProcess<$ty> = $crate::threading::sync::PerProcess::new();
        };
    }
    pub(crate) use per_process;
}
