//! The accesses that a later one could race with, and the findings that they give.
//!
//! Accesses arrive in an order that agrees with every wait. So of one actor's accesses from one
//! line, the last to each byte stands for all: if an earlier one races, so does that.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use rangemap::RangeMap;

use super::clock::{Clock, Slot, Slots};
use super::finding::Site;
use super::{Access, AccessKind, Checker, Finding, Report};

pub(super) const WHOLE: Range<usize> = 0..usize::MAX;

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
struct Stamp {
    epoch: u64,
    /// Its place in the order in which the program asked for things.
    serial: u64,
}

struct History {
    buffer: Arc<Identity>,
    last: BTreeMap<(Slot, AccessKind, Site), RangeMap<usize, Stamp>>,
    /// What the threads that have dropped a handle had seen. The last drop comes after all of it.
    released: Clock,
    freed: Option<Access>,
}

#[derive(Default)]
pub(super) struct Memory {
    histories: HashMap<u64, History>,
    findings: Vec<Finding>,
    known: HashSet<(Arc<str>, Access, Option<Access>)>,
    truncated: bool,
}

impl Memory {
    fn history(&mut self, buffer: &Arc<Identity>) -> &mut History {
        let new = || History {
            buffer: Arc::clone(buffer),
            last: BTreeMap::new(),
            released: Clock::default(),
            freed: None,
        };
        self.histories.entry(buffer.number).or_insert_with(new)
    }

    pub(super) fn release(&mut self, buffer: &Arc<Identity>, clock: &Clock) {
        self.history(buffer).released.join(clock);
    }

    /// Takes in an access by the slot's actor, whose clock this is.
    pub(super) fn touch(
        &mut self,
        touch: &Touch,
        serial: u64,
        slot: Slot,
        clock: &mut Clock,
        slots: &mut Slots,
    ) {
        let Touch { ref buffer, ref bytes, kind, site } = *touch;
        let (stamp, history) =
            (Stamp { epoch: slots.tick(slot, clock), serial }, self.history(buffer));
        let this = Access { actor: slots.actor(slot).clone(), kind, site };
        let (name, mut found) = (|| Arc::clone(&buffer.name), Vec::new());
        if let Some(freed) = history.freed.clone() {
            // A wait that puts it after the drop is no help.
            return self.add(Finding::FreedInUse { buffer: name(), access: this, freed });
        }
        for (&(other, their_kind, site), stamps) in &history.last {
            let is_before = |epoch| {
                clock.knows(other, epoch)
                    || (kind == AccessKind::Free && history.released.knows(other, epoch))
            };
            let conflict = (kind, their_kind) != (AccessKind::Read, AccessKind::Read);
            let unordered = || stamps.overlapping(bytes).find(|(_, stamp)| !is_before(stamp.epoch));
            let Some((theirs, their_stamp)) = conflict.then(unordered).flatten() else { continue };
            let that = Access { actor: slots.actor(other).clone(), kind: their_kind, site };
            let common = theirs.start.max(bytes.start)..theirs.end.min(bytes.end);
            let (buffer, bytes, this) = (name(), (common != WHOLE).then_some(common), this.clone());
            found.push(match kind {
                AccessKind::Free => Finding::FreedInUse { buffer, access: that, freed: this },
                _ if their_stamp.serial <= serial => {
                    Finding::Race { buffer, bytes, first: that, second: this }
                }
                _ => Finding::Race { buffer, bytes, first: this, second: that },
            });
        }
        if kind == AccessKind::Free {
            (history.last, history.freed) = (BTreeMap::new(), Some(this));
        } else {
            history.last.entry((slot, kind, site)).or_default().insert(bytes.clone(), stamp);
        }
        found.into_iter().for_each(|finding| self.add(finding));
    }

    pub(super) fn add(&mut self, finding: Finding) {
        let alone = |actor, site| ("".into(), Access { actor, kind: AccessKind::Read, site }, None);
        let key = match finding.clone() {
            Finding::Race { buffer, first, second, .. } => {
                // The same pair comes the other way round in a loop's next round.
                if self.known.contains(&(Arc::clone(&buffer), second.clone(), Some(first.clone())))
                {
                    return;
                }
                (buffer, first, Some(second))
            }
            Finding::FreedInUse { buffer, access, freed } => (buffer, access, Some(freed)),
            Finding::NeverRecorded { stream, site } => alone(stream, site),
            Finding::NeverRan { site } => alone(super::Actor::host(), site),
        };
        if self.findings.len() == Checker::MAX_FINDINGS {
            self.truncated |= !self.known.contains(&key);
        } else if self.known.insert(key) {
            self.findings.push(finding);
        }
    }

    pub(super) fn report(&self) -> Result<(), Report> {
        let (findings, truncated) = (self.findings.clone(), self.truncated);
        if findings.is_empty() { Ok(()) } else { Err(Report { findings, truncated }) }
    }

    /// Forgets dead buffers, and the accesses that `floor` knows, which every later one comes after.
    /// Adds the slots that are still named to `used`, and returns how much is left.
    pub(super) fn prune(&mut self, floor: &Clock, used: &mut BTreeSet<Slot>) -> usize {
        self.histories.retain(|_, history| Arc::strong_count(&history.buffer) > 1);
        let mut size = self.histories.len();
        for history in self.histories.values_mut() {
            history.last.retain(|&(slot, ..), stamps| {
                *stamps = std::mem::take(stamps)
                    .into_iter()
                    .filter(|(_, it)| !floor.knows(slot, it.epoch))
                    .collect();
                size += stamps.len();
                !stamps.is_empty()
            });
            used.extend(history.last.keys().map(|(slot, ..)| *slot));
        }
        size
    }
}
