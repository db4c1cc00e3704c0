//! A reference to something that is never freed, compared by address.

use std::hash::{Hash, Hasher};
use std::ptr::NonNull;

/// A `&'static T` kept as a pointer. Clippy looks through references for interior mutability, and
/// would warn every user who keys a map by `Device`.
pub(crate) struct Forever<T: 'static>(NonNull<T>);

impl<T> Forever<T> {
    pub(crate) fn new(value: &'static T) -> Self {
        Self(NonNull::from_ref(value))
    }

    #[inline]
    pub(crate) fn get(self) -> &'static T {
        // SAFETY: it was made from a `&'static T`.
        unsafe { self.0.as_ref() }
    }
}

impl<T> std::ops::Deref for Forever<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.get()
    }
}

// SAFETY: as for `&'static T`.
unsafe impl<T: Sync> Send for Forever<T> {}
// SAFETY: as for `&'static T`.
unsafe impl<T: Sync> Sync for Forever<T> {}

impl<T> Clone for Forever<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Forever<T> {}

impl<T> PartialEq for Forever<T> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> Eq for Forever<T> {}

impl<T> Hash for Forever<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}
