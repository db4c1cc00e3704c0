//! Choosing where in an arena a temporary goes.
//!
//! A free range keeps the captured uses of its last owner, and the next owner waits for them. Such
//! a wait would be in every replay, so a stream takes, in order:
//!
//! 1. the best fit among its own ranges that it already comes after;
//! 2. the run of adjacent ranges that has the least unused memory, and then the oldest uses. The range
//!    that it used last is left in flight, for the new work to overlap with;
//! 3. another stream's range that it already comes after, if it would use most of that;
//! 4. a new chunk.
//!
//! A range is a stream's own if that stream allocated it. Taking another's any sooner, or a small cut
//! of one, would leave that stream without room, and the arena would grow with every layer.

use std::collections::{BTreeMap, BTreeSet};

use device_sync_core::StreamId;

use super::{Dag, Frontier};
use crate::pool::{Block, Place};

/// How many ranges a choice looks at, so that a capture takes no quadratic time.
const LOOKED_AT: usize = 64;

pub(super) struct Placement {
    ranges: BTreeMap<Place, Range>,
    by_size: BTreeSet<(usize, Place)>,
    can_split: bool,
}

struct Range {
    block: Block,
    /// The stream that allocated it, or `None` if this capture has not used it.
    owner: Option<StreamId>,
    uses: Frontier,
}

impl Range {
    /// Ranges that are in flight stay apart, or a wait for the older would be one for the newer too.
    fn merges_with(&self, other: &Self) -> bool {
        self.owner == other.owner && [self, other].iter().all(|it| it.uses.is_only_on(it.owner))
    }
}

fn end_of(block: Block) -> Place {
    (block.place().0, block.offset + block.size)
}

impl Placement {
    pub(super) fn new(chunks: Vec<Block>, can_split: bool) -> Self {
        let mut this = Self { ranges: BTreeMap::new(), by_size: BTreeSet::new(), can_split };
        chunks.into_iter().for_each(|chunk| this.put(chunk, None, Frontier::default()));
        this
    }

    pub(super) fn put(&mut self, block: Block, owner: Option<StreamId>, uses: Frontier) {
        let mut new = Range { block, owner, uses };
        let before = self.ranges.range(..block.place()).next_back();
        let before = before.filter(|(_, it)| end_of(it.block) == block.place()).map(|(at, _)| *at);
        for place in before.into_iter().chain([end_of(block)]) {
            if self.ranges.get(&place).is_some_and(|it| it.merges_with(&new))
                && let Some(neighbour) = self.remove(place)
            {
                new.block.offset = new.block.offset.min(neighbour.block.offset);
                new.block.size += neighbour.block.size;
                new.uses.absorb(&neighbour.uses);
            }
        }
        self.insert(new);
    }

    fn insert(&mut self, range: Range) {
        self.by_size.insert((range.block.size, range.block.place()));
        self.ranges.insert(range.block.place(), range);
    }

    fn remove(&mut self, place: Place) -> Option<Range> {
        let range = self.ranges.remove(&place)?;
        self.by_size.remove(&(range.block.size, place));
        Some(range)
    }

    /// A block of at least `size` for `stream`, and the uses that it inherits. If `is_last_resort`,
    /// any free range will do.
    pub(super) fn take(
        &mut self,
        size: usize,
        stream: StreamId,
        dag: &Dag,
        is_last_resort: bool,
    ) -> Option<(Block, Frontier)> {
        let wait_for = |it: &Range| it.uses.newest().filter(|_| !dag.comes_after(stream, &it.uses));
        let fitting = self.by_size.range((size, (0, 0))..).map(|(_, at)| &self.ranges[at]);
        let mut without_wait = fitting.clone().take(LOOKED_AT).filter(|it| wait_for(it).is_none());
        if let Some(best) = without_wait.clone().find(|it| it.owner == Some(stream)) {
            return Some(self.take_run(best.block, size));
        }

        let is_own = |it: &&Range| is_last_resort || it.owner.is_none_or(|it| it == stream);
        let largest = self.by_size.iter().rev().map(|(_, at)| &self.ranges[at]);
        let starts = fitting.take(LOOKED_AT).chain(largest.take(LOOKED_AT)).filter(is_own);
        let latest = starts.clone().filter_map(wait_for).max().filter(|_| !is_last_resort);
        let may_take = |it: &&Range| is_own(it) && (latest.is_none() || wait_for(it) < latest);
        let cost = |start: &Range| {
            let (mut at, mut left, mut unused, mut wait) = (start.block.place(), size, 0, None);
            while left > 0 {
                let range = self.ranges.get(&at).filter(may_take)?;
                let part = range.block.size.min(left);
                unused += if range.owner.is_none() { part } else { 0 };
                (at, left, wait) = (end_of(range.block), left - part, wait.max(wait_for(range)));
            }
            Some((unused, wait, start.block))
        };
        let anothers = || without_wait.find(|it| it.block.size / 2 < size).map(|it| it.block);
        let start = starts.filter_map(cost).min().map(|(.., start)| start).or_else(anothers)?;
        Some(self.take_run(start, size))
    }

    /// Takes `size` bytes from the free ranges that follow each other from `start`.
    fn take_run(&mut self, start: Block, size: usize) -> (Block, Frontier) {
        let (mut run, mut uses) = (start, Frontier::default());
        run.size = 0;
        while run.size < size
            && let Some(mut range) = self.remove(end_of(run))
        {
            uses.absorb(&range.uses);
            let whole = range.block.size;
            let part = if self.can_split { whole.min(size - run.size) } else { whole };
            run.size += part;
            if part < whole {
                (range.block.offset, range.block.size) = (range.block.offset + part, whole - part);
                self.insert(range);
            }
        }
        (run, uses)
    }
}
