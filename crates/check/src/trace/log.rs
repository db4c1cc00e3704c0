//! Turning observations into entries.

use std::collections::BTreeMap;
use std::ops::DerefMut;
use std::sync::Arc;
use std::time::Instant;

use device_sync_core::observe::{Observation, Observer, PointId, TaskId, TaskKind};
use device_sync_core::sync::{Mutex, PerProcess};
use device_sync_core::{Device, Stream, StreamId};

use super::moments::{Moment, Time};
use super::stamps::Stamps;
use super::uses::OpenUse;
use super::{Site, Trace};
use crate::hash::HashMap;

pub(super) struct Log {
    start: Instant,
    /// Never held across a call to a driver. In a forked child it starts empty.
    state: PerProcess<Mutex<State>>,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) contents: Contents,
    pub(super) stamps: Stamps,
    /// The moments of live records and of shut gates.
    points: HashMap<PointId, usize>,
    /// The start and end of host work that has not ended, unless the trace is full.
    pub(super) tasks: HashMap<TaskId, Option<[usize; 2]>>,
    pub(super) uses: HashMap<TaskId, OpenUse>,
}

/// All that is written.
#[derive(Clone, Default)]
pub(super) struct Contents {
    /// A device's number in the file is one more than its place here.
    pub(super) devices: Vec<Device>,
    /// Each stream's name, and its device's number.
    pub(super) tracks: BTreeMap<StreamId, (String, usize)>,
    pub(super) entries: Vec<Entry>,
    pub(super) moments: Vec<Moment>,
    pub(super) pools: Vec<PoolSample>,
    pub(super) dropped: u64,
}

/// A slice. Its start and end are places in the list of moments.
#[derive(Clone)]
pub(super) struct Entry {
    pub(super) shape: Shape,
    pub(super) start: usize,
    /// `None` while it is open.
    pub(super) end: Option<usize>,
    pub(super) site: Site,
}

#[derive(Clone)]
pub(super) enum Shape {
    Span { name: Arc<str>, category: &'static str },
    HostWork,
    Record,
    Wait,
}

#[derive(Clone)]
pub(super) struct PoolSample {
    pub(super) at: f64,
    pub(super) device: usize,
    pub(super) on_host: bool,
    pub(super) allocated: usize,
    pub(super) reserved: usize,
}

impl Contents {
    fn number_of(&mut self, device: Device) -> usize {
        1 + self.devices.iter().position(|&it| it == device).unwrap_or_else(|| {
            self.devices.push(device);
            self.devices.len() - 1
        })
    }

    /// Gates and the host work of uses have moments and no entry, so they need a limit too.
    fn is_full(&self) -> bool {
        self.entries.len() == Trace::MAX_ENTRIES || self.moments.len() > 8 * Trace::MAX_ENTRIES
    }

    /// Adds a moment at the stream's present end.
    fn add_moment(&mut self, stream: &Stream, now: f64, time: Time) -> usize {
        self.moments.push(Moment { stream: stream.id(), called: now, time, record: None });
        self.moments.len() - 1
    }

    /// Adds an entry and its start, unless the trace is full.
    fn add(&mut self, stream: &Stream, shape: Shape, site: Site, now: f64) -> Option<[usize; 2]> {
        if self.is_full() {
            self.dropped += 1;
            return None;
        }
        if !self.tracks.contains_key(&stream.id()) {
            let name = stream.name().map_or_else(|| stream.to_string(), String::from);
            let device = self.number_of(stream.device());
            self.tracks.insert(stream.id(), (name, device));
        }
        let start = self.add_moment(stream, now, Time::Pending);
        let end = matches!(shape, Shape::Record | Shape::Wait).then_some(start);
        self.entries.push(Entry { shape, start, end, site });
        Some([self.entries.len() - 1, start])
    }
}

impl Log {
    pub(super) fn new() -> Self {
        Self { start: Instant::now(), state: PerProcess::new() }
    }

    pub(super) fn lock(&self) -> impl DerefMut<Target = State> {
        self.state.get().lock()
    }

    /// Microseconds into the trace.
    pub(super) fn now(&self) -> f64 {
        self.start.elapsed().as_secs_f64() * 1e6
    }

    /// Returns the entry's place, unless the trace is full.
    pub(super) fn begin_span(
        &self,
        stream: &Stream,
        name: Arc<str>,
        category: &'static str,
        site: Site,
    ) -> Option<usize> {
        let shape = Shape::Span { name, category };
        let [entry, start] = self.lock().contents.add(stream, shape, site, self.now())?;
        self.stamp(stream, start);
        Some(entry)
    }

    pub(super) fn end_span(&self, stream: &Stream, entry: usize) {
        let mut state = self.lock();
        // A span can come through a fork, which its entry does not.
        if entry < state.contents.entries.len() {
            let end = state.contents.add_moment(stream, self.now(), Time::Pending);
            state.contents.entries[entry].end = Some(end);
            drop(state);
            self.stamp(stream, end);
        }
    }

    fn add_record_or_wait(&self, stream: &Stream, shape: Shape, point: PointId, site: Site) {
        let (mut state, is_record) = (self.lock(), matches!(shape, Shape::Record));
        let Some([_, moment]) = state.contents.add(stream, shape, site, self.now()) else { return };
        if is_record {
            state.points.insert(point, moment);
        } else {
            state.contents.moments[moment].record = state.points.get(&point).copied();
        }
        drop(state);
        self.stamp(stream, moment);
    }

    fn add_host_work(&self, stream: &Stream, task: TaskId, site: Site) {
        let (State { contents, tasks, uses, .. }, now) = (&mut *self.lock(), self.now());
        let moments = match uses.values_mut().find(|open| open.queues_on(stream)) {
            Some(_) if contents.is_full() => None,
            Some(open) => {
                let start = open.lend_start(contents);
                let start =
                    start.unwrap_or_else(|| contents.add_moment(stream, now, Time::Pending));
                Some([start, contents.add_moment(stream, now, Time::Pending)])
            }
            None => contents.add(stream, Shape::HostWork, site, now).map(|[entry, start]| {
                let end = contents.add_moment(stream, now, Time::Pending);
                contents.entries[entry].end = Some(end);
                [start, end]
            }),
        };
        tasks.insert(task, moments);
    }

    fn end_host_work(&self, task: TaskId) {
        let State { contents: Contents { moments, .. }, tasks, .. } = &mut *self.lock();
        if let Some([start, end]) = tasks.remove(&task).flatten() {
            if matches!(moments[start].time, Time::Pending) {
                (moments[start].time, moments[end].time) = (Time::Never, Time::Never);
            } else {
                moments[end].time = Time::Host(self.now());
            }
        }
    }
}

impl Observer for Log {
    fn observe(&self, observation: &Observation<'_>) {
        match *observation {
            Observation::Recorded { stream, point, site, .. } => {
                self.add_record_or_wait(stream, Shape::Record, point, site)
            }
            Observation::Waited { stream, point, site, .. } => {
                self.add_record_or_wait(stream, Shape::Wait, point, site)
            }
            Observation::Held { stream, point, .. } => {
                let State { contents, points, .. } = &mut *self.lock();
                if !contents.is_full() {
                    points.insert(point, contents.add_moment(stream, self.now(), Time::Pending));
                }
            }
            Observation::Signalled { point, .. } => {
                let State { contents, points, .. } = &mut *self.lock();
                if let Some(gate) = points.remove(&point).map(|at| &mut contents.moments[at]) {
                    (gate.called, gate.time) = (self.now(), Time::Estimated);
                }
            }
            Observation::Forgotten { point, .. } => _ = self.lock().points.remove(&point),
            Observation::Queued {
                task,
                kind: TaskKind::HostWork(stream) | TaskKind::StreamCallback(stream),
                site,
                ..
            } => self.add_host_work(stream, task, site),
            Observation::Began { task, .. } => {
                let State { contents, tasks, .. } = &mut *self.lock();
                if let Some(&Some([start, _])) = tasks.get(&task) {
                    contents.moments[start].time = Time::Host(self.now());
                }
            }
            Observation::Ended { task, .. } => self.end_host_work(task),
            Observation::UseBegan { stream, id, name, site, .. } => {
                self.begin_use(stream, id, name, site)
            }
            Observation::UseEnded { stream, id, .. } => self.end_use(stream, id),
            Observation::PoolChanged { device, on_host, allocated, reserved, .. } => {
                let contents = &mut self.lock().contents;
                if contents.pools.len() == Trace::MAX_ENTRIES {
                    contents.dropped += 1;
                } else {
                    let (at, device) = (self.now(), contents.number_of(device));
                    contents.pools.push(PoolSample { at, device, on_host, allocated, reserved });
                }
            }
            _ => {}
        }
    }
}
