//! One API for buffers, streams, events and guards, with the backend chosen at run time. Name what
//! work reads (`&`) and writes (`&mut`), and the library places every wait.
//!
//! ```
//! use device_sync::*;
//!
//! let device = select("auto")?; // a GPU if one works, else the CPU
//! let (upload, download) = (Stream::new(device)?, Stream::new(device)?);
//! let x = DeviceBuffer::from_slice(&upload, &[1, 2, 3])?;
//! let mut out = HostBuffer::zeroed(device, 3)?;
//! download.copy(&x, &mut out)?; // waits for the upload
//! assert_eq!(*out.read()?, [1, 2, 3]);
//! # Ok::<(), Error>(())
//! ```
//!
//! | to | use |
//! |---|---|
//! | choose a device | [`select`], [`default_device`], [`explain`], [`backends`] |
//! | hold data | [`DeviceBuffer`], [`HostBuffer`], [`Tracked`]; [`DeviceMemoryExt`] for the pool |
//! | copy it, or launch work on it | [`StreamDataExt`] |
//! | capture work once and replay it | [`Graph`], [`GraphArena`], [`Stopwatch`] |
//! | order work by hand | [`Stream`], [`Event`], [`Marker`], [`Gate`] |
//! | wait without blocking | `.await` a [`Marker`] or a [`Completion`]; [`Marker::on_complete`] |
//! | drop any value in stream order | [`Stream::keep_alive`] |
//! | see what is stuck | [`Marker::wait_timeout`], [`Marker::timeout`], [`pending`] |
//! | set a thread's device or stream | [`DeviceGuard`], [`StreamGuard`], [`MultiStreamGuard`] |
//! | take native handles | [`Stream::native_handle`], and the `cuda` and `hip` modules |
//! | find a missing wait without a GPU | the crates `device-sync-sim` and `device-sync-check` |
//! | add a backend | [`backend`], [`register`] |
//!
//! The features `cpu`, `cuda` and `hip` are on by default. `opencl` and `plugin` add those backends,
//! `serde` adds its traits to [`DeviceSpec`], and `hip-sys` links HIP through that crate, which needs ROCm to build.

#![forbid(unsafe_code)]
#![deny(clippy::print_stdout, clippy::print_stderr, clippy::unwrap_used, clippy::expect_used)]

mod backends;
mod select;

pub use backends::{BackendReport, backends, register};
pub use device_sync_core::{
    Backend, Capabilities, Cause, Completion, CompletionFuture, CompletionStatus, Device,
    DeviceGuard, DeviceGuardImpl, DeviceSpec, DeviceType, DeviceUuid, Dispatch, DriverError, Dyn,
    Error, Event, EventFlags, Gate, Link, Marker, MarkerFuture, MemoryInfo, MultiStreamGuard,
    OtherError, OutOfMemory, PendingWork, Priority, Result, Scoped, Status, Stream, StreamBuilder,
    StreamGuard, StreamId, TimeoutFuture, UnsupportedReason, backend, defer, observe, pending,
};
#[cfg(feature = "cpu")]
pub use device_sync_cpu as cpu;
#[cfg(feature = "cuda")]
pub use device_sync_cuda as cuda;
#[cfg(feature = "cuda")]
pub use device_sync_cuda::CudaViewExt;
pub use device_sync_data::{
    Accesses, BufferSlice, BufferSliceMut, BufferView, BufferViewMut, DeviceBuffer,
    DeviceMemoryExt, Graph, GraphArena, HostBuffer, HostItem, Item, MemoryStats, Pod, ReadGuard,
    Ready, Stopwatch, StreamDataExt, Tracked, TrackedMut, WriteGuard, bytemuck,
};
#[cfg(feature = "hip")]
pub use device_sync_hip as hip;
#[cfg(feature = "opencl")]
pub use device_sync_opencl as opencl;
#[cfg(feature = "plugin")]
pub use device_sync_plugin as plugin;
pub use select::{Selection, default_device, explain, select};

#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/guide.md")]
struct Guide;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/waiting.md")]
struct Waiting;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/finding-missing-waits.md")]
struct FindingMissingWaits;

#[cfg(all(doctest, feature = "cuda"))]
#[doc = include_str!("../../../docs/data.md")]
struct Data;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/graphs.md")]
struct Graphs;
