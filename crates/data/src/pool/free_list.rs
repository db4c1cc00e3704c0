//! The free parts of a pool's segments: best fit, splitting and merging.
//!
//! The crates that allocate ranges cannot serve here, because each free range carries its pending
//! uses and the stream that it is kept for, and those decide which neighbours may merge.

use std::collections::{BTreeMap, BTreeSet};

use device_sync_core::StreamId;

use crate::order::{Use, Uses};

/// One allocation from the driver.
#[derive(Clone, Copy)]
pub(super) struct Segment {
    pub(super) allocation: usize,
    /// The offset of its first aligned byte, from which `size` counts.
    pub(super) start: usize,
    pub(super) size: usize,
}

/// A part of a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Block {
    pub(crate) size: usize,
    /// Segments are numbered in the order of their making, so that no choice depends on an address.
    segment: u64,
    pub(crate) offset: usize,
    pub(crate) allocation: usize,
    /// Small and large requests have segments of their own, so that a small block cannot pin a
    /// large one.
    pub(super) is_small: bool,
}

/// The stream that a range is kept for, or `None` if it is idle and so is anyone's.
type KeptFor = Option<StreamId>;

struct Range {
    block: Block,
    kept_for: KeptFor,
    uses: Uses,
}

/// A segment's number and an offset in it.
pub(crate) type Place = (u64, usize);

impl Block {
    /// The block of an empty buffer, whose address is aligned and not null.
    pub(super) const EMPTY: Self =
        Self { size: 0, segment: 0, offset: super::ALIGNMENT, allocation: 0, is_small: true };

    pub(crate) fn place(self) -> Place {
        (self.segment, self.offset)
    }
}

#[derive(Default)]
pub(super) struct FreeList {
    segments: BTreeMap<u64, Segment>,
    segments_made: u64,
    ranges: BTreeMap<Place, Range>,
    by_size: BTreeSet<(KeptFor, bool, usize, Place)>,
    /// The ranges that are kept for a stream.
    kept: BTreeSet<Place>,
    /// The ranges that are a whole segment.
    whole: BTreeSet<Block>,
}

impl FreeList {
    /// Takes in a new segment, and gives all of it.
    pub(super) fn add_segment(&mut self, segment: Segment, is_small: bool) -> Block {
        self.segments_made += 1;
        self.segments.insert(self.segments_made, segment);
        let Segment { allocation, start, size } = segment;
        Block { size, segment: self.segments_made, offset: start, allocation, is_small }
    }

    pub(super) fn segments(&self) -> Vec<Segment> {
        self.segments.values().copied().collect()
    }

    fn insert(&mut self, range: Range) {
        let (block, place) = (range.block, range.block.place());
        self.by_size.insert((range.kept_for, block.is_small, block.size, place));
        self.kept.extend(range.kept_for.map(|_| place));
        if self.segments.get(&block.segment).is_some_and(|segment| segment.size == block.size) {
            self.whole.insert(block);
        }
        self.ranges.insert(place, range);
    }

    fn remove(&mut self, place: Place) -> Option<Range> {
        let range = self.ranges.remove(&place)?;
        self.by_size.remove(&(range.kept_for, range.block.is_small, range.block.size, place));
        self.kept.remove(&place);
        self.whole.remove(&range.block);
        Some(range)
    }

    /// Frees `block`. It is kept for `owner` while any of `uses` is pending, and merges with the
    /// neighbours that are idle or kept for the same stream. With no owner, all of `uses` have
    /// ended.
    pub(super) fn put(
        &mut self,
        mut block: Block,
        owner: KeptFor,
        mut uses: Uses,
        displaced: &mut Vec<Use>,
    ) {
        uses.retain(|it| !it.has_ended(), displaced);
        let mut kept_for = owner.filter(|_| !uses.is_empty());
        loop {
            let before =
                self.ranges.range((block.segment, 0)..block.place()).next_back().map(|(_, it)| it);
            let before = before.filter(|it| it.block.offset + it.block.size == block.offset);
            let after = self.ranges.get(&(block.segment, block.offset + block.size));
            let may_merge = |it: &&Range| it.kept_for.is_none() || it.kept_for == owner;
            let neighbour =
                before.into_iter().chain(after).find(may_merge).map(|it| it.block.place());
            let Some(neighbour) = neighbour.and_then(|place| self.remove(place)) else { break };
            block.offset = block.offset.min(neighbour.block.offset);
            block.size += neighbour.block.size;
            kept_for = kept_for.or(neighbour.kept_for);
            uses.absorb(neighbour.uses, displaced);
        }
        self.insert(Range { block, kept_for, uses });
    }

    /// Takes out the smallest range of `sizes` that is idle or kept for `owner`.
    pub(super) fn take_best_fit(
        &mut self,
        (least, most): (usize, usize),
        is_small: bool,
        owner: KeptFor,
    ) -> Option<(Block, Uses)> {
        let smallest = |kept_for| {
            let range =
                (kept_for, is_small, least, (0, 0))..=(kept_for, is_small, most, (u64::MAX, 0));
            self.by_size.range(range).next().map(|&(_, _, size, place)| (size, place))
        };
        let (_, place) = [smallest(owner), smallest(None)]
            .into_iter()
            .flatten()
            .min_by_key(|(size, _)| *size)?;
        self.remove(place).map(|range| (range.block, range.uses))
    }

    /// Cuts `block` down to `size`, and frees the rest, which has the same `uses`.
    pub(super) fn split(
        &mut self,
        block: &mut Block,
        size: usize,
        owner: KeptFor,
        uses: &Uses,
        displaced: &mut Vec<Use>,
    ) {
        if block.size > size {
            let rest = Block { offset: block.offset + size, size: block.size - size, ..*block };
            block.size = size;
            self.put(rest, owner, uses.clone(), displaced);
        }
    }

    pub(super) fn kept_count(&self) -> usize {
        self.kept.len()
    }

    /// The uses of the ranges whose streams `is_wanted`.
    pub(super) fn kept_uses(
        &self,
        is_wanted: impl Fn(KeptFor) -> bool,
    ) -> impl Iterator<Item = &Use> {
        let ranges = self.kept.iter().filter_map(|place| self.ranges.get(place));
        ranges.filter(move |range| is_wanted(range.kept_for)).flat_map(|range| range.uses.iter())
    }

    /// Takes out every range that is kept for a stream.
    pub(super) fn take_kept(&mut self) -> Vec<(Block, Uses)> {
        let places = self.kept.clone();
        places.into_iter().filter_map(|it| self.remove(it)).map(|it| (it.block, it.uses)).collect()
    }

    /// Frees each kept range again for the owner that `new_owner` gives it, if it gives one.
    pub(super) fn reassign(
        &mut self,
        new_owner: impl Fn(&Uses) -> Option<KeptFor>,
        displaced: &mut Vec<Use>,
    ) {
        for place in self.kept.clone() {
            let owner = self.ranges.get(&place).and_then(|range| new_owner(&range.uses));
            if let Some((owner, range)) = owner.and_then(|owner| Some((owner, self.remove(place)?)))
            {
                self.put(range.block, owner, range.uses, displaced);
            }
        }
    }

    /// The wholly free segments of under `size`, smallest first, with their streams and uses.
    pub(super) fn whole_segments(
        &self,
        size: usize,
    ) -> impl Iterator<Item = (Block, KeptFor, &Uses)> {
        let ranges = self
            .whole
            .iter()
            .take_while(move |it| it.size < size)
            .filter_map(|it| self.ranges.get(&it.place()));
        ranges.map(|range| (range.block, range.kept_for, &range.uses))
    }

    /// Takes out a segment that `whole_segments` has shown to be idle.
    pub(super) fn remove_segment(&mut self, block: Block) -> Option<Segment> {
        self.remove(block.place())?;
        self.segments.remove(&block.segment)
    }
}

#[cfg(all(test, not(device_sync_loom)))]
mod tests {
    use super::*;

    fn take(list: &mut FreeList, size: usize) -> Option<Block> {
        let (mut block, uses) = list.take_best_fit((size, usize::MAX), false, None)?;
        list.split(&mut block, size, None, &uses, &mut Vec::new());
        Some(block)
    }

    fn put(list: &mut FreeList, block: Block) {
        list.put(block, None, Uses::default(), &mut Vec::new());
    }

    #[test]
    fn the_smallest_hole_is_used_and_freed_neighbours_merge_into_the_segment() {
        let mut list = FreeList::default();
        let whole = list.add_segment(Segment { allocation: 1000, start: 24, size: 100 }, false);
        put(&mut list, whole);
        let [a, b, c, d] = [30, 10, 20, 40].map(|size| take(&mut list, size).unwrap());
        assert_eq!([a, b, c, d].map(|it| it.offset), [24, 54, 64, 84]);
        [a, c].into_iter().for_each(|block| put(&mut list, block));
        assert_eq!(take(&mut list, 31), None);
        assert_eq!(take(&mut list, 20), Some(c));
        assert_eq!(list.whole_segments(usize::MAX).count(), 0);
        [d, b, c].into_iter().for_each(|block| put(&mut list, block));
        assert_eq!(Vec::from_iter(list.whole_segments(usize::MAX).map(|it| it.0)), [whole]);
    }

    #[test]
    fn segments_that_touch_in_memory_never_merge() {
        let mut list = FreeList::default();
        for allocation in [0, 100] {
            let block = list.add_segment(Segment { allocation, start: 0, size: 100 }, false);
            put(&mut list, block);
        }
        assert_eq!(take(&mut list, 101), None);
    }
}
