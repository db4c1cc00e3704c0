//! The manual's tables of figures, written from the benchmark's JSON.

use std::fs;
use std::path::Path;

use crate::Result;
use crate::bench_run::{Figure, Row, Run, Table};

const START: &str = "<!-- figures -->";
const END: &str = "<!-- /figures -->";

/// Replaces what is between the two markers of `page`.
pub(crate) fn write(json: &Path, page: &Path) -> Result {
    let text =
        fs::read_to_string(page).map_err(|error| format!("cannot read {page:?}: {error}"))?;
    let text = rewritten(&text, &Run::read(json)?)
        .ok_or_else(|| format!("{page:?} needs a line {START} and a later line {END}"))?;
    Ok(fs::write(page, text)?)
}

fn rewritten(page: &str, run: &Run) -> Option<String> {
    let (before, rest) = page.split_once(START)?;
    let (_, after) = rest.split_once(END)?;
    let (machine, tables) =
        (run.machine.join("; "), String::from_iter(run.tables.iter().map(markdown)));
    Some(format!("{before}{START}\n\nThe machine: {machine}.\n\n{tables}{END}{after}"))
}

fn cell(table: &Table, row: &Row, column: usize) -> String {
    let text = |figure: &Figure| match table.columns.iter().position(|it| *it == figure.name) {
        Some(own) => (own == column).then(|| figure.text.clone()),
        None => (column == 0).then(|| format!("{}: {}", figure.name, figure.text)),
    };
    Vec::from_iter(row.figures.iter().filter_map(text)).join("; ")
}

/// A table, without the columns of peers that did not run.
fn markdown(table: &Table) -> String {
    let is_used =
        |&column: &usize| table.rows.iter().any(|row| !cell(table, row, column).is_empty());
    let columns = Vec::from_iter((0..table.columns.len()).filter(is_used));
    let line = |first: &str, text: &dyn Fn(usize) -> String| {
        format!(
            "| {first} | {} |\n",
            Vec::from_iter(columns.iter().map(|&it| text(it))).join(" | ")
        )
    };
    let mut text = line(&table.title, &|column| table.columns[column].clone());
    text += &format!("|---|{}\n", "---|".repeat(columns.len()));
    for row in &table.rows {
        text += &line(&format!("{}, {}", row.name, row.unit), &|column| cell(table, row, column));
    }
    text + "\n"
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn run() -> Run {
        let row = |table, name, contenders: &[&str]| {
            let figures = Vec::from_iter(
                contenders.iter().map(|it| json!({ "name": it, "text": it.len().to_string() })),
            );
            let columns = ["driver", "c10", "device-sync"];
            json!({ "table": table, "columns": columns, "name": name, "unit": "ns", "figures": figures, "bars": ["met"] })
        };
        let rows = [
            row("a call on the GPU", "record", &["driver", "floor", "device-sync"]),
            row("a call on the GPU", "query", &["floor", "device-sync"]),
            row("a whole job on the GPU", "data: job", &["other", "c10", "device-sync"]),
        ];
        Run::parse(&json!({ "machine": ["a CPU", "a GPU"], "rows": rows })).unwrap()
    }

    #[test]
    fn jobs_come_first_without_bars_or_floors() {
        let expected = "above
<!-- figures -->

The machine: a CPU; a GPU.

| a whole job on the GPU | driver | c10 | device-sync |
|---|---|---|---|
| job, ns | other: 5 | 3 | 11 |

| a call on the GPU | driver | device-sync |
|---|---|---|
| record, ns | 6 | 11 |

<!-- /figures -->
below";
        let page = "above\n<!-- figures -->\nold\n<!-- /figures -->\nbelow";
        assert_eq!(rewritten(page, &run()).as_deref(), Some(expected));
        assert_eq!(rewritten(expected, &run()).as_deref(), Some(expected));
    }

    #[test]
    fn a_page_without_both_markers_is_refused() {
        assert_eq!(rewritten("<!-- /figures --> <!-- figures -->", &run()), None);
    }
}
