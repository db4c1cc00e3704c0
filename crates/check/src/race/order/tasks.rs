//! Host work, callbacks and releases.

use std::thread;

use device_sync_core::StreamId;
use device_sync_core::observe::{TaskId, TaskKind};

use super::catch_up::Goal;
use super::{Actor, Clock, Line, Operation, Order, Site};

/// A stream's callbacks, which run one at a time.
pub(super) struct Lane {
    pub(super) line: Line,
    /// The past of those that ran in the stream's own order.
    pub(super) in_order: Clock,
}

pub(super) enum Runs {
    InOrder {
        stream: StreamId,
        is_callback: bool,
    },
    InLane(StreamId),
    Alone(Box<Line>),
    /// Inside another task, if ever.
    Standby,
}

pub(super) struct Task {
    pub(super) runs: Runs,
    pub(super) past: Clock,
    pub(super) serial: u64,
    pub(super) site: Site,
    /// It comes from the thread that made the checker, which waits for it at the end.
    pub(super) is_ours: bool,
}

impl Order {
    pub(super) fn task_id_here(&self) -> Option<TaskId> {
        (!self.running.is_empty()).then(|| self.running.get(&thread::current().id()).copied())?
    }

    pub(super) fn task_here(&self) -> Option<&Task> {
        self.tasks.get(&self.task_id_here()?)
    }

    pub(super) fn lane(&mut self, stream: StreamId) -> &mut Lane {
        let new =
            || Lane { line: Line::new(Actor::callback(Some(stream))), in_order: Clock::default() };
        self.lanes.entry(stream).or_insert_with(new)
    }

    /// Notes what the calling task has come to know, which it may pass on in ways that are not seen.
    pub(super) fn publish(&mut self) {
        let Some(&Task { site, ref runs, .. }) = self.task_here() else { return };
        let is_in_order = matches!(runs, Runs::InOrder { .. });
        let (line, _, memory) = self.here();
        line.trail.task = Some(site);
        memory.hints.note_task(site, is_in_order, &line.clock);
        if !is_in_order {
            let clock = line.clock.clone();
            self.called_back.join(&clock);
        }
    }

    pub(super) fn queue_task(&mut self, id: TaskId, kind: TaskKind<'_>, site: Site) {
        let (past, serial, is_ours) = (self.clock_here().clone(), self.serial, self.is_ours_here());
        let runs = match kind {
            TaskKind::HostWork(stream) => Runs::InOrder { stream: stream.id(), is_callback: false },
            TaskKind::StreamCallback(stream) => {
                Runs::InOrder { stream: stream.id(), is_callback: true }
            }
            TaskKind::Callback(stream) => Runs::InLane(stream),
            TaskKind::Standby => Runs::Standby,
            _ => Runs::Alone(Box::new(Line::new(Actor::callback(None)))),
        };
        self.activity.has_work |= is_ours;
        self.tasks.insert(id, Task { runs, past, serial, site, is_ours });
        if let TaskKind::HostWork(stream) | TaskKind::StreamCallback(stream) = kind {
            self.operate(stream, Operation::Task(id));
        }
    }

    pub(super) fn begin_task(&mut self, id: TaskId) {
        let Some(task) = self.tasks.get(&id) else { return };
        let past = task.past.clone();
        match task.runs {
            Runs::InLane(stream) => _ = self.lane(stream),
            Runs::InOrder { stream, .. } => self.catch_up(stream, Goal::Task(id)),
            _ => {}
        }
        self.running.entry(thread::current().id()).or_insert(id);
        self.clock_here().join(&past);
        self.publish();
    }

    pub(super) fn end_task(&mut self, id: TaskId) {
        if self.task_id_here() == Some(id) {
            self.running.remove(&thread::current().id());
        }
        let Some(task) = self.tasks.remove(&id) else { return };
        self.answer_with(&task);
        if let Runs::InOrder { stream, is_callback } = task.runs {
            if let Some(track) = self.tracks.get(&stream).filter(|_| is_callback) {
                self.lane(stream).in_order = track.line.clock.clone();
            }
            self.advance(vec![stream]);
        }
    }
}
