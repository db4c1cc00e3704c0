//! The end of a check: what is still worth waiting for, and taking in the rest.

use device_sync_core::StreamId;
use device_sync_core::observe::TaskId;

use super::{Finding, Operation, Order, Runs, Task};
use crate::hash::HashMap;

/// Whether the check has had anything to look at.
#[derive(Default)]
pub(in crate::race) struct Activity {
    pub(in crate::race) has_access: bool,
    /// A buffer was made or host work was queued, so accesses were to be expected.
    pub(in crate::race) has_work: bool,
    pub(super) has_waited: bool,
}

impl Order {
    /// The work of ours that is yet to run and that no gate holds, oldest last.
    pub(in crate::race) fn due_tasks(&self) -> Vec<TaskId> {
        let mut held = HashMap::default();
        let is_due = |(_, task): &(_, &Task)| task.is_ours && self.is_task_due(task, &mut held);
        let mut due = Vec::from_iter(self.tasks.iter().filter(is_due));
        due.sort_unstable_by_key(|(_, task)| std::cmp::Reverse(task.serial));
        due.into_iter().map(|(id, _)| *id).collect()
    }

    /// Whether a task that was due still is. Earlier work may since have run up to a shut gate.
    pub(in crate::race) fn is_due(&self, task: TaskId) -> bool {
        self.tasks.get(&task).is_some_and(|task| self.is_task_due(task, &mut HashMap::default()))
    }

    fn is_task_due(&self, task: &Task, held: &mut HashMap<StreamId, bool>) -> bool {
        match task.runs {
            Runs::InOrder { stream, .. } | Runs::InLane(stream) => {
                let front = self.tracks.get(&stream).and_then(|track| track.queue.front());
                front.is_none_or(|it| it.serial > task.serial) || !self.is_held(stream, held)
            }
            Runs::Alone(_) => true,
            Runs::Standby => false,
        }
    }

    /// Whether the stream waits, in the end, for a shut gate. `known` has earlier answers.
    fn is_held(&self, mut stream: StreamId, known: &mut HashMap<StreamId, bool>) -> bool {
        let mut chain = Vec::new();
        let is_held = loop {
            if let Some(&answer) = known.get(&stream) {
                break answer;
            }
            // A cycle of waits never ends either.
            known.insert(stream, true);
            chain.push(stream);
            let front = self.tracks.get(&stream).and_then(|track| track.queue.front());
            let Some(Operation::Wait(point) | Operation::LateWait(point)) =
                front.map(|it| &it.operation)
            else {
                break false;
            };
            let Some(source) = point.lock().stream else { break true };
            stream = source;
        };
        known.extend(chain.into_iter().map(|stream| (stream, is_held)));
        is_held
    }

    /// Takes in what is still queued, as if every gate opened by itself and no task did anything.
    pub(in crate::race) fn flush(&mut self) {
        let mut unrun: Vec<_> = self.tasks.drain().map(|(_, task)| task).collect();
        unrun.retain(|task| task.is_ours && !matches!(task.runs, Runs::Standby));
        unrun.sort_by_key(|task| task.serial);
        let findings = &mut self.memory.findings;
        unrun.iter().for_each(|task| findings.add(Finding::NeverRan { site: task.site }));
        let Activity { has_access, has_work, has_waited } = self.activity;
        // A program of nothing but records and waits has had those checked.
        if !has_access && (has_work || !has_waited) && findings.is_empty() {
            findings.add(Finding::NothingDeclared);
        }
        for point in self.points.values() {
            let mut point = point.lock();
            if point.stream.is_none() {
                point.clock.get_or_insert_default();
            }
        }
        let mut streams = Vec::from_iter(self.tracks.keys().copied());
        streams.sort();
        self.advance(streams);
    }
}
