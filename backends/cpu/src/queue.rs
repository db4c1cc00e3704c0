//! A stream's commands, and running them.
//!
//! A queue with commands has exactly one *driver*: the thread that pushed to it when it was idle,
//! a place in the pool, or a subscription to the point that it waits for. Each hands on to the next.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Wake, Waker};

use device_sync_core::backend::{Job, ThreadPool};
use parking_lot::Mutex;

use crate::Cpu;
use crate::command::{Command, Execute, Needs};
use crate::counter::{Counter, Point};

/// How many commands a worker runs before it checks whether other streams lack a thread.
const TURN: u32 = 64;

/// An idle queue keeps room for this many commands.
const KEPT_CAPACITY: usize = 64;

pub(crate) struct Queue {
    state: Mutex<State>,
    /// Commands ever pushed. Written under the lock.
    pushed: AtomicU64,
    /// Commands that have returned.
    done: Arc<Counter>,
    threads: Arc<ThreadPool>,
    urgent: bool,
}

#[derive(Default)]
struct State {
    commands: VecDeque<Command>,
    driven: bool,
}

/// The duty to drive a queue, which falls to whoever pushed to it when it was idle. It is carried
/// out on drop, so that the pusher can first let go of its own locks.
#[must_use]
pub(crate) struct Duty<'a>(Option<&'a Arc<Queue>>);

impl Drop for Duty<'_> {
    fn drop(&mut self) {
        if let Some(queue) = self.0 {
            Arc::clone(queue).drive(false);
        }
    }
}

impl Queue {
    pub(crate) fn new(threads: &Arc<ThreadPool>, urgent: bool) -> Arc<Self> {
        Arc::new(Self {
            state: Mutex::default(),
            pushed: AtomicU64::new(0),
            done: Counter::new(),
            threads: Arc::clone(threads),
            urgent,
        })
    }

    fn pushed(&self) -> u64 {
        // Relaxed: a push that happened before this call is seen, and no other need be.
        self.pushed.load(Ordering::Relaxed)
    }

    /// The point at which all that is now queued has returned; `None` if it already has.
    pub(crate) fn tail(&self) -> Option<Point> {
        let pushed = self.pushed();
        (self.done.get() < pushed).then(|| Point::new(&self.done, pushed))
    }

    /// Blocks while the queue is full.
    pub(crate) fn wait_for_room(&self) {
        loop {
            let needed = (self.pushed() + 1).saturating_sub(Cpu::QUEUE_DEPTH as u64);
            if needed == 0 || self.done.get() >= needed {
                return;
            }
            Point::new(&self.done, needed).wait(None);
        }
    }

    pub(crate) fn push(self: &Arc<Self>, commands: impl IntoIterator<Item = Command>) -> Duty<'_> {
        let mut state = self.state.lock();
        let before = state.commands.len();
        state.commands.extend(commands);
        let added = (state.commands.len() - before) as u64;
        self.pushed.store(self.pushed() + added, Ordering::Relaxed);
        Duty((added > 0 && !mem::replace(&mut state.driven, true)).then_some(self))
    }

    /// Runs commands until the queue is empty or another driver has taken over.
    fn drive(self: Arc<Self>, mut on_worker: bool) {
        let mut turn = 0;
        loop {
            let mut state = self.state.lock();
            let Some(needs) = state.commands.front().map(Execute::needs) else {
                state.commands.shrink_to(KEPT_CAPACITY);
                state.driven = false;
                return;
            };
            match needs {
                Needs::Point(point) => {
                    drop(state);
                    if point.subscribe(&Waker::from(Arc::clone(&self))).is_some() {
                        return;
                    }
                }
                Needs::Worker if !on_worker => {
                    drop(state);
                    let schedule = if self.urgent { ThreadPool::run_next } else { ThreadPool::run };
                    // With no thread to be had, running the work here is better than losing it.
                    on_worker = schedule(&self.threads, Arc::clone(&self) as _).is_err();
                    if !on_worker {
                        return;
                    }
                }
                Needs::Worker if turn >= TURN => {
                    drop(state);
                    turn = 0;
                    if self.threads.is_saturated() && self.threads.run(self.clone()).is_ok() {
                        return;
                    }
                }
                Needs::Worker | Needs::Nothing => {
                    let command = state.commands.pop_front();
                    drop(state);
                    command.into_iter().for_each(Execute::execute);
                    self.done.advance();
                    turn = turn.saturating_add(1);
                }
            }
        }
    }
}

impl Job for Queue {
    fn run(self: Arc<Self>) {
        self.drive(true);
    }
}

thread_local! {
    /// Queues that this thread is to resume, while it is already resuming one.
    static RESUMING: RefCell<Option<Vec<Arc<Queue>>>> = const { RefCell::new(None) };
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
                self.drive(false);
                while let Some(next) = RESUMING.with_borrow_mut(|list| list.as_mut()?.pop()) {
                    next.drive(false);
                }
                RESUMING.set(None);
            }
            // The thread is exiting, so a worker keeps the list.
            Err(_) => {
                if self.threads.run(self.clone()).is_err() {
                    self.drive(false);
                }
            }
        }
    }
}
