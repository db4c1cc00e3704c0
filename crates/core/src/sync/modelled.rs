//! loom's primitives, in the shape of the real ones.

pub(crate) use loom::sync as raw;
pub(crate) use loom::sync::atomic::{AtomicBool, AtomicU64, Ordering};

pub(crate) const HAS_CLOCK: bool = false;

pub(crate) type BriefMutex<T> = super::Mutex<T>;

/// loom takes a `SeqCst` load for an `Acquire` one, and would let it read a stale value.
pub(crate) fn load_in_order(value: &AtomicU64) -> u64 {
    value.fetch_add(0, Ordering::SeqCst)
}

pub(crate) mod thread {
    pub(crate) use loom::thread::*;

    pub(crate) fn park_timeout(_timeout: std::time::Duration) {
        yield_now();
    }
}

macro_rules! modelled_local {
    ($(#[$doc:meta])* static $name:ident: $ty:ty = const $init:block;) => {
        loom::thread_local!($(#[$doc])* static $name: $ty = $init);
    };
}
pub(crate) use modelled_local as thread_local;

/// The value is leaked, since a model's helper threads may outlive its statics.
macro_rules! per_process {
    ($(#[$doc:meta])* static $name:ident: $ty:ty;) => {
        loom::lazy_static!(
            $(#[$doc])* static ref $name: &'static $crate::sync::PerProcess<$ty> = Box::leak(Box::default());
        );
    };
}
pub(crate) use per_process;
