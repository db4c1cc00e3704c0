//! What comes before what, from the library's observations.
//!
//! A gate's opener, and what host work does, are not known when later work is queued. So each stream
//! has a queue here too, and an operation is taken in only once all that it waits for has been.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread::{self, ThreadId};

use device_sync_core::extension::report;
use device_sync_core::observe::{Observation, PointId, TaskId};
use device_sync_core::{Device, Stream, StreamId};

use super::clock::{Clock, Slot};
use super::finding::Site;
use super::hints::{MovedEvent, Trail};
use super::memory::{Identity, Memory, Stamp, Touch};
use super::needless::NeedlessWaits;
use super::point::{Point, SharedPoint};
use super::{AccessKind, Actor, Finding, Place};

mod catch_up;
mod devices;
mod finish;
mod prune;
mod questions;
mod streams;
mod tasks;
mod tracked;

use streams::{Operation, Track};
use tasks::{Lane, Runs, Task};

use crate::hash::HashMap;

/// Someone whose accesses come one after another.
struct Line {
    actor: Actor,
    slot: Option<Slot>,
    clock: Clock,
    trail: Trail,
}

impl Line {
    fn new(actor: Actor) -> Self {
        Self { actor, slot: None, clock: Clock::default(), trail: Trail::default() }
    }

    fn touch(&mut self, touch: &Touch, serial: u64, memory: &mut Memory) {
        let slot = *self.slot.get_or_insert_with(|| memory.slots.take(self.actor.clone()));
        let stamp = Stamp { epoch: memory.slots.tick(slot, &mut self.clock), serial };
        memory.touch(touch, (slot, stamp), &self.clock, &self.trail);
    }
}

pub(super) struct Order {
    owner: ThreadId,
    host: Line,
    /// What callbacks and releases have seen. Any of them may have dropped a clone of an `Arc`, and
    /// then whoever drops the last comes after it.
    called_back: Clock,
    tracks: HashMap<StreamId, Track>,
    devices: HashMap<Device, devices::DeviceStreams>,
    lanes: HashMap<StreamId, Lane>,
    tasks: HashMap<TaskId, Task>,
    /// The task that each thread is in. Those inside it count as part of it.
    running: HashMap<ThreadId, TaskId>,
    points: HashMap<PointId, SharedPoint>,
    /// An event's last record is forgotten just before its next one is reported.
    forgotten: VecDeque<(PointId, SharedPoint)>,
    questions: HashMap<PointId, questions::Question>,
    tracked: tracked::TrackedData,
    pub(super) memory: Memory,
    pub(super) needless: Option<NeedlessWaits>,
    pub(super) activity: finish::Activity,
    serial: u64,
    prune_at: u64,
}

impl Order {
    pub(super) fn new() -> Self {
        Self {
            owner: thread::current().id(),
            host: Line::new(Actor::host()),
            called_back: Clock::default(),
            tracks: HashMap::default(),
            devices: HashMap::default(),
            lanes: HashMap::default(),
            tasks: HashMap::default(),
            running: HashMap::default(),
            points: HashMap::default(),
            forgotten: VecDeque::new(),
            questions: HashMap::default(),
            tracked: Default::default(),
            memory: Memory::default(),
            needless: None,
            activity: Default::default(),
            serial: 0,
            prune_at: 0,
        }
    }

    /// Whoever the calling thread is running as, with the serial that its accesses get.
    fn here(&mut self) -> (&mut Line, u64, &mut Memory) {
        let task = self.task_id_here().and_then(|task| self.tasks.get_mut(&task));
        let serial = task.as_ref().map_or(self.serial, |task| task.serial);
        let line = task.and_then(|task| match &mut task.runs {
            Runs::InOrder { stream, .. } => {
                self.tracks.get_mut(stream).map(|track| &mut track.line)
            }
            Runs::InLane(stream) => self.lanes.get_mut(stream).map(|lane| &mut lane.line),
            Runs::Alone(line) => Some(&mut **line),
            Runs::Standby => None,
        });
        (line.unwrap_or(&mut self.host), serial, &mut self.memory)
    }

    pub(super) fn clock_here(&mut self) -> &mut Clock {
        &mut self.here().0.clock
    }

    /// What the calling code comes after, if it is the drop of an `Arc`'s last clone.
    pub(super) fn clock_of_last_drop(&mut self) -> Clock {
        let mut clock = self.clock_here().clone();
        clock.join(&self.host.clock);
        clock.join(&self.called_back);
        clock
    }

    fn is_ours_here(&self) -> bool {
        self.task_here().map_or_else(|| thread::current().id() == self.owner, |task| task.is_ours)
    }

    pub(super) fn touch_here(&mut self, touch: &Touch) {
        self.count();
        if touch.kind == AccessKind::Free {
            let clock = self.clock_of_last_drop();
            self.memory.release(&touch.buffer, &clock);
        }
        let (line, serial, memory) = self.here();
        line.touch(touch, serial, memory);
        let place = line.actor.place();
        if place != Place::Host {
            // The code has borrowed a handle, so the last drop comes later, also through an `Arc`.
            memory.release(&touch.buffer, &line.clock);
            self.publish();
        }
        if let Place::Stream(stream) = place {
            self.declare(stream);
        }
    }

    pub(super) fn touch_on(&mut self, stream: &Stream, touch: Touch) {
        self.count();
        self.needless.iter().for_each(|it| it.note_work(stream));
        self.operate(stream, Operation::Touch(touch));
        self.declare(stream.id());
    }

    pub(super) fn release_here(&mut self, buffer: &Arc<Identity>) {
        let (line, _, memory) = self.here();
        memory.release(buffer, &line.clock);
    }

    fn declare(&mut self, stream: StreamId) {
        if let Some(track) = self.tracks.get_mut(&stream) {
            track.declared = true;
            for site in std::mem::take(&mut track.doubts) {
                let stream = track.line.actor.clone();
                self.memory.findings.add(Finding::NeverRecorded { stream, site });
            }
        }
    }

    pub(super) fn observe(&mut self, observation: &Observation<'_>) {
        self.count();
        if let Some(needless) = &self.needless {
            let is_declared = |id| self.tracks.get(&id).is_some_and(|track| track.declared);
            needless.observe(observation, |stream| self.is_ours_here() || is_declared(stream));
        }
        match *observation {
            Observation::Recorded { stream, point, replaces, site, .. } => {
                self.record(stream, point, replaces, site)
            }
            Observation::Waited { stream, point, is_for_data, site, .. } => {
                if !is_for_data {
                    self.memory.findings.note_wait(site);
                    self.activity.has_waited |= self.is_ours_here();
                }
                // One from before the checker has nothing of ours in its past.
                let old = || Point { clock: Some(Clock::default()), ..Point::default() }.shared();
                let point = self.points.get(&point).cloned().unwrap_or_else(old);
                self.operate(stream, Operation::Wait(point));
            }
            Observation::WaitedForNothing { stream, site, .. } => {
                let (is_ours, track) = (self.is_ours_here(), self.track(stream));
                track.doubts.insert(site);
                if is_ours || track.declared {
                    self.activity.has_waited = true;
                    self.declare(stream.id());
                }
            }
            Observation::Held { stream, point, .. } => {
                let shared = Arc::clone(self.points.entry(point).or_default());
                // Unlike a wait, a gate always reaches the driver.
                self.operate(stream, Operation::Reach(SharedPoint::default()));
                self.operate(stream, Operation::Wait(shared));
            }
            Observation::Signalled { point, .. } => {
                let (shared, clock) =
                    (Arc::clone(self.points.entry(point).or_default()), self.clock_here());
                let released = shared.lock().reach(clock);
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
            Observation::Forgotten { point, .. } => self.forget(point),
            Observation::UseBegan { .. } => self.tracked.begin_use(),
            Observation::UseEnded { .. } => self.tracked.end_use(),
            Observation::UseLeftUnrecorded { stream, .. } => self.trust_last_use(stream),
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

    fn record(&mut self, stream: &Stream, id: PointId, replaces: Option<PointId>, site: Site) {
        self.tracked.note_record();
        let forgotten = |id| self.forgotten.iter().rev().find(|it| it.0 == id).map(|it| &it.1);
        let last = replaces.and_then(|id| self.points.get(&id).or_else(|| forgotten(id)));
        let moved = last.map(|last| Arc::new(MovedEvent::new(stream.id(), site, last)));
        let point =
            Point { stream: Some(stream.id()), site: Some(site), moved, ..Point::default() };
        let point = point.shared();
        self.points.insert(id, Arc::clone(&point));
        self.operate_at(stream, Operation::Reach(point), report::position_of(id));
    }

    fn forget(&mut self, id: PointId) {
        const KEPT: usize = 16;
        match self.points.remove(&id) {
            Some(point) => self.forgotten.push_back((id, point)),
            None => _ = self.questions.remove(&id),
        }
        if self.forgotten.len() > KEPT {
            self.forgotten.pop_front();
        }
    }
}
