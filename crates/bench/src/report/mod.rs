//! The tables, as Markdown while they are measured and as JSON at the end.

mod bar;
mod standings;

use std::time::Instant;

pub(crate) use bar::Bar;
use serde_json::{Value, json};
use standings::Standings;

use crate::Result;
use crate::measure::{Contender, Figure, compare};

/// One row's plan.
pub(crate) struct Row<'a> {
    pub(crate) name: &'a str,
    /// A lower figure is better, unless this ends in "a second".
    pub(crate) unit: &'a str,
    pub(crate) rounds: usize,
    pub(crate) bars: &'a [Bar],
}

pub(crate) struct Report {
    start: Instant,
    filter: String,
    machine: Vec<String>,
    table: &'static str,
    columns: Vec<&'static str>,
    rows: Vec<Value>,
    /// The lines of the table of routes, which is printed last.
    routes: Vec<String>,
}

impl Report {
    pub(crate) fn new(filter: String) -> Self {
        println!("Medians of interleaved samples, with half the distance between the quartiles.");
        println!("In brackets: how many times better our figure is, so above 1 we are ahead.");
        Self {
            start: Instant::now(),
            filter,
            machine: Vec::new(),
            table: "",
            columns: Vec::new(),
            rows: Vec::new(),
            routes: Vec::new(),
        }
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
        row: Row<'_>,
        between: &dyn Fn() -> Result,
        contenders: impl IntoIterator<Item = Contender<'a>>,
    ) -> Result {
        let Row { name, unit, rounds, bars } = row;
        self.rows(name, rounds, [(unit, bars)], between, contenders)
    }

    /// Measures several things in the same samples, and prints a row for each unit.
    ///
    /// A peer takes its best route in each row. device-sync and its floor keep the routes that win
    /// the first.
    pub(crate) fn rows<'a, const N: usize>(
        &mut self,
        name: &str,
        rounds: usize,
        units: [(&str, &[Bar]); N],
        between: &dyn Fn() -> Result,
        contenders: impl IntoIterator<Item = Contender<'a, N>>,
    ) -> Result {
        if !self.wants(name) {
            return Ok(());
        }
        let figures = compare(rounds, between, &mut Vec::from_iter(contenders));
        let figures = figures.map_err(|error| format!("{name}: {error}"))?;
        let mut chosen = Vec::new();
        for ((unit, bars), figures) in units.into_iter().zip(figures) {
            let standings = Standings::new(figures, unit, chosen);
            chosen = standings.choices();
            self.add(name, unit, bars, &standings);
        }
        Ok(())
    }

    fn add(&mut self, name: &str, unit: &str, bars: &[Bar], standings: &Standings) {
        let column_of = |figure: &Figure| self.columns.iter().position(|&it| it == figure.name);
        let text = |figure: &Figure| match column_of(figure) {
            Some(_) => standings.text(figure),
            None => format!("{}: {}", figure.name, standings.text(figure)),
        };
        let cell = |column| {
            let figures = standings.best().filter(|it| column_of(it).unwrap_or(0) == column);
            Vec::from_iter(figures.map(text)).join("; ")
        };
        let cells = Vec::from_iter((0..self.columns.len()).map(cell));
        let bars = Vec::from_iter(bars.iter().map(|bar| bar.judge(standings)));
        println!("| {name}, {unit} | {} | {} |", cells.join(" | "), bars.join("; "));

        self.routes.extend(standings.routes().map(|it| format!("| {name}, {unit} | {it} |")));
        self.rows.push(json!({
            "table": self.table,
            "columns": self.columns,
            "name": name,
            "unit": unit,
            "figures": standings.to_json(),
            "bars": bars,
            "seconds into the run": self.start.elapsed().as_secs(),
        }));
    }

    /// Prints the table of routes, and gives the whole report as JSON.
    pub(crate) fn finish(self) -> String {
        println!(
            "\n| row | contender | its routes, with the one shown above in bold |\n|---|---|---|"
        );
        self.routes.iter().for_each(|line| println!("{line}"));
        println!("\nThe benchmark took {} s.", self.start.elapsed().as_secs());
        format!("{:#}\n", json!({ "machine": self.machine, "rows": self.rows }))
    }
}
