//! Mending a queue's order, when a real stream has got further than its queue here.
//!
//! Host work is reported before the driver has it, so another thread's later operations can overtake
//! it. That shows when one of those is seen to have ended, or begins to run. The overtaken work then
//! moves behind it, on that stream and on each stream that it has waited for.

use std::sync::Arc;

use device_sync_core::StreamId;
use device_sync_core::observe::TaskId;

use super::streams::Queued;
use super::{Operation, Order, SharedPoint};
use crate::hash::HashSet;

/// An operation that the real stream has got to.
pub(super) enum Goal {
    Point(SharedPoint),
    Task(TaskId),
}

impl Goal {
    fn is(&self, queued: &Queued) -> bool {
        match (self, &queued.operation) {
            (Self::Point(goal), Operation::Reach(point) | Operation::End(point)) => {
                Arc::ptr_eq(goal, point)
            }
            (Self::Task(goal), Operation::Task(task)) => goal == task,
            _ => false,
        }
    }
}

fn is_task(queued: &Queued) -> bool {
    matches!(queued.operation, Operation::Task(_))
}

impl Order {
    /// Takes in all that comes before `point`, which is known to have been reached.
    pub(super) fn catch_up_with(&mut self, point: &SharedPoint) {
        let locked = point.lock();
        if let Some(stream) = locked.stream.filter(|_| locked.clock.is_none()) {
            drop(locked);
            self.catch_up(stream, Goal::Point(Arc::clone(point)));
        }
    }

    /// Takes in all that comes before `goal`. It gives up at a shut gate, as after a fault.
    pub(super) fn catch_up(&mut self, stream: StreamId, goal: Goal) {
        if self.front(stream).is_none_or(|front| goal.is(front)) {
            return;
        }
        self.overtake(stream, &goal, true);
        let (mut goals, mut visited) = (vec![(stream, goal)], HashSet::default());
        while let Some((stream, goal)) = goals.last() {
            let is_met = match goal {
                Goal::Point(point) => point.lock().clock.is_some(),
                Goal::Task(_) => self.front(*stream).is_none_or(|front| goal.is(front)),
            };
            if is_met {
                goals.pop();
                continue;
            }
            let source = match self.front(*stream).map(|it| &it.operation) {
                Some(Operation::Wait(point) | Operation::LateWait(point)) => {
                    let source = point.lock().stream.filter(|_| visited.insert(Arc::as_ptr(point)));
                    source.map(|source| (source, Goal::Point(Arc::clone(point))))
                }
                _ => None,
            };
            if let Some((source, goal)) = source {
                self.overtake(source, &goal, false);
                goals.push((source, goal));
            } else if let Some(at) = goals.iter().position(|it| self.cut_late_wait(it.0)) {
                goals.truncate(at + 1);
                visited.clear();
            } else {
                return;
            }
        }
    }

    /// Ends a late wait at the stream's front with what its source has done so far, which is all
    /// that the real wait can have been for. Returns whether there was one.
    fn cut_late_wait(&mut self, stream: StreamId) -> bool {
        let Some(Operation::LateWait(point)) = self.front(stream).map(|it| &it.operation) else {
            return false;
        };
        let source = point.lock().stream.and_then(|source| self.tracks.get(&source));
        let so_far = source.map(|track| track.line.clock.clone()).unwrap_or_default();
        self.tracks.entry(stream).and_modify(|track| {
            track.line.clock.join(&so_far);
            track.queue.pop_front();
        });
        self.advance(vec![stream]);
        true
    }

    fn front(&self, stream: StreamId) -> Option<&Queued> {
        self.tracks.get(&stream)?.queue.front()
    }

    /// Moves what `goal` has overtaken behind it: tasks, operations that came during a record's
    /// call, and whatever their threads did next.
    ///
    /// A goal that was only waited for is not `certain`, since the wait may be late or a fault may
    /// have dropped it. It then overtakes no task whose thread had gone on to another operation.
    fn overtake(&mut self, stream: StreamId, goal: &Goal, certain: bool) {
        let Some(queue) = self.tracks.get_mut(&stream).map(|it| &mut it.queue) else { return };
        let Some(at) = queue.iter().position(|it| goal.is(it)) else { return };
        let &Queued { ref operation, thread, position, .. } = &queue[at];
        let is_record = matches!(operation, Operation::Reach(_));
        let (mut behind, mut is_overtaken) = (HashSet::default(), Vec::new());
        for queued in queue.range(..=at) {
            let (is_later, follows) =
                (is_record && queued.position > position, behind.contains(&queued.thread));
            if follows && !certain && (!is_record || queued.thread == thread) {
                return;
            }
            let stays = is_later || is_task(queued) || (follows && queued.thread != thread);
            behind.extend(stays.then_some(queued.thread));
            is_overtaken.push(stays && !goal.is(queued));
        }
        let (overtaken, rest): (Vec<_>, Vec<_>) =
            queue.drain(..=at).zip(is_overtaken).partition(|it| it.1);
        rest.into_iter().chain(overtaken).rev().for_each(|(it, _)| queue.push_front(it));
        self.advance(vec![stream]);
    }
}
