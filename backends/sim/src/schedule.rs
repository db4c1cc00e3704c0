//! Which work goes next. A uniform choice would almost never starve a stream for long, so each seed
//! stands for a strategy.

use std::fmt;

use fastrand::Rng;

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
        Self { strategy, rng, streams: 0 }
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

    /// Whether eager streams take another step that nothing forces.
    pub(crate) fn takes_unforced_step(&mut self) -> bool {
        match self.strategy {
            Strategy::Random(odds) => self.rng.u8(..) < odds,
            _ => true,
        }
    }

    /// One of the streams that could run, each given with its behaviour and the age of its work.
    pub(crate) fn pick(&mut self, choices: &[(usize, Behaviour, u64)]) -> Option<usize> {
        let choice = match self.strategy {
            Strategy::Random(_) => self.rng.choice(choices),
            _ => choices.iter().max_by_key(|(_, behaviour, serial)| (behaviour.rank, *serial)),
        };
        choice.map(|&(queue, ..)| queue)
    }

    /// How many questions in a row are answered "pending" before work moves for the asker.
    pub(crate) fn polls_before_progress(&self) -> u32 {
        if self.strategy == Strategy::Eager { 0 } else { 8 }
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.strategy {
            Strategy::Lazy => f.write_str("nothing runs until a wait forces it"),
            Strategy::Eager => f.write_str("everything runs as soon as it is queued"),
            Strategy::Starve(victim) => {
                write!(f, "of the streams with work, number {} is starved", victim + 1)
            }
            Strategy::Ranked => f.write_str("some streams run ahead and some lag"),
            Strategy::Random(_) => f.write_str("work runs at random"),
        }
    }
}
