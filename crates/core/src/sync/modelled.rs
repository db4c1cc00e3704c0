//! loom's primitives, in the shape of the real ones.

use std::ops::{Deref, DerefMut};
use std::sync::PoisonError;

pub(crate) use loom::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use crate::thread_pool::{MAX_WORKERS, ThreadPool};

pub(crate) const HAS_CLOCK: bool = false;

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

macro_rules! static_mutex {
    ($(#[$doc:meta])* $name:ident) => {
        loom::lazy_static!($(#[$doc])* static ref $name: $crate::sync::Mutex<()> = Default::default(););
    };
}
pub(crate) use static_mutex;

pub(crate) fn pool_of_this_run() -> &'static ThreadPool {
    loom::lazy_static!(
        static ref POOL: &'static ThreadPool = Box::leak(Box::new(ThreadPool::new("", MAX_WORKERS)));
    );
    &POOL
}

#[derive(Default)]
pub(crate) struct Mutex<T>(loom::sync::Mutex<T>);

pub(crate) type BriefMutex<T> = Mutex<T>;

/// Empty only while a `Condvar` has the lock.
pub(crate) struct MutexGuard<'a, T>(Option<loom::sync::MutexGuard<'a, T>>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(loom::sync::Mutex::new(value))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        MutexGuard(Some(self.0.lock().unwrap_or_else(PoisonError::into_inner)))
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_deref().unwrap_or_else(|| unreachable!("the lock is held"))
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        self.0.as_deref_mut().unwrap_or_else(|| unreachable!("the lock is held"))
    }
}

#[derive(Default)]
pub(crate) struct Condvar(loom::sync::Condvar);

impl Condvar {
    pub(crate) fn new() -> Self {
        Self::default()
    }

    pub(crate) fn wait<T>(&self, guard: &mut MutexGuard<'_, T>) {
        guard.0 = guard.0.take().and_then(|held| self.0.wait(held).ok());
    }

    pub(crate) fn notify_all(&self) {
        self.0.notify_all();
    }
}
