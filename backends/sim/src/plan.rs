//! A schedule that is written out as decisions, so that they can be taken away one by one.
//!
//! A plan with no decision runs everything as soon as it is queued, and lets no wait run out. A plan
//! with all the decisions of a recorded run repeats that run.

use std::collections::BTreeMap;
use std::panic::Location;

use crate::world::{Choices, Demand, Priority};

/// A place in the user's source code.
pub(crate) type Site = &'static Location<'static>;

/// A piece of host work in a recorded run.
#[derive(Clone, Copy)]
pub(crate) struct Ran {
    /// Its number in the order of queueing, by which other runs know it.
    pub(crate) serial: u64,
    pub(crate) queue: usize,
    pub(crate) site: Site,
    /// The count of serials from which it may run unforced, if it is to run no earlier than it did.
    pub(crate) free_from: u64,
}

/// How other runs know a timed wait: by the count of serials when it began, by the record that it
/// is for, and by how many such waits came before it.
pub(crate) type WaitKey = (u64, Option<Site>, u32);

/// When a timed wait runs out.
#[derive(Clone, Copy)]
pub(crate) enum Stall {
    AtOnce,
    /// Just before the piece that has this place in the order is forced.
    Before(u64),
}

/// A timed wait that a recorded run let run out.
#[derive(Clone)]
pub(crate) struct Stalled {
    pub(crate) key: WaitKey,
    pub(crate) stall: Stall,
    /// What it was for, in words.
    pub(crate) awaited: String,
}

/// What a run did.
pub(crate) struct Trace {
    pub(crate) ran: Vec<Ran>,
    pub(crate) stalled: Vec<Stalled>,
    pub(crate) has_late_callbacks: bool,
    /// What reports call each queue that had work.
    pub(crate) labels: BTreeMap<usize, String>,
}

/// One way in which a schedule departs from the order of the program's text.
#[derive(Clone)]
pub(crate) enum Decision {
    LateCallbacks,
    Stall(Stalled),
    Delay { serial: u64, delay: Delay },
}

/// How long a piece is held back.
#[derive(Clone, Copy)]
pub(crate) struct Delay {
    queue: usize,
    /// Delayed pieces run in this order, after those that are not.
    place: u64,
    free_from: u64,
}

/// An earlier end to one delay, at the piece with this serial.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Release {
    Before(u64),
    After(u64),
}

impl Decision {
    /// Whether both are delays on one stream, and this is of the later piece.
    pub(crate) fn follows(&self, other: &Self) -> bool {
        matches!((self, other), (Self::Delay { serial, delay }, Self::Delay { serial: earlier, delay: its })
            if delay.queue == its.queue && serial > earlier)
    }
}

impl Trace {
    /// All that the run decided. The delays come last, in the order of queueing.
    pub(crate) fn decisions(&self) -> Vec<Decision> {
        let delay = |(ran, place): (&Ran, u64)| {
            (ran.serial, Delay { queue: ran.queue, place, free_from: ran.free_from })
        };
        let delays: BTreeMap<_, _> = self.ran.iter().zip(0..).map(delay).collect();
        let late = self.has_late_callbacks.then_some(Decision::LateCallbacks);
        late.into_iter()
            .chain(self.stalled.iter().cloned().map(Decision::Stall))
            .chain(delays.into_iter().map(|(serial, delay)| Decision::Delay { serial, delay }))
            .collect()
    }
}

#[derive(Default)]
pub(crate) struct Plan {
    pub(crate) order: PlannedOrder,
    pub(crate) stalls: BTreeMap<WaitKey, Stall>,
    pub(crate) has_late_callbacks: bool,
}

impl Plan {
    /// `release` ends the delay of the piece with that serial early.
    pub(crate) fn new<'a>(
        decisions: impl IntoIterator<Item = &'a Decision>,
        release: Option<(u64, Release)>,
    ) -> Self {
        let mut plan = Self::default();
        plan.order.release = release;
        for decision in decisions {
            match decision {
                Decision::LateCallbacks => plan.has_late_callbacks = true,
                Decision::Stall(it) => _ = plan.stalls.insert(it.key, it.stall),
                Decision::Delay { serial, delay } => _ = plan.order.delays.insert(*serial, *delay),
            }
        }
        plan
    }
}

/// The part of a plan that orders host work.
#[derive(Default)]
pub(crate) struct PlannedOrder {
    delays: BTreeMap<u64, Delay>,
    release: Option<(u64, Release)>,
    /// The moment of `release` has come.
    is_released: bool,
}

impl PlannedOrder {
    pub(crate) fn priority(&self, serial: u64) -> Priority {
        self.delays.get(&serial).map_or((1, !serial), |delay| (0, !delay.place))
    }

    /// The place of the delayed piece that is to run next. It is 0 if another piece comes first.
    pub(crate) fn clock(&self, choices: &Choices) -> u64 {
        choices.best().map_or(u64::MAX, |it| self.delays.get(&it.serial).map_or(0, |it| it.place))
    }

    /// As `Schedule::pick`.
    pub(crate) fn pick(
        &mut self,
        choices: &Choices,
        demand: Option<Demand>,
        serials: u64,
    ) -> Option<usize> {
        let is_free = |serial| self.delays.get(&serial).is_none_or(|it| it.free_from <= serials);
        let best = choices.best().filter(|it| demand.is_some() || is_free(it.serial));
        if let Some((serial, release)) = self.release {
            self.is_released |= best.is_some_and(|it| release == Release::Before(it.serial));
            if let Some(released) = choices.with_priority(self.priority(serial))
                && self.is_released
            {
                return Some(released.queue);
            }
            self.is_released |= best.is_some_and(|it| release == Release::After(it.serial));
        }
        best.map(|it| it.queue)
    }
}
