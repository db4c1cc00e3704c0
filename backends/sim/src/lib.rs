//! A backend for tests, which runs a program under many legal schedules so that a missing wait
//! shows every time, with no GPU.
//!
//! ```should_panic
//! use std::sync::Arc;
//! use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
//!
//! use device_sync_core::Stream;
//! use device_sync_sim::Sim;
//!
//! Sim::new().run(|ty| {
//!     let (producer, consumer) = (Stream::new(ty.device(0)?)?, Stream::new(ty.device(0)?)?);
//!     let written = Arc::new(AtomicU32::new(0));
//!     let read = written.clone();
//!     producer.enqueue(move || written.store(7, Relaxed))?;
//!     // consumer.wait_stream(&producer)?;
//!     consumer.enqueue(move || assert_eq!(read.load(Relaxed), 7))
//! });
//! ```
//!
//! # What a seed fixes
//!
//! Host work, callbacks and the waking of futures run one at a time, on another thread, while the
//! program waits: inside a call to the library, in an executor or on a channel. So for a program
//! with one host thread, the seed fixes the whole order, and with [`Sim::stalls`] also which timed
//! waits run out.
//!
//! Further threads run when the system lets them, and so does host work or a callback that has
//! blocked. Every schedule is then still legal, but a seed may not replay. The same goes where the
//! simulator has to act by the clock: see [`Sim::patience`]. Timed events give real times.
//!
//! # Shrinking
//!
//! After a failure the closure runs again, a few dozen times as a rule, with ever more of the
//! schedule put back in the order of the program's text. What is left is in [`Failure::decisions`].

#![deny(clippy::print_stdout, clippy::print_stderr, clippy::unwrap_used, clippy::expect_used)]

mod backend;
mod engine;
mod failure;
mod options;
mod outcome;
mod plan;
mod probe;
mod run;
mod schedule;
mod shrink;
mod stalls;
mod world;

pub use backend::{SimBackend, SimEvent, SimStream, queue_fault};
pub use failure::Failure;
pub use options::Sim;
pub use outcome::Outcome;
