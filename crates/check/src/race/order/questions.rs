//! Waits for a whole stream, a device or a stream's callbacks.
//!
//! Such a wait covers what was queued when it began. What other threads queue while it lasts may
//! still be running when it returns.

use device_sync_core::observe::PointId;
use device_sync_core::{Device, StreamId};

use super::{Clock, Order, Point, Runs, SharedPoint, Task};

/// What its thread will know once it is answered.
#[derive(Default)]
pub(super) struct Question {
    known: Clock,
    /// The ends of the streams that had something left to take in.
    ends: Vec<SharedPoint>,
    /// It is about this stream's callbacks, up to this serial.
    callbacks: Option<(StreamId, u64)>,
}

impl Question {
    fn awaits(&self, task: &Task) -> bool {
        let (Runs::InLane(own) | Runs::InOrder { stream: own, is_callback: true }) = task.runs
        else {
            return false;
        };
        self.callbacks.is_some_and(|(stream, serial)| own == stream && task.serial <= serial)
    }
}

impl Order {
    pub(super) fn ask_stream(&mut self, point: PointId, stream: StreamId) {
        let mut question = Question::default();
        if let Some(track) = self.tracks.get_mut(&stream) {
            match track.end(stream) {
                Some(end) => question.ends.push(end),
                None => question.known = track.line.clock.clone(),
            }
        }
        self.questions.insert(point, question);
    }

    /// About all of the device's streams, or its blocking ones.
    pub(super) fn ask_device(&mut self, point: PointId, device: Device, only_blocking: bool) {
        let (streams, mut question) =
            (self.devices.entry(device).or_default(), Question::default());
        let group = if only_blocking { &mut streams.blocking } else { &mut streams.all };
        question.ends = group.ends(&mut self.tracks, &mut question.known);
        self.questions.insert(point, question);
    }

    pub(super) fn ask_callbacks(&mut self, point: PointId, stream: StreamId) {
        let mut question =
            Question { callbacks: Some((stream, self.serial)), ..Default::default() };
        let lane = self.lane(stream);
        question.known.join(&lane.line.clock);
        question.known.join(&lane.in_order);
        self.questions.insert(point, question);
    }

    /// Passes what an ended task has done on to the questions that await it.
    pub(super) fn answer_with(&mut self, task: &Task) {
        if self.questions.values().any(|question| question.awaits(task)) {
            let clock = self.clock_of(task);
            let waiting = self.questions.values_mut().filter(|question| question.awaits(task));
            waiting.for_each(|question| question.known.join(&clock));
        }
    }

    /// Tells the calling thread of all that comes before `point`, which is a question or not.
    pub(super) fn learn(&mut self, point: PointId) {
        let ends = self.questions.get(&point).into_iter().flat_map(|it| &it.ends);
        for end in Vec::from_iter(ends.chain(self.points.get(&point)).cloned()) {
            self.learn_point(&end);
        }
        if let Some(question) = self.questions.get(&point) {
            let mut learnt = question.known.clone();
            // A callback in stream order counts as run a moment before its end is reported.
            let running = self.running.values().filter_map(|id| self.tasks.get(id));
            running
                .filter(|task| question.awaits(task))
                .for_each(|task| learnt.join(&self.clock_of(task)));
            self.clock_here().join(&learnt);
        }
        self.publish();
    }

    pub(super) fn learn_point(&mut self, point: &SharedPoint) {
        self.catch_up_with(point);
        let Point { clock, stream, moved, .. } = &*point.lock();
        // After a fault, a version ends although a gate before it is shut.
        let so_far = || Some(self.tracks.get(stream.as_ref()?)?.line.clock.clone());
        let (clock, (line, ..)) = (clock.clone().or_else(so_far).unwrap_or_default(), self.here());
        line.clock.join(&clock);
        line.trail.note_wait(moved.as_ref());
    }

    /// How far the line of a stream's callback has got.
    fn clock_of(&self, task: &Task) -> Clock {
        let line = match task.runs {
            Runs::InOrder { stream, .. } => self.tracks.get(&stream).map(|track| &track.line),
            Runs::InLane(stream) => self.lanes.get(&stream).map(|lane| &lane.line),
            _ => None,
        };
        line.map(|line| line.clock.clone()).unwrap_or_default()
    }
}
