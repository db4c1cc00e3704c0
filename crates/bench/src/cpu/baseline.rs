//! The usual way to build streams on the host: a thread for each behind a crossbeam channel, and
//! events of a mutex and a condition variable. Each wait may spin for a while before it sleeps.

use std::hint;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam_channel::{Sender, unbounded};

/// The name of each route, and how long its waits spin.
pub(super) const ROUTES: [(&str, Duration); 2] =
    [("waits sleep at once", Duration::ZERO), ("waits spin for 50 µs", Duration::from_micros(50))];

/// Spins until `is_ready`, for at most `limit`, and says whether it is.
fn spin(limit: Duration, is_ready: impl Fn() -> bool) -> bool {
    if limit.is_zero() {
        return is_ready();
    }
    let start = Instant::now();
    while !is_ready() {
        if start.elapsed() > limit {
            return false;
        }
        hint::spin_loop();
    }
    true
}

enum Command {
    Task(Box<dyn FnOnce() + Send>),
    Signal(Arc<Event>),
    Wait(Arc<Event>),
}

#[derive(Default)]
pub(super) struct Event {
    is_done: AtomicBool,
    /// A signal makes a system call only if this is set.
    has_sleeper: Mutex<bool>,
    signalled: Condvar,
    spin: Duration,
}

impl Event {
    fn signal(&self) {
        self.is_done.store(true, Ordering::Release);
        if *self.has_sleeper.lock().unwrap_or_else(PoisonError::into_inner) {
            self.signalled.notify_all();
        }
    }

    pub(super) fn wait(&self) -> bool {
        let is_done = || self.is_done.load(Ordering::Acquire);
        spin(self.spin, is_done)
            || self.has_sleeper.lock().is_ok_and(|mut has_sleeper| {
                *has_sleeper = true;
                self.signalled.wait_while(has_sleeper, |_| !is_done()).is_ok()
            })
    }
}

pub(super) struct Stream {
    /// This and the thread are `None` only while the stream is being dropped.
    sender: Option<Sender<Command>>,
    thread: Option<JoinHandle<()>>,
    spin: Duration,
}

impl Stream {
    pub(super) fn new(limit: Duration) -> Self {
        let (sender, commands) = unbounded();
        let next = move || {
            commands.try_recv().ok().or_else(|| {
                spin(limit, || !commands.is_empty());
                commands.recv().ok()
            })
        };
        let thread = thread::spawn(move || {
            while let Some(command) = next() {
                match command {
                    Command::Task(task) => task(),
                    Command::Signal(event) => event.signal(),
                    Command::Wait(event) => drop(event.wait()),
                }
            }
        });
        Self { sender: Some(sender), thread: Some(thread), spin: limit }
    }

    fn send(&self, command: Command) -> bool {
        self.sender.as_ref().is_some_and(|sender| sender.send(command).is_ok())
    }

    pub(super) fn enqueue(&self, task: impl FnOnce() + Send + 'static) -> bool {
        self.send(Command::Task(Box::new(task)))
    }

    pub(super) fn record(&self) -> Arc<Event> {
        let event = Arc::new(Event { spin: self.spin, ..Event::default() });
        self.send(Command::Signal(Arc::clone(&event)));
        event
    }

    pub(super) fn wait_stream(&self, other: &Self) -> bool {
        self.send(Command::Wait(other.record()))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.sender = None;
        self.thread.take().map(JoinHandle::join);
    }
}
