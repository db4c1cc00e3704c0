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
//! Host work runs one piece at a time, on another thread, while the program waits inside a call to
//! the library. So for a program with one host thread, the seed fixes the whole order.
//!
//! Further threads, and callbacks such as `on_complete`, run when the system lets them. Every
//! schedule is then still legal, but a seed may not replay. The same goes where the simulator has to
//! act by the clock: see [`Sim::patience`]. Timed events give real times.

#![deny(clippy::print_stdout, clippy::print_stderr, clippy::unwrap_used, clippy::expect_used)]

mod backend;
mod engine;
mod options;
mod probe;
mod run;
mod schedule;
mod world;

pub use backend::{SimBackend, SimEvent, SimStream, queue_fault};
pub use options::Sim;
pub use run::{Failure, Outcome};
