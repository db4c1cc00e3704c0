//! Work whose order can be read afterwards.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use device_sync_core::{Result, Stream};

/// A counter and `<dyn Stamps>::SLOTS` slots, which the kit uses to see what ran when.
///
/// It must be ready to use when made, so that no call of it stalls behind a gate. The kit may drop
/// it while stamps are queued or gates are shut.
pub trait Stamps {
    /// Queues work that adds one to the counter and leaves the new value in `slot`.
    fn stamp(&self, stream: &Stream, slot: usize) -> Result<()>;

    /// The value in `slot`, or 0 if its work has not run. Must not wait or synchronize.
    fn read(&self, slot: usize) -> u32;
}

impl dyn Stamps {
    /// How many slots the kit uses. Each is stamped at most once.
    pub const SLOTS: usize = 128;
}

/// Stamps made by host work, which every backend has.
pub(crate) struct HostStamps(Arc<(AtomicU32, [AtomicU32; <dyn Stamps>::SLOTS])>);

impl HostStamps {
    pub(crate) fn new() -> Self {
        Self(Arc::new((AtomicU32::new(0), std::array::from_fn(|_| AtomicU32::new(0)))))
    }
}

// Relaxed throughout: the ordering under test is the backend's, and must get no help.
impl Stamps for HostStamps {
    fn stamp(&self, stream: &Stream, slot: usize) -> Result<()> {
        let shared = Arc::clone(&self.0);
        stream.enqueue(move || {
            let (counter, slots) = &*shared;
            slots[slot].store(counter.fetch_add(1, Ordering::Relaxed) + 1, Ordering::Relaxed);
        })
    }

    fn read(&self, slot: usize) -> u32 {
        self.0.1[slot].load(Ordering::Relaxed)
    }
}
