//! The part of device-sync that all backends share. Applications depend on `device-sync`, which
//! re-exports this crate and adds the backends; backend authors start at [`backend`].
//!
//! # Design
//!
//! - Calls go one way: user, core, backend, driver. A backend translates about a dozen calls.
//!   Versions, validation, pooling, guards, waiting and failure are decided here, once.
//! - A driver call costs over 100 ns, and microseconds under contention, so core avoids it. Every
//!   record takes a position on its stream, and one version seen finished answers for all before
//!   it.
//! - No lock of ours is held across a call that queues, queries or waits.
//! - Backends and devices are never freed, which makes [`DeviceType`] and [`Device`] plain
//!   pointers that dispatch without a lock.
//!
//! Core cannot see native work. A kernel launched on a raw handle is ordered like anything else,
//! but it still runs on a stream that host work has failed.

#![deny(clippy::print_stdout, clippy::print_stderr, clippy::unwrap_used, clippy::expect_used)]
#![cfg_attr(test, allow(clippy::unwrap_used, reason = "tests"))]

// The layers, lowest first. Each imports only from those listed before it, which `cargo xtask
// layers` checks. docs/architecture.md is the guide to them.

mod threading;

mod values;

mod device;

pub mod observe;

mod progress;

mod diagnostics;

mod marker;

mod stream;

mod completion;
mod event;
mod guard;

pub mod backend;
#[doc(hidden)]
pub mod extension;
mod shutdown;
mod timeout;

#[cfg(all(test, device_sync_loom))]
mod loom_tests;

pub use completion::{Completion, CompletionFuture};
pub use device::{
    Backend, Cause, Device, DeviceGuardImpl, DeviceSpec, DeviceType, Dispatch, DriverError, Dyn,
    Error, Link, OtherError, OutOfMemory, PendingWork, Result, Status, UnsupportedReason, registry,
};
pub use diagnostics::pending;
pub use event::Event;
pub use guard::{DeviceGuard, MultiStreamGuard, Scoped, StreamGuard};
pub use marker::{Marker, MarkerFuture};
pub use progress::defer;
pub use stream::{Gate, Stream, StreamBuilder};
#[doc(hidden)]
pub use threading::sync;
pub use timeout::TimeoutFuture;
pub use values::{
    Capabilities, CompletionStatus, DeviceUuid, EventFlags, MemoryInfo, Priority, StreamId,
};
