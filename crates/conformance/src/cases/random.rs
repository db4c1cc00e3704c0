//! Seeded random programs, checked against a model of what each wait orders.
//!
//! The model gives every point a `Past`: the stamps and gates that come before it. A point with a
//! shut gate in its past must be pending, any other must finish, and stamps must run in an order
//! that agrees with their pasts. So both a missing wait and a wait too many fail.

use std::env;
use std::ops::RangeInclusive;

use device_sync_core::{Capabilities, Event, Gate, Marker, Stream};
use fastrand::Rng;

use crate::rig::{Outcome, Rig};
use crate::verdict::Stop;
use crate::{Stamps, Verdict};

const SEEDS: u64 = 40;
/// No more than a `Past` has bits for.
const STEPS: usize = 128;

cases![
    programs_on_non_blocking_streams_match_the_model,
    programs_with_the_default_stream_match_the_model: DEFAULT_STREAM,
];

fn programs_on_non_blocking_streams_match_the_model(rig: &Rig) -> Outcome {
    run_seeds(rig, &rig.streams::<4>()?)?;
    Ok(())
}

fn programs_with_the_default_stream_match_the_model(rig: &Rig) -> Outcome {
    let [free] = rig.streams()?;
    let (a, b) = (rig.blocking_stream()?, rig.blocking_stream()?);
    run_seeds(rig, &[rig.device.default_stream()?, a, b, free])?;
    Ok(())
}

fn run_seeds(rig: &Rig, streams: &[Stream]) -> Outcome {
    rig.need(Capabilities::GATES)?;
    seeds(SEEDS)?.try_for_each(|seed| Program::new(rig, streams, seed)?.run())
}

/// The first `count` seeds, or the one that the user has asked for.
pub(super) fn seeds(count: u64) -> Outcome<RangeInclusive<u64>> {
    match env::var("DEVICE_SYNC_SEED").ok().filter(|text| !text.is_empty()) {
        None => Ok(0..=count - 1),
        Some(text) => {
            let bad = |_| Stop(Verdict::Failed(format!("DEVICE_SYNC_SEED={text} is not a number")));
            text.trim().parse().map(|seed| seed..=seed).map_err(bad)
        }
    }
}

/// Bit sets of stamps, by slot, and of gates, by the order in which they were made.
#[derive(Clone, Copy, Default)]
struct Past {
    stamps: u128,
    gates: u128,
}

impl Past {
    fn join(self, other: Self) -> Self {
        Self { stamps: self.stamps | other.stamps, gates: self.gates | other.gates }
    }
}

struct Program<'a> {
    seed: u64,
    rng: Rng,
    streams: &'a [Stream],
    /// What comes before each stream's next operation.
    tails: Vec<Past>,
    gates: Vec<Option<Gate>>,
    events: Vec<(Event, Past)>,
    markers: Vec<(Marker, Past)>,
    /// What comes before each stamp.
    stamped: Vec<Past>,
    stamps: Box<dyn Stamps>,
}

impl<'a> Program<'a> {
    fn new(rig: &Rig, streams: &'a [Stream], seed: u64) -> Outcome<Self> {
        rig.if_stuck(format!("replay with DEVICE_SYNC_SEED={seed}"));
        Ok(Self {
            seed,
            rng: Rng::with_seed(seed),
            streams,
            tails: vec![Past::default(); streams.len()],
            gates: Vec::new(),
            events: (0..3).map(|_| (rig.event(), Past::default())).collect(),
            markers: vec![(rig.event().marker()?, Past::default())],
            stamped: Vec::new(),
            stamps: rig.stamps()?,
        })
    }

    fn run(mut self) -> Outcome {
        (0..STEPS).try_for_each(|_| self.step())?;
        while let Some(index) = self.any_shut_gate() {
            (0..self.markers.len()).try_for_each(|marker| self.probe_marker(marker))?;
            self.gates[index] = None;
        }
        self.streams.iter().try_for_each(Stream::synchronize)?;
        for (slot, past) in self.stamped.iter().enumerate() {
            let ran = self.stamps.read(slot);
            self.check(ran > 0, "a stamp never ran");
            self.check(
                slots(*past).all(|early| self.stamps.read(early) < ran),
                "a stamp ran early",
            );
        }
        Ok(())
    }

    fn step(&mut self) -> Outcome {
        let (s, t) = (self.rng.usize(..self.streams.len()), self.rng.usize(..self.streams.len()));
        let (e, m) = (self.rng.usize(..self.events.len()), self.rng.usize(..self.markers.len()));
        let stream = &self.streams[s];
        match self.rng.u8(..20) {
            0..5 => {
                let slot = self.stamped.len();
                self.stamps.stamp(stream, slot)?;
                let past = self.operate(s, Past::default());
                self.stamped.push(past);
                self.tails[s].stamps |= 1 << slot;
            }
            5..7 => {
                self.operate(s, Past { stamps: 0, gates: 1 << self.gates.len() });
                self.gates.push(Some(stream.hold()?));
            }
            7..9 => {
                if let Some(index) = self.any_shut_gate() {
                    self.gates[index] = None;
                }
            }
            9..12 => {
                self.events[e].0.record(stream)?;
                self.events[e].1 = self.operate(s, Past::default());
            }
            12..14 => {
                self.events[e].0.block(stream)?;
                if self.events[e].0.was_marked_for_recording() {
                    self.operate(s, self.events[e].1);
                }
            }
            14 => {
                stream.wait_stream(&self.streams[t])?;
                let past = self.operate(t, Past::default());
                self.operate(s, past);
            }
            15 if self.rng.bool() => {
                let past = self.operate(s, Past::default());
                self.markers.push((stream.mark()?, past));
            }
            15 => self.markers.push((self.events[e].0.marker()?, self.events[e].1)),
            16 => {
                stream.wait(&self.markers[m].0)?;
                if self.markers[m].0.device().is_some() {
                    self.operate(s, self.markers[m].1);
                }
            }
            17 if self.rng.bool() => {
                self.events[e] = (Event::new(stream.device().device_type()), Past::default());
            }
            17 => {
                self.events[e].0.reset();
                self.events[e].1 = Past::default();
            }
            18 => self.probe_marker(m)?,
            _ => {
                let (event, past) = &self.events[e];
                self.probe(*past, || event.query(), || event.synchronize())?;
            }
        }
        Ok(())
    }

    /// Models an operation on stream `s` that also waits for `extra`, and returns its past.
    fn operate(&mut self, s: usize, extra: Past) -> Past {
        let this = &self.streams[s];
        let implied = self.streams.iter().zip(&self.tails).filter(|(other, _)| {
            (this.is_default() && other.is_blocking()) || (this.is_blocking() && other.is_default())
        });
        self.tails[s] = implied.fold(self.tails[s].join(extra), |past, (_, tail)| past.join(*tail));
        self.tails[s]
    }

    fn any_shut_gate(&mut self) -> Option<usize> {
        let shut: Vec<_> = (0..self.gates.len()).filter(|&i| self.gates[i].is_some()).collect();
        self.rng.choice(shut)
    }

    fn is_held(&self, past: Past) -> bool {
        self.gates.iter().enumerate().any(|(i, gate)| gate.is_some() && past.gates >> i & 1 == 1)
    }

    fn probe_marker(&self, index: usize) -> Outcome {
        let (marker, past) = &self.markers[index];
        self.probe(*past, || marker.query(), || marker.wait())
    }

    fn probe(
        &self,
        past: Past,
        query: impl FnOnce() -> device_sync_core::Result<bool>,
        wait: impl FnOnce() -> device_sync_core::Result<()>,
    ) -> Outcome {
        if self.is_held(past) {
            self.check(!query()?, "a version behind a shut gate reads finished");
        } else {
            wait()?;
            let seen = slots(past).all(|slot| self.stamps.read(slot) > 0);
            self.check(seen, "a wait returned before the work that it covers");
        }
        for (slot, past) in self.stamped.iter().enumerate() {
            let passed = self.is_held(*past) && self.stamps.read(slot) > 0;
            self.check(!passed, "work ran behind a shut gate");
        }
        Ok(())
    }

    fn check(&self, holds: bool, fault: &str) {
        assert!(holds, "{fault}; replay with DEVICE_SYNC_SEED={}", self.seed);
    }
}

fn slots(past: Past) -> impl Iterator<Item = usize> {
    (0..STEPS).filter(move |slot| past.stamps >> slot & 1 == 1)
}
