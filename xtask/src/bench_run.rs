//! The benchmark's JSON, as the manual shows it: whole jobs first, and without floors.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::Result;

pub(crate) const OURS: &str = "device-sync";
/// A contender that shows the least that device-sync could cost. It is no peer.
const FLOOR: &str = "floor";
/// These tables come first. The others follow in the benchmark's own order.
const FIRST: [&str; 7] = [
    "a whole job on the GPU",
    "graphs on the GPU",
    "data on the GPU",
    "hearing from the GPU",
    "a call on the GPU",
    "graphs on the CPU",
    "data on the CPU",
];

pub(crate) struct Run {
    /// The processor, and the GPU if there was one.
    pub(crate) machine: Vec<String>,
    pub(crate) tables: Vec<Table>,
}

pub(crate) struct Table {
    pub(crate) title: String,
    /// A contender that is none of these shares the first one.
    pub(crate) columns: Vec<String>,
    pub(crate) rows: Vec<Row>,
}

pub(crate) struct Row {
    pub(crate) name: String,
    pub(crate) unit: String,
    pub(crate) figures: Vec<Figure>,
}

pub(crate) struct Figure {
    pub(crate) name: String,
    /// The median, its spread and our lead.
    pub(crate) text: String,
    /// How many times better our figure is.
    pub(crate) lead: Option<f64>,
}

fn string(value: &Value) -> Result<String> {
    Ok(value.as_str().ok_or("a name or a figure is missing")?.into())
}

fn list<T>(value: &Value, item: impl Fn(&Value) -> Result<T>) -> Result<Vec<T>> {
    value.as_array().ok_or("a list is missing")?.iter().map(item).collect()
}

impl Row {
    /// It is `None` if the row compares device-sync with a floor alone.
    fn parse(row: &Value) -> Result<Option<Self>> {
        let all = list(&row["figures"], |it| {
            Ok(Figure {
                name: string(&it["name"])?,
                text: string(&it["text"])?,
                lead: it["lead"].as_f64(),
            })
        })?;
        let (floors, figures): (Vec<_>, Vec<_>) = all.into_iter().partition(|it| it.name == FLOOR);
        let is_shown = floors.is_empty() || figures.iter().any(|it| it.name != OURS);
        // The prefixes are there for the benchmark's filter.
        let name =
            string(&row["name"])?.trim_start_matches("data: ").trim_start_matches("graph: ").into();
        Ok(is_shown.then_some(Self { name, unit: string(&row["unit"])?, figures }))
    }
}

impl Run {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let bytes = fs::read(path).map_err(|error| format!("cannot read {path:?}: {error}"))?;
        let run =
            serde_json::from_slice(&bytes).map_err(Into::into).and_then(|it| Self::parse(&it));
        Ok(run.map_err(|error| format!("{path:?} is not from this benchmark's --json: {error}"))?)
    }

    pub(crate) fn parse(run: &Value) -> Result<Self> {
        let mut tables: Vec<Table> = Vec::new();
        for value in run["rows"].as_array().ok_or("it has no rows")? {
            let (title, Some(row)) = (string(&value["table"])?, Row::parse(value)?) else {
                continue;
            };
            match tables.iter_mut().find(|it| it.title == title) {
                Some(table) => table.rows.push(row),
                None => tables.push(Table {
                    title,
                    columns: list(&value["columns"], string)?,
                    rows: vec![row],
                }),
            }
        }
        tables.sort_by_key(|table| {
            FIRST.iter().position(|&it| it == table.title).unwrap_or(FIRST.len())
        });
        Ok(Self { machine: list(&run["machine"], string)?, tables })
    }
}
