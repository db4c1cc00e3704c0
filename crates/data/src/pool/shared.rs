//! A block that a buffer shares with graphs.
//!
//! Most buffers are never in a graph, and an `Arc` would make each allocation pay for those that
//! are. So a buffer owns its lease through a plain pointer, until a graph first names it.

use std::ops::Deref;
use std::ptr::NonNull;

use super::{Lease, Pool};
use crate::order::{Held, SharedHistory};

/// A boxed lease, with no owner implied.
#[derive(Clone, Copy)]
pub(crate) struct LeasePtr(NonNull<Lease>);

// SAFETY: it stands for a `Box<Lease>` or an `Arc<Lease>`, and a lease is `Send` and `Sync`.
unsafe impl Send for LeasePtr {}
// SAFETY: as above.
unsafe impl Sync for LeasePtr {}

impl LeasePtr {
    #[inline]
    pub(crate) fn new(lease: Box<Lease>) -> Self {
        Self(NonNull::from(Box::leak(lease)))
    }

    /// # Safety
    ///
    /// Its owner lives for as long as the result.
    #[inline]
    pub(crate) unsafe fn get(&self) -> &Lease {
        // SAFETY: the caller's promise.
        unsafe { self.0.as_ref() }
    }

    /// # Safety
    ///
    /// The caller is its owner, and no copy of it is used again.
    #[inline]
    pub(crate) unsafe fn into_box(self) -> Box<Lease> {
        // SAFETY: the caller's promise.
        unsafe { Box::from_raw(self.0.as_ptr()) }
    }
}

/// Owns a lease, and gives it back to its pool when dropped.
pub(crate) struct SharedLease {
    pool: &'static Pool,
    lease: LeasePtr,
    generation: u32,
}

impl SharedLease {
    pub(crate) fn new(pool: &'static Pool, lease: Box<Lease>, generation: u32) -> Self {
        Self { pool, lease: LeasePtr::new(lease), generation }
    }

    /// # Safety
    ///
    /// The caller owns `lease`, and hands that over.
    pub(crate) unsafe fn from_ptr(pool: &'static Pool, lease: LeasePtr, generation: u32) -> Self {
        Self { pool, lease, generation }
    }
}

impl Deref for SharedLease {
    type Target = Lease;

    #[inline]
    fn deref(&self) -> &Lease {
        // SAFETY: this is its owner.
        unsafe { self.lease.get() }
    }
}

impl Held for SharedLease {
    fn history(&self) -> &SharedHistory {
        &self.history
    }

    fn size(&self) -> usize {
        self.block.size
    }
}

impl Drop for SharedLease {
    fn drop(&mut self) {
        // SAFETY: this is its owner.
        self.pool.free(unsafe { self.lease.into_box() }, self.generation);
    }
}
