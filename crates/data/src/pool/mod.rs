//! The stream-ordered memory pool.
//!
//! A freed block keeps the uses that may still touch it, and its next owner inherits them and waits
//! for them. So *any* free block is safe to hand out, and everything here is about choosing well.
//! In order, a stream takes:
//!
//! 1. a block that is idle, or that only this stream has used;
//! 2. the oldest of its own blocks that other streams are using, once enough are in flight to
//!    overlap with, and unless a gate is shut;
//! 3. a block that the driver now says is idle;
//! 4. new memory;
//! 5. when that has run out, any free block, and then new memory after the cache has been given back.
//!
//! # Invariants
//!
//! - A drop only moves its block to a list. It makes no driver call, and drops no use.
//! - A segment goes back to the driver only when all its uses have ended and no gate is shut.
//! - No driver call is made under the pool's lock.
//!
//! # Terms
//!
//! - A *segment* is one allocation from the driver. A *block* is the part of one that a buffer has.
//! - A block's *owner* is the stream that allocated it. Host memory has none.
//! - A free block is *in flight* while another stream than its owner may be using it.

mod cache;
mod free_list;
mod holders;
mod live_bytes;
mod recent;
mod shared;
mod source;

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use cache::{Cache, Request};
use device_sync_core::backend::MemoryModel;
use device_sync_core::extension::{self, memory, report};
use device_sync_core::sync::Mutex;
use device_sync_core::{Device, Error, OutOfMemory, Result, StreamId};
use free_list::Segment;
pub(crate) use free_list::{Block, Place};
use holders::Holders;
use live_bytes::LiveBytes;
use recent::RecentDrops;
pub(crate) use shared::{LeasePtr, SharedLease};
pub(crate) use source::{ALIGNMENT, Source};

use crate::order::{History, SharedHistory, Site, Use, Uses};

/// How many lists of recent drops a device's streams are spread over. It is a power of two.
const LISTS: usize = if cfg!(device_sync_loom) { 2 } else { 16 };

/// A pool's byte counts.
#[derive(Clone, Copy, Default)]
pub(crate) struct Totals {
    pub(crate) allocated: usize,
    pub(crate) reserved: usize,
    pub(crate) peak_allocated: usize,
    pub(crate) peak_reserved: usize,
}

/// A block that a buffer has been given, and the uses that may touch it.
pub(crate) struct Lease {
    pub(crate) block: Block,
    pub(crate) history: SharedHistory,
    owner: Option<StreamId>,
    /// How many allocations its list of recent drops had seen at its drop.
    dropped_at: u64,
}

impl Lease {
    /// A part of a graph's arena. It is never given to a pool.
    pub(crate) fn in_arena(block: Block, site: Site) -> Self {
        let history = SharedHistory::new(History::default(), "DeviceBuffer", site);
        Self { block, history, owner: None, dropped_at: 0 }
    }
}

pub(crate) struct Pool {
    pub(crate) device: Device,
    pub(crate) source: Source,
    pub(crate) on_host: bool,
    cache: Mutex<Cache>,
    recent: Box<[RecentDrops]>,
    /// The count of `release` calls. Relaxed: no other thread uses the backend during one.
    generation: AtomicU32,
}

impl Pool {
    pub(crate) fn new(device: Device, on_host: bool) -> Self {
        let source = Source::of(device, on_host);
        // A simulated run must not depend on its streams' ids.
        let lists =
            if on_host || memory::model(device) == MemoryModel::HostWithJunk { 1 } else { LISTS };
        let recent = (0..lists).map(|_| RecentDrops::default()).collect();
        Self {
            device,
            source,
            on_host,
            cache: Mutex::new(Cache::new(source.can_split())),
            recent,
            generation: AtomicU32::new(0),
        }
    }

    /// A buffer from an earlier generation may not be used.
    #[inline]
    pub(crate) fn generation(&self) -> u32 {
        self.generation.load(Ordering::Relaxed)
    }

    /// The check that every use of memory from `generation` starts with.
    #[inline]
    pub(crate) fn check_usable(&self, generation: u32) -> Result<()> {
        let backend = self.device.device_type();
        extension::check_backend(backend)?;
        if self.generation() == generation { Ok(()) } else { Err(Error::released(backend)) }
    }

    #[inline]
    fn recent_of(&self, owner: Option<StreamId>) -> &RecentDrops {
        &self.recent[owner.map_or(0, |it| it.get() as usize) & (self.recent.len() - 1)]
    }

    /// Locks the cache for `change`, with all drops so far in it.
    fn with_cache<T>(&self, change: impl FnOnce(&mut Cache, &mut Vec<Use>) -> T) -> T {
        self.with_drops_of(&self.recent, change)
    }

    /// Locks the cache for `change`, and drops the uses that it displaces once the lock is free.
    fn with_drops_of<T>(
        &self,
        lists: &[RecentDrops],
        change: impl FnOnce(&mut Cache, &mut Vec<Use>) -> T,
    ) -> T {
        let mut displaced = Vec::new();
        let mut cache = self.cache.lock();
        lists.iter().for_each(|list| list.drain_into(&mut cache, &mut displaced));
        let output = change(&mut cache, &mut displaced);
        drop(cache);
        output
    }

    /// A block of at least `bytes`, with the uses that it inherits. With no `owner`, it inherits
    /// none.
    #[inline]
    pub(crate) fn allocate(
        &self,
        bytes: usize,
        owner: Option<StreamId>,
        site: Site,
    ) -> Result<Box<Lease>> {
        let request = Request { size: bytes.next_multiple_of(ALIGNMENT), owner, site };
        let Some(mut lease) = self.recent_of(owner).take(request) else {
            return self.allocate_slow(bytes, request);
        };
        lease.owner = owner;
        lease.history.pass_on(owner, site);
        self.report_bytes();
        Ok(lease)
    }

    #[inline(never)]
    fn allocate_slow(&self, bytes: usize, request: Request) -> Result<Box<Lease>> {
        let (block, uses) = match bytes {
            0 => (Block::EMPTY, Uses::default()),
            _ => self.find_block(request)?.ok_or_else(|| self.out_of_memory(bytes))?,
        };
        let kind = if self.on_host { "HostBuffer" } else { "DeviceBuffer" };
        let history = SharedHistory::new(History::inheriting(uses), kind, request.site);
        self.report_bytes();
        Ok(Box::new(Lease { block, history, owner: request.owner, dropped_at: 0 }))
    }

    fn take(&self, request: Request) -> Option<(Block, Uses)> {
        // The wait might be behind the gate, and the caller the one to open that.
        let may_wait = || !extension::has_shut_gate(self.device.device_type());
        self.with_cache(|cache, displaced| cache.take(request, may_wait, displaced))
    }

    fn find_block(&self, request: Request) -> Result<Option<(Block, Uses)>> {
        // Other streams' drops are left alone if possible, or each miss would cause more.
        let own = self.recent_of(request.owner);
        let found = self.with_drops_of(std::slice::from_ref(own), |cache, displaced| {
            if cache.live.is_some() && own.has_counted_enough() {
                RecentDrops::set_counting(&self.recent, false, cache, displaced);
            }
            if !cache.may_pass_peak(request) {
                return cache.take(request, || false, displaced);
            }
            if self.recent.len() > 1 && cache.should_count() {
                RecentDrops::set_counting(&self.recent, true, cache, displaced);
            }
            None
        });
        if let Some(found) = found.or_else(|| self.take(request)) {
            return Ok(Some(found));
        }
        let pending = self.cache.lock().uses_to_query(request);
        self.reclaim(pending, Use::query);
        if let Some(found) = self.take(request) {
            return Ok(Some(found));
        }
        self.free_outgrown_segments(request)?;
        if let Some(found) = self.grow(request)? {
            return Ok(Some(found));
        }

        // Memory has run out.
        if let Some(found) = self.with_cache(|cache, displaced| cache.take_any(request, displaced))
        {
            return Ok(Some(found));
        }
        self.wait_for_cache();
        if let Some(found) = self.take(request) {
            return Ok(Some(found));
        }
        self.free_segments(|cache| cache.take_idle_segments(|_| true))?;
        self.grow(request)
    }

    /// Takes the block from a new segment. It is `None` if the driver or the limit refuses one.
    fn grow(&self, request: Request) -> Result<Option<(Block, Uses)>> {
        let roomy = self.cache.lock().segment_size(request.size);
        for size in
            [Some(roomy), (request.size < roomy).then_some(request.size)].into_iter().flatten()
        {
            if !self.cache.lock().claim(size) {
                continue;
            }
            let segment = self.source.allocate(self.device, size);
            let found = self.with_cache(|cache, displaced| {
                cache.unclaim(size);
                segment.map(|segment| cache.take_from_new(segment?, request, displaced))
            })?;
            if found.is_some() {
                return Ok(found);
            }
        }
        Ok(None)
    }

    /// Before the pool grows past its budget, frees the unused segments that are too small for this
    /// request. The new one can serve in their place, so sizes that keep rising do not pile up.
    fn free_outgrown_segments(&self, request: Request) -> Result<()> {
        let Some(pending) = self.cache.lock().uses_of_outgrown_segments(request) else {
            return Ok(());
        };
        self.reclaim(pending, wait_unless_gated);
        self.free_segments(|cache| cache.take_outgrown_segments(request))
    }

    /// Has `end` find out which of `pending` have ended, and makes the blocks that were waiting for
    /// them idle. A use that cannot be asked about stays pending.
    fn reclaim(&self, pending: Vec<Use>, end: impl Fn(&Use) -> Result<bool>) {
        if !pending.is_empty() {
            pending.iter().for_each(|it| drop(end(it)));
            self.with_cache(Cache::reclaim_ended);
        }
    }

    /// Waits until all free blocks are idle, except for those that a gate may be holding.
    fn wait_for_cache(&self) {
        let pending = self.with_cache(|cache, _| cache.all_uses());
        self.reclaim(pending, wait_unless_gated);
    }

    /// Gives the segments that `choose` takes out back to the driver, unless a gate is shut.
    fn free_segments(&self, choose: impl FnOnce(&mut Cache) -> Vec<Segment>) -> Result<()> {
        let free = || {
            let segments = choose(&mut self.cache.lock());
            // SAFETY: each is out of the pool, and no buffer or use is left in it.
            let outcomes =
                segments.into_iter().map(|it| unsafe { self.source.free(self.device, it) });
            // All are tried. One that the driver refuses is leaked.
            outcomes.fold(Ok(()), Result::and)
        };
        let outcome = memory::unless_gated(self.device, free).unwrap_or(Ok(()));
        self.report_bytes();
        outcome
    }

    /// Takes a block of `generation` back, with the uses that may still touch it.
    #[inline]
    pub(crate) fn free(&self, mut lease: Box<Lease>, generation: u32) {
        if extension::is_forked_or_exiting(self.device.device_type()) {
            // The pool's lock may be held for good, so the block is leaked.
            return mem::forget(lease);
        }
        lease.history.report_drop();
        // `release_all` has taken every block of a driver away from the pool.
        let is_ours = self.generation() == generation || self.source == Source::Heap;
        if is_ours && lease.block.size > 0 {
            self.recent_of(lease.owner).put(lease);
            self.report_bytes();
        }
    }

    /// Tells observers what the pool holds. It drains no drops, so that watching changes no choice.
    #[inline]
    fn report_bytes(&self) {
        #[cold]
        fn tell(pool: &Pool) {
            let cache = pool.cache.lock();
            let dropped: usize = pool.recent.iter().map(RecentDrops::bytes).sum();
            let Totals { allocated, reserved, .. } = cache.totals;
            drop(cache);
            let allocated = allocated.saturating_sub(dropped);
            report::pool_changed(pool.device, pool.on_host, allocated, reserved);
        }
        if report::is_observed() {
            tell(self);
        }
    }

    /// Gives every segment that holds no buffer back to the driver.
    pub(crate) fn empty(&self) -> Result<()> {
        self.wait_for_cache();
        self.free_segments(|cache| cache.take_idle_segments(|_| true))
    }

    /// For `release_all`, after which the driver may be unloaded. Device memory is freed even under
    /// a live buffer, which can no longer be used. Pinned memory under one is leaked, since a guard
    /// may still point into it. Memory from the heap stays in the pool.
    pub(crate) fn release(&self) -> Result<()> {
        // After a fault the driver frees nothing, and that must not keep the rest from being
        // released.
        let unless_faulted = |outcome| match outcome {
            Err(Error::DeviceFault(_)) => Ok(()),
            outcome => outcome,
        };
        unless_faulted(self.empty())?;
        self.generation.fetch_add(1, Ordering::Relaxed);
        if self.source != Source::Heap {
            let (_dropped_unlocked, segments) = self.with_cache(|cache, displaced| {
                RecentDrops::set_counting(&self.recent, false, cache, displaced);
                cache.reset()
            });
            unless_faulted(
                self.free_segments(|_| if self.on_host { Vec::new() } else { segments }),
            )?;
        }
        Ok(())
    }

    pub(crate) fn totals(&self) -> Totals {
        self.with_cache(|cache, _| cache.snapshot())
    }

    pub(crate) fn reset_peaks(&self) {
        self.with_cache(|cache, _| {
            let Totals { allocated, reserved, .. } = cache.snapshot();
            (cache.totals.peak_allocated, cache.totals.peak_reserved) = (allocated, reserved);
        });
    }

    pub(crate) fn set_limit(&self, limit: Option<usize>) {
        self.cache.lock().limit = limit;
    }

    #[cold]
    fn out_of_memory(&self, bytes: usize) -> Error {
        let mut report = OutOfMemory::new(self.device, self.on_host, bytes);
        self.with_cache(|cache, _| {
            (report.allocated, report.reserved) =
                (cache.snapshot().allocated, cache.totals.reserved);
            (report.limit, report.holders) = (cache.limit, cache.holders.largest());
        });
        Error::OutOfMemory(Arc::new(report))
    }
}

/// Waits for `pending`, unless a gate is shut on its backend: the caller may be the one to open
/// that.
fn wait_unless_gated(pending: &Use) -> Result<bool> {
    let ty = pending.device().device_type();
    if extension::is_forked_or_exiting(ty) || extension::has_shut_gate(ty) {
        return pending.query();
    }
    device_sync_core::observe::unobserved(|| pending.wait(Duration::MAX)).map(|()| true)
}
