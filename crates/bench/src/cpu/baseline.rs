//! The usual way to build streams on the host: a thread for each behind a crossbeam channel, and
//! events of a mutex and a condition variable.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::{self, JoinHandle};

use crossbeam_channel::{Sender, unbounded};

enum Command {
    Task(Box<dyn FnOnce() + Send>),
    Signal(Event),
    Wait(Event),
}

#[derive(Clone, Default)]
pub(super) struct Event(Arc<(Mutex<bool>, Condvar)>);

impl Event {
    fn signal(&self) {
        *self.0.0.lock().unwrap_or_else(PoisonError::into_inner) = true;
        self.0.1.notify_all();
    }

    pub(super) fn wait(&self) -> bool {
        self.0.0.lock().is_ok_and(|done| self.0.1.wait_while(done, |done| !*done).is_ok())
    }
}

/// Both are `None` only while it is being dropped.
pub(super) struct Stream(Option<Sender<Command>>, Option<JoinHandle<()>>);

impl Stream {
    pub(super) fn new() -> Self {
        let (sender, commands) = unbounded();
        let run = |command| match command {
            Command::Task(task) => task(),
            Command::Signal(event) => event.signal(),
            Command::Wait(event) => drop(event.wait()),
        };
        Self(Some(sender), Some(thread::spawn(move || commands.into_iter().for_each(run))))
    }

    fn send(&self, command: Command) -> bool {
        self.0.as_ref().is_some_and(|sender| sender.send(command).is_ok())
    }

    pub(super) fn enqueue(&self, task: impl FnOnce() + Send + 'static) -> bool {
        self.send(Command::Task(Box::new(task)))
    }

    pub(super) fn record(&self) -> Event {
        let event = Event::default();
        self.send(Command::Signal(event.clone()));
        event
    }

    pub(super) fn wait_stream(&self, other: &Self) -> bool {
        self.send(Command::Wait(other.record()))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.0 = None;
        self.1.take().map(JoinHandle::join);
    }
}
