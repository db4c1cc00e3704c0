//! Vector clocks, and the slots that index them.

use std::collections::BTreeSet;

use super::Actor;

/// An actor's place in every clock.
pub(super) type Slot = usize;

/// For each slot, the last of its actor's accesses that is known to have happened before.
#[derive(Clone, Default)]
pub(super) struct Clock(Vec<u64>);

impl Clock {
    pub(super) fn knows(&self, slot: Slot, epoch: u64) -> bool {
        self.0.get(slot).is_some_and(|&known| known >= epoch)
    }

    pub(super) fn join(&mut self, other: &Self) {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        self.0.iter_mut().zip(&other.0).for_each(|(own, other)| *own = (*own).max(*other));
    }

    /// Keeps only what `other` knows too.
    pub(super) fn meet(&mut self, other: &Self) {
        self.0.truncate(other.0.len());
        self.0.iter_mut().zip(&other.0).for_each(|(own, other)| *own = (*own).min(*other));
    }
}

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
        clock.0.resize(clock.0.len().max(slot + 1), 0);
        clock.0[slot] = self.all[slot].1;
        clock.0[slot]
    }

    pub(super) fn free_all_but(&mut self, used: &BTreeSet<Slot>) {
        self.free = (0..self.all.len()).filter(|slot| !used.contains(slot)).collect();
    }
}
