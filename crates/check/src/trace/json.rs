//! Chrome's trace format.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, Write};

use serde_json::Value;

use super::lanes::{self, Slice};
use super::log::{Contents, Entry, PoolSample, Shape};
use super::moments::{self, Time};
use crate::hash::HashMap;

/// Nanoseconds, which display as the format's microseconds.
struct Micros(u64);

impl fmt::Display for Micros {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}

fn quoted(text: impl fmt::Display) -> String {
    Value::from(text.to_string()).to_string()
}

struct Events<W> {
    out: W,
    is_empty: bool,
}

impl<W: Write> Events<W> {
    /// Writes an event of a device's track, with these further fields.
    fn add(&mut self, (pid, tid): (usize, u64), fields: fmt::Arguments<'_>) -> io::Result<()> {
        let comma = if std::mem::take(&mut self.is_empty) { "" } else { "," };
        write!(self.out, "{comma}\n{{\"pid\":{pid},\"tid\":{tid},{fields}}}")
    }

    fn name(&mut self, track: (usize, u64), what: &str, name: impl fmt::Display) -> io::Result<()> {
        let name = quoted(name);
        self.add(track, format_args!(r#""ph":"M","name":"{what}_name","args":{{"name":{name}}}"#))
    }
}

/// Entries whose times are not known are left out, and counted with those that were dropped.
pub(super) fn write(mut out: impl Write, contents: &Contents) -> io::Result<()> {
    let Contents { devices, tracks, entries, moments, pools, dropped } = contents;
    let times = moments::resolve(moments);
    let slice = |entry: &Entry| {
        let (stream, start) = (moments[entry.start].stream, times[entry.start]?);
        Some(Slice { stream, start, end: times[entry.end?]?.max(start), lane: 0 })
    };
    let mut slices = Vec::from_iter(entries.iter().filter_map(|it| Some((it, slice(it)?))));
    lanes::assign(slices.iter_mut().map(|(_, slice)| slice));

    out.write_all(b"{\"traceEvents\":[")?;
    let mut events = Events { out, is_empty: true };
    for (number, device) in (1..).zip(devices) {
        events.name((number, 0), "process", device)?;
    }
    for (stream, (name, device)) in tracks {
        events.name((*device, stream.get()), "thread", name)?;
    }
    let own_track = |stream| (tracks[&stream].1, stream.get());
    let last_id = tracks.last_key_value().map_or(0, |(stream, _)| stream.get());
    let (mut further, mut sites) = (BTreeMap::new(), HashMap::default());
    for &(entry, Slice { stream, start, end, lane }) in &slices {
        let mut track = own_track(stream);
        if lane > 0 {
            let unused = last_id + 1 + further.len() as u64;
            track.1 = *further.entry((stream, lane)).or_insert(unused);
            if track.1 == unused {
                events.name(
                    track,
                    "thread",
                    format_args!("{} ({})", tracks[&stream].0, lane + 1),
                )?;
            }
        }
        let (name, category) = match &entry.shape {
            Shape::Span { name, category } => (&*quoted(name), *category),
            Shape::HostWork => ("\"host work\"", "host"),
            Shape::Record => ("\"record\"", "order"),
            Shape::Wait => ("\"wait\"", "order"),
        };
        let site =
            sites.entry(std::ptr::from_ref(entry.site)).or_insert_with(|| quoted(entry.site));
        // A use that its host work has timed ends with that work, which is no estimate.
        let is = |moment: usize| matches!(moments[moment].time, Time::Estimated);
        let by_host = matches!(moments[entry.start].time, Time::Host(_));
        let is_estimated = !by_host && (is(entry.start) || entry.end.is_some_and(is));
        let estimated = if is_estimated { ",\"estimated\":true" } else { "" };
        let (ts, dur) = (Micros(start), Micros(end - start));
        events.add(track, format_args!(
            r#""ph":"X","name":{name},"cat":"{category}","ts":{ts},"dur":{dur},"args":{{"at":{site}{estimated}}}"#
        ))?;
        if let Some((record, from)) =
            moments[entry.start].record.and_then(|it| Some((it, times[it]?)))
        {
            let (source, id) = (own_track(moments[record].stream), entry.start);
            for (track, phase, ts) in [(source, 's', Micros(from)), (track, 'f', ts)] {
                events.add(
                    track,
                    format_args!(
                        r#""ph":"{phase}","name":"wait","cat":"order","id":{id},"ts":{ts},"bp":"e""#
                    ),
                )?;
            }
        }
    }
    for &PoolSample { at, device, on_host, allocated, reserved } in pools {
        let (pool, ts) = (if on_host { "host" } else { "device" }, Micros((at * 1e3) as u64));
        events.add((device, 0), format_args!(
            r#""ph":"C","name":"{pool} pool","ts":{ts},"args":{{"allocated":{allocated},"reserved":{reserved}}}"#
        ))?;
    }
    let left_out = dropped + (entries.len() - slices.len()) as u64;
    writeln!(events.out, "\n],\"otherData\":{{\"leftOut\":{left_out}}}}}")?;
    events.out.flush()
}
