//! Stands for the runtime that you are binding: queues that run jobs in order, and one-shot fences.

use std::sync::{Arc, OnceLock, mpsc};
use std::thread;

use parking_lot::Mutex;

/// Something that happens once.
#[derive(Clone, Debug, Default)]
pub struct Fence(Arc<OnceLock<()>>);

impl Fence {
    pub(crate) fn signal(&self) {
        self.0.get_or_init(|| ());
    }

    pub(crate) fn is_signalled(&self) -> bool {
        self.0.get().is_some()
    }

    pub(crate) fn wait(&self) {
        self.0.wait();
    }
}

type Job = (Box<dyn FnOnce() + Send>, Fence);

/// A thread that runs jobs in order, and the fence of the last.
#[derive(Debug)]
pub struct Queue(Mutex<(mpsc::Sender<Job>, Fence)>);

impl Queue {
    pub(crate) fn new() -> std::io::Result<Self> {
        let ((sender, jobs), idle) = (mpsc::channel::<Job>(), Fence::default());
        thread::Builder::new().spawn(move || {
            for (job, done) in jobs {
                job();
                done.signal();
            }
        })?;
        idle.signal();
        Ok(Self(Mutex::new((sender, idle))))
    }

    pub(crate) fn push(&self, job: impl FnOnce() + Send + 'static) {
        let (sender, last) = &mut *self.0.lock();
        *last = Fence::default();
        // The thread lives as long as the sender.
        let _ = sender.send((Box::new(job), last.clone()));
    }

    /// The fence of all that is now queued.
    pub(crate) fn end(&self) -> Fence {
        self.0.lock().1.clone()
    }

    pub(crate) fn wait_for(&self, fence: Fence) {
        self.push(move || fence.wait());
    }
}
