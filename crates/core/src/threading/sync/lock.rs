//! A mutex and a condition variable that ignore poisoning.
//!
//! They wrap the standard library's, which share no state with any other lock. parking_lot's share
//! a process-wide table, and a forked child hangs on it if another thread was using it at the fork.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{PoisonError, TryLockError};
use std::time::Duration;

use super::raw;

/// A mutex that stays usable after a panic.
#[derive(Default)]
pub struct Mutex<T>(raw::Mutex<T>);

/// The lock on a [`Mutex`], until it is dropped.
#[must_use]
pub struct MutexGuard<'a, T> {
    mutex: &'a Mutex<T>,
    /// `None` only inside [`MutexGuard::unlocked`] and the waits of a [`Condvar`].
    held: Option<raw::MutexGuard<'a, T>>,
}

impl<T> Mutex<T> {
    /// An unlocked mutex.
    pub fn new(value: T) -> Self {
        Self(raw::Mutex::new(value))
    }

    /// The value, for a caller that needs no lock.
    pub fn get_mut(&mut self) -> &mut T {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner)
    }

    /// The lock, unless someone has it.
    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        let held = match self.0.try_lock() {
            Ok(held) => held,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => return None,
        };
        Some(MutexGuard { mutex: self, held: Some(held) })
    }

    /// Blocks until this thread has the lock.
    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        MutexGuard {
            mutex: self,
            held: Some(self.0.lock().unwrap_or_else(PoisonError::into_inner)),
        }
    }
}

impl<T> MutexGuard<'_, T> {
    /// Releases the lock while `body` runs, and takes it again, also if `body` panics.
    pub fn unlocked<R>(guard: &mut Self, body: impl FnOnce() -> R) -> R {
        struct Relock<'a, 'b, T>(&'a mut MutexGuard<'b, T>);
        impl<T> Drop for Relock<'_, '_, T> {
            fn drop(&mut self) {
                *self.0 = self.0.mutex.lock();
            }
        }
        guard.held = None;
        let _relock = Relock(guard);
        body()
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.held.as_deref().unwrap_or_else(|| unreachable!("the lock is held"))
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        self.held.as_deref_mut().unwrap_or_else(|| unreachable!("the lock is held"))
    }
}

/// A condition variable for a [`Mutex`]. A wait may end with no notification.
#[derive(Debug, Default)]
pub struct Condvar {
    inner: raw::Condvar,
    /// How many threads wait. The standard library makes a system call even to notify nobody.
    /// Relaxed: a waiter is counted under the mutex, which whoever changes the condition takes.
    waiters: AtomicUsize,
}

impl Condvar {
    /// Releases the lock until the next notification.
    pub fn wait<T>(&self, guard: &mut MutexGuard<'_, T>) {
        self.counted(guard, |held| self.inner.wait(held).unwrap_or_else(PoisonError::into_inner));
    }

    /// As [`wait`](Self::wait), for at most `limit`. Returns `false` if the time ran out.
    pub fn wait_for<T>(&self, guard: &mut MutexGuard<'_, T>, limit: Duration) -> bool {
        let mut notified = false;
        self.counted(guard, |held| {
            let (held, outcome) =
                self.inner.wait_timeout(held, limit).unwrap_or_else(PoisonError::into_inner);
            notified = !outcome.timed_out();
            held
        });
        notified
    }

    /// Wakes every waiting thread.
    #[inline]
    pub fn notify_all(&self) {
        if self.waiters.load(Ordering::Relaxed) > 0 {
            self.inner.notify_all();
        }
    }

    fn counted<'a, T>(
        &self,
        guard: &mut MutexGuard<'a, T>,
        wait: impl FnOnce(raw::MutexGuard<'a, T>) -> raw::MutexGuard<'a, T>,
    ) {
        self.waiters.fetch_add(1, Ordering::Relaxed);
        guard.held = guard.held.take().map(wait);
        self.waiters.fetch_sub(1, Ordering::Relaxed);
    }
}

impl<T> fmt::Debug for Mutex<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mutex").finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for MutexGuard<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MutexGuard").finish_non_exhaustive()
    }
}
