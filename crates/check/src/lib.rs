//! Two tools that watch a program on any backend, real GPUs included.
//!
//! - [`Checker`] finds accesses to a buffer that no wait orders, in one run and whatever the timing.
//! - [`Trace`] writes a timeline of streams, spans and waits that Perfetto opens.

#![forbid(unsafe_code)]
#![deny(clippy::print_stdout, clippy::print_stderr, clippy::unwrap_used, clippy::expect_used)]

mod hash;
mod race;
mod trace;

pub use race::{
    Access, AccessKind, Actor, Buffer, Checker, Finding, Handoff, NeedlessWait, NeedlessWaits,
    Place, Report, Rerecord,
};
pub use trace::{Span, Trace};
