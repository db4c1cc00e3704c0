//! Chrome's trace format.

use std::collections::BTreeMap;
use std::io::{self, Write};

use device_sync_core::StreamId;
use serde_json::{Value, json};

use super::{Entry, Shape, Site};

/// A stream's track: its device's number in the trace, the device's name and its own.
pub(super) type Tracks = BTreeMap<StreamId, (usize, String, String)>;

/// Entries whose times are not known are left out, and counted with `dropped`.
pub(super) fn write(
    mut out: impl Write,
    tracks: &Tracks,
    entries: &[Entry],
    dropped: u64,
) -> io::Result<()> {
    let mut first = true;
    let mut emit = |stream: StreamId, mut event: Value| {
        (event["pid"], event["tid"]) =
            (tracks.get(&stream).map_or(0, |track| track.0).into(), stream.get().into());
        out.write_all(if std::mem::take(&mut first) { b"{\"traceEvents\":[\n" } else { b",\n" })?;
        serde_json::to_writer(&mut out, &event).map_err(io::Error::from)
    };
    for (&stream, (_, device, name)) in tracks {
        emit(stream, json!({ "ph": "M", "name": "process_name", "args": { "name": device } }))?;
        emit(stream, json!({ "ph": "M", "name": "thread_name", "args": { "name": name } }))?;
    }
    let slice = |name: &str, category: &str, site: Site, start: f64, end: f64| {
        let args = json!({ "at": site.to_string() });
        json!({ "ph": "X", "name": name, "cat": category, "ts": start, "dur": (end - start).max(0.0), "args": args })
    };
    // A record's own time is taken just after it, and so can come after that of a wait for it.
    let mut times: Vec<_> = entries.iter().map(|entry| entry.start.get()).collect();
    for entry in entries {
        if let (Shape::Wait(Some(record)), Some(waited)) = (&entry.shape, entry.start.get()) {
            times[*record] = times[*record].map(|recorded| recorded.min(waited));
        }
    }
    let mut left_out = dropped;
    for (index, Entry { stream, shape, site, .. }) in entries.iter().enumerate() {
        let end = if let Shape::Span { end, .. } = shape { end.get() } else { times[index] };
        let Some((start, end)) = times[index].zip(end) else {
            left_out += 1;
            continue;
        };
        match shape {
            Shape::Span { name, category, .. } => {
                emit(*stream, slice(name, category, site, start, end))?
            }
            Shape::Record => emit(*stream, slice("record", "order", site, start, end))?,
            Shape::Wait(record) => {
                emit(*stream, slice("wait", "order", site, start, end))?;
                if let Some((record, from)) =
                    record.and_then(|record| Some((&entries[record], times[record]?)))
                {
                    let arrow = |phase, ts| json!({ "ph": phase, "name": "wait", "cat": "order", "id": index, "ts": ts, "bp": "e" });
                    emit(record.stream, arrow("s", from))?;
                    emit(*stream, arrow("f", start))?;
                }
            }
        }
    }
    let open = if first { "{\"traceEvents\":[" } else { "" };
    writeln!(out, "{open}\n],\"otherData\":{}}}", json!({ "leftOut": left_out }))?;
    out.flush()
}
