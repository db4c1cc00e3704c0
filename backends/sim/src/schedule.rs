//! Which work goes next. A uniform choice would almost never starve a stream for long, so each seed
//! stands for a habit.

use std::fmt;

use fastrand::Rng;

#[derive(Clone, Copy, PartialEq)]
enum Habit {
    /// Nothing runs until a wait forces it, and then the newest work first.
    Lazy,
    /// Everything runs as soon as it is queued.
    Eager,
    /// As `Eager`, but for the stream with this number, which runs last and only when forced.
    Starve(usize),
    /// Each stream has a rank, and is eager or lazy. Now and then one of them changes its ways.
    Ranked,
    /// At each call, any work runs, for as long as a coin with these odds in 256 says so.
    Random(u8),
}

/// How one stream behaves.
#[derive(Clone, Copy)]
pub(crate) struct Temper {
    /// It runs without being forced.
    pub(crate) keen: bool,
    /// Of those that could run, the highest does.
    rank: u32,
}

pub(crate) struct Schedule {
    habit: Habit,
    rng: Rng,
    /// Streams that have had work.
    streams: usize,
}

impl Schedule {
    pub(crate) fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let habit = match (seed, seed % 4) {
            (0, _) => Habit::Lazy,
            (1, _) => Habit::Eager,
            // The first streams have their turns early, and later ones ever more seldom.
            (2..6, _) => Habit::Starve(seed as usize - 2),
            (_, 0) => Habit::Starve((seed / 4 - 2) as usize % (4 << (seed / 64).min(4))),
            (_, 1) => Habit::Random(rng.u8(16..240)),
            _ => Habit::Ranked,
        };
        Self { habit, rng, streams: 0 }
    }

    /// The temper of a stream that has just been given work, and had `old` before.
    pub(crate) fn temper(&mut self, old: Option<Temper>) -> Temper {
        let number = self.streams;
        self.streams += usize::from(old.is_none());
        match (self.habit, old) {
            (Habit::Ranked, old) if old.is_none() || self.rng.u8(..24) == 0 => {
                Temper { keen: self.rng.bool(), rank: self.rng.u32(..) }
            }
            (_, Some(old)) => old,
            (Habit::Starve(victim), _) => {
                Temper { keen: number != victim, rank: (number != victim).into() }
            }
            (habit, _) => Temper { keen: habit != Habit::Lazy, rank: 0 },
        }
    }

    /// Whether keen streams take another step that nothing forces.
    pub(crate) fn goes_on(&mut self) -> bool {
        match self.habit {
            Habit::Random(odds) => self.rng.u8(..) < odds,
            _ => true,
        }
    }

    /// One of the streams that could run, each given with its temper and the age of its work.
    pub(crate) fn pick(&mut self, choices: &[(usize, Temper, u64)]) -> Option<usize> {
        let choice = match self.habit {
            Habit::Random(_) => self.rng.choice(choices),
            _ => choices.iter().max_by_key(|(_, temper, serial)| (temper.rank, *serial)),
        };
        choice.map(|&(queue, ..)| queue)
    }

    /// How many questions in a row are answered "pending" before work moves for the asker.
    pub(crate) fn polls_withstood(&self) -> u32 {
        if self.habit == Habit::Eager { 0 } else { 8 }
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.habit {
            Habit::Lazy => f.write_str("nothing runs until a wait forces it"),
            Habit::Eager => f.write_str("everything runs as soon as it is queued"),
            Habit::Starve(victim) => {
                write!(f, "of the streams with work, number {} is starved", victim + 1)
            }
            Habit::Ranked => f.write_str("some streams run ahead and some lag"),
            Habit::Random(_) => f.write_str("work runs at random"),
        }
    }
}
