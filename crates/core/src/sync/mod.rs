//! The primitives that core's protocols are built from. With `--cfg device_sync_loom` they are
//! loom's, so that its models check the very code that ships.

#[cfg(device_sync_loom)]
mod modelled;

#[cfg(device_sync_loom)]
pub(crate) use modelled::*;
#[cfg(not(device_sync_loom))]
pub(crate) use real::*;

#[cfg(not(device_sync_loom))]
mod real {
    pub(crate) use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
    pub(crate) use std::{thread, thread_local};

    pub(crate) use parking_lot::{Condvar, Mutex};

    /// For a hot section of a few instructions that threads seldom meet in. Its unlock is a plain store.
    pub(crate) type BriefMutex<T> = spin::mutex::SpinMutex<T, spin::relax::Yield>;

    /// A load that takes part in the one order of all `SeqCst` operations.
    #[inline]
    pub(crate) fn load_in_order(value: &AtomicU64) -> u64 {
        value.load(Ordering::SeqCst)
    }

    /// Whether time passes. In a model it does not, so nothing may sleep or linger.
    pub(crate) const HAS_CLOCK: bool = true;

    macro_rules! static_mutex {
        ($(#[$doc:meta])* $name:ident) => {
            $(#[$doc])* static $name: $crate::sync::Mutex<()> = $crate::sync::Mutex::new(());
        };
    }
    pub(crate) use static_mutex;
}
