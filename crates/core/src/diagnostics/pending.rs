//! Finding the streams and markers that a report starts from.

use std::sync::Arc;
use std::time::Duration;

use super::{Target, explain, query_for_report};
use crate::device::{DeviceType, Error, PendingWork, Result, registry};
use crate::progress::{Point, Record, Timeline};
use crate::values::Progress;

/// Every stream with a pending version, wait, gate or piece of host work, and what holds it. For a
/// watchdog. It never waits for device work.
///
/// The driver is asked about a stream only if something has been queued through this library since
/// the stream was last seen idle. An imported stream with no owner is never asked about, and is
/// listed while it has a gate, host work or a version that nobody has seen end.
///
/// ```
/// # use device_sync_core::*;
/// # let device = registry::register("doc", device_sync_cpu::Cpu::new())?.device(0)?;
/// let copy = Stream::builder(device).name("copy").build()?;
/// let _gate = copy.hold()?;
/// let stuck = pending()?.into_iter().find(|work| work.chain[0].stream == copy.id()).unwrap();
/// assert!(matches!(stuck.cause, Cause::Gate(_)));
/// # Ok::<(), Error>(())
/// ```
pub fn pending() -> Result<Vec<PendingWork>> {
    let mut roots = Vec::new();
    for ty in registry::all().filter(|ty| !ty.is_forked_or_exiting()) {
        roots.extend(ty.busy_streams()?);
    }
    Ok(explain(roots))
}

impl DeviceType {
    /// As [`pending`], for this backend's streams alone.
    pub fn pending(self) -> Result<Vec<PendingWork>> {
        self.busy_streams().map(explain)
    }

    fn busy_streams(self) -> Result<Vec<Target>> {
        self.check_usable()?;
        let root = |timeline: Arc<Timeline>| {
            let last =
                timeline.stream().wait_log.last_record().filter(|(at, _)| !timeline.has_ended(*at));
            Target {
                point: timeline.end(),
                origin: last.map(|(_, origin)| origin),
                timeline,
                is_tail: true,
            }
        };
        Ok(self.streams().all().into_iter().filter(|it| is_busy(it)).map(root).collect())
    }
}

/// The error for a wait for `records` that has run out of time.
pub(crate) fn timed_out<'a>(
    after: Duration,
    records: impl IntoIterator<Item = &'a Record>,
) -> Error {
    let roots = records.into_iter().map(|record| Target {
        timeline: Arc::clone(&record.timeline),
        point: record.point,
        origin: Some(record.origin),
        is_tail: false,
    });
    Error::Timeout { after, pending: Arc::new(explain(roots.collect())) }
}

/// As `timed_out`, for a point that has no record.
pub(crate) fn timed_out_at(after: Duration, timeline: &Arc<Timeline>, point: Point) -> Error {
    let root = Target { timeline: Arc::clone(timeline), point, origin: None, is_tail: false };
    Error::Timeout { after, pending: Arc::new(explain(vec![root])) }
}

/// Whether anything that core knows of may still be pending.
fn is_busy(timeline: &Timeline) -> bool {
    let stream = timeline.stream();
    let last = stream.next_position() - 1;
    // Host work takes no position, so it is checked before the positions are.
    if timeline.has_unresolved_before(timeline.point(last)) && !timeline.has_ended(last + 1) {
        return true;
    }
    if last <= timeline.ended().max(stream.idle_at()) {
        return false;
    }
    if stream.gate_before(last + 1).is_some() {
        return true;
    }
    match query_for_report(stream) {
        Some(progress) => progress == Progress::Pending,
        None => stream.wait_log.last_record().is_some_and(|(at, _)| !timeline.has_ended(at)),
    }
}
