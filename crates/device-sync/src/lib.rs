//! One API for devices, streams, versioned events and guards, with the backend chosen at run time.
//!
//! ```
//! use device_sync::Stream;
//!
//! let device = device_sync::select("auto")?; // a GPU if one works, else the CPU
//! let (producer, consumer) = (Stream::new(device)?, Stream::new(device)?);
//! producer.enqueue(|| println!("first"))?;
//! consumer.wait_stream(&producer)?;
//! consumer.enqueue(|| println!("second"))?;
//! consumer.synchronize()?;
//! # Ok::<(), device_sync::Error>(())
//! ```
//!
//! | to | use |
//! |---|---|
//! | choose a device | [`select`], [`default_device`], [`explain`], [`backends`] |
//! | queue and order work | [`Stream`], [`Event`], [`Marker`], [`Gate`] |
//! | wait without blocking | `.await` a [`Marker`] or a [`Completion`]; [`Marker::on_complete`] |
//! | free a buffer in stream order | [`Stream::keep_alive`] |
//! | see what is stuck | [`Marker::wait_timeout`], [`Marker::timeout`], [`pending`] |
//! | set a thread's device or stream | [`DeviceGuard`], [`StreamGuard`], [`MultiStreamGuard`] |
//! | launch kernels | the raw handles of the `cuda` and `hip` modules |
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
    DeviceGuard, DeviceGuardImpl, DeviceSpec, DeviceType, Dispatch, DriverError, Dyn, Error, Event,
    EventFlags, Gate, Link, Marker, MarkerFuture, MemoryInfo, MultiStreamGuard, OutOfMemory,
    PendingWork, Priority, Result, Scoped, Status, Stream, StreamBuilder, StreamGuard, StreamId,
    TimeoutFuture, backend, defer, observe, pending,
};
#[cfg(feature = "cpu")]
pub use device_sync_cpu as cpu;
#[cfg(feature = "cuda")]
pub use device_sync_cuda as cuda;
#[cfg(feature = "cuda")]
pub use device_sync_cuda::CudaViewExt;
pub use device_sync_data::{
    Accesses, BufferSlice, BufferSliceMut, BufferView, BufferViewMut, DeviceBuffer,
    DeviceMemoryExt, HostBuffer, HostItem, Item, MemoryStats, Pod, ReadGuard, Ready, StreamDataExt,
    Tracked, TrackedMut, WriteGuard, bytemuck,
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
#[doc = include_str!("../../../docs/waiting.md")]
struct Waiting;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/finding-missing-waits.md")]
struct FindingMissingWaits;
