//! Each stream's queue of operations, and taking them in.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::thread::{self, ThreadId};

use device_sync_core::extension::report;
use device_sync_core::observe::TaskId;
use device_sync_core::{Device, Stream, StreamId};

use super::{Actor, Clock, Line, Order, Point, SharedPoint, Site, Touch};

pub(super) enum Operation {
    Touch(Touch),
    Reach(SharedPoint),
    /// As `Reach`, for a question or an implied wait. It is no operation of the program's.
    End(SharedPoint),
    Wait(SharedPoint),
    /// A wait that the default stream implies for a record, a wait or a gate. Those are reported
    /// after the driver has them, so this may cover other threads' work that came later.
    LateWait(SharedPoint),
    /// It stays at the front until the task has ended.
    Task(TaskId),
}

pub(super) struct Queued {
    pub(super) operation: Operation,
    /// What its caller had seen.
    pub(super) past: Clock,
    pub(super) serial: u64,
    pub(super) thread: ThreadId,
    /// Where the task was queued that it comes from, if it does.
    task: Option<Site>,
    /// A record at a lower position of the stream had begun before this was reported.
    pub(super) position: u64,
}

pub(super) struct Track {
    pub(super) line: Line,
    pub(super) device: Device,
    pub(super) is_default: bool,
    pub(super) is_blocking: bool,
    pub(super) queue: VecDeque<Queued>,
    /// Whether it is known to be active in all of its device's groups.
    pub(super) is_listed: bool,
    pub(super) dropped: bool,
    /// Whether it has had an access, and so is this check's business and not another test's.
    pub(super) declared: bool,
    /// Its waits for nothing, until it is known to be.
    pub(super) doubts: BTreeSet<Site>,
}

impl Track {
    /// A point after all that is queued, or `None` if all has been taken in.
    ///
    /// Two askers never share one. A task ahead of it may have reached the driver between their
    /// calls, and then only the first may overtake that.
    pub(super) fn end(&mut self, id: StreamId) -> Option<SharedPoint> {
        let &Queued { serial, position, .. } = self.queue.back()?;
        // Ends that nobody holds any more go, so that polling a busy stream does not grow its queue.
        const LOOKED_AT: usize = 16;
        for at in (self.queue.len().saturating_sub(LOOKED_AT)..self.queue.len()).rev() {
            match &self.queue[at].operation {
                Operation::End(end) if Arc::strong_count(end) == 1 => _ = self.queue.remove(at),
                Operation::End(_) => {}
                _ => break,
            }
        }
        let (end, past, thread) = (Point::on(id), Clock::default(), thread::current().id());
        let operation = Operation::End(Arc::clone(&end));
        self.queue.push_back(Queued { operation, past, serial, thread, task: None, position });
        Some(end)
    }
}

impl Order {
    pub(super) fn track(&mut self, stream: &Stream) -> &mut Track {
        self.tracks.entry(stream.id()).or_insert_with(|| {
            if stream.is_default() {
                self.devices.entry(stream.device()).or_default().defaults.push(stream.id());
            }
            Track {
                line: Line::new(Actor::stream(stream)),
                device: stream.device(),
                is_default: stream.is_default(),
                is_blocking: stream.is_blocking(),
                queue: VecDeque::new(),
                is_listed: false,
                dropped: false,
                declared: false,
                doubts: BTreeSet::new(),
            }
        })
    }

    /// Queues an operation of the calling thread, after the waits that the default stream implies.
    pub(super) fn operate(&mut self, stream: &Stream, operation: Operation) {
        self.operate_at(stream, operation, report::next_position(stream));
    }

    pub(super) fn operate_at(&mut self, stream: &Stream, operation: Operation, position: u64) {
        let (id, mut past, mut implied) = (stream.id(), self.clock_here().clone(), Vec::new());
        let (serial, thread) = (self.serial, thread::current().id());
        let task = self.task_here().map(|task| task.site);
        // Only on the default stream is a wait sure to reach the driver.
        if stream.is_default() || (stream.is_blocking() && !matches!(operation, Operation::Wait(_)))
        {
            implied = self.implied_waits(stream, &mut past);
        }
        let is_late = matches!(operation, Operation::Reach(_) | Operation::Wait(_));
        let wait = if is_late { Operation::LateWait } else { Operation::Wait };
        let track = self.track(stream);
        // A record is reported after the driver has it, so another thread's later operation can be
        // reported first. The record must not wait for that. On a blocking stream it stays behind,
        // where its implied waits cannot form a cycle.
        let is_later = |it: &&Queued| it.position > position && !track.is_blocking;
        let at = track.queue.len() - track.queue.iter().rev().take_while(is_later).count();
        track.queue.insert(at, Queued { operation, past, serial, thread, task, position });
        for end in implied {
            let (operation, past) = (wait(end), Clock::default());
            track.queue.insert(at, Queued { operation, past, serial, thread, task, position });
        }
        if !std::mem::replace(&mut track.is_listed, true) {
            self.list_as_active(stream);
        }
        if at == 0 {
            let mut released = Vec::new();
            self.advance_one(id, &mut released);
            self.advance(released);
        }
    }

    /// Takes in all that these streams, and those that they release, can do.
    pub(super) fn advance(&mut self, mut streams: Vec<StreamId>) {
        while let Some(id) = streams.pop() {
            self.advance_one(id, &mut streams);
        }
    }

    fn advance_one(&mut self, id: StreamId, released: &mut Vec<StreamId>) {
        let Some(Track { line, queue, .. }) = self.tracks.get_mut(&id) else { return };
        while let Some(Queued { operation, past, serial, task, .. }) = queue.front() {
            line.clock.join(past);
            line.trail.task = task.or(line.trail.task);
            match operation {
                Operation::Touch(touch) => line.touch(touch, *serial, &mut self.memory),
                Operation::Reach(point) | Operation::End(point) => {
                    released.append(&mut point.lock().reach(&line.clock))
                }
                Operation::Wait(point) | Operation::LateWait(point) => match &mut *point.lock() {
                    Point { clock: Some(clock), moved, .. } => {
                        line.clock.join(clock);
                        line.trail.note_wait(moved.as_ref());
                    }
                    Point { waiting, .. } => {
                        waiting.extend((waiting.last() != Some(&id)).then_some(id));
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
