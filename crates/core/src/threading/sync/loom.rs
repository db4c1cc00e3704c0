//! loom's primitives, in the shape of the real ones.

pub(crate) use loom::sync as raw;
pub use loom::sync::atomic::{AtomicBool, AtomicU64, Ordering};

/// No time passes in a model.
pub const HAS_CLOCK: bool = false;

/// loom cannot see a spin lock, so a model has an ordinary one.
pub type SpinMutex<T> = super::Mutex<T>;

/// loom treats a `SeqCst` load as an `Acquire` one, and would let it read a stale value.
pub fn load_seq_cst(value: &AtomicU64) -> u64 {
    value.fetch_add(0, Ordering::SeqCst)
}

/// loom's threads.
pub mod thread {
    pub use loom::thread::*;

    /// Returns at once, as if the time had run out.
    pub fn park_timeout(_timeout: std::time::Duration) {
        yield_now();
    }
}

/// loom's macro, which does not accept a `const` initialiser.
#[macro_export]
macro_rules! modelled_local {
    ($($(#[$doc:meta])* static $name:ident: $ty:ty = const $init:block;)*) => {
        $(::loom::thread_local!($(#[$doc])* static $name: $ty = $init);)*
    };
}
pub use modelled_local as thread_local;

/// The value is leaked, since a model's helper threads may outlive its statics.
macro_rules! per_process {
    ($(#[$doc:meta])* static $name:ident: $ty:ty;) => {
        loom::lazy_static!(
            $(#[$doc])* static ref $name: &'static $crate::threading::sync::PerProcess<$ty> = Box::leak(Box::default());
        );
    };
}
pub(crate) use per_process;
