//! The list of findings, in which each mistake stands once.

use std::collections::HashSet;
use std::sync::Arc;

use super::finding::Site;
use super::{Access, Actor, Checker, Finding, Report};

#[derive(PartialEq, Eq, Hash)]
enum Key {
    Pair(Arc<str>, Access, Access),
    Line(Option<Actor>, Site),
    Check,
}

#[derive(Default)]
pub(super) struct Findings {
    list: Vec<Finding>,
    known: HashSet<Key>,
    truncated: bool,
    /// Lines that have waited for a record. If one also waits for nothing, that is the first round
    /// of a loop.
    waiting_lines: crate::hash::HashSet<Site>,
    allows_unrecorded_waits: bool,
}

impl Findings {
    pub(super) fn add(&mut self, finding: Finding) {
        let key = match finding.clone() {
            Finding::Race { buffer, first, second, .. } => {
                // The same pair comes the other way round in a loop's next round.
                if self.known.contains(&Key::Pair(buffer.clone(), second.clone(), first.clone())) {
                    return;
                }
                Key::Pair(buffer, first, second)
            }
            Finding::FreedInUse { buffer, access, freed, .. } => Key::Pair(buffer, access, freed),
            Finding::NeverRecorded { site, .. }
                if self.allows_unrecorded_waits || self.waiting_lines.contains(site) =>
            {
                return;
            }
            Finding::NeverRecorded { stream, site } => Key::Line(Some(stream), site),
            Finding::NeverRan { site } => Key::Line(None, site),
            Finding::NothingDeclared => Key::Check,
        };
        if self.list.len() == Checker::MAX_FINDINGS {
            self.truncated |= !self.known.contains(&key);
        } else if self.known.insert(key) {
            self.list.push(finding);
        }
    }

    /// Takes in that `line` has waited for a record.
    pub(super) fn note_wait(&mut self, line: Site) {
        if self.waiting_lines.insert(line) {
            self.list
                .retain(|it| !matches!(it, Finding::NeverRecorded { site, .. } if *site == line));
            self.truncated &= !self.list.is_empty();
        }
    }

    pub(super) fn allow_unrecorded_waits(&mut self) {
        self.allows_unrecorded_waits = true;
        self.list.retain(|it| !matches!(it, Finding::NeverRecorded { .. }));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    /// Whether nothing more can be added.
    pub(super) fn is_truncated(&self) -> bool {
        self.truncated && self.list.len() == Checker::MAX_FINDINGS
    }

    pub(super) fn report(&self) -> Result<(), Report> {
        let (findings, truncated) = (self.list.clone(), self.truncated);
        if findings.is_empty() { Ok(()) } else { Err(Report { findings, truncated }) }
    }
}
