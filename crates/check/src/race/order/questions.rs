//! Waits for a whole stream, a device or a stream's callbacks.
//!
//! Such a wait covers what was queued when it began. What other threads queue while it lasts may
//! still be running when it returns.

use std::sync::Arc;

use device_sync_core::observe::PointId;
use device_sync_core::{Device, StreamId};

use super::{Clock, Operation, Order, Point, Queued, Runs, Shared, Task, Track};

/// What its thread will know once it is answered.
#[derive(Default)]
pub(super) struct Question {
    known: Clock,
    /// The ends of the streams that had something left to take in.
    ends: Vec<Shared>,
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

    fn cover(&mut self, id: StreamId, track: &mut Track, serial: u64) {
        match track.queue.back().map(|last| &last.operation) {
            None => self.known.join(&track.line.clock),
            // So that polling a busy stream does not grow its queue.
            Some(Operation::Reach(end)) => self.ends.push(Arc::clone(end)),
            Some(_) => {
                let end = Point::on(id);
                let operation = Operation::Reach(Arc::clone(&end));
                track.queue.push_back(Queued { operation, past: Clock::default(), serial });
                self.ends.push(end);
            }
        }
    }
}

impl Order {
    pub(super) fn ask_stream(&mut self, point: PointId, stream: StreamId) {
        let mut question = Question::default();
        if let Some(track) = self.tracks.get_mut(&stream) {
            question.cover(stream, track, self.serial);
        }
        self.questions.insert(point, question);
    }

    /// About all of the device's streams, or its blocking ones.
    pub(super) fn ask_device(&mut self, point: PointId, device: Device, only_blocking: bool) {
        let gone = self.gone.get(&device);
        let known = gone.map(|gone| if only_blocking { &gone.blocking } else { &gone.all });
        let mut question =
            Question { known: known.cloned().unwrap_or_default(), ..Default::default() };
        for (&id, track) in &mut self.tracks {
            if track.device == device && (track.is_blocking || !only_blocking) {
                question.cover(id, track, self.serial);
            }
        }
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
        let mut learnt = Clock::default();
        let question = self.questions.get(&point);
        let ends = question.into_iter().flat_map(|it| &it.ends).chain(self.points.get(&point));
        for end in ends {
            let Point { clock, stream, .. } = &*end.lock();
            // After a fault, a version ends before its stream's host work has been dropped.
            let so_far = || Some(&self.tracks.get(stream.as_ref()?)?.line.clock);
            clock.as_ref().or_else(so_far).into_iter().for_each(|clock| learnt.join(clock));
        }
        if let Some(question) = question {
            learnt.join(&question.known);
            // A callback in stream order counts as run a moment before its end is reported.
            let running = self.running.values().filter_map(|id| self.tasks.get(id));
            running
                .filter(|task| question.awaits(task))
                .for_each(|task| learnt.join(&self.clock_of(task)));
        }
        self.clock_here().join(&learnt);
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
