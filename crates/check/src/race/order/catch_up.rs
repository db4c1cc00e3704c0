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
            let Some(Operation::Wait(point)) = self.front(*stream).map(|it| &it.operation) else {
                return;
            };
            let source = point.lock().stream.filter(|_| visited.insert(Arc::as_ptr(point)));
            let (Some(source), goal) = (source, Goal::Point(Arc::clone(point))) else { return };
            self.overtake(source, &goal, false);
            goals.push((source, goal));
        }
    }

    fn front(&self, stream: StreamId) -> Option<&Queued> {
        self.tracks.get(&stream)?.queue.front()
    }

    /// Moves the tasks that are ahead of `goal` behind it.
    ///
    /// A fault can drop a wait, so a goal that was only waited for is not `certain`. It cannot have
    /// overtaken a task whose thread had gone on to another operation.
    fn overtake(&mut self, stream: StreamId, goal: &Goal, certain: bool) {
        let Some(queue) = self.tracks.get_mut(&stream).map(|it| &mut it.queue) else { return };
        let mut busy_threads = HashSet::default();
        for at in 0..queue.len() {
            let queued = &queue[at];
            if !certain && busy_threads.contains(&queued.thread) {
                return;
            }
            if goal.is(queued) {
                let (tasks, rest): (Vec<_>, Vec<_>) =
                    queue.drain(..=at).partition(|it| is_task(it) && !goal.is(it));
                rest.into_iter().chain(tasks).rev().for_each(|it| queue.push_front(it));
                return self.advance(vec![stream]);
            }
            busy_threads.extend(is_task(queued).then_some(queued.thread));
        }
    }
}
