//! A quick test for whether an access to a buffer can race with any earlier one.
//!
//! Accesses arrive in an order that agrees with every wait. So one that comes after the last write
//! of a byte, and after the reads since, comes after all that those came after. Only these latest
//! accesses are kept here, by their bytes, however many streams have had a turn.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use rangemap::{RangeMap, RangeSet};

use super::clock::{Clock, Slot};

/// Reads may overlap. They are sorted by the logarithm of their length and then by their start, so
/// that a search knows how far back one that reaches it can begin.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Read {
    scale: u32,
    start: usize,
    end: usize,
    slot: Slot,
}

#[derive(Default)]
pub(super) struct Frontier {
    writes: RangeMap<usize, (Slot, u64)>,
    /// Each with its epoch.
    reads: BTreeMap<Read, u64>,
    /// The number of reads at which those that a later read stands for are removed.
    sweep_at: usize,
    /// Bytes whose last write has raced, and so does not stand for what it has replaced.
    raced: RangeSet<usize>,
}

impl Frontier {
    /// Takes in a read, and returns whether it may race.
    pub(super) fn read(&mut self, bytes: &Range<usize>, by: (Slot, u64), clock: &Clock) -> bool {
        if self.reads.len() >= self.sweep_at {
            self.reads.retain(|read, epoch| {
                read.start < bytes.start || read.end > bytes.end || !clock.knows(read.slot, *epoch)
            });
            self.sweep_at = 2 * self.reads.len() + 16;
        }
        self.add_read(bytes.clone(), by);
        self.may_race_with_a_write(bytes, clock)
    }

    /// Takes in a write, and returns whether it may race.
    pub(super) fn write(&mut self, bytes: &Range<usize>, by: (Slot, u64), clock: &Clock) -> bool {
        let mut may_race = self.may_race_with_a_write(bytes, clock);
        for (read, epoch) in self.reads_over(bytes) {
            may_race |= !clock.knows(read.slot, epoch);
            self.reads.remove(&read);
            self.add_read(read.start..bytes.start, (read.slot, epoch));
            self.add_read(bytes.end..read.end, (read.slot, epoch));
        }
        self.writes.insert(bytes.clone(), by);
        if may_race {
            self.raced.insert(bytes.clone());
        }
        may_race
    }

    fn may_race_with_a_write(&self, bytes: &Range<usize>, clock: &Clock) -> bool {
        (!self.raced.is_empty() && self.raced.overlaps(bytes))
            || self.writes.overlapping(bytes).any(|(_, &(slot, epoch))| !clock.knows(slot, epoch))
    }

    fn add_read(&mut self, Range { start, end }: Range<usize>, (slot, epoch): (Slot, u64)) {
        if start < end {
            let read = Read { scale: (end - start).ilog2(), start, end, slot };
            let latest = self.reads.entry(read).or_default();
            *latest = epoch.max(*latest);
        }
    }

    fn reads_over(&self, bytes: &Range<usize>) -> Vec<(Read, u64)> {
        let at = |scale, start| Read { scale, start, end: 0, slot: 0 };
        let (mut found, mut next) = (Vec::new(), self.reads.first_key_value());
        while let Some((&Read { scale, .. }, _)) = next {
            let longest = usize::MAX >> (usize::BITS - 1 - scale);
            let near = at(scale, bytes.start.saturating_sub(longest))..at(scale, bytes.end);
            let over = self.reads.range(near).filter(|(read, _)| read.end > bytes.start);
            found.extend(over.map(|(read, epoch)| (*read, *epoch)));
            next = self.reads.range(at(scale + 1, 0)..).next();
        }
        found
    }

    /// Forgets the accesses that `floor` knows, and returns the slots of the rest and their number.
    pub(super) fn prune(&mut self, floor: &Clock) -> (BTreeSet<Slot>, usize) {
        let writes = std::mem::take(&mut self.writes).into_iter();
        self.writes = writes.filter(|(_, (slot, epoch))| !floor.knows(*slot, *epoch)).collect();
        self.reads.retain(|read, epoch| !floor.knows(read.slot, *epoch));
        let writers = self.writes.iter().map(|(_, (slot, _))| *slot);
        let slots = writers.chain(self.reads.keys().map(|read| read.slot)).collect();
        (slots, self.writes.len() + self.reads.len())
    }
}
