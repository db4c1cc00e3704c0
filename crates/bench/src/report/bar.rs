//! The goals that rows are held to. They show in the benchmark's output, and not in the manual.

use super::standings::Standings;
use crate::measure::OURS;

/// What a row is held to.
#[derive(Clone, Copy)]
pub(crate) enum Bar {
    /// We are at least this many times ahead of the peer.
    Faster(f64, &'static str),
    /// The peer is at most this many times ahead of us.
    Within(f64, &'static str),
    /// Our figure is below this.
    Under(f64),
    /// Our figure is this or less.
    AtMost(f64),
    /// Our figure is zero.
    None,
    /// The highest figure is at most this many times the lowest.
    Flat(f64),
}

impl Bar {
    /// Its text, with the outcome.
    pub(super) fn judge(self, standings: &Standings) -> String {
        let ours = standings.best_of(OURS).map_or(0.0, |it| it.median);
        let (text, met) = match self {
            Self::Faster(times, peer) => {
                (format!("{times}× {peer}"), standings.lead_over(peer).map(|it| it >= times))
            }
            Self::Within(times, peer) => {
                let met = standings.lead_over(peer).map(|it| it * times >= 1.0);
                (format!("within {times}× of {peer}"), met)
            }
            Self::Under(limit) => (format!("under {limit}"), Some(ours < limit)),
            Self::AtMost(limit) => (format!("at most {limit}"), Some(ours <= limit)),
            Self::None => ("none".into(), Some(ours == 0.0)),
            Self::Flat(times) => {
                let all = || standings.best().map(|it| it.median);
                let spread = all().fold(0.0, f64::max) / all().fold(f64::MAX, f64::min);
                (format!("{spread:.2}× apart, within {times}×"), Some(spread <= times))
            }
        };
        format!("{text}: {}", met.map_or("not run", |met| if met { "met" } else { "**missed**" }))
    }
}
