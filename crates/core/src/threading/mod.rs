//! Threads, locks and pacing. Nothing here knows about devices or streams.
//!
//! # Invariants
//!
//! - A thread exists only while it has work, and exits after a short idle time.
//! - Work that was accepted is never lost because the system refused a thread. It stays queued, and
//!   the timer thread asks for a thread again.
//! - A thread runs wherever the process may, however the thread that started it was pinned.
//! - A forked child touches no lock and no queue of its parent's.
//!
//! # Terms
//!
//! - A *timer lease* keeps the timer thread alive, so that it is there if threads are refused
//!   later.
//! - A *fork epoch* counts the forks between the first process and this one.

mod affinity;
mod backoff;
mod fork;
mod serial_queue;
mod static_ref;
#[doc(hidden)]
pub mod sync;
mod timer;
mod unwind;
mod worker_pool;

use affinity::take_process_affinity;
use backoff::SPIN_BEFORE_PARK;
pub(crate) use backoff::{AWAIT_SPIN, Backoff, POLLER_PAUSE, SHORT_AWAIT, spin_until};
pub(crate) use fork::{ForkEpoch, on_fork};
pub(crate) use serial_queue::{SerialQueue, Task};
pub(crate) use static_ref::{AtomicStaticRef, StaticRef};
pub(crate) use timer::Timer;
pub use timer::TimerLease;
pub(crate) use unwind::catch_panic;
pub use worker_pool::Job;
pub(crate) use worker_pool::{MAX_WORKERS, WorkerPool, shared_workers};
