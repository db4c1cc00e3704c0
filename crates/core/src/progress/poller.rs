//! The thread that runs a backend's watches when their versions end.
//!
//! Each backend has one poller, which has a thread only while some stream is scheduled with it. A
//! stream on a backend with `NOTIFY` leaves the poller between notifications. Any other stream
//! stays, and is polled at the pace of a [`Backoff`]. A simulator takes the poller's place for as
//! long as the notifications suffice.

use std::cell::Cell;
use std::mem;
use std::sync::Arc;

use super::StreamState;
use crate::device::JobGuard;
use crate::threading::sync::{Mutex, thread, thread_local};
use crate::threading::{Backoff, ForkEpoch, Job, POLLER_PAUSE, WorkerPool, spin_until};

thread_local! {
    static IS_POLLER: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread is a poller, where nothing may run that could wait for a callback or a
/// future.
pub(super) fn on_poller_thread() -> bool {
    IS_POLLER.with(Cell::get)
}

pub(crate) struct Poller {
    /// A pool of one thread that is not shared with callbacks, so that blocked ones cannot starve
    /// it.
    pool: WorkerPool,
    inbox: Mutex<Inbox>,
}

#[derive(Default)]
struct Inbox {
    /// Streams that were scheduled since the poller's last round.
    streams: Vec<Arc<StreamState>>,
    /// Set while the poller is queued in its pool or running.
    running: Option<JobGuard>,
    /// The poller's thread, while it sleeps between two rounds.
    sleeper: Option<thread::Thread>,
}

impl Poller {
    /// Has the stream's poller call `poll_watches` on it until that says to stop.
    pub(super) fn schedule(stream: Arc<StreamState>) {
        let ty = stream.device.device_type();
        let Some(simulator) = ty.simulator() else { return Self::schedule_on_thread(stream) };
        let guard = ty.background().job_guard();
        let poll = move || {
            let (_guard, mut progress) = (guard, false);
            match stream.poll_watches(ForkEpoch::current(), &mut progress) {
                true if progress => Self::schedule(stream),
                true => Self::schedule_on_thread(stream),
                false => {}
            }
        };
        simulator.submit(None, Box::new(poll));
    }

    fn schedule_on_thread(stream: Arc<StreamState>) {
        let ty = stream.device.device_type();
        let poller = ty.attached().poller.get_or_init(|| {
            // The thread exits when nothing has been watched for a while, so a burst is over by
            // then.
            let pool =
                WorkerPool::new("dsync-poller", 1).on_thread_exit(move || ty.trim_idle_events());
            Arc::new(Self { pool, inbox: Mutex::default() })
        });
        let mut inbox = poller.inbox.lock();
        if inbox.running.is_none() {
            inbox.running = Some(ty.background().job_guard());
            poller.pool.queue(Arc::clone(poller) as _);
        }
        inbox.streams.push(stream);
        if let Some(sleeper) = inbox.sleeper.take() {
            sleeper.unpark();
        }
    }
}

impl Job for Poller {
    fn run(self: Arc<Self>) {
        IS_POLLER.with(|is_poller| is_poller.set(true));
        let (mut streams, epoch) = (Vec::new(), ForkEpoch::current());
        let mut backoff = Backoff::spinning();
        loop {
            let mut inbox = self.inbox.lock();
            inbox.sleeper = None;
            if streams.is_empty() && inbox.streams.is_empty() {
                inbox.running = None;
                return;
            }
            let (has_new_streams, mut progress) = (!inbox.streams.is_empty(), false);
            streams.append(&mut inbox.streams);
            drop(inbox);

            streams
                .retain(|stream| !epoch.is_current() || stream.poll_watches(epoch, &mut progress));
            if !epoch.is_current() {
                // A waker has forked, and this is the child. The watches are the parent's.
                return mem::forget(streams);
            }

            if progress && !streams.is_empty() {
                spin_until(POLLER_PAUSE, || false);
            }
            if progress || has_new_streams {
                backoff = Backoff::spinning();
            } else if let Some(sleep) = backoff.next_sleep() {
                let mut inbox = self.inbox.lock();
                if inbox.streams.is_empty() && !streams.is_empty() {
                    inbox.sleeper = Some(thread::current());
                    drop(inbox);
                    thread::park_timeout(sleep);
                }
            } else {
                thread::yield_now();
            }
        }
    }
}
