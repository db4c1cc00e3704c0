//! Declaring accesses.

use std::fmt;
use std::ops::{Bound, Range, RangeBounds};
use std::panic::Location;
use std::sync::Arc;

use device_sync_core::Stream;

use super::memory::{Identity, Touch, WHOLE};
use super::{AccessKind, Shared};

/// Stands for a piece of memory, from [`Checker::buffer`](super::Checker::buffer).
///
/// Keep it beside that memory: when the last clone is dropped, the memory counts as freed, on that
/// thread and at that moment. Clones keep it alive as an `Arc`'s do.
#[derive(Clone)]
pub struct Buffer {
    owner: Arc<Owner>,
    bytes: Range<usize>,
}

struct Owner {
    checker: Arc<Shared>,
    identity: Arc<Identity>,
}

impl Buffer {
    pub(super) fn new(checker: Arc<Shared>, identity: Identity) -> Self {
        Self { owner: Arc::new(Owner { checker, identity: Arc::new(identity) }), bytes: WHOLE }
    }

    /// A clone that stands for these bytes of it alone, counted from its own start and cut off at its
    /// end. Accesses to an empty range race with nothing.
    #[must_use]
    pub fn range(&self, bytes: impl RangeBounds<usize>) -> Self {
        let start = match bytes.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match bytes.end_bound() {
            Bound::Included(&end) => end.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => usize::MAX,
        };
        let [start, end] =
            [start, end].map(|at| self.bytes.start.saturating_add(at).min(self.bytes.end));
        Self { owner: Arc::clone(&self.owner), bytes: start..end.max(start) }
    }

    /// Declares that a launch or a copy that is queued on `stream` now reads it.
    #[track_caller]
    pub fn read(&self, stream: &Stream) {
        self.declare(AccessKind::Read, Some(stream));
    }

    /// Declares that a launch or a copy that is queued on `stream` now writes it.
    #[track_caller]
    pub fn write(&self, stream: &Stream) {
        self.declare(AccessKind::Write, Some(stream));
    }

    /// Declares that the calling code reads it now, be that a thread, host work or a callback.
    #[track_caller]
    pub fn read_here(&self) {
        self.declare(AccessKind::Read, None);
    }

    /// Declares that the calling code writes it now, be that a thread, host work or a callback.
    #[track_caller]
    pub fn write_here(&self) {
        self.declare(AccessKind::Write, None);
    }

    #[track_caller]
    fn declare(&self, kind: AccessKind, stream: Option<&Stream>) {
        let (buffer, bytes) = (Arc::clone(&self.owner.identity), self.bytes.clone());
        let touch = Touch { buffer, bytes, kind, site: Location::caller() };
        self.owner.checker.with(|order| {
            order.activity.has_access = true;
            match stream {
                _ if touch.bytes.is_empty() => {}
                Some(stream) => order.touch_on(stream, touch),
                None => order.touch_here(&touch),
            }
        });
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.owner.checker.with(|order| order.release_here(&self.owner.identity));
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        let (buffer, site) = (Arc::clone(&self.identity), self.identity.site);
        self.checker.with(|order| {
            order.touch_here(&Touch { buffer, bytes: WHOLE, kind: AccessKind::Free, site })
        });
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Buffer").field(&self.owner.identity.name).field(&self.bytes).finish()
    }
}
