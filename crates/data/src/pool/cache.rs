//! What a pool keeps under its lock, and the choice of a block. Nothing here calls a driver.

use std::collections::{BTreeMap, VecDeque};
use std::mem;

use device_sync_core::StreamId;

use super::free_list::{Block, FreeList, Segment};
use super::live_bytes::DRAINS_IN_VAIN;
use super::{Holders, Lease, LiveBytes, Totals};
use crate::order::{Site, Use, Uses};

const MIB: usize = 1 << 20;
/// Requests up to this size share segments with each other only.
const SMALL: usize = MIB;
/// Segments are multiples of this, which is also what CUDA rounds its own allocations to.
const SEGMENT: usize = 2 * MIB;
/// Each request for new memory pays for asking the driver about this many pending blocks.
const QUERIES_PER_MISS: usize = 256;
/// So does each block that goes in flight. Otherwise the blocks of streams that have gone could pile
/// up faster than anyone asked about them.
const QUERIES_PER_DROP: usize = 2;
/// The pool may reserve this much beyond one and a half times its peak before it frees anything
/// unasked.
const SLACK: usize = 16 * MIB;

#[derive(Clone, Copy)]
pub(super) struct Request {
    pub(super) size: usize,
    pub(super) owner: Option<StreamId>,
    pub(super) site: Site,
}

/// One owner's small or large blocks that are in flight, oldest first.
#[derive(Default)]
struct InFlight {
    batches: VecDeque<Batch>,
    bytes: usize,
}

/// Blocks that were dropped with no allocation between them, such as the inputs of one step of a
/// loop.
struct Batch {
    at: u64,
    bytes: usize,
    blocks: Vec<(Block, Uses)>,
}

#[derive(Default)]
pub(super) struct Cache {
    in_flight: BTreeMap<(Option<StreamId>, bool), InFlight>,
    free: FreeList,
    can_split: bool,
    blocks_in_flight: usize,
    query_budget: usize,
    /// Bytes that threads are now asking the driver for. They count towards the limit.
    claimed: usize,
    /// How many drains the peak has called for since it last rose.
    drains_for_peak: u32,
    pub(super) live: Option<LiveBytes>,
    pub(super) holders: Holders,
    pub(super) limit: Option<usize>,
    pub(super) totals: Totals,
}

impl Cache {
    pub(super) fn new(can_split: bool) -> Self {
        Self { can_split, ..Self::default() }
    }

    fn is_small(&self, size: usize) -> bool {
        self.can_split && size <= SMALL
    }

    pub(super) fn segment_size(&self, size: usize) -> usize {
        if self.can_split { size.next_multiple_of(SEGMENT) } else { size }
    }

    /// Takes a dropped block back, with the uses that may still touch it.
    pub(super) fn put(&mut self, lease: Lease, displaced: &mut Vec<Use>) {
        let Lease { block, mut history, owner, dropped_at } = lease;
        self.totals.allocated -= block.size;
        self.holders.add(history.made_at, -block.size.cast_signed());
        let history = mem::take(history.get_mut());
        let needs_no_wait = history.is_free_for(owner);
        let uses = history.into_uses(displaced);
        if needs_no_wait {
            self.free.put(block, owner, uses, displaced);
        } else {
            self.put_in_flight(block, uses, owner, dropped_at);
        }
    }

    fn put_in_flight(&mut self, block: Block, uses: Uses, owner: Option<StreamId>, at: u64) {
        let InFlight { batches, bytes } =
            self.in_flight.entry((owner, block.is_small)).or_default();
        let last = batches.pop_back_if(|last| last.at == at);
        let mut batch = last.unwrap_or(Batch { at, bytes: 0, blocks: Vec::new() });
        batch.blocks.push((block, uses));
        (batch.bytes, *bytes) = (batch.bytes + block.size, *bytes + block.size);
        batches.push_back(batch);
        self.blocks_in_flight += 1;
        self.query_budget += QUERIES_PER_DROP;
    }

    /// Whether a block for `request` could make a new peak, which only a drain of all recent drops
    /// can tell.
    pub(super) fn may_pass_peak(&self, request: Request) -> bool {
        let most = self.totals.allocated.saturating_add(self.most_for(request));
        self.live.is_none() && most > self.totals.peak_allocated
    }

    /// Notes such a drain, and says whether so many have been in vain that the pool should count.
    pub(super) fn should_count(&mut self) -> bool {
        self.drains_for_peak = (self.drains_for_peak + 1) % DRAINS_IN_VAIN;
        self.drains_for_peak == 0
    }

    /// The totals for users. Lists are drained one at a time while other threads go on, so a count of
    /// the live bytes is the better figure. The peak takes it in, as its list may not have told yet.
    pub(super) fn snapshot(&mut self) -> Totals {
        let allocated = self.live.as_ref().map_or(self.totals.allocated, LiveBytes::get);
        self.totals.peak_allocated = self.totals.peak_allocated.max(allocated);
        Totals { allocated, ..self.totals }
    }

    /// The largest block that `request` may get. One that cannot be split may waste an eighth.
    fn most_for(&self, Request { size, .. }: Request) -> usize {
        if self.can_split { size } else { size.saturating_add(size / 8) }
    }

    /// A block that needs no new memory, and no wait but, if `may_wait`, for the owner's oldest
    /// batch.
    pub(super) fn take(
        &mut self,
        request: Request,
        may_wait: impl Fn() -> bool,
        displaced: &mut Vec<Use>,
    ) -> Option<(Block, Uses)> {
        let is_small = self.is_small(request.size);
        loop {
            if let Some(found) = self.take_best_fit(request, is_small, displaced) {
                return Some(found);
            }
            let key = (Some(request.owner?), is_small);
            let InFlight { batches, bytes } =
                self.in_flight.get_mut(&key).filter(|_| may_wait())?;
            // The wait for the oldest batch costs no overlap while comparable work is queued behind
            // it.
            let oldest =
                batches.pop_front_if(|oldest| *bytes - oldest.bytes >= request.size / 2)?;
            *bytes -= oldest.bytes;
            self.free_batch(oldest, request.owner, displaced);
        }
    }

    /// Any free block at all, for a stream that can get no other memory.
    pub(super) fn take_any(
        &mut self,
        request: Request,
        displaced: &mut Vec<Use>,
    ) -> Option<(Block, Uses)> {
        if self.totals.reserved - self.totals.allocated < request.size {
            return None;
        }
        if request.owner.is_some() {
            for batch in mem::take(&mut self.in_flight).into_values().flat_map(|it| it.batches) {
                self.free_batch(batch, request.owner, displaced);
            }
            self.free.reassign(|_| Some(request.owner), displaced);
        }
        let found = [true, false]
            .into_iter()
            .find_map(|is_small| self.take_best_fit(request, is_small, displaced));
        // The rest must not stay this stream's, or it would wait for them when it need not.
        for (block, uses) in self.free.take_kept() {
            let first = uses.iter().next().map(Use::stream_id);
            if uses.iter().all(|it| Some(it.stream_id()) == first) && request.owner.is_some() {
                self.free.put(block, first, uses, displaced);
            } else {
                self.put_in_flight(block, uses, None, 0);
            }
        }
        found
    }

    /// Takes in a segment from the driver, and the request's block out of it.
    pub(super) fn take_from_new(
        &mut self,
        segment: Segment,
        request: Request,
        displaced: &mut Vec<Use>,
    ) -> Option<(Block, Uses)> {
        self.totals.reserved += segment.size;
        self.totals.peak_reserved = self.totals.peak_reserved.max(self.totals.reserved);
        let mut block = self.free.add_segment(segment, self.is_small(request.size));
        self.free.split(&mut block, request.size, None, &Uses::default(), displaced);
        Some((self.lease(block, request), Uses::default()))
    }

    fn take_best_fit(
        &mut self,
        request: Request,
        is_small: bool,
        displaced: &mut Vec<Use>,
    ) -> Option<(Block, Uses)> {
        let Request { size, owner, .. } = request;
        let most = if self.can_split { usize::MAX } else { self.most_for(request) };
        let (mut block, uses) = self.free.take_best_fit((size, most), is_small, owner)?;
        if self.can_split {
            self.free.split(&mut block, size, owner, &uses, displaced);
        }
        Some((self.lease(block, request), uses))
    }

    /// Counts `block` as allocated.
    fn lease(&mut self, block: Block, request: Request) -> Block {
        self.holders.add(request.site, block.size.cast_signed());
        self.totals.allocated += block.size;
        let live = self.live.as_ref().map_or(self.totals.allocated, |it| it.add(block.size));
        if live > self.totals.peak_allocated {
            (self.totals.peak_allocated, self.drains_for_peak) = (live, 0);
        }
        block
    }

    fn free_batch(&mut self, batch: Batch, owner: Option<StreamId>, displaced: &mut Vec<Use>) {
        self.blocks_in_flight -= batch.blocks.len();
        for (block, uses) in batch.blocks {
            self.free.put(block, owner, uses, displaced);
        }
    }

    fn uses_in_flight(&self) -> impl Iterator<Item = &Use> {
        let batches = self.in_flight.values().flat_map(|it| &it.batches);
        batches.flat_map(|batch| &batch.blocks).flat_map(|(_, uses)| uses.iter())
    }

    /// The uses of all free blocks.
    pub(super) fn all_uses(&self) -> Vec<Use> {
        self.uses_in_flight().chain(self.free.kept_uses(|_| true)).cloned().collect()
    }

    /// The uses whose end would give `request` more to choose from. With very many pending blocks it
    /// is often empty, so that a run of requests for new memory takes no quadratic time.
    pub(super) fn uses_to_query(&mut self, request: Request) -> Vec<Use> {
        self.query_budget += QUERIES_PER_MISS;
        // A segment that is split serves many requests, so the pool can always ask before one too many.
        let is_too_large = self.can_split && self.excess(request) > 0;
        if !is_too_large && self.query_budget < self.blocks_in_flight + self.free.kept_count() {
            return Vec::new();
        }
        self.query_budget = 0;
        self.uses_in_flight()
            .chain(self.free.kept_uses(|stream| stream != request.owner))
            .cloned()
            .collect()
    }

    /// Makes idle every free block whose uses are known to have ended.
    pub(super) fn reclaim_ended(&mut self, displaced: &mut Vec<Use>) {
        let have_ended = |uses: &Uses| uses.iter().all(Use::has_ended);
        self.free.reassign(|uses| have_ended(uses).then_some(None), displaced);
        self.in_flight.retain(|_, InFlight { batches, bytes }| {
            batches.retain_mut(|batch| {
                for (block, uses) in batch.blocks.extract_if(.., |(_, uses)| have_ended(uses)) {
                    (batch.bytes, *bytes) = (batch.bytes - block.size, *bytes - block.size);
                    self.blocks_in_flight -= 1;
                    self.free.put(block, None, uses, displaced);
                }
                !batch.blocks.is_empty()
            });
            !batches.is_empty()
        });
    }

    /// How far a new segment for `request` would take the pool past its budget.
    fn excess(&self, request: Request) -> usize {
        let Totals { allocated, reserved, peak_allocated, .. } = self.totals;
        let peak = peak_allocated.max(allocated.saturating_add(request.size));
        let budget = peak.saturating_add(peak / 2).saturating_add(SLACK);
        reserved.saturating_add(self.segment_size(request.size)).saturating_sub(budget)
    }

    /// A segment of this size or more is worth keeping beside a new one for `request`.
    fn outgrown_below(&self, request: Request) -> usize {
        if self.can_split { request.size } else { usize::MAX }
    }

    /// If the pool is about to pass its budget, the owner's uses that keep outgrown segments from
    /// being idle.
    pub(super) fn uses_of_outgrown_segments(&self, request: Request) -> Option<Vec<Use>> {
        let mut outgrown = self.free.whole_segments(self.outgrown_below(request)).peekable();
        (self.excess(request) > 0 && outgrown.peek().is_some()).then(|| {
            let own = outgrown.filter(|(_, kept_for, _)| *kept_for == request.owner);
            own.flat_map(|(_, _, uses)| uses.iter()).cloned().collect()
        })
    }

    pub(super) fn take_outgrown_segments(&mut self, request: Request) -> Vec<Segment> {
        let below = self.outgrown_below(request);
        self.take_idle_segments(|block| block.size < below)
    }

    pub(super) fn take_idle_segments(&mut self, is_wanted: impl Fn(Block) -> bool) -> Vec<Segment> {
        let idle = self
            .free
            .whole_segments(usize::MAX)
            .filter(|(it, kept_for, _)| kept_for.is_none() && is_wanted(*it));
        let blocks: Vec<Block> = idle.map(|(block, ..)| block).collect();
        self.totals.reserved -= blocks.iter().map(|block| block.size).sum::<usize>();
        blocks.into_iter().filter_map(|block| self.free.remove_segment(block)).collect()
    }

    /// Sets `size` aside for a new segment, unless that would pass the limit.
    pub(super) fn claim(&mut self, size: usize) -> bool {
        let total = (self.totals.reserved + self.claimed).checked_add(size);
        let is_allowed =
            total.is_some_and(|total| total <= self.limit.unwrap_or(isize::MAX as usize));
        self.claimed += if is_allowed { size } else { 0 };
        is_allowed
    }

    pub(super) fn unclaim(&mut self, size: usize) {
        self.claimed -= size;
    }

    /// Empties the cache, and gives the old one with all of its segments.
    pub(super) fn reset(&mut self) -> (Self, Vec<Segment>) {
        let totals = Totals { allocated: 0, reserved: 0, ..self.totals };
        let new = Self { limit: self.limit, totals, ..Self::new(self.can_split) };
        let segments = self.free.segments();
        (mem::replace(self, new), segments)
    }
}
