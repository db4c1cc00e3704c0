//! The failure sweep. Linux only.
//!
//! Each program in `programs` is run again and again, in a process of its own, with its first,
//! second and every later backend call or thread start failing in each [`Way`]. After each run,
//! nothing may have been freed or destroyed under pending work, all that was accepted must have
//! ended exactly once with no further call, and the library must work again. No copy, fill or
//! kernel may have overtaken one that it conflicts with, and contents that came with no error must
//! be right. No call may have ruined a capture, and no native graph may lack an edge.
//!
//! To add a program, write a function in a file of `programs` and name it in that file's list.

#![cfg(target_os = "linux")]

mod failure;
mod kernels;
mod ledger;
mod memory;
pub mod model;
mod programs;
mod runner;
mod world;

pub use failure::{Way, arm, heal, spawn};
pub use ledger::{Buffer, Latch, eventually};
pub use runner::main;
