//! The end of a check: what is still worth waiting for, and taking in the rest.

use device_sync_core::StreamId;

use super::{Finding, Operation, Order, Runs, Task};

impl Order {
    /// Whether work of ours that no gate holds is yet to run.
    pub(in crate::race) fn is_busy(&self) -> bool {
        let is_due = |task: &Task| match task.runs {
            Runs::InOrder { stream, .. } | Runs::InLane(stream) => {
                !self.is_held(stream, task.serial)
            }
            Runs::Alone(_) => true,
            Runs::Standby => false,
        };
        self.tasks.values().any(|task| task.is_ours && is_due(task))
    }

    /// Whether what the stream was given up to `serial` waits, in the end, for a shut gate.
    fn is_held(&self, mut stream: StreamId, serial: u64) -> bool {
        for _ in 0..self.tracks.len() {
            let front = self.tracks.get(&stream).and_then(|track| track.queue.front());
            let Some(Operation::Wait(point)) =
                front.filter(|it| it.serial <= serial).map(|it| &it.operation)
            else {
                return false;
            };
            match point.lock().stream {
                Some(source) => stream = source,
                None => return true,
            }
        }
        true
    }

    /// Takes in what is still queued, as if every gate opened by itself and no task did anything.
    pub(in crate::race) fn flush(&mut self) {
        let mut unrun: Vec<_> = self.tasks.drain().map(|(_, task)| task).collect();
        unrun.retain(|task| task.is_ours && !matches!(task.runs, Runs::Standby));
        unrun.sort_by_key(|task| task.serial);
        unrun.iter().for_each(|task| self.memory.add(Finding::NeverRan { site: task.site }));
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
