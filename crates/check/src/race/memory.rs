//! The accesses that a later one could race with.
//!
//! Accesses arrive in an order that agrees with every wait. So of one actor's accesses from one
//! line, the last to each byte stands for all: if an earlier one races, so does that. They are
//! searched only once the buffer's [`Frontier`] has shown that there may be a race to name.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use rangemap::RangeMap;

use super::clock::{Clock, Slot};
use super::finding::Site;
use super::findings::Findings;
use super::frontier::Frontier;
use super::hints::{Hints, Trail};
use super::slots::Slots;
use super::{Access, AccessKind, Finding};
use crate::hash::HashMap;

pub(super) const WHOLE: Range<usize> = 0..usize::MAX;

/// How many lines' accesses a buffer keeps once later ones stand for them. Whatever races with one
/// that is forgotten is still reported, as a race with the later one.
const MOST_SUPERSEDED: usize = 128;

/// A buffer. Its history is kept for as long as a handle or a queued access holds this.
pub(super) struct Identity {
    pub(super) number: u64,
    pub(super) name: Arc<str>,
    pub(super) site: Site,
}

/// An access as it is declared.
pub(super) struct Touch {
    pub(super) buffer: Arc<Identity>,
    pub(super) bytes: Range<usize>,
    pub(super) kind: AccessKind,
    pub(super) site: Site,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Stamp {
    pub(super) epoch: u64,
    /// Its place in the order in which the program asked for things.
    pub(super) serial: u64,
}

struct History {
    buffer: Arc<Identity>,
    frontier: Frontier,
    last: BTreeMap<(Slot, AccessKind, Site), RangeMap<usize, Stamp>>,
    /// What the code that has held a handle had seen. The last drop comes after all of it.
    released: Clock,
    freed: Option<Access>,
}

#[derive(Default)]
pub(super) struct Memory {
    histories: HashMap<u64, History>,
    pub(super) slots: Slots,
    pub(super) findings: Findings,
    pub(super) hints: Hints,
}

fn history<'a>(all: &'a mut HashMap<u64, History>, buffer: &Arc<Identity>) -> &'a mut History {
    all.entry(buffer.number).or_insert_with(|| {
        let (frontier, last, released, freed) = Default::default();
        History { buffer: Arc::clone(buffer), frontier, last, released, freed }
    })
}

impl Memory {
    pub(super) fn release(&mut self, buffer: &Arc<Identity>, clock: &Clock) {
        history(&mut self.histories, buffer).released.join(clock);
    }

    /// Takes in an access by the slot's actor, whose clock and trail these are.
    pub(super) fn touch(
        &mut self,
        touch: &Touch,
        (slot, stamp): (Slot, Stamp),
        clock: &Clock,
        trail: &Trail,
    ) {
        if self.findings.is_truncated() {
            return;
        }
        let Touch { ref buffer, ref bytes, kind, site } = *touch;
        let (history, slots) = (history(&mut self.histories, buffer), &self.slots);
        let this = || Access { actor: slots.actor(slot).clone(), kind, site };
        let name = || Arc::clone(&buffer.name);
        if let Some(freed) = history.freed.clone() {
            // A wait that puts it after the drop is no help.
            let (buffer, access) = (name(), this());
            return self.findings.add(Finding::FreedInUse { buffer, access, freed, relay: None });
        }
        let may_race = match kind {
            AccessKind::Read => history.frontier.read(bytes, (slot, stamp.epoch), clock),
            AccessKind::Write => history.frontier.write(bytes, (slot, stamp.epoch), clock),
            AccessKind::Free => true,
        };
        for (&(other, their_kind, site), stamps) in history.last.iter().take_while(|_| may_race) {
            let is_before = |epoch| {
                clock.knows(other, epoch)
                    || (kind == AccessKind::Free && history.released.knows(other, epoch))
            };
            let conflict = (kind, their_kind) != (AccessKind::Read, AccessKind::Read);
            let unordered = || stamps.overlapping(bytes).find(|(_, stamp)| !is_before(stamp.epoch));
            let Some((theirs, their_stamp)) = conflict.then(unordered).flatten() else { continue };
            let that = Access { actor: slots.actor(other).clone(), kind: their_kind, site };
            let common = theirs.start.max(bytes.start)..theirs.end.min(bytes.end);
            let (buffer, bytes) = (name(), (common != WHOLE).then_some(common));
            let relay = self.hints.relay(other, their_stamp.epoch, trail);
            self.findings.add(if kind == AccessKind::Free {
                Finding::FreedInUse { buffer, access: that, freed: this(), relay }
            } else if their_stamp.serial <= stamp.serial {
                let rerecord = trail.rerecord(other, their_stamp.epoch, that.actor.place());
                Finding::Race { buffer, bytes, first: that, second: this(), relay, rerecord }
            } else {
                Finding::Race { buffer, bytes, first: this(), second: that, relay, rerecord: None }
            });
        }
        if kind == AccessKind::Free {
            (history.frontier, history.last) = Default::default();
            history.freed = Some(this());
        } else {
            history.last.entry((slot, kind, site)).or_default().insert(bytes.clone(), stamp);
        }
    }

    /// Forgets dead buffers, and the accesses that `floor` knows, which every later one comes after.
    /// Frees the slots that neither those nor `used` name, and returns how much is left.
    pub(super) fn prune(&mut self, floor: &Clock, mut used: BTreeSet<Slot>) -> usize {
        self.histories.retain(|_, history| Arc::strong_count(&history.buffer) > 1);
        self.histories.shrink_to(4 * self.histories.len());
        let mut size = self.histories.len();
        for history in self.histories.values_mut() {
            size += history.prune(floor, &mut used);
        }
        size + self.slots.free_all_but(&used)
    }
}

impl History {
    fn prune(&mut self, floor: &Clock, used: &mut BTreeSet<Slot>) -> usize {
        let (latest, mut size) = self.frontier.prune(floor);
        let mut superseded = Vec::new();
        self.last.retain(|&key @ (slot, ..), stamps| {
            let all = std::mem::take(stamps).into_iter();
            *stamps = all.filter(|(_, it)| !floor.knows(slot, it.epoch)).collect();
            let newest = stamps.iter().map(|(_, it)| it.serial).max();
            superseded.extend(newest.filter(|_| !latest.contains(&slot)).map(|it| (it, key)));
            !stamps.is_empty()
        });
        superseded.sort_unstable_by_key(|(serial, _)| *serial);
        for (_, key) in superseded.iter().rev().skip(MOST_SUPERSEDED) {
            self.last.remove(key);
        }
        size += self.last.values().map(RangeMap::len).sum::<usize>();
        used.extend(self.last.keys().map(|(slot, ..)| *slot).chain(latest));
        size
    }
}
