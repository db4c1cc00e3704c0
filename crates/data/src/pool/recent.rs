//! The latest drops, from which a steady loop takes its blocks without the pool's lock.
//!
//! The cache still counts these blocks as allocated, until they are drained into it. So taking one
//! cannot raise the peak, and needs no count that other threads write. [`LiveBytes`] is the exception.

use std::{mem, ptr, vec};

use device_sync_core::sync::SpinMutex;

use super::cache::{Cache, Request};
use super::live_bytes::COUNTED_ALLOCATIONS;
use super::{Holders, Lease, LiveBytes};
use crate::order::Use;

/// How many of the latest drops an allocation looks at.
const LOOKED_AT: usize = 8;

/// The drops of some of a device's streams. It has a cache line to itself.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct RecentDrops(SpinMutex<State>);

#[derive(Default)]
struct State {
    /// Oldest first. They stay boxed, so that a buffer that reuses one allocates and moves nothing.
    #[expect(clippy::vec_box)]
    dropped: Vec<Box<Lease>>,
    /// The size of those blocks together.
    bytes: usize,
    allocations: u64,
    /// How the holders have changed since the last drain.
    holders: Holders,
    /// The cache's count, if it keeps one.
    live: Option<LiveBytes>,
    /// The most that this list has raised that count to since the last drain.
    peak: usize,
    /// How many of this list's allocations have raised it.
    counted: u32,
}

impl RecentDrops {
    #[inline]
    pub(super) fn put(&self, mut lease: Box<Lease>) {
        let mut state = self.0.lock();
        lease.dropped_at = state.allocations;
        state.bytes += lease.block.size;
        if let Some(live) = &state.live {
            live.subtract(lease.block.size);
        }
        state.dropped.push(lease);
    }

    pub(super) fn bytes(&self) -> usize {
        self.0.lock().bytes
    }

    /// A block of exactly the request's size, for which its owner need not wait.
    #[inline]
    pub(super) fn take(&self, request: Request) -> Option<Box<Lease>> {
        let State { dropped, bytes, allocations, holders, live, peak, counted } =
            &mut *self.0.lock();
        *allocations += 1;
        if *counted == COUNTED_ALLOCATIONS {
            // The miss makes the pool stop counting.
            return None;
        }
        let fits = |it: &mut Box<Lease>| {
            it.block.size == request.size && it.history.get_mut().is_free_for(request.owner)
        };
        let lease = dropped.pop_if(fits).or_else(|| {
            let age = dropped.iter_mut().rev().take(LOOKED_AT).position(fits)?;
            Some(dropped.remove(dropped.len() - 1 - age))
        })?;
        *bytes -= request.size;
        if let Some(live) = live {
            (*peak, *counted) = (live.add(request.size).max(*peak), *counted + 1);
        }
        if !ptr::eq(lease.history.made_at, request.site) {
            holders.add(lease.history.made_at, -request.size.cast_signed());
            holders.add(request.site, request.size.cast_signed());
        }
        Some(lease)
    }

    pub(super) fn has_counted_enough(&self) -> bool {
        self.0.lock().counted == COUNTED_ALLOCATIONS
    }

    pub(super) fn drain_into(&self, cache: &mut Cache, displaced: &mut Vec<Use>) {
        let dropped = self.0.lock().hand_over(cache);
        dropped.for_each(|lease| cache.put(*lease, displaced));
    }

    /// Starts or stops the count of live bytes. It drains all of a pool's `lists` at one moment, so
    /// that what the cache then counts as allocated is exactly what is live.
    pub(super) fn set_counting(
        lists: &[Self],
        counts: bool,
        cache: &mut Cache,
        displaced: &mut Vec<Use>,
    ) {
        let mut states = Vec::from_iter(lists.iter().map(|list| list.0.lock()));
        let live = cache.totals.allocated - states.iter().map(|state| state.bytes).sum::<usize>();
        cache.live = counts.then(|| LiveBytes::new(live));
        let mut dropped = Vec::new();
        for state in &mut states {
            (state.live, state.counted) = (cache.live.clone(), 0);
            dropped.extend(state.hand_over(cache));
        }
        drop(states);
        dropped.into_iter().for_each(|lease| cache.put(*lease, displaced));
    }
}

impl State {
    /// Gives the cache its figures, and returns the drops for the caller to put there.
    fn hand_over(&mut self, cache: &mut Cache) -> vec::IntoIter<Box<Lease>> {
        cache.totals.peak_allocated = mem::take(&mut self.peak).max(cache.totals.peak_allocated);
        if self.dropped.is_empty() && self.holders.is_empty() {
            return vec::IntoIter::default();
        }
        cache.holders.absorb(mem::take(&mut self.holders));
        self.bytes = 0;
        mem::take(&mut self.dropped).into_iter()
    }
}
