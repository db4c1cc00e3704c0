//! Moments in a stream's order, and giving them times on one clock.

use device_sync_core::StreamId;

use crate::hash::HashMap;

/// A place in a stream's order. Moments are listed in the order of their calls.
#[derive(Clone)]
pub(super) struct Moment {
    pub(super) stream: StreamId,
    /// When it was queued. For a gate, when that was opened.
    pub(super) called: f64,
    pub(super) time: Time,
    /// For a wait, the moment of its record, if the trace has that.
    pub(super) record: Option<usize>,
}

/// What is known of when a stream got to a moment, in microseconds into the trace.
#[derive(Clone, Copy)]
pub(super) enum Time {
    Pending,
    Device(f64),
    Host(f64),
    /// Nothing measures it, so it follows from the moments before it.
    Estimated,
    /// It was captured into a graph, or is of host work that was dropped unrun.
    Never,
}

/// Each moment's time in nanoseconds, which are Perfetto's unit, if its stream has got there.
pub(super) fn resolve(moments: &[Moment]) -> Vec<Option<u64>> {
    let mut times = measured(moments);
    // Each stream's latest time, which is `None` after a moment that it has not got to.
    let mut latest = HashMap::default();
    for (index, moment) in moments.iter().enumerate() {
        let latest = latest.entry(moment.stream).or_insert(Some(0.0));
        match moment.time {
            Time::Never => continue,
            Time::Estimated => {
                let awaited = moment.record.map_or(Some(0.0), |record| times[record]);
                times[index] = latest.zip(awaited).map(|(a, b)| moment.called.max(a).max(b));
            }
            _ => {}
        }
        *latest = times[index];
    }
    // An estimate comes no later than what follows it. That also holds for a record and the waits
    // for it, since a record's own time is taken just after it.
    let mut next = HashMap::default();
    for (index, moment) in moments.iter().enumerate().rev() {
        let Some(mut time) = times[index] else { continue };
        let next = next.entry(moment.stream).or_insert(f64::MAX);
        if matches!(moment.time, Time::Estimated) {
            time = time.min(*next);
        }
        (times[index], *next) = (Some(time), time);
        if let Some(record) = moment.record {
            times[record] = times[record].map(|recorded| recorded.min(time));
        }
    }
    times.into_iter().map(|time| Some((time?.max(0.0) * 1e3) as u64)).collect()
}

/// The times that were measured. The two clocks differ a little, so the host work between two of a
/// stream's device times is moved as a whole until it lies between them, if it fits.
fn measured(moments: &[Moment]) -> Vec<Option<f64>> {
    let mut times = vec![None; moments.len()];
    let mut place = |run: &[(usize, f64)], from: f64, to: f64| {
        let (Some((_, first)), Some((_, last))) = (run.first(), run.last()) else { return };
        let (least, most) = (from - first, to - last);
        let shift = if least <= most { 0.0_f64.clamp(least, most) } else { 0.0 };
        for &(index, time) in run {
            // Rounding must not push it out again.
            times[index] =
                Some(if shift == 0.0 { time } else { (time + shift).clamp(from, to.max(from)) });
        }
    };
    let mut streams: HashMap<_, (f64, Vec<_>)> = HashMap::default();
    for (index, moment) in moments.iter().enumerate() {
        let (from, run) = streams.entry(moment.stream).or_default();
        match moment.time {
            Time::Host(time) => run.push((index, time)),
            Time::Device(time) => {
                place(run, *from, time);
                place(&[(index, time)], f64::MIN, f64::MAX);
                run.clear();
                *from = time;
            }
            _ => {}
        }
    }
    streams.values().for_each(|(from, run)| place(run, *from, f64::MAX));
    times
}
