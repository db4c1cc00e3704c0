//! The latest drops, from which a steady loop takes its blocks without the pool's lock.
//!
//! The cache still counts these blocks as allocated, until they are drained into it. So taking one
//! cannot raise the peak, and needs no count that other threads write. [`LiveBytes`] is the exception.

use std::{mem, ptr};

use device_sync_core::sync::SpinMutex;

use super::cache::{Cache, Request};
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
    /// The cache's count as of the last drain, if it keeps one.
    live: Option<LiveBytes>,
    /// The most that this list has raised that count to since then.
    peak: usize,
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
        let State { dropped, bytes, allocations, holders, live, peak } = &mut *self.0.lock();
        *allocations += 1;
        let fits = |it: &mut Box<Lease>| {
            it.block.size == request.size && it.history.get_mut().is_free_for(request.owner)
        };
        let lease = dropped.pop_if(fits).or_else(|| {
            let age = dropped.iter_mut().rev().take(LOOKED_AT).position(fits)?;
            Some(dropped.remove(dropped.len() - 1 - age))
        })?;
        *bytes -= request.size;
        if let Some(live) = live {
            *peak = live.add(request.size).max(*peak);
        }
        if !ptr::eq(lease.history.made_at, request.site) {
            holders.add(lease.history.made_at, -request.size.cast_signed());
            holders.add(request.site, request.size.cast_signed());
        }
        Some(lease)
    }

    pub(super) fn drain_into(&self, cache: &mut Cache, displaced: &mut Vec<Use>) {
        let mut state = self.0.lock();
        cache.totals.peak_allocated = mem::take(&mut state.peak).max(cache.totals.peak_allocated);
        if state.live.is_some() != cache.live.is_some() {
            state.live.clone_from(&cache.live);
            cache.live.iter().for_each(|live| live.subtract(state.bytes));
        }
        if state.dropped.is_empty() && state.holders.is_empty() {
            return;
        }
        let (dropped, holders) = (mem::take(&mut state.dropped), mem::take(&mut state.holders));
        state.bytes = 0;
        drop(state);
        cache.holders.absorb(holders);
        dropped.into_iter().for_each(|lease| cache.put(*lease, displaced));
    }
}
