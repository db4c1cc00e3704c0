//! The HIP backend of device-sync, for AMD GPUs. **It has not been run on AMD hardware.**
//!
//! It needs no ROCm to build, and loads the runtime when a device is first asked for. It takes the
//! first of these that it finds:
//!
//! 1. the file that `DEVICE_SYNC_HIP_LIBRARY` names, and if that is set, nothing else;
//! 2. a copy that is already in the process, such as PyTorch's;
//! 3. `libamdhip64.so.7`, `.6`, `.5` and `libamdhip64.so`, on the library path;
//! 4. the same under `ROCM_PATH`, or `/opt/rocm`. On Windows it is under `HIP_PATH` first.
//!
//! With the feature `hip-sys` the runtime is linked through that crate instead, and [`RawStream`]
//! and [`RawEvent`] convert to and from its handles. That needs ROCm to build and to start.
//!
//! On AMD's runtime no native stream is ever destroyed, because events go on pointing to it. A
//! dropped one is kept for the next `Stream`. After `release_all` none of those is used again: they
//! stay with the runtime until it is reset or unloaded.
//!
//! device-sync orders work and launches none. To launch, take the native stream:
//!
//! ```no_run
//! use device_sync_core::Stream;
//! use device_sync_hip::HipStreamExt;
//!
//! let stream = Stream::new(device_sync_hip::device_type()?.device(0)?)?;
//! let raw = stream.hip_stream()?; // a `hipStream_t`
//! # Ok::<(), device_sync_core::Error>(())
//! ```

#![deny(clippy::print_stdout, clippy::print_stderr, clippy::unwrap_used, clippy::expect_used)]

mod abi;
mod backend;
mod capture;
mod device;
mod driver;
mod event;
mod gate;
mod graph;
#[cfg(test)]
mod header;
mod interop;
mod memory;
mod release;
#[cfg_attr(feature = "hip-sys", path = "linked.rs")]
mod source;
mod spare_streams;
mod stream;
mod wait;

pub use abi::{RawEvent, RawStream};
pub use backend::Hip;
pub use event::HipEvent;
#[cfg(feature = "hip-sys")]
pub use hip_sys;
pub use interop::{HipEventExt, HipStreamExt, device_type, import_event, import_stream, symbol};
pub use stream::HipStream;
