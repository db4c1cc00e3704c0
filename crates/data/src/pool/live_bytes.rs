//! The exact peak of a pool whose streams take turns.
//!
//! The cache counts recent drops as allocated, so before an allocation can make a new peak they
//! must all be drained. Among many streams that each drop what they allocate, every such drain
//! makes the others miss, and they never stop. A pool that finds this happening keeps a
//! [`LiveBytes`] for a while. That spares the drains, but costs each allocation and drop an update
//! of a word that all threads share. So it then tries to do without again.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// A pool begins to count after this many drains in a row that have found no new peak.
pub(super) const DRAINS_IN_VAIN: u32 = 512;
/// It stops once one list of recent drops has served this many allocations.
pub(super) const COUNTED_ALLOCATIONS: u32 = 8192;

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

#[cfg(all(test, not(device_sync_loom)))]
mod tests {
    use device_sync_core::{Stream, registry};

    use super::*;
    use crate::DeviceBuffer;
    use crate::device::DeviceData;

    #[test]
    fn a_pool_stops_counting_once_its_peak_covers_every_streams_drops() {
        let ty = registry::register("live-bytes", device_sync_cpu::Cpu::new()).unwrap();
        let device = ty.device(0).unwrap();
        let pool = &DeviceData::of(device).unwrap().device_pool;
        let streams = Vec::from_iter((0..8).map(|_| Stream::new(device).unwrap()));
        let buffers = || streams.iter().map(|it| DeviceBuffer::<u8>::new(it, 1024).unwrap());
        let counts_after = |rounds| {
            (0..rounds).for_each(|_| buffers().for_each(drop));
            pool.cache.lock().live.is_some()
        };
        assert!(counts_after(DRAINS_IN_VAIN));
        drop(Vec::from_iter(buffers()));
        assert!(!counts_after(COUNTED_ALLOCATIONS) && !counts_after(DRAINS_IN_VAIN));
        assert_eq!(pool.totals().peak_allocated, 8 * 1024);
    }
}
