//! Which work goes next. A uniform choice would almost never starve a stream for long, so each seed
//! stands for a strategy.

use fastrand::Rng;

use crate::plan::PlannedOrder;
use crate::world::{Choices, Demand, Priority};

#[derive(Clone, Copy, PartialEq)]
enum Strategy {
    /// Nothing runs until a wait forces it, and then the newest work first.
    Lazy,
    /// Everything runs as soon as it is queued.
    Eager,
    /// As `Eager`, but for the stream with this number, which runs last and only when forced.
    Starve(usize),
    /// Each stream has a rank, and is eager or lazy. Now and then one of them is given a new behaviour.
    Ranked,
    /// At each call, any work runs, for as long as a coin with these odds in 256 says so.
    Random(u8),
}

/// How one stream behaves.
#[derive(Clone, Copy)]
pub(crate) struct Behaviour {
    /// It runs without being forced.
    pub(crate) eager: bool,
    /// Of those that could run, the highest does.
    rank: u32,
}

pub(crate) struct Schedule {
    strategy: Strategy,
    rng: Rng,
    /// Streams that have had work.
    streams: usize,
    /// If there is one, it decides in place of the strategy.
    plan: Option<PlannedOrder>,
}

impl Schedule {
    pub(crate) fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let strategy = match (seed, seed % 4) {
            (0, _) => Strategy::Lazy,
            (1, _) => Strategy::Eager,
            // The first streams have their turns early, and later ones ever more seldom.
            (2..6, _) => Strategy::Starve(seed as usize - 2),
            (_, 0) => Strategy::Starve((seed / 4 - 2) as usize % (4 << (seed / 64).min(4))),
            (_, 1) => Strategy::Random(rng.u8(16..240)),
            _ => Strategy::Ranked,
        };
        Self { strategy, rng, streams: 0, plan: None }
    }

    pub(crate) fn planned(plan: PlannedOrder) -> Self {
        Self { plan: Some(plan), ..Self::new(0) }
    }

    /// The behaviour of a stream that has just been given work, and had `old` before.
    pub(crate) fn behaviour(&mut self, old: Option<Behaviour>) -> Behaviour {
        let number = self.streams;
        self.streams += usize::from(old.is_none());
        match (self.strategy, old) {
            (Strategy::Ranked, old) if old.is_none() || self.rng.u8(..24) == 0 => {
                Behaviour { eager: self.rng.bool(), rank: self.rng.u32(..) }
            }
            (_, Some(old)) => old,
            (Strategy::Starve(victim), _) => {
                Behaviour { eager: number != victim, rank: (number != victim).into() }
            }
            (strategy, _) => Behaviour { eager: strategy != Strategy::Lazy, rank: 0 },
        }
    }

    /// Whether this is the behaviour of the one stream that is starved.
    pub(crate) fn starves(&self, behaviour: Behaviour) -> bool {
        matches!(self.strategy, Strategy::Starve(_)) && !behaviour.eager
    }

    pub(crate) fn is_random(&self) -> bool {
        matches!(self.strategy, Strategy::Random(_))
    }

    /// The priority of the piece with this serial, on a stream with this behaviour.
    pub(crate) fn priority(&self, behaviour: Behaviour, serial: u64) -> Priority {
        self.plan.as_ref().map_or((behaviour.rank, serial), |plan| plan.priority(serial))
    }

    pub(crate) fn planned_clock(&self, choices: &Choices) -> Option<u64> {
        self.plan.as_ref().map(|plan| plan.clock(choices))
    }

    /// The queue that runs next, when `serials` pieces and gates have been queued. With no `demand`,
    /// nothing forces one to.
    pub(crate) fn pick(
        &mut self,
        choices: &Choices,
        demand: Option<Demand>,
        serials: u64,
    ) -> Option<usize> {
        match (&mut self.plan, self.strategy) {
            (Some(plan), _) => plan.pick(choices, demand, serials),
            (None, Strategy::Random(odds)) => {
                let runs = choices.best().is_some() && (demand.is_some() || self.rng.u8(..) < odds);
                runs.then(|| self.rng.choice(choices.queues()))?.copied()
            }
            (None, _) => choices.best_for(demand).map(|choice| choice.queue),
        }
    }

    /// How many questions in a row are answered "pending" before work moves for the asker.
    pub(crate) fn polls_before_progress(&self) -> u32 {
        if self.strategy == Strategy::Eager { 0 } else { 8 }
    }

    /// The strategy in words. `starved` is what the starved stream is called, if it has had work.
    pub(crate) fn describe(&self, starved: Option<String>) -> String {
        match (self.strategy, starved) {
            (Strategy::Lazy, _) => "nothing runs until a wait forces it".into(),
            (Strategy::Starve(_), Some(stream)) => format!("{stream} is starved"),
            (Strategy::Eager | Strategy::Starve(_), _) => {
                "everything runs as soon as it is queued".into()
            }
            (Strategy::Ranked, _) => "some streams run ahead and some lag".into(),
            (Strategy::Random(_), _) => "work runs at random".into(),
        }
    }
}
