//! The part of device-sync that all backends share. Applications depend on `device-sync`, which
//! re-exports this crate and adds the backends; backend authors start at [`backend`].
//!
//! # Design
//!
//! - Calls go one way: user, core, backend, driver. A backend translates about a dozen calls.
//!   Versions, validation, pooling, guards, waiting and failure are decided here, once.
//! - A driver call costs over 100 ns, and microseconds under contention, so core avoids it. Every
//!   record takes a position on its stream, and one version seen finished answers for all before it.
//! - No lock of ours is held across a driver call, except while a backend first starts.
//! - Backends and devices are never freed, which makes [`DeviceType`] and [`Device`] plain
//!   pointers that dispatch without a lock.
//!
//! Core cannot see native work. A kernel launched on a raw handle is ordered like anything else,
//! but it still runs on a stream that host work has failed.

#![deny(clippy::print_stdout, clippy::print_stderr, clippy::unwrap_used, clippy::expect_used)]

pub mod backend;
pub mod observe;
pub mod registry;
#[doc(hidden)]
pub mod sync;

mod backoff;
mod callbacks;
mod completion;
mod device;
mod device_type;
mod dispatch;
mod ended;
mod error;
mod event;
mod event_pool;
mod fence;
mod forever;
mod future;
mod gate;
mod guard;
mod helpers;
mod host;
mod lane;
mod marker;
#[cfg(all(test, device_sync_loom))]
mod models;
mod native;
mod notes;
mod poller;
mod process;
mod release;
mod report;
mod spec;
mod stream;
mod table;
mod thread_pool;
mod timeline;
mod timeout;
mod timer;
mod track;
mod version;

pub use backend::{Backend, Capabilities, DeviceGuardImpl, EventFlags, Priority};
pub use callbacks::defer;
pub use completion::{Completion, CompletionFuture, CompletionStatus};
pub use device::Device;
pub use device_type::DeviceType;
pub use dispatch::{Dispatch, Dyn};
pub use error::{DriverError, Error, Result};
pub use event::Event;
pub use future::MarkerFuture;
pub use gate::Gate;
pub use guard::{DeviceGuard, MultiStreamGuard, StreamGuard};
pub use marker::Marker;
pub use report::{Cause, Link, PendingWork, pending};
pub use spec::DeviceSpec;
pub use stream::{Scoped, Stream, StreamBuilder};
pub use timeline::Status;
pub use timeout::TimeoutFuture;
pub use track::StreamId;
