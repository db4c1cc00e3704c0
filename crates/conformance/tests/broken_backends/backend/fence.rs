//! Things that happen once, and work that runs when several of them have.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use device_sync_core::backend::ThreadPool;
use parking_lot::{Condvar, Mutex};

static THREADS: LazyLock<ThreadPool> = LazyLock::new(|| ThreadPool::new("broken", 512));

type Callback = Box<dyn FnOnce() + Send>;

/// Something that happens once.
#[derive(Clone, Default)]
pub(super) struct Fence(Arc<(Mutex<State>, Condvar)>);

#[derive(Default)]
struct State {
    is_signalled: bool,
    callbacks: Vec<Callback>,
}

impl Fence {
    pub(super) fn signalled() -> Self {
        let fence = Self::default();
        fence.signal();
        fence
    }

    /// Runs `work` on some thread once all of `after` are signalled, and gives the fence of its end.
    pub(super) fn of_work(after: Vec<Self>, work: impl FnOnce() + Send + 'static) -> Self {
        let end = Self::default();
        let result = end.clone();
        let shared = Arc::new((AtomicUsize::new(after.len() + 1), Mutex::new(Some((work, end)))));
        for fence in after.iter().chain([&Self::signalled()]) {
            let shared = Arc::clone(&shared);
            fence.then(move || {
                if shared.0.fetch_sub(1, Ordering::AcqRel) == 1 {
                    let (work, end) = shared.1.lock().take().expect("the count ends once");
                    THREADS.spawn(move || {
                        work();
                        end.signal();
                    });
                }
            });
        }
        result
    }

    /// The fence that is signalled when all of these are.
    pub(super) fn of_all(mut fences: Vec<Self>) -> Self {
        fences.retain(|fence| !fence.is_signalled());
        match fences.len() {
            0 => Self::signalled(),
            1 => fences.remove(0),
            _ => Self::of_work(fences, || ()),
        }
    }

    pub(super) fn signal(&self) {
        let mut state = self.0.0.lock();
        state.is_signalled = true;
        let callbacks = std::mem::take(&mut state.callbacks);
        drop(state);
        self.0.1.notify_all();
        callbacks.into_iter().for_each(|callback| callback());
    }

    /// Signals `other` when this is signalled.
    pub(super) fn signals(&self, other: &Self) {
        let other = other.clone();
        self.then(move || other.signal());
    }

    pub(super) fn then(&self, callback: impl FnOnce() + Send + 'static) {
        let mut state = self.0.0.lock();
        if !state.is_signalled {
            return state.callbacks.push(Box::new(callback));
        }
        drop(state);
        callback();
    }

    pub(super) fn is_signalled(&self) -> bool {
        self.0.0.lock().is_signalled
    }

    pub(super) fn wait(&self, deadline: Option<Instant>) {
        let (mut state, is_pending) = (self.0.0.lock(), |it: &mut State| !it.is_signalled);
        match deadline {
            Some(deadline) => _ = self.0.1.wait_while_until(&mut state, is_pending, deadline),
            None => self.0.1.wait_while(&mut state, is_pending),
        }
    }
}
