//! Which timed waits run out while their work is pending, and whether callbacks are late.
//!
//! It has random numbers of its own, so that a seed orders host work alike with and without stalls.

use std::collections::BTreeMap;

use device_sync_core::registry::simulation::Awaited;
use fastrand::Rng;

use crate::plan::{Site, Stall, Stalled, WaitKey};
use crate::world::World;

/// No more waits than this stall with no work between them, so that a loop of retries ends.
const MOST_IN_A_ROW: u32 = 8;

pub(crate) struct Stalls {
    source: Source,
    /// Callbacks run only when nothing else can end a wait.
    pub(crate) has_late_callbacks: bool,
    /// Some wait has been made to stall.
    pub(crate) has_stalled: bool,
    /// The waits that were made to stall, if they are being recorded.
    pub(crate) trace: Option<Vec<Stalled>>,
    /// A count of steps, and how many waits have stalled at that count.
    in_a_row: (u64, u32),
    /// A count of serials, and how many waits for each record have begun at that count.
    begun: (u64, BTreeMap<Option<Site>, u32>),
}

enum Source {
    /// A wait stalls with these odds in 4.
    Chance(Rng, u8),
    Plan(BTreeMap<WaitKey, Stall>),
}

impl Stalls {
    pub(crate) fn seeded(seed: u64) -> Self {
        let mut rng = Rng::with_seed(!seed);
        // The first seed is the laziest, and so the one in which a stall does the most harm.
        let (odds, is_late) = if seed == 0 { (4, true) } else { (rng.u8(..=4), rng.bool()) };
        Self::new(Source::Chance(rng, odds), is_late)
    }

    pub(crate) fn planned(stalls: BTreeMap<WaitKey, Stall>, has_late_callbacks: bool) -> Self {
        Self::new(Source::Plan(stalls), has_late_callbacks)
    }

    fn new(source: Source, has_late_callbacks: bool) -> Self {
        let (has_stalled, trace, in_a_row, begun) = Default::default();
        Self { source, has_late_callbacks, has_stalled, trace, in_a_row, begun }
    }

    /// Decides whether a timed wait that begins now will stall, and when.
    pub(crate) fn decide(&mut self, awaited: &Awaited, world: &World) -> Option<Stall> {
        let key = self.next_key(awaited, world.serials);
        if self.in_a_row.0 != world.steps {
            self.in_a_row = (world.steps, 0);
        }
        let stall = match &mut self.source {
            Source::Plan(stalls) => *stalls.get(&key)?,
            Source::Chance(rng, odds) => {
                if rng.u8(..4) >= *odds || self.in_a_row.1 >= MOST_IN_A_ROW {
                    return None;
                }
                match rng.u8(..4) {
                    0 => Stall::Before(world.steps),
                    1 => Stall::Before(world.steps + rng.u64(1..=4)),
                    _ => Stall::AtOnce,
                }
            }
        };
        (self.has_stalled, self.in_a_row.1) = (true, self.in_a_row.1 + 1);
        if let Some(trace) = &mut self.trace {
            trace.push(Stalled { key, stall, awaited: describe(awaited) });
        }
        Some(stall)
    }

    fn next_key(&mut self, awaited: &Awaited, serials: u64) -> WaitKey {
        if self.begun.0 != serials {
            self.begun = (serials, BTreeMap::new());
        }
        let site = if let Awaited::Marker(_, site) = *awaited { Some(site) } else { None };
        let count = self.begun.1.entry(site).or_default();
        *count = count.wrapping_add(1);
        (serials, site, *count)
    }
}

fn describe(awaited: &Awaited) -> String {
    let Awaited::Marker(name, site) = awaited else { return "a completion".into() };
    let stream = name.as_ref().map_or("a stream".into(), |name| format!("{name:?}"));
    format!("{stream} to reach {}:{}", site.file(), site.line())
}
