//! Scoped changes of a thread's current device and streams.
//!
//! The current device lives in the backend, where raw driver calls see it. The current streams live
//! only here, in each thread's stack of guards.
//!
//! # Invariants
//!
//! - The innermost live guard is in force, whatever order guards are dropped in.
//! - The last guard to go restores exactly what the first one found.
//!
//! # Terms
//!
//! - A *frame* is one guard's entry in the stack. A `StreamGuard` has a device frame and a stream
//!   frame.

mod device;
mod multi_stream;
mod scoped;
mod stack;
mod stream;

pub use device::DeviceGuard;
pub use multi_stream::MultiStreamGuard;
pub use scoped::Scoped;
use stack::{DeviceFrame, StreamFrame};
pub use stream::StreamGuard;
