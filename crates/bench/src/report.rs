//! The tables, as Markdown while they are measured and as JSON at the end.

use serde_json::{Value, json};

use crate::Result;
use crate::measure::{Contender, Figure, OURS, compare};

/// What a row is held to.
#[derive(Clone, Copy)]
pub(crate) enum Bar {
    /// The peer takes at least this many times as long.
    Faster(f64, &'static str),
    /// We take at most this many times as long as the peer.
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
    fn judge(self, figures: &[Figure]) -> String {
        let median = |name| figures.iter().find(|it| it.name == name).map(|it| it.median);
        let (ours, all) = (median(OURS).unwrap_or(0.0), || figures.iter().map(|it| it.median));
        let (text, met) = match self {
            Self::Faster(times, peer) => {
                (format!("{times}× {peer}"), median(peer).map(|it| it >= times * ours))
            }
            Self::Within(times, peer) => {
                (format!("within {times}× of {peer}"), median(peer).map(|it| ours <= times * it))
            }
            Self::Under(limit) => (format!("under {limit}"), Some(ours < limit)),
            Self::AtMost(limit) => (format!("at most {limit}"), Some(ours <= limit)),
            Self::None => ("none".into(), Some(ours == 0.0)),
            Self::Flat(times) => {
                let spread = all().fold(0.0, f64::max) / all().fold(f64::MAX, f64::min);
                (format!("{spread:.2}× apart, within {times}×"), Some(spread <= times))
            }
        };
        format!("{text}: {}", met.map_or("not run", |met| if met { "met" } else { "**missed**" }))
    }
}

/// One row's plan.
pub(crate) struct Row<'a> {
    pub(crate) name: &'a str,
    pub(crate) unit: &'a str,
    pub(crate) rounds: usize,
    pub(crate) bars: &'a [Bar],
}

pub(crate) struct Report {
    filter: String,
    machine: Vec<String>,
    table: &'static str,
    columns: Vec<&'static str>,
    rows: Vec<Value>,
}

impl Report {
    pub(crate) fn new(filter: String) -> Self {
        println!("Medians of interleaved samples, with half the distance between the quartiles.");
        println!("In brackets: a peer's figure over ours, so above 1 we are ahead.");
        Self { filter, machine: Vec::new(), table: "", columns: Vec::new(), rows: Vec::new() }
    }

    pub(crate) fn describe(&mut self, part: String) {
        println!("\n{part}");
        self.machine.push(part);
    }

    /// Starts a table. A contender that is none of `columns` shares the first one.
    pub(crate) fn table(&mut self, title: &'static str, columns: &[&'static str]) {
        (self.table, self.columns) = (title, columns.to_vec());
        println!("\n| {title} | {} | bar |", columns.join(" | "));
        println!("|---|{}---|", "---|".repeat(columns.len()));
    }

    pub(crate) fn wants(&self, name: &str) -> bool {
        name.contains(&self.filter)
    }

    /// Measures a row, and prints it.
    pub(crate) fn row<'a>(
        &mut self,
        Row { name, unit, rounds, bars }: Row<'_>,
        between: &dyn Fn() -> Result,
        contenders: impl IntoIterator<Item = Contender<'a>>,
    ) -> Result {
        if !self.wants(name) {
            return Ok(());
        }
        let figures = compare(rounds, between, &mut Vec::from_iter(contenders));
        let figures = figures.map_err(|error| format!("{name}: {error}"))?;
        let ours =
            figures.iter().find(|it| it.name == OURS).map(|it| it.median).filter(|&it| it > 0.0);
        let text = |figure: &Figure| {
            let spread = 50.0 * (figure.high - figure.low) / figure.median.max(f64::MIN_POSITIVE);
            let ratio = ours.filter(|_| figure.name != OURS).map(|ours| figure.median / ours);
            let ratio = ratio.map(|ratio| format!(" ({}×)", rounded(ratio))).unwrap_or_default();
            let label = if self.columns.contains(&figure.name) {
                String::new()
            } else {
                format!("{}: ", figure.name)
            };
            format!("{label}{} ±{spread:.0}%{ratio}", rounded(figure.median))
        };
        let column_of =
            |figure: &Figure| self.columns.iter().position(|&it| it == figure.name).unwrap_or(0);
        let cell = |column| {
            figures
                .iter()
                .filter(|it| column_of(it) == column)
                .map(text)
                .collect::<Vec<_>>()
                .join("; ")
        };
        let cells: Vec<_> = (0..self.columns.len()).map(cell).collect();
        let bars: Vec<_> = bars.iter().map(|bar| bar.judge(&figures)).collect();
        println!("| {name}, {unit} | {} | {} |", cells.join(" | "), bars.join("; "));

        let figure = |it: &Figure| json!({ "name": it.name, "median": it.median, "quartiles": [it.low, it.high] });
        let figures: Vec<_> = figures.iter().map(figure).collect();
        self.rows.push(json!({ "table": self.table, "name": name, "unit": unit, "figures": figures, "bars": bars }));
        Ok(())
    }

    pub(crate) fn to_json(&self) -> String {
        format!("{:#}\n", json!({ "machine": self.machine, "rows": self.rows }))
    }
}

/// To three figures, or to a whole number.
fn rounded(value: f64) -> String {
    let decimals = [(100.0, 0), (10.0, 1), (f64::MIN_POSITIVE, 2)]
        .into_iter()
        .find(|&(from, _)| value >= from);
    format!("{value:.*}", decimals.map_or(0, |(_, decimals)| decimals))
}
