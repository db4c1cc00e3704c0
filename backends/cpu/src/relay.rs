//! Queues that one thread resumes because another queue, or a gate, has got to a point.

use std::cell::{Cell, RefCell};
use std::ptr;
use std::sync::Arc;
use std::task::Wake;

use device_sync_core::backend::{Job, ThreadPool};

use crate::queue::{Driver, Queue};

/// How many queues a worker runs in a row before it gives the pool's other jobs a turn.
const LEGS: u32 = 256;

thread_local! {
    /// Queues that this thread is to resume, while it is already resuming one.
    static RESUMING: RefCell<Option<Vec<Arc<Queue>>>> = const { RefCell::new(None) };
    /// The pool of which this thread is a worker, while it is between two pieces of host work.
    static BETWEEN: Cell<*const ThreadPool> = const { Cell::new(ptr::null()) };
    /// A queue with host work, which this worker runs itself if its own has none.
    static KEPT: Cell<Option<Arc<Queue>>> = const { Cell::new(None) };
}

/// Marks this thread as a worker that has just ended a piece of host work.
pub(crate) fn open(pool: *const ThreadPool) {
    BETWEEN.set(pool);
}

/// Keeps `queue` for this thread, if it is a worker between two pieces that has kept no other. A
/// hop from stream to stream then wakes no thread.
pub(crate) fn keep(queue: &Arc<Queue>) -> bool {
    let free = BETWEEN.get() == Arc::as_ptr(queue.pool()) && !is_kept();
    if free {
        KEPT.set(Some(Arc::clone(queue)));
    }
    free
}

pub(crate) fn is_kept() -> bool {
    let look = |slot: &Cell<Option<Arc<Queue>>>| {
        let kept = slot.take();
        (kept.is_some(), slot.set(kept)).0
    };
    KEPT.try_with(look).unwrap_or(false)
}

/// Called before host work, which may block: the kept queue must not wait for it.
#[inline]
pub(crate) fn pass_on() {
    BETWEEN.set(ptr::null());
    if let Ok(Some(queue)) = KEPT.try_with(Cell::take) {
        // This cannot fail, since the pool has this thread.
        queue.schedule();
    }
}

impl Job for Queue {
    fn run(self: Arc<Self>) {
        let mut queue = self;
        for _ in 0..LEGS {
            queue.drive(Driver::Worker);
            match KEPT.take() {
                Some(next) => queue = next,
                None => return pass_on(),
            }
        }
        pass_on();
        queue.schedule();
    }
}

/// Resumes the queue. That can resume others, so a list takes the place of recursion: a chain of
/// waiting streams may be longer than the stack is deep.
impl Wake for Queue {
    fn wake(self: Arc<Self>) {
        let nested = RESUMING.try_with(|list| match &mut *list.borrow_mut() {
            Some(list) => {
                list.push(Arc::clone(&self));
                true
            }
            none => {
                *none = Some(Vec::new());
                false
            }
        });
        match nested {
            Ok(true) => {}
            Ok(false) => {
                self.drive(Driver::Passer);
                while let Some(next) = RESUMING.with_borrow_mut(|list| list.as_mut()?.pop()) {
                    next.drive(Driver::Passer);
                }
                RESUMING.set(None);
            }
            // The thread is exiting, so a worker keeps the list.
            Err(_) => {
                if !self.schedule() {
                    self.drive(Driver::Passer);
                }
            }
        }
    }
}
