//! The exact peak of a pool whose streams take turns.
//!
//! The cache counts recent drops as allocated, so before an allocation can make a new peak they
//! must all be drained. Among many streams that each drop what they allocate, every such drain
//! makes the others miss, and they never stop. A pool that finds this happening keeps a
//! [`LiveBytes`] from then on. That costs each allocation and drop a shared atomic update, and
//! spares the drains.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// A pool begins to count after this many drains in a row that have found no new peak.
pub(super) const DRAINS_IN_VAIN: u32 = 64;

/// The size of all live buffers together. It is only a figure, so it is relaxed.
#[derive(Clone)]
pub(super) struct LiveBytes(Arc<AtomicUsize>);

impl LiveBytes {
    pub(super) fn new(bytes: usize) -> Self {
        Self(Arc::new(AtomicUsize::new(bytes)))
    }

    pub(super) fn get(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    /// Returns the new count.
    #[inline]
    pub(super) fn add(&self, bytes: usize) -> usize {
        self.0.fetch_add(bytes, Ordering::Relaxed) + bytes
    }

    #[inline]
    pub(super) fn subtract(&self, bytes: usize) {
        self.0.fetch_sub(bytes, Ordering::Relaxed);
    }
}
