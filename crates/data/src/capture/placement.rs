//! Choosing where in an arena a temporary goes.
//!
//! A free range keeps the captured uses of its last owner, and the next owner waits for them. Such
//! a wait would be in every replay, so a stream takes, in order:
//!
//! 1. the best fit among the ranges that it already comes after;
//! 2. the oldest of the ranges that it allocated itself, if another is in flight to overlap with;
//! 3. a new chunk.

use std::collections::{BTreeMap, BTreeSet};

use device_sync_core::StreamId;

use super::{Dag, Frontier};
use crate::pool::{Block, Place};

/// How many of the ranges that fit are looked at, so that a capture takes no quadratic time.
const LOOKED_AT: usize = 64;

pub(super) struct Placement {
    ranges: BTreeMap<Place, Range>,
    by_size: BTreeSet<(usize, Place)>,
    free_bytes: usize,
    can_split: bool,
}

struct Range {
    block: Block,
    /// The stream that allocated it, unless this capture has never used it.
    owner: Option<StreamId>,
    uses: Frontier,
}

impl Placement {
    pub(super) fn new(chunks: Vec<Block>, can_split: bool) -> Self {
        let mut this =
            Self { ranges: BTreeMap::new(), by_size: BTreeSet::new(), free_bytes: 0, can_split };
        chunks.into_iter().for_each(|chunk| this.put(chunk, None, Frontier::default()));
        this
    }

    /// Frees `block`. It merges with the neighbours that no other stream has allocated.
    pub(super) fn put(&mut self, block: Block, owner: Option<StreamId>, uses: Frontier) {
        let mut new = Range { block, owner, uses };
        let (segment, offset) = block.place();
        let before = self.ranges.range(..(segment, offset)).next_back();
        let before = before.filter(|(at, it)| (at.0, at.1 + it.block.size) == (segment, offset));
        for place in [before.map(|(at, _)| *at), Some((segment, offset + block.size))] {
            let fits = |it: &Range| it.owner.zip(new.owner).is_none_or(|(a, b)| a == b);
            let place = place.filter(|at| self.ranges.get(at).is_some_and(fits));
            if let Some(neighbour) = place.and_then(|at| self.remove(at)) {
                new.block.offset = new.block.offset.min(neighbour.block.offset);
                new.block.size += neighbour.block.size;
                new.owner = new.owner.or(neighbour.owner);
                new.uses.absorb(&neighbour.uses);
            }
        }
        self.insert(new);
    }

    fn insert(&mut self, range: Range) {
        self.free_bytes += range.block.size;
        self.by_size.insert((range.block.size, range.block.place()));
        self.ranges.insert(range.block.place(), range);
    }

    fn remove(&mut self, place: Place) -> Option<Range> {
        let range = self.ranges.remove(&place)?;
        self.free_bytes -= range.block.size;
        self.by_size.remove(&(range.block.size, place));
        Some(range)
    }

    /// A block of at least `size` for `stream`, and the uses that it inherits. If `is_last_resort`,
    /// any will do.
    pub(super) fn take(
        &mut self,
        size: usize,
        stream: StreamId,
        dag: &Dag,
        is_last_resort: bool,
    ) -> Option<(Block, Frontier)> {
        let fitting =
            self.by_size.range((size, (0, 0))..).take(LOOKED_AT).map(|(_, at)| &self.ranges[at]);
        let oldest_own = || {
            let own = fitting.clone().filter(|it| it.owner == Some(stream));
            let in_flight: usize = own.clone().map(|it| it.block.size / size).sum();
            own.min_by_key(|it| it.uses.newest()).filter(|_| in_flight >= 2)
        };
        let chosen = fitting.clone().find(|it| is_last_resort || dag.comes_after(stream, &it.uses));
        let range = self.remove(chosen.or_else(oldest_own)?.block.place())?;
        Some(self.split(range, size))
    }

    /// Takes the first `size` bytes of a new chunk, and frees the rest.
    pub(super) fn take_from_new(&mut self, block: Block, size: usize) -> (Block, Frontier) {
        self.split(Range { block, owner: None, uses: Frontier::default() }, size)
    }

    fn split(&mut self, Range { mut block, owner, uses }: Range, size: usize) -> (Block, Frontier) {
        if self.can_split && block.size > size {
            let mut rest = block;
            (block.size, rest.size, rest.offset) = (size, rest.size - size, rest.offset + size);
            self.insert(Range { block: rest, owner, uses: uses.clone() });
        }
        (block, uses)
    }

    /// How large a new chunk for `size` should be. If much is free and none of it will do, sizes are
    /// rising. Room to spare then keeps each from needing a chunk of its own.
    pub(super) fn chunk_size(&self, size: usize) -> usize {
        if self.free_bytes / 4 >= size { 2 * size } else { size }
    }
}
