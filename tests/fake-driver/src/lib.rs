//! A fake GPU driver. It shows what one GPU cannot: several devices, which of them get
//! initialised, missing symbols, failing calls, and how many calls an operation makes.
//!
//! It acts out what the real driver was measured to do: calls that need a context fail without one,
//! all host functions share one thread and may not call it, a fault is for good, and a destroyed
//! stream's address is used again. `hip` puts AMD's interface and habits over the same engine.
//! It is evidence about our code, never about a real driver.

#![cfg(target_os = "linux")]
#![allow(non_snake_case, reason = "the driver's names")]

mod capture;
mod control;
mod devices;
mod engine;
mod events;
mod graphs;
mod green;
mod hip;
mod ipc;
mod kernels;
mod memory;
mod streams;
