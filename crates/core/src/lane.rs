//! Jobs that run on a pool one after another.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::host;
use crate::process::ForkEpoch;
use crate::sync::Mutex;
use crate::thread_pool::{Job, ThreadPool};

pub(crate) type Task = Box<dyn FnOnce() + Send>;

/// Runs its tasks in the order pushed, holding a thread only while it has any.
#[derive(Default)]
pub(crate) struct Lane(Mutex<State>);

#[derive(Default)]
struct State {
    tasks: VecDeque<Task>,
    /// The lane is in the pool's queue or on one of its threads.
    scheduled: bool,
}

/// Runs `task` in no order with any other.
pub(crate) fn run_alone(pool: &ThreadPool, task: Task) {
    Arc::<Lane>::default().push(pool, task);
}

impl Lane {
    pub(crate) fn push(self: &Arc<Self>, pool: &ThreadPool, task: Task) {
        let mut state = self.0.lock();
        state.tasks.push_back(task);
        if !std::mem::replace(&mut state.scheduled, true) {
            drop(state);
            pool.keep(Arc::clone(self) as _);
        }
    }
}

impl Job for Lane {
    fn run(self: Arc<Self>) {
        let epoch = ForkEpoch::current();
        loop {
            let mut state = self.0.lock();
            let mut batch = std::mem::take(&mut state.tasks);
            if batch.is_empty() {
                state.scheduled = false;
                return;
            }
            drop(state);
            while let Some(task) = batch.pop_front() {
                // The panic hook has reported it, and there is nobody else to tell.
                let _ = host::contain(task);
                if !epoch.is_current() {
                    // The task has forked, and this is the child. The other tasks are the parent's.
                    return std::mem::forget((batch, self));
                }
            }
        }
    }
}
