//! Jobs that run on a pool one after another.

use std::collections::VecDeque;
use std::sync::Arc;

use super::{ForkEpoch, Job, WorkerPool, catch_panic};
use crate::threading::sync::Mutex;

pub(crate) type Task = Box<dyn FnOnce() + Send>;

/// Runs its tasks in the order pushed, holding a thread only while it has any.
#[derive(Default)]
pub(crate) struct SerialQueue(Mutex<State>);

#[derive(Default)]
struct State {
    tasks: VecDeque<Task>,
    /// The queue is waiting in the pool, or is running on one of its threads.
    scheduled: bool,
}

impl SerialQueue {
    pub(crate) fn push(self: &Arc<Self>, pool: &WorkerPool, task: Task) {
        let mut state = self.0.lock();
        state.tasks.push_back(task);
        if !std::mem::replace(&mut state.scheduled, true) {
            drop(state);
            pool.queue(Arc::clone(self) as _);
        }
    }
}

impl Job for SerialQueue {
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
                let _ = catch_panic(task);
                if !epoch.is_current() {
                    // The task has forked, and this is the child. The other tasks are the parent's.
                    return std::mem::forget((batch, self));
                }
            }
        }
    }
}

#[cfg(all(test, not(device_sync_loom)))]
mod tests {
    use std::panic::resume_unwind;
    use std::sync::mpsc;
    use std::time::Duration;

    use super::*;

    #[test]
    fn tasks_run_in_order_past_a_panic_while_another_queue_is_blocked() {
        let (pool, [blocked, queue]) =
            (WorkerPool::new("test", 4), <[Arc<SerialQueue>; 2]>::default());
        let ((_unblock, wait), (sender, ran)) = (mpsc::channel::<()>(), mpsc::channel());
        blocked.push(&pool, Box::new(move || _ = wait.recv()));
        for number in 0..100 {
            let sender = sender.clone();
            queue.push(&pool, Box::new(|| resume_unwind(Box::new(()))));
            queue.push(&pool, Box::new(move || sender.send(number).unwrap()));
        }
        (0..100)
            .for_each(|number| assert_eq!(ran.recv_timeout(Duration::from_secs(60)), Ok(number)));
    }
}
