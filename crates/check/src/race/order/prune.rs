//! Forgetting what can no longer matter, so that memory follows what is live.

use std::collections::BTreeSet;

use super::{Order, Runs};

/// The fewest steps between two prunings. Past that, there are as many as the last one left things.
const LEAST_STEPS: u64 = 256;

impl Order {
    /// Counts a step, and now and then prunes.
    pub(super) fn count(&mut self) {
        self.serial += 1;
        if !self.tasks.is_empty() {
            self.memory.hints.host = self.host.clock.clone();
        }
        if self.serial >= self.prune_at {
            self.prune_at = self.serial + LEAST_STEPS + self.prune() as u64;
        }
    }

    fn prune(&mut self) -> usize {
        self.tracks.retain(|id, track| {
            let is_gone = track.dropped && track.queue.is_empty();
            if is_gone {
                self.devices.entry(track.device).or_default().retire(*id, track);
            }
            !is_gone
        });
        // A marker can be given a callback after its stream has gone.
        let marked = self.points.values().filter_map(|point| point.lock().stream);
        let in_lane =
            |runs: &Runs| if let Runs::InLane(stream) = runs { Some(*stream) } else { None };
        let expected: BTreeSet<_> =
            self.tasks.values().filter_map(|task| in_lane(&task.runs)).chain(marked).collect();
        self.lanes
            .retain(|stream, _| self.tracks.contains_key(stream) || expected.contains(stream));

        // Every access to come is by the host, or after the past of something that is queued.
        let mut floor = self.host.clock.clone();
        let queued = || self.tracks.values().flat_map(|track| &track.queue);
        let touches = queued()
            .filter(|it| matches!(it.operation, super::Operation::Touch(_)))
            .map(|it| &it.past);
        for past in touches.chain(self.tasks.values().map(|task| &task.past)) {
            floor = floor.meet(past);
        }

        let alone = self.tasks.values().filter_map(|task| {
            if let Runs::Alone(line) = &task.runs { Some(&**line) } else { None }
        });
        let lines =
            self.tracks.values().map(|it| &it.line).chain(self.lanes.values().map(|it| &it.line));
        let used = lines.chain(alone).chain([&self.host]).filter_map(|line| line.slot).collect();
        let size = self.memory.prune(&floor, used);
        // A table that was once large takes as long to go through as if it still were.
        let tables = self.points.capacity() + self.tracks.capacity() + self.tasks.capacity();
        size + tables / 2 + queued().count()
    }
}
