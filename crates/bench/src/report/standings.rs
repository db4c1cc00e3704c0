//! A row's figures, with each library at its best.

use serde_json::{Value, json};

use crate::measure::{FLOOR, Figure, OURS};

/// Contenders' names, each with a route.
pub(super) type Chosen = Vec<(&'static str, String)>;

pub(super) struct Standings {
    /// Every route of every contender.
    figures: Vec<Figure>,
    /// Whether a higher figure is better.
    is_rate: bool,
    /// The routes that stand for device-sync and its floor, if an earlier row has chosen them.
    chosen: Chosen,
}

impl Standings {
    pub(super) fn new(figures: Vec<Figure>, unit: &str, chosen: Chosen) -> Self {
        Self { figures, is_rate: unit.ends_with(" a second"), chosen }
    }

    /// The routes that later rows of the same samples must keep.
    pub(super) fn choices(&self) -> Chosen {
        let ours = [OURS, FLOOR].into_iter().filter_map(|name| self.best_of(name));
        ours.map(|it| (it.name, it.route.clone())).collect()
    }

    fn routes_of(&self, name: &str) -> impl Iterator<Item = &Figure> {
        self.figures.iter().filter(move |it| it.name == name)
    }

    pub(super) fn best_of(&self, name: &str) -> Option<&Figure> {
        let chosen = self.chosen.iter().find(|(it, _)| *it == name);
        let cost = |figure: &Figure| if self.is_rate { -figure.median } else { figure.median };
        self.routes_of(name)
            .filter(|it| chosen.is_none_or(|(_, route)| *route == it.route))
            .min_by(|a, b| cost(a).total_cmp(&cost(b)))
    }

    /// The best figure of each name, in the order in which the names first appear.
    pub(super) fn best(&self) -> impl Iterator<Item = &Figure> {
        let is_new = |at: usize, name| self.figures[..at].iter().all(|it| it.name != name);
        let firsts = self.figures.iter().enumerate().filter(move |(at, it)| is_new(*at, it.name));
        firsts.filter_map(|(_, it)| self.best_of(it.name))
    }

    /// How many times better our figure is than the peer's.
    pub(super) fn lead_over(&self, peer: &str) -> Option<f64> {
        let (ours, theirs) = (self.best_of(OURS)?.median, self.best_of(peer)?.median);
        let (over, under) = if self.is_rate { (ours, theirs) } else { (theirs, ours) };
        (peer != OURS && under > 0.0).then(|| over / under)
    }

    /// A figure as the tables show it.
    pub(super) fn text(&self, figure: &Figure) -> String {
        let spread = 50.0 * (figure.high - figure.low) / figure.median.abs().max(f64::MIN_POSITIVE);
        let lead = self.lead_over(figure.name).map(|lead| format!(" ({}×)", rounded(lead)));
        format!("{} ±{spread:.0}%{}", rounded(figure.median), lead.unwrap_or_default())
    }

    /// A line for each contender that has several routes, with the figure of each.
    pub(super) fn routes(&self) -> impl Iterator<Item = String> {
        self.best().filter(|best| self.routes_of(best.name).count() > 1).map(|best| {
            let text = |it: &Figure| {
                let mark = if it.route == best.route { "**" } else { "" };
                format!("{mark}{}: {}{mark}", it.route, rounded(it.median))
            };
            let routes = Vec::from_iter(self.routes_of(best.name).map(text));
            format!("{} | {}", best.name, routes.join("; "))
        })
    }

    pub(super) fn to_json(&self) -> Value {
        let route = |it: &Figure| json!({ "route": it.route, "median": it.median });
        let figure = |best: &Figure| {
            let routes = self.routes_of(best.name).filter(|it| !it.route.is_empty());
            json!({
                "name": best.name,
                "median": best.median,
                "quartiles": [best.low, best.high],
                "lead": self.lead_over(best.name),
                "text": self.text(best),
                "route": Some(&best.route).filter(|it| !it.is_empty()),
                "routes": Value::from_iter(routes.map(route)),
            })
        };
        self.best().map(figure).collect()
    }
}

/// To three figures, or to a whole number.
fn rounded(value: f64) -> String {
    let decimals = [(100.0, 0), (10.0, 1), (f64::MIN_POSITIVE, 2)]
        .into_iter()
        .find(|&(from, _)| value >= from);
    format!("{value:.*}", decimals.map_or(0, |(_, decimals)| decimals))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn figures() -> Vec<Figure> {
        [("peer", "a", 8.0), (OURS, "a", 2.0), ("peer", "b", 6.0), (OURS, "b", 4.0)]
            .map(|(name, route, it)| Figure {
                name,
                route: route.into(),
                low: it,
                median: it,
                high: it,
            })
            .into()
    }

    #[test]
    fn routes_of_one_name_collapse_to_the_quickest() {
        let standings = Standings::new(figures(), "ns", Chosen::new());
        let best = Vec::from_iter(standings.best().map(|it| (it.name, it.route.as_str())));
        assert_eq!(best, [("peer", "b"), (OURS, "a")]);
        assert_eq!(standings.lead_over("peer"), Some(3.0));
    }

    #[test]
    fn the_best_rate_is_the_highest() {
        let standings = Standings::new(figures(), "requests a second", Chosen::new());
        assert_eq!(standings.lead_over("peer"), Some(0.5));
    }

    #[test]
    fn a_chosen_route_binds_only_our_figure() {
        let standings = Standings::new(figures(), "ns", vec![(OURS, "a".into())]);
        assert_eq!(standings.lead_over("peer"), Some(3.0));
        let standings = Standings::new(figures(), "ns", vec![(OURS, "b".into())]);
        assert_eq!(standings.lead_over("peer"), Some(1.5));
    }
}
