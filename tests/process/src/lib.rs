//! Support for tests that need a process of their own, or the fake driver. Linux only.

#![cfg(target_os = "linux")]

mod child;
mod fake;
mod usage;

pub use child::{in_child, in_own_process, in_own_process_with, leave_test, thread_names, until};
pub use fake::{Fake, HIP_LIBRARY, no_driver};
pub use usage::{Counting, process_seconds, thread_seconds};
