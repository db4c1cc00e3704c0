//! Giving each actor a place in the clocks.

use std::collections::BTreeSet;

use super::Actor;
use super::clock::{Clock, Slot};

/// An actor gets a slot with its first access. One that is gone, and has no access that anyone could
/// still race with, leaves its slot to another, whose epochs go on from there. So clocks are as long
/// as the most actors that have mattered at once.
#[derive(Default)]
pub(super) struct Slots {
    all: Vec<(Actor, u64)>,
    free: BTreeSet<Slot>,
}

impl Slots {
    pub(super) fn take(&mut self, actor: Actor) -> Slot {
        let Some(slot) = self.free.pop_first() else {
            self.all.push((actor, 0));
            return self.all.len() - 1;
        };
        self.all[slot].0 = actor;
        slot
    }

    pub(super) fn actor(&self, slot: Slot) -> &Actor {
        &self.all[slot].0
    }

    /// Counts an access by the slot's actor, whose clock this is, and returns its epoch.
    pub(super) fn tick(&mut self, slot: Slot, clock: &mut Clock) -> u64 {
        self.all[slot].1 += 1;
        clock.advance(slot, self.all[slot].1);
        self.all[slot].1
    }

    /// Returns how many slots it has looked at.
    pub(super) fn free_all_but(&mut self, used: &BTreeSet<Slot>) -> usize {
        self.free = (0..self.all.len()).filter(|slot| !used.contains(slot)).collect();
        self.all.len()
    }
}
