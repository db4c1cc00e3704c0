//! loom models of the marker, poller and completion protocols. `cargo xtask loom` runs them.

mod completion;
mod host_work;
mod marker;
mod mock_backend;
mod poller;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake};

use crate::threading::sync::{Condvar, Mutex};

/// Explores every schedule with up to this many preemptions.
fn model(preemptions: usize, body: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    (builder.preemption_bound, builder.max_branches) = (Some(preemptions), 20_000);
    builder.check(body);
}

/// Values from other threads. Waiting for one that never comes is a deadlock, which loom reports.
struct Inbox<T>(Mutex<Vec<T>>, Condvar);

impl<T: Send + 'static> Inbox<T> {
    fn new() -> Arc<Self> {
        Arc::new(Self(Mutex::new(Vec::new()), Condvar::default()))
    }

    fn sender(self: &Arc<Self>) -> impl FnOnce(T) + Send + use<T> {
        let inbox = Arc::clone(self);
        move |value| {
            inbox.0.lock().push(value);
            inbox.1.notify_all();
        }
    }

    fn take(&self, count: usize) -> Vec<T> {
        let mut values = self.0.lock();
        while values.len() < count {
            self.1.wait(&mut values);
        }
        std::mem::take(&mut values)
    }
}

impl Wake for Inbox<()> {
    fn wake(self: Arc<Self>) {
        self.sender()(());
    }
}

fn poll<F: Future + Unpin>(future: &mut F, wakes: &Arc<Inbox<()>>) -> Poll<F::Output> {
    Pin::new(future).poll(&mut Context::from_waker(&Arc::clone(wakes).into()))
}

/// Polls again only when woken, so that a lost wake-up is a deadlock.
fn block_on<F: Future + Unpin>(mut future: F) -> F::Output {
    let wakes = Inbox::new();
    loop {
        match poll(&mut future, &wakes) {
            Poll::Ready(output) => return output,
            Poll::Pending => drop(wakes.take(1)),
        }
    }
}
