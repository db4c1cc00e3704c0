//! The docs' pictures, drawn from the benchmark's JSON and from a trace.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::Result;
use crate::bench_run::Run;

const COLOURS: [&str; 3] = ["#2a78d6", "#e07b28", "#2f9e62"];

fn read(path: &Path) -> Result<Value> {
    let bytes = fs::read(path).map_err(|error| format!("cannot read {path:?}: {error}"))?;
    Ok(serde_json::from_slice(&bytes)?)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(x: f64, y: f64, anchor: &str, words: &str) -> String {
    let words = words.replace('&', "&amp;").replace('<', "&lt;").replace('`', "");
    format!("<text x=\"{x:.1}\" y=\"{y:.1}\" text-anchor=\"{anchor}\">{words}</text>\n")
}

fn rect(x: f64, y: f64, width: f64, height: f64, colour: &str) -> String {
    format!(
        "<rect x=\"{x:.1}\" y=\"{y:.1}\" width=\"{width:.1}\" height=\"{height}\" fill=\"{colour}\"/>\n"
    )
}

fn save(path: &Path, height: f64, body: &str) -> Result {
    let head =
        format!("<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"900\" height=\"{height}\"");
    let font = "font-family=\"sans-serif\" font-size=\"12\" fill=\"#222\"";
    Ok(fs::write(
        path,
        format!("{head} {font}>\n{}{body}</svg>\n", rect(0.0, 0.0, 900.0, height, "#fff")),
    )?)
}

/// The peers that the chart shows, each with its colour.
const PEERS: [(&str, &str); 9] = [
    ("driver", COLOURS[0]),
    ("spinning", COLOURS[0]),
    ("sleeping", COLOURS[0]),
    ("host function", COLOURS[0]),
    ("baseline", COLOURS[0]),
    ("enqueue with locks", COLOURS[0]),
    ("cudarc", COLOURS[1]),
    ("c10", COLOURS[2]),
    ("cuda-async", "#8a5cc7"),
];

/// For each row, a bar for each peer: how many times better our figure is, on a scale of logarithms.
pub(crate) fn chart(json: &Path, svg: &Path) -> Result {
    let (run, x) = (Run::read(json)?, |lead: f64| 520.0 + 70.0 * lead.log10().clamp(-1.2, 4.0));
    let (mut bars, mut y) = (String::new(), 58.0);
    for table in &run.tables {
        let mut heading = Some(&table.title);
        for row in &table.rows {
            let lead = |peer| row.figures.iter().find(|it| it.name == peer)?.lead;
            let leads =
                PEERS.iter().filter_map(|&(peer, colour)| Some((peer, colour, lead(peer)?)));
            let leads = Vec::from_iter(leads.filter(|&(.., lead)| lead > 0.0));
            if leads.is_empty() {
                continue;
            }
            if let Some(heading) = heading.take() {
                writeln!(
                    bars,
                    "<text x=\"10\" y=\"{:.1}\" font-weight=\"bold\">{heading}</text>",
                    y + 12.0
                )?;
                y += 20.0;
            }
            let label = format!("{}, {}", row.name, row.unit);
            bars += &text(430.0, y + 4.0 + 6.5 * leads.len() as f64, "end", &label);
            for (peer, colour, lead) in leads {
                let (from, to) = (x(lead.min(1.0)), x(lead.max(1.0)));
                let decimals = if lead < 10.0 { 2 } else { 0 };
                bars += &rect(from, y, to - from, 11.0, colour);
                bars += &text(to + 4.0, y + 10.0, "start", &format!("{lead:.decimals$}× {peer}"));
                y += 13.0;
            }
            y += 8.0;
        }
    }
    let title = "How many times better device-sync is than each peer at its best. To the left of 1×, the peer wins.";
    let mut body = text(10.0, 18.0, "start", title);
    body += &text(10.0, y + 14.0, "start", &run.machine.join("; "));
    for lead in [0.1, 1.0, 10.0, 100.0, 1000.0] {
        body += &(rect(x(lead), 50.0, 1.0, y - 50.0, "#ccc")
            + &text(x(lead), 44.0, "middle", &format!("{lead}×")));
    }
    save(svg, y + 24.0, &(body + &bars))
}

/// A stretch from the middle of a trace: a lane for each stream, its spans, and the arrows.
pub(crate) fn timeline(json: &Path, svg: &Path) -> Result {
    const SPANS: usize = 18;
    let (trace, number) =
        (read(json)?, |event: &Value, key| event[key].as_f64().unwrap_or_default());
    let events = |key: &'static str, value: &'static str| {
        items(&trace["traceEvents"]).filter(move |it| it[key] == value)
    };
    let lanes: Vec<_> = events("name", "thread_name").collect();
    let top = |event: &Value| {
        34.0 + 52.0 * lanes.iter().position(|lane| lane["tid"] == event["tid"]).unwrap_or(0) as f64
    };
    let all: Vec<_> = events("cat", "span").collect();
    let shown = all
        .get(all.len() / 6 * 3..)
        .and_then(|rest| rest.get(..SPANS))
        .ok_or("the trace has too few spans")?;
    let start = shown.iter().map(|span| number(span, "ts")).fold(f64::MAX, f64::min);
    let end = shown.iter().map(|span| number(span, "ts") + number(span, "dur")).fold(0.0, f64::max);
    let x = |micros: f64| 80.0 + 800.0 * (micros.clamp(start, end) - start) / (end - start);

    let device = events("name", "process_name")
        .find_map(|it| it["args"]["name"].as_str())
        .unwrap_or_default();
    let mut body = text(
        10.0,
        18.0,
        "start",
        &format!(
            "{:.1} ms on {device}. A colour is a slot, and a line is a wait.",
            (end - start) / 1e3
        ),
    );
    for lane in &lanes {
        body += &(rect(80.0, top(lane), 800.0, 30.0, "#f2f2f2")
            + &text(
                72.0,
                top(lane) + 19.0,
                "end",
                lane["args"]["name"].as_str().unwrap_or_default(),
            ));
    }
    for span in &all {
        let (from, to) = (number(span, "ts"), number(span, "ts") + number(span, "dur"));
        let slot = span["name"].as_str().and_then(|name| name.bytes().last()).unwrap_or(0);
        if to > start && from < end {
            body += &rect(
                x(from),
                top(span),
                (x(to) - x(from)).max(2.0),
                30.0,
                COLOURS[usize::from(slot) % COLOURS.len()],
            );
        }
    }
    let records: BTreeMap<_, _> =
        events("ph", "s").map(|record| (record["id"].as_u64(), record)).collect();
    for (wait, record) in
        events("ph", "f").filter_map(|wait| Some((wait, *records.get(&wait["id"].as_u64())?)))
    {
        let (from, to) = (number(record, "ts"), number(wait, "ts"));
        if from >= start && to <= end {
            writeln!(
                body,
                "<path d=\"M{:.1} {}L{:.1} {}\" stroke=\"#222\"/>",
                x(from),
                top(record) + 30.0,
                x(to),
                top(wait)
            )?;
        }
    }
    save(svg, 24.0 + 52.0 * lanes.len() as f64, &body)
}
