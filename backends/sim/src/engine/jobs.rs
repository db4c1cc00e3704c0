//! The jobs that core has handed over, in the order in which they came.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};

use super::MAX_BLOCKED;

type Task = Box<dyn FnOnce() + Send>;

pub(super) struct Job {
    /// Set for a user's callback. A lane's callbacks run one at a time.
    pub(super) lane: Option<usize>,
    pub(super) task: Task,
}

#[derive(Default)]
pub(super) struct Jobs {
    /// Core's own jobs: polling, waking and cleaning up.
    own: VecDeque<Job>,
    /// The first callback of each lane in which none is running.
    callbacks: VecDeque<Job>,
    /// The other callbacks of each lane that has one queued or running.
    lanes: BTreeMap<usize, VecDeque<Task>>,
    running: usize,
    pub(super) callbacks_ended: u64,
    /// A job has come from a thread that makes no round for it, so the monitor must.
    pub(super) is_unattended: bool,
}

impl Jobs {
    pub(super) fn push(&mut self, lane: Option<usize>, task: Task) {
        match lane.map(|lane| self.lanes.entry(lane)) {
            None => self.own.push_back(Job { lane, task }),
            Some(Entry::Occupied(mut others)) => others.get_mut().push_back(task),
            Some(Entry::Vacant(others)) => {
                others.insert(VecDeque::new());
                self.callbacks.push_back(Job { lane, task });
            }
        }
    }

    pub(super) fn has_next(&self, with_callbacks: bool) -> bool {
        !self.own.is_empty() || (with_callbacks && self.may_start_callback())
    }

    fn may_start_callback(&self) -> bool {
        !self.callbacks.is_empty() && self.running < MAX_BLOCKED
    }

    /// Takes a job, which counts as running until `end`.
    pub(super) fn start_next(&mut self, with_callbacks: bool) -> Option<Job> {
        let takes_callback = self.own.is_empty() && with_callbacks && self.may_start_callback();
        let job = if takes_callback { &mut self.callbacks } else { &mut self.own }.pop_front()?;
        self.running += 1;
        Some(job)
    }

    pub(super) fn end(&mut self, lane: Option<usize>) {
        self.running -= 1;
        if let Some(Entry::Occupied(mut others)) = lane.map(|lane| self.lanes.entry(lane)) {
            self.callbacks_ended += 1;
            match others.get_mut().pop_front() {
                Some(task) => self.callbacks.push_back(Job { lane, task }),
                None => _ = others.remove(),
            }
        }
    }

    pub(super) fn running(&self) -> usize {
        self.running
    }

    pub(super) fn is_idle(&self) -> bool {
        self.running == 0 && self.own.is_empty() && self.lanes.is_empty()
    }
}
