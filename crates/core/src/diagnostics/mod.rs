//! Explaining what pending work is stuck behind, for timeouts and watchdogs.
//!
//! This layer only reads what `progress` has logged, and asks the driver whether a stream is idle.
//!
//! # Invariants
//!
//! - A report never waits for device work.
//! - A report blames a gate or host work only if it is certain to come before the awaited point.
//!   Where the log cannot tell, the cause is `Unknown`.
//!
//! # Terms
//!
//! - A *target* is a point that something waits for.
//! - A target's *sources* are the points on other streams that its own stream waits for before it.

mod pending;
mod wait_chain;

pub use pending::pending;
pub(crate) use pending::{timed_out, timed_out_at};
use wait_chain::{Target, explain, query_for_report};
