//! Numbers that identify streams and places on them.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};

/// A stream's number. No two streams of a process ever have the same, on any backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StreamId(u64);

impl StreamId {
    pub(crate) fn next() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        // Relaxed: only uniqueness matters.
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }

    /// The number itself.
    pub fn get(self) -> u64 {
        self.0
    }
}

impl fmt::Display for StreamId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A place in a stream's order, counted from 1.
///
/// It stands for the work queued *before it was taken*, and is taken before the driver is called.
/// So when a later position is reached, this one's work has ended too, even if two threads' driver
/// calls landed the other way round. That is why no lock is needed around a record.
pub(crate) type Position = u64;
