//! How far each stream has got, where it has failed, and who is waiting to hear of that.
//!
//! # The model
//!
//! Every record takes the next *position* on its stream before the driver is called. A wait or a
//! gate takes one after the driver has accepted it. When the driver says that a record has been
//! reached, all earlier positions have been too. So most queries are answered by comparing two
//! numbers, with no lock and no driver call.
//!
//! ```text
//! Version ──> Timeline ──> StreamState ──> Watches ──> Version
//! ```
//!
//! That cycle of ownership is intended. A watch keeps its version and stream alive until the work
//! has ended, and then the poller removes it.
//!
//! # Invariants
//!
//! - Once anyone has been told how a version ended, the answer never changes.
//! - A panic in host work reaches every stream that explicitly waits for it within its backend
//!   before the host function returns.
//! - Users' wakers, callbacks and values are never run or dropped under one of our locks.
//!
//! # Terms
//!
//! - A [`StreamState`] is the part of a stream that outlives its handles: its id and its positions.
//! - A [`Timeline`] is a stream's progress and failure since the last `clear_error`.
//! - A [`Point`] is a position together with the number of pieces of host work queued before it.
//! - A [`Version`] is a native event together with the point of its newest record.
//! - Work has *ended* when it will not run any more, and has *finished* if it also went well.
//! - A *watch* is an action that the poller runs when a version has ended.

mod callback_queue;
mod defer;
mod dependents;
mod failure;
mod fault;
mod host_work;
mod poller;
mod probe;
mod replay;
mod stream_state;
mod stream_table;
mod timeline;
mod version;
mod wait_log;
mod watch;

use callback_queue::CallbackQueue;
pub(crate) use callback_queue::callback_backend;
pub use defer::defer;
use dependents::{Dependent, Dependents};
use failure::{Failure, Resolved, Unresolved, propagate};
use host_work::HostWorkCounter;
pub(crate) use host_work::TimelineOwner;
pub(crate) use poller::Poller;
use poller::on_poller_thread;
pub(crate) use probe::StreamProbe;
pub use replay::Replay;
pub(crate) use stream_state::{LastRecord, StreamState};
pub(crate) use stream_table::{ActiveBlocking, StreamTable};
pub use timeline::Point;
pub(crate) use timeline::Timeline;
use timeline::{KEPT_CAPACITY, TimelineState};
pub(crate) use version::{Record, Version};
pub(crate) use wait_log::LoggedWait;
use wait_log::WaitLog;
use watch::Watches;
pub(crate) use watch::{WatchAction, WatchKey};

#[cfg(all(test, not(device_sync_loom)))]
mod tests;
