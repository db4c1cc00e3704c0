//! What comes before what, from the library's observations.
//!
//! A gate's opener, and what host work does, are not known when later work is queued. So each stream
//! has a queue here too, and an operation is taken in only once all that it waits for has been.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::thread::{self, ThreadId};

use device_sync_core::observe::{Observation, PointId, TaskId, TaskKind};
use device_sync_core::sync::Mutex;
use device_sync_core::{Device, Stream, StreamId};

use super::clock::{Clock, Slot, Slots};
use super::finding::Site;
use super::memory::{Identity, Memory, Touch};
use super::{Actor, Finding};

mod finish;
mod prune;
mod questions;
mod tracked;

/// Someone whose accesses come one after another.
struct Line {
    actor: Actor,
    slot: Option<Slot>,
    clock: Clock,
}

impl Line {
    fn new(actor: Actor) -> Self {
        Self { actor, slot: None, clock: Clock::default() }
    }

    fn touch(&mut self, touch: &Touch, serial: u64, slots: &mut Slots, memory: &mut Memory) {
        let slot = *self.slot.get_or_insert_with(|| slots.take(self.actor.clone()));
        memory.touch(touch, serial, slot, &mut self.clock, slots);
    }
}

/// The clock at a point, once that has been taken in, and until then the streams that wait for it.
/// It is shared by its name and by those waits, and is gone with the last of them.
#[derive(Default)]
struct Point {
    clock: Option<Clock>,
    waiting: Vec<StreamId>,
    /// The stream that it is on, unless a thread signals it.
    stream: Option<StreamId>,
}

impl Point {
    fn on(stream: StreamId) -> Shared {
        Arc::new(Mutex::new(Self { stream: Some(stream), ..Self::default() }))
    }
}

type Shared = Arc<Mutex<Point>>;

enum Operation {
    Touch(Touch),
    Reach(Shared),
    Wait(Shared),
    /// It stays at the front until the task has ended.
    Task(TaskId),
}

struct Queued {
    operation: Operation,
    /// What its caller had seen.
    past: Clock,
    serial: u64,
}

struct Track {
    line: Line,
    device: Device,
    is_default: bool,
    is_blocking: bool,
    queue: VecDeque<Queued>,
    dropped: bool,
    /// Whether it has had an access, and so is this check's business and not another test's.
    declared: bool,
    /// Its waits for nothing, until it is known to be.
    doubts: BTreeSet<Site>,
}

/// A stream's callbacks, which run one at a time.
struct Lane {
    line: Line,
    /// The past of those that ran in the stream's own order.
    in_order: Clock,
}

enum Runs {
    InOrder {
        stream: StreamId,
        is_callback: bool,
    },
    InLane(StreamId),
    Alone(Line),
    /// Inside another task, if ever.
    Standby,
}

struct Task {
    runs: Runs,
    past: Clock,
    serial: u64,
    site: Site,
    /// It comes from the thread that made the checker, which waits for it at the end.
    is_ours: bool,
}

/// What the streams that are gone had done on a device: all of them, and the blocking ones.
#[derive(Default)]
struct Legacy {
    all: Clock,
    blocking: Clock,
}

pub(super) struct Order {
    owner: ThreadId,
    host: Line,
    tracks: HashMap<StreamId, Track>,
    /// For each device, its default stream and its blocking ones.
    coupled: HashMap<Device, BTreeSet<StreamId>>,
    gone: HashMap<Device, Legacy>,
    lanes: HashMap<StreamId, Lane>,
    tasks: HashMap<TaskId, Task>,
    /// The task that each thread is in. Those inside it count as part of it.
    running: HashMap<ThreadId, TaskId>,
    points: HashMap<PointId, Shared>,
    questions: HashMap<PointId, questions::Question>,
    tracked: tracked::TrackedData,
    slots: Slots,
    pub(super) memory: Memory,
    serial: u64,
    prune_at: u64,
}

impl Order {
    pub(super) fn new() -> Self {
        let (tracks, coupled, gone, lanes, tasks, running, points, questions, slots, memory) =
            Default::default();
        let (owner, host) = (thread::current().id(), Line::new(Actor::host()));
        Self {
            owner,
            host,
            tracks,
            coupled,
            gone,
            lanes,
            tasks,
            running,
            points,
            questions,
            tracked: Default::default(),
            slots,
            memory,
            serial: 0,
            prune_at: 0,
        }
    }

    fn task_here(&self) -> Option<TaskId> {
        (!self.running.is_empty()).then(|| self.running.get(&thread::current().id()).copied())?
    }

    /// Whoever the calling thread is running as, with the serial that its accesses get.
    fn here(&mut self) -> (&mut Line, u64, &mut Slots, &mut Memory) {
        let task = self.task_here().and_then(|task| self.tasks.get_mut(&task));
        let serial = task.as_ref().map_or(self.serial, |task| task.serial);
        let line = task.and_then(|task| match &mut task.runs {
            Runs::InOrder { stream, .. } => {
                self.tracks.get_mut(stream).map(|track| &mut track.line)
            }
            Runs::InLane(stream) => self.lanes.get_mut(stream).map(|lane| &mut lane.line),
            Runs::Alone(line) => Some(line),
            Runs::Standby => None,
        });
        (line.unwrap_or(&mut self.host), serial, &mut self.slots, &mut self.memory)
    }

    pub(super) fn clock_here(&mut self) -> &mut Clock {
        &mut self.here().0.clock
    }

    fn is_ours_here(&self) -> bool {
        let task = self.task_here().and_then(|task| self.tasks.get(&task));
        task.map_or(thread::current().id() == self.owner, |task| task.is_ours)
    }

    pub(super) fn touch_here(&mut self, touch: &Touch) {
        self.count();
        let (line, serial, slots, memory) = self.here();
        line.touch(touch, serial, slots, memory);
        if let super::Place::Stream(stream) = line.actor.place() {
            self.declare(stream);
        }
    }

    pub(super) fn touch_on(&mut self, stream: &Stream, touch: Touch) {
        self.count();
        self.operate(stream, Operation::Touch(touch));
        self.declare(stream.id());
    }

    pub(super) fn release_here(&mut self, buffer: &Arc<Identity>) {
        let (line, _, _, memory) = self.here();
        memory.release(buffer, &line.clock);
    }

    fn declare(&mut self, stream: StreamId) {
        if let Some(track) = self.tracks.get_mut(&stream) {
            track.declared = true;
            for site in std::mem::take(&mut track.doubts) {
                self.memory.add(Finding::NeverRecorded { stream: track.line.actor.clone(), site });
            }
        }
    }

    fn track(&mut self, stream: &Stream) -> &mut Track {
        self.tracks.entry(stream.id()).or_insert_with(|| {
            let (device, is_default, is_blocking) =
                (stream.device(), stream.is_default(), stream.is_blocking());
            if is_blocking {
                self.coupled.entry(device).or_default().insert(stream.id());
            }
            let (line, queue, doubts) =
                (Line::new(Actor::stream(stream)), VecDeque::new(), BTreeSet::new());
            Track {
                line,
                device,
                is_default,
                is_blocking,
                queue,
                dropped: false,
                declared: false,
                doubts,
            }
        })
    }

    fn lane(&mut self, stream: StreamId) -> &mut Lane {
        let new =
            || Lane { line: Line::new(Actor::callback(Some(stream))), in_order: Clock::default() };
        self.lanes.entry(stream).or_insert_with(new)
    }

    /// Queues an operation of the calling thread, after the waits that the default stream implies.
    fn operate(&mut self, stream: &Stream, operation: Operation) {
        let (id, mut past) = (stream.id(), self.clock_here().clone());
        let &mut Track { device, is_default, is_blocking, .. } = self.track(stream);
        // Only on the default stream is a wait sure to reach the driver.
        if is_default || (is_blocking && !matches!(operation, Operation::Wait(_))) {
            let is_coupled = |other: &&StreamId| {
                self.tracks.get(other).is_some_and(|it| it.is_default != is_default)
            };
            let others: Vec<_> = self
                .coupled
                .get(&device)
                .into_iter()
                .flatten()
                .filter(is_coupled)
                .copied()
                .collect();
            for other in others {
                let end = Point::on(other);
                self.push(other, Operation::Reach(Arc::clone(&end)), Clock::default());
                self.push(id, Operation::Wait(end), past.clone());
            }
            self.gone
                .get(&device)
                .filter(|_| is_default)
                .into_iter()
                .for_each(|gone| past.join(&gone.blocking));
        }
        self.push(id, operation, past);
    }

    fn push(&mut self, stream: StreamId, operation: Operation, past: Clock) {
        if let Some(track) = self.tracks.get_mut(&stream) {
            track.queue.push_back(Queued { operation, past, serial: self.serial });
            if track.queue.len() == 1 {
                self.advance(vec![stream]);
            }
        }
    }

    /// Takes in all that these streams, and those that they release, can do.
    fn advance(&mut self, mut streams: Vec<StreamId>) {
        while let Some(id) = streams.pop() {
            let Some(Track { line, queue, .. }) = self.tracks.get_mut(&id) else { continue };
            while let Some(Queued { operation, past, serial }) = queue.front() {
                line.clock.join(past);
                match operation {
                    Operation::Touch(touch) => {
                        line.touch(touch, *serial, &mut self.slots, &mut self.memory)
                    }
                    Operation::Reach(point) => streams.extend(reach(point, &line.clock)),
                    Operation::Wait(point) => match &mut *point.lock() {
                        Point { clock: Some(clock), .. } => line.clock.join(clock),
                        Point { waiting, .. } => {
                            waiting.push(id);
                            break;
                        }
                    },
                    Operation::Task(task) if self.tasks.contains_key(task) => break,
                    Operation::Task(_) => {}
                }
                queue.pop_front();
            }
        }
    }

    pub(super) fn observe(&mut self, observation: &Observation<'_>) {
        self.count();
        match *observation {
            Observation::Recorded { stream, point, .. } => {
                let shared = Point::on(stream.id());
                self.points.insert(point, Arc::clone(&shared));
                self.operate(stream, Operation::Reach(shared));
            }
            Observation::Waited { stream, point, .. } => {
                // One from before the checker has nothing of ours in its past.
                let old = || {
                    Arc::new(Mutex::new(Point {
                        clock: Some(Clock::default()),
                        ..Point::default()
                    }))
                };
                self.operate(
                    stream,
                    Operation::Wait(self.points.get(&point).cloned().unwrap_or_else(old)),
                );
            }
            Observation::WaitedForNothing { stream, site, .. } => {
                let (is_ours, track) = (self.is_ours_here(), self.track(stream));
                track.doubts.insert(site);
                if is_ours || track.declared {
                    self.declare(stream.id());
                }
            }
            Observation::Held { stream, point, .. } => {
                let shared = Arc::clone(self.points.entry(point).or_default());
                // Unlike a wait, a gate always reaches the driver.
                self.operate(stream, Operation::Reach(Shared::default()));
                self.operate(stream, Operation::Wait(shared));
            }
            Observation::Signalled { point, .. } => {
                let shared = Arc::clone(self.points.entry(point).or_default());
                let released = reach(&shared, self.clock_here());
                self.advance(released);
            }
            Observation::StreamAsked { stream, point, .. } if stream.is_default() => {
                self.ask_device(point, stream.device(), true)
            }
            Observation::StreamAsked { stream, point, .. } => self.ask_stream(point, stream.id()),
            Observation::DeviceAsked { device, point, .. } => self.ask_device(point, device, false),
            Observation::CallbacksAsked { stream, point, .. } => self.ask_callbacks(point, stream),
            Observation::Seen { point, .. } => self.learn(point),
            Observation::Queued { task, kind, site, .. } => self.queue_task(task, kind, site),
            Observation::Began { task, .. } => self.begin_task(task),
            Observation::Ended { task, .. } => self.end_task(task),
            Observation::Forgotten { point, .. } => {
                self.points.remove(&point);
                self.questions.remove(&point);
            }
            Observation::Touched { stream, data, start, end, writes, site, .. } => {
                self.touch_data(stream, data, start..end, writes, site)
            }
            Observation::DataDropped { data, .. } => self.tracked.forget(data),
            Observation::StreamDropped { stream, .. } => {
                self.tracks.entry(stream).and_modify(|track| track.dropped = true);
            }
            _ => {}
        }
    }

    fn queue_task(&mut self, id: TaskId, kind: TaskKind<'_>, site: Site) {
        let (past, serial, is_ours) = (self.clock_here().clone(), self.serial, self.is_ours_here());
        let runs = match kind {
            TaskKind::HostWork(stream) => Runs::InOrder { stream: stream.id(), is_callback: false },
            TaskKind::StreamCallback(stream) => {
                Runs::InOrder { stream: stream.id(), is_callback: true }
            }
            TaskKind::Callback(stream) => Runs::InLane(stream),
            TaskKind::Standby => Runs::Standby,
            _ => Runs::Alone(Line::new(Actor::callback(None))),
        };
        self.tasks.insert(id, Task { runs, past, serial, site, is_ours });
        if let TaskKind::HostWork(stream) | TaskKind::StreamCallback(stream) = kind {
            self.operate(stream, Operation::Task(id));
        }
    }

    fn begin_task(&mut self, id: TaskId) {
        let Some(task) = self.tasks.get(&id) else { return };
        let past = task.past.clone();
        match task.runs {
            Runs::InLane(stream) => _ = self.lane(stream),
            Runs::InOrder { stream, .. } => self.overtake(stream, id),
            _ => {}
        }
        self.running.entry(thread::current().id()).or_insert(id);
        self.clock_here().join(&past);
    }

    /// Two threads' tasks can reach the driver in another order than they were reported in. Those that
    /// `id` has overtaken go behind it.
    fn overtake(&mut self, stream: StreamId, id: TaskId) {
        let Some(Track { queue, .. }) = self.tracks.get_mut(&stream) else { return };
        let is_it =
            |queued: &Queued| matches!(queued.operation, Operation::Task(task) if task == id);
        if let Some(at @ 1..) = queue.iter().position(is_it) {
            let is_overtaken =
                |queued: &Queued| matches!(queued.operation, Operation::Task(_)) && !is_it(queued);
            queue.make_contiguous()[..=at].sort_by_key(is_overtaken);
            self.advance(vec![stream]);
        }
    }

    fn end_task(&mut self, id: TaskId) {
        if self.task_here() == Some(id) {
            self.running.remove(&thread::current().id());
        }
        let Some(task) = self.tasks.remove(&id) else { return };
        self.answer_with(&task);
        if let Runs::InOrder { stream, is_callback } = task.runs {
            if let Some(clock) =
                self.tracks.get(&stream).filter(|_| is_callback).map(|it| it.line.clock.clone())
            {
                self.lane(stream).in_order = clock;
            }
            self.advance(vec![stream]);
        }
    }
}

/// Gives the point its clock, and returns the streams that waited for it.
fn reach(point: &Shared, clock: &Clock) -> Vec<StreamId> {
    let mut point = point.lock();
    point.clock = Some(clock.clone());
    std::mem::take(&mut point.waiting)
}
