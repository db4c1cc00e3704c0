//! The timeline.

mod json;
mod time;
mod uses;

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::panic::Location;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;
use std::{fmt, mem};

use device_sync_core::observe::{
    self, Observation, Observer, PointId, Subscription, TaskId, TaskKind, unobserved,
};
use device_sync_core::sync::{Mutex, PerProcess};
use device_sync_core::{Device, Stream, StreamId};
use time::{Moment, Origin, Stamp, micros};

type Site = &'static Location<'static>;

/// Stamps are read once this many are on their way, so that their events are used again.
const STAMPS_AT_ONCE: usize = 256;

/// Records what streams do, as a Chrome trace that [Perfetto](https://ui.perfetto.dev) opens.
///
/// Each stream is a track, with its [spans](Self::span), its host work, its uses of tracked
/// data, and an arrow from each record to the waits for it.
///
/// ```
/// # use device_sync_core::*;
/// # let device = registry::register("doc", device_sync_cpu::Cpu::new())?.device(0)?;
/// let (trace, stream) = (device_sync_check::Trace::start(), Stream::new(device)?);
/// let span = trace.span(&stream, "upload");
/// stream.enqueue(|| { /* or launch a kernel */ })?;
/// drop(span);
/// stream.synchronize()?;
/// trace.write(std::io::sink())?; // or `trace.save("trace.json")`
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// Times are the device's own, from a timed event at each record, wait and end of a span, which on
/// a GPU costs a microsecond or two. They are set against the host's clock to some tens of
/// microseconds. A device without timing gets the times of the calls.
#[must_use = "nothing is written until `save` or `write` is called"]
pub struct Trace {
    log: Arc<Log>,
    _subscription: Subscription,
}

struct Log {
    start: Instant,
    /// Never held across a call to the library. In a forked child it starts empty.
    state: PerProcess<Mutex<State>>,
}

#[derive(Default)]
struct State {
    tracks: json::Tracks,
    /// Each device's number in the trace, and its origin.
    devices: HashMap<Device, (usize, Option<Arc<Origin>>)>,
    entries: Vec<Entry>,
    dropped: u64,
    /// The entries of live records and of host work that has not ended.
    records: HashMap<PointId, usize>,
    tasks: HashMap<TaskId, usize>,
    uses: HashMap<TaskId, uses::OpenUse>,
    stamps: VecDeque<Stamp>,
    /// How many stamps were still pending when they were last read.
    stamps_left: usize,
}

#[derive(Clone)]
struct Entry {
    stream: StreamId,
    shape: Shape,
    start: Moment,
    site: Site,
}

#[derive(Clone)]
enum Shape {
    Span {
        name: Arc<str>,
        category: &'static str,
        end: Moment,
    },
    Record,
    /// With the entry of its record, if the trace has that.
    Wait(Option<usize>),
}

impl Log {
    /// Adds an entry whose start is yet to be set, unless the trace is full.
    fn add(&self, stream: &Stream, shape: Shape, site: Site) -> Option<(usize, Moment)> {
        let device = stream.device();
        let is_new = !self.state.get().lock().devices.contains_key(&device);
        let origin = is_new.then(|| Origin::of(device, self.start).ok().flatten()).flatten();
        let state = &mut *self.state.get().lock();
        let count = state.devices.len();
        let (number, _) = *state.devices.entry(device).or_insert((count + 1, origin.clone()));
        if state.entries.len() == Trace::MAX_ENTRIES {
            state.dropped += 1;
            return None;
        }
        let name = || stream.name().map_or_else(|| stream.to_string(), String::from);
        state.tracks.entry(stream.id()).or_insert_with(|| (number, device.to_string(), name()));
        let start = Moment::default();
        state.entries.push(Entry { stream: stream.id(), shape, start: start.clone(), site });
        Some((state.entries.len() - 1, start))
    }

    /// `None` for a device without timing.
    fn origin(&self, stream: &Stream) -> Option<Arc<Origin>> {
        self.state.get().lock().devices.get(&stream.device())?.1.clone()
    }

    /// Sets `moment` to when the stream gets to its present end. Inside a capture it stays unknown.
    fn stamp(&self, stream: &Stream, moment: Moment) {
        let Some(origin) = self.origin(stream) else { return moment.set(micros(self.start)) };
        if stream.is_capturing() == Ok(false)
            && let Ok(stamp) = Stamp::queue(stream, origin, moment)
        {
            let mut state = self.state.get().lock();
            state.stamps.push_back(stamp);
            if state.stamps.len() >= STAMPS_AT_ONCE + 2 * state.stamps_left {
                drop(state);
                self.read_stamps();
            }
        }
    }

    fn read_stamps(&self) {
        let mut stamps = mem::take(&mut self.state.get().lock().stamps);
        stamps.retain(Stamp::is_pending);
        let mut state = self.state.get().lock();
        state.stamps_left = stamps.len();
        state.stamps.extend(stamps);
    }

    fn add_now(&self, stream: &Stream, shape: Shape, site: Site) -> Option<usize> {
        let (index, start) = self.add(stream, shape, site)?;
        self.stamp(stream, start);
        Some(index)
    }
}

impl Observer for Log {
    fn observe(&self, observation: &Observation<'_>) {
        match *observation {
            Observation::Recorded { stream, point, site, .. } => {
                let index = self.add_now(stream, Shape::Record, site);
                self.state.get().lock().records.extend(index.map(|index| (point, index)));
            }
            Observation::Waited { stream, point, site, .. } => {
                let record = self.state.get().lock().records.get(&point).copied();
                self.add_now(stream, Shape::Wait(record), site);
            }
            Observation::Forgotten { point, .. } => {
                _ = self.state.get().lock().records.remove(&point)
            }
            Observation::Queued {
                task,
                kind: TaskKind::HostWork(stream) | TaskKind::StreamCallback(stream),
                site,
                ..
            } if !self.adopt(stream, task) => {
                let shape = Shape::Span {
                    name: "host work".into(),
                    category: "host",
                    end: Moment::default(),
                };
                let entry = self.add(stream, shape, site);
                self.state.get().lock().tasks.extend(entry.map(|(index, _)| (task, index)));
            }
            Observation::UseBegan { stream, id, name, site, .. } => {
                self.begin_use(stream, id, name, site)
            }
            Observation::UseEnded { stream, id, .. } => self.end_use(stream, id),
            Observation::Began { task, .. } => {
                let state = self.state.get().lock();
                state
                    .tasks
                    .get(&task)
                    .into_iter()
                    .for_each(|&index| state.entries[index].start.set(micros(self.start)));
            }
            Observation::Ended { task, .. } => {
                let mut state = self.state.get().lock();
                if let Some(Shape::Span { end, .. }) =
                    state.tasks.remove(&task).map(|index| &state.entries[index].shape)
                {
                    end.set(micros(self.start));
                }
            }
            _ => {}
        }
    }
}

impl Trace {
    /// The most spans, records and waits that a trace keeps. Later ones are counted and left out.
    pub const MAX_ENTRIES: usize = 250_000;

    /// Starts to record every stream of every backend.
    pub fn start() -> Self {
        let log = Arc::new(Log { start: Instant::now(), state: PerProcess::new() });
        Self { _subscription: observe::subscribe(Arc::clone(&log) as _), log }
    }

    /// Names the work that is queued on `stream` from now until the result is dropped.
    #[track_caller]
    pub fn span(&self, stream: &Stream, name: impl AsRef<str>) -> Span {
        let (end, site) = (Moment::default(), Location::caller());
        let shape = Shape::Span { name: name.as_ref().into(), category: "span", end: end.clone() };
        let added = unobserved(|| self.log.add_now(stream, shape, site));
        Span { log: Arc::clone(&self.log), stream: stream.clone(), end: added.map(|_| end) }
    }

    /// Writes all that has ended so far. It waits for no device, so synchronize first: the rest is
    /// only counted, as `otherData.leftOut`. The trace goes on, and can be written again.
    pub fn write(&self, out: impl Write) -> io::Result<()> {
        unobserved(|| self.log.read_stamps());
        let state = self.log.state.get().lock();
        let (tracks, entries, dropped) =
            (state.tracks.clone(), state.entries.clone(), state.dropped);
        drop(state);
        json::write(out, &tracks, &entries, dropped)
    }

    /// As [`write`](Self::write), to a file.
    pub fn save(&self, path: impl AsRef<Path>) -> io::Result<()> {
        self.write(BufWriter::new(File::create(path)?))
    }
}

impl fmt::Debug for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trace").finish_non_exhaustive()
    }
}

/// An open span, from [`Trace::span`]. Dropping it ends it at the stream's present end.
#[must_use = "dropping a span ends it"]
pub struct Span {
    log: Arc<Log>,
    stream: Stream,
    /// `None` if the trace was full.
    end: Option<Moment>,
}

impl Drop for Span {
    fn drop(&mut self) {
        self.end
            .take()
            .into_iter()
            .for_each(|end| unobserved(|| self.log.stamp(&self.stream, end)));
    }
}

impl fmt::Debug for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Span").field(&self.stream).finish()
    }
}
