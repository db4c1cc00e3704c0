//! Data that orders itself. You name what each piece of work reads (`&`) and writes (`&mut`), and
//! this crate places every wait, pools the memory and replays the work as a [`Graph`]. Applications
//! use it through `device-sync`.
//!
//! ```
//! # use device_sync_core::*;
//! # use device_sync_data::*;
//! # let device = registry::register("doc", device_sync_cpu::Cpu::new())?.device(0)?;
//! let (upload, compute) = (Stream::new(device)?, Stream::new(device)?);
//! let x = DeviceBuffer::from_slice(&upload, &[1, 2, 3])?;
//! let mut sum = DeviceBuffer::<i32>::new(&compute, 1)?;
//! compute.access((&x, &mut sum)).run(|(x, sum)| sum[0] = x.iter().sum())?;
//! assert_eq!(sum.to_vec(&compute)?, [6]);
//! # Ok::<(), Error>(())
//! ```

#![deny(clippy::print_stdout, clippy::print_stderr, clippy::unwrap_used, clippy::expect_used)]

// The layers, earliest first. Each imports only from those before it.

mod order;

mod pool;

mod device;
mod program;

mod capture;

mod buffer;
mod tracked;

mod access;

mod transfer;

mod graph;
mod stream;

#[cfg(all(test, device_sync_loom))]
mod loom_tests;

pub use access::{Accesses, BufferView, BufferViewMut, HostItem, Item, TrackedMut};
pub use buffer::{BufferSlice, BufferSliceMut, DeviceBuffer, HostBuffer, ReadGuard, WriteGuard};
pub use bytemuck::{self, Pod};
pub use device::{DeviceMemoryExt, MemoryStats};
pub use graph::{Graph, GraphArena, Stopwatch};
pub use order::Ready;
pub use stream::StreamDataExt;
pub use tracked::Tracked;
