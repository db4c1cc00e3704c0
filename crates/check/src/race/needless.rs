//! Waits that other waits imply.
//!
//! Each stream has a clock of its own here, which only waits between streams feed. What the host has
//! seen is left out, since a query's answer and the order of two threads can differ in the next run.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::Location;
use std::sync::Arc;
use std::{fmt, mem};

use device_sync_core::observe::{Observation, PointId, TaskKind};
use device_sync_core::sync::{Mutex, PerProcess};
use device_sync_core::{DeviceType, Stream, StreamId};

use super::Actor;
use super::clock::{Clock, Slot};
use super::finding::Site;
use crate::hash::HashMap;

/// The most waits in a row that are compared with each other.
const LONGEST_ROW: usize = 1024;

/// Finds source lines whose waits can go, from [`Checker::needless_waits`](super::Checker::needless_waits).
///
/// ```
/// # use device_sync_core::*;
/// # let device = registry::register("doc", device_sync_cpu::Cpu::new())?.device(0)?;
/// let checker = device_sync_check::Checker::new();
/// let (needless, x) = (checker.needless_waits(), checker.buffer("x"));
/// let (a, b, c) = (Stream::new(device)?, Stream::new(device)?, Stream::new(device)?);
/// x.write(&a);
/// b.wait_stream(&a)?;
/// x.write(&b);
/// c.wait_stream(&b)?;
/// c.wait_stream(&a)?; // `b` has waited for `a` already
/// x.read(&c);
/// assert_eq!(needless.list().len(), 1);
/// # Ok::<(), Error>(())
/// ```
///
/// All listed lines can go together. **Every launch must be declared or name its data**, because a
/// kernel that the checker does not know of may be what a wait is for.
///
/// It never lists a wait that only a host wait implies, a wait that the library has placed, one
/// across backends, or one on a default stream, which also orders the blocking streams.
#[derive(Clone)]
pub struct NeedlessWaits(Arc<PerProcess<Mutex<State>>>);

/// A source line whose every wait was implied by other waits.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NeedlessWait {
    /// The wait.
    pub site: &'static Location<'static>,
    /// The first stream that waited there.
    pub stream: Actor,
    /// How often it ran.
    pub count: u64,
}

#[derive(Default)]
struct State {
    streams: HashMap<StreamId, Waiter>,
    /// The streams whose row is not empty.
    waiting: BTreeSet<StreamId>,
    records: HashMap<PointId, (Clock, DeviceType)>,
    lines: BTreeMap<Site, Tally>,
    slots: usize,
}

struct Tally {
    wait: NeedlessWait,
    was_needed: bool,
    is_ours: bool,
}

struct Waiter {
    slot: Slot,
    epoch: u64,
    /// Whether it has been given work since its last record.
    has_new_work: bool,
    clock: Clock,
    /// The waits since its last work or record that earlier ones do not imply, with its clock before
    /// them. A later one in the row may still imply them. One with no line is never listed.
    row: Vec<(Option<Site>, Clock)>,
    before_row: Clock,
}

impl State {
    fn waiter(&mut self, stream: StreamId) -> &mut Waiter {
        self.streams.entry(stream).or_insert_with(|| {
            let (clock, row, before_row) = Default::default();
            self.slots += 1;
            Waiter { slot: self.slots - 1, epoch: 0, has_new_work: true, clock, row, before_row }
        })
    }

    /// Decides on the stream's row of waits, because something follows that needs their order.
    fn end_row(&mut self, stream: StreamId) {
        if self.waiting.remove(&stream) {
            let waiter = self.waiter(stream);
            let (row, mut clock) = (mem::take(&mut waiter.row), mem::take(&mut waiter.before_row));
            for (site, awaited) in row.into_iter().rev() {
                if !clock.covers(&awaited) {
                    clock.join(&awaited);
                    site.into_iter().for_each(|site| self.mark_needed(site));
                }
            }
        }
    }

    fn end_rows(&mut self) {
        while let Some(&stream) = self.waiting.first() {
            self.end_row(stream);
        }
    }

    fn mark_needed(&mut self, site: Site) {
        self.lines.entry(site).and_modify(|line| line.was_needed = true);
    }

    fn work(&mut self, stream: StreamId) {
        self.end_row(stream);
        self.waiter(stream).has_new_work = true;
    }

    fn record(&mut self, stream: &Stream, point: PointId) {
        self.end_row(stream.id());
        let waiter = self.waiter(stream.id());
        // A record on a blocking stream also stands for work of other streams.
        if mem::take(&mut waiter.has_new_work) || stream.is_blocking() {
            waiter.epoch += 1;
            waiter.clock.advance(waiter.slot, waiter.epoch);
        }
        let record = (waiter.clock.clone(), stream.device().device_type());
        self.records.insert(point, record);
    }

    fn wait(&mut self, stream: &Stream, point: PointId, site: Option<Site>) {
        let record = self.records.get(&point).cloned();
        let is_local = record.as_ref().is_some_and(|it| it.1 == stream.device().device_type());
        if !is_local || stream.is_default() {
            site.into_iter().for_each(|site| self.mark_needed(site));
        }
        let Some((awaited, _)) = record else { return self.work(stream.id()) };
        let waiter = self.waiter(stream.id());
        if !waiter.clock.covers(&awaited) {
            if waiter.row.is_empty() {
                waiter.before_row = waiter.clock.clone();
            }
            waiter.clock.join(&awaited);
            waiter.row.push((site, awaited));
            let is_full = waiter.row.len() == LONGEST_ROW;
            self.waiting.insert(stream.id());
            if is_full {
                self.end_row(stream.id());
            }
        }
    }
}

impl NeedlessWaits {
    pub(super) fn new() -> Self {
        Self(Arc::new(PerProcess::new()))
    }

    /// The lines whose waits have all been needless so far, in source order. Never blocks, and
    /// still works after [`finish`](super::Checker::finish).
    pub fn list(&self) -> Vec<NeedlessWait> {
        let mut state = self.0.get().lock();
        state.end_rows();
        let needless = state.lines.values().filter(|line| line.is_ours && !line.was_needed);
        needless.map(|line| line.wait.clone()).collect()
    }

    pub(super) fn note_work(&self, stream: &Stream) {
        self.0.get().lock().work(stream.id());
    }

    /// `is_ours` says whether a wait on a stream is this check's business, and not another test's.
    pub(super) fn observe(&self, seen: &Observation<'_>, is_ours: impl Fn(StreamId) -> bool) {
        let mut state = self.0.get().lock();
        match *seen {
            Observation::Recorded { stream, point, .. } => state.record(stream, point),
            Observation::Waited { stream, point, is_for_data: true, .. } => {
                state.wait(stream, point, None)
            }
            Observation::Waited { stream, point, site, .. } => {
                let line = state.lines.entry(site).or_insert_with(|| {
                    let wait = NeedlessWait { site, stream: Actor::stream(stream), count: 0 };
                    Tally { wait, was_needed: false, is_ours: false }
                });
                line.wait.count += 1;
                line.is_ours = line.is_ours || is_ours(stream.id());
                state.wait(stream, point, Some(site));
            }
            Observation::Held { stream, .. }
            | Observation::UseBegan { stream, .. }
            | Observation::UseEnded { stream, .. }
            | Observation::Queued {
                kind: TaskKind::HostWork(stream) | TaskKind::StreamCallback(stream),
                ..
            } => state.work(stream.id()),
            Observation::StreamAsked { stream, .. } if !stream.is_default() => {
                state.end_row(stream.id())
            }
            Observation::StreamAsked { .. } | Observation::DeviceAsked { .. } => state.end_rows(),
            Observation::Forgotten { point, .. } => _ = state.records.remove(&point),
            Observation::StreamDropped { stream, .. } => {
                state.end_row(stream);
                state.streams.remove(&stream);
            }
            _ => {}
        }
    }
}

impl fmt::Debug for NeedlessWaits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NeedlessWaits").finish_non_exhaustive()
    }
}

impl fmt::Display for NeedlessWait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { site, stream, count } = self;
        let times = if *count == 1 { "time" } else { "times" };
        write!(f, "{site}: other waits imply this wait of {stream}, which ran {count} {times}")
    }
}
