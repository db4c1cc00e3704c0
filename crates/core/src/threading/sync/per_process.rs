//! State that a forked child must not share with its parent.

use std::marker::PhantomData;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::{fmt, ptr};

use crate::threading::ForkEpoch;

/// A value that each process makes for itself on first use.
///
/// A forked child has only the thread that forked, so its parent's value may be locked or half
/// changed for good. The child never touches that value, and never drops it.
pub struct PerProcess<T> {
    /// Null, or from `Box::into_raw`. A slot is freed only by `drop`, in the process that made it.
    slot: AtomicPtr<Slot<T>>,
    /// Any thread may make the value, share it and drop it, as with an `Arc`.
    _value: PhantomData<std::sync::Arc<T>>,
}

struct Slot<T> {
    made_in: ForkEpoch,
    value: T,
}

impl<T> PerProcess<T> {
    /// One that has no value yet.
    pub const fn new() -> Self {
        Self { slot: AtomicPtr::new(ptr::null_mut()), _value: PhantomData }
    }

    /// One that has `value` in this process.
    pub fn with(value: T) -> Self {
        let this = Self::new();
        this.get_or_init(|| value);
        this
    }

    /// This process's value. Threads that race may each call `init`, and one result is kept.
    #[inline]
    pub fn get_or_init(&self, init: impl FnOnce() -> T) -> &T {
        // Acquire, with AcqRel in `replace`, makes the slot's contents visible with its address.
        let found = self.slot.load(Ordering::Acquire);
        // SAFETY: a slot lives at least as long as `self`.
        match unsafe { found.as_ref() } {
            Some(slot) if slot.made_in.is_current() => &slot.value,
            _ => self.replace(found, init()),
        }
    }

    /// This process's value, which starts as the default.
    #[inline]
    pub fn get(&self) -> &T
    where
        T: Default,
    {
        self.get_or_init(T::default)
    }

    #[cold]
    fn replace(&self, old: *mut Slot<T>, value: T) -> &T {
        let new = Box::into_raw(Box::new(Slot { made_in: ForkEpoch::current(), value }));
        let raced = self.slot.compare_exchange(old, new, Ordering::AcqRel, Ordering::Acquire);
        // SAFETY: the slot that won lives as long as `self`. One that lost was never shared.
        unsafe {
            let kept = raced.map_or_else(|winner| (winner, drop(Box::from_raw(new))).0, |_| new);
            &(*kept).value
        }
    }
}

impl<T> Drop for PerProcess<T> {
    fn drop(&mut self) {
        let slot = *self.slot.get_mut();
        // SAFETY: the slot is live, and nothing borrows from `self` any more.
        unsafe {
            if slot.as_ref().is_some_and(|slot| slot.made_in.is_current()) {
                drop(Box::from_raw(slot));
            }
        }
    }
}

impl<T> Default for PerProcess<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> fmt::Debug for PerProcess<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PerProcess").finish_non_exhaustive()
    }
}
