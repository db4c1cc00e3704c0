//! References to values that are never freed.

use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicPtr, Ordering};

/// A `&'static T` kept as a pointer. Clippy looks through references for interior mutability, and
/// would warn every user who keys a map by `Device`.
pub(crate) struct StaticRef<T: 'static>(NonNull<T>);

impl<T> StaticRef<T> {
    pub(crate) fn new(value: &'static T) -> Self {
        Self(NonNull::from_ref(value))
    }

    #[inline]
    pub(crate) fn get(self) -> &'static T {
        // SAFETY: it was made from a `&'static T`.
        unsafe { self.0.as_ref() }
    }
}

impl<T> std::ops::Deref for StaticRef<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.get()
    }
}

// SAFETY: as for `&'static T`.
unsafe impl<T: Sync> Send for StaticRef<T> {}
// SAFETY: as for `&'static T`.
unsafe impl<T: Sync> Sync for StaticRef<T> {}

impl<T> Clone for StaticRef<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for StaticRef<T> {}

impl<T> PartialEq for StaticRef<T> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> Eq for StaticRef<T> {}

impl<T> Hash for StaticRef<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

/// An `Option<&'static T>` that threads share without a lock. It starts as `None`.
pub(crate) struct AtomicStaticRef<T: 'static>(AtomicPtr<T>, PhantomData<&'static T>);

// Acquire and Release make the value visible to whoever loads its address.
impl<T> AtomicStaticRef<T> {
    pub(crate) const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()), PhantomData)
    }

    pub(crate) fn load(&self) -> Option<&'static T> {
        // SAFETY: the pointer is null, or was made from a `&'static T`.
        unsafe { self.0.load(Ordering::Acquire).as_ref() }
    }

    #[inline]
    pub(crate) fn store(&self, value: &'static T) {
        self.0.store(ptr::from_ref(value).cast_mut(), Ordering::Release);
    }
}

impl<T> Default for AtomicStaticRef<T> {
    fn default() -> Self {
        Self::new()
    }
}
