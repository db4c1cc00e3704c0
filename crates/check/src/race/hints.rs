//! What helps to explain a race: a channel that may order it after all, or an event that has moved.
//!
//! Nothing here decides whether there is a finding.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use device_sync_core::StreamId;

use super::clock::{Clock, Slot};
use super::finding::Site;
use super::point::SharedPoint;
use super::{Place, Rerecord};

/// How many earlier records of an event, and how many waits of an actor, are remembered.
const REMEMBERED: usize = 8;

/// What the code that has run so far knows, and so could pass on through a channel or a lock.
#[derive(Default)]
pub(super) struct Hints {
    /// By whether they run in stream order, and by the line that queued them.
    tasks: BTreeMap<(bool, Site), Clock>,
    pub(super) host: Clock,
}

impl Hints {
    pub(super) fn note_task(&mut self, site: Site, is_in_order: bool, clock: &Clock) {
        self.tasks.entry((is_in_order, site)).or_default().join(clock);
    }

    /// Where a task was queued that could have put this access before the trail's actor.
    pub(super) fn relay(&self, slot: Slot, epoch: u64, trail: &Trail) -> Option<Site> {
        let receiver = trail.task.filter(|_| self.host.knows(slot, epoch));
        let sender = || self.tasks.iter().find(|(_, clock)| clock.knows(slot, epoch));
        receiver.or_else(|| sender().map(|((_, site), _)| *site))
    }
}

/// A record of an event that had been recorded before.
pub(super) struct MovedEvent {
    pub(super) stream: StreamId,
    pub(super) site: Site,
    /// Its last record on each other stream, with the line of that record.
    pub(super) earlier: Vec<(SharedPoint, Site)>,
}

impl MovedEvent {
    pub(super) fn new(stream: StreamId, site: Site, last: &SharedPoint) -> Self {
        let mut earlier = Vec::new();
        let mut point = last.lock();
        earlier.extend(point.moved.take().iter().flat_map(|moved| moved.earlier.iter().cloned()));
        earlier.extend(point.site.map(|site| (Arc::clone(last), site)));
        drop(point);
        earlier.retain(|(point, _)| point.lock().stream != Some(stream));
        earlier.drain(..earlier.len().saturating_sub(REMEMBERED));
        Self { stream, site, earlier }
    }
}

/// What an actor has done lately.
#[derive(Default)]
pub(super) struct Trail {
    /// Where the task was queued that it last ran, or was last given work by.
    pub(super) task: Option<Site>,
    waits: VecDeque<Arc<MovedEvent>>,
}

impl Trail {
    pub(super) fn note_wait(&mut self, moved: Option<&Arc<MovedEvent>>) {
        self.waits.extend(moved.cloned());
        if self.waits.len() > REMEMBERED {
            self.waits.pop_front();
        }
    }

    /// The record that kept one of these waits from covering an access, which was made at `place`.
    pub(super) fn rerecord(&self, slot: Slot, epoch: u64, place: Place) -> Option<Rerecord> {
        let covers = |point: &SharedPoint| {
            point.lock().clock.as_ref().is_some_and(|clock| clock.knows(slot, epoch))
        };
        self.waits.iter().rev().find_map(|moved| {
            let replaced = moved.earlier.iter().find(|(point, _)| covers(point)).map(|it| it.1);
            (replaced.is_some() || place == Place::Stream(moved.stream))
                .then_some(Rerecord { site: moved.site, replaced })
        })
    }
}
