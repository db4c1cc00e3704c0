//! The CUDA backend of device-sync, which works beside [cudarc].
//!
//! It needs no toolkit to build, and loads the driver when a device is first asked for. It works in
//! each device's primary context, the one that cudarc, candle, PyTorch and the CUDA runtime use,
//! and never changes that context's flags.
//!
//! device-sync has no kernels of its own. To launch yours, take the native stream, and give it
//! buffers through [`CudaViewExt`]:
//!
//! ```no_run
//! use device_sync_core::Stream;
//! use device_sync_cuda::CudaStreamExt;
//!
//! let stream = Stream::new(device_sync_cuda::device_type()?.device(0)?)?;
//! let raw = stream.cuda_stream()?; // a `CUstream`, which is also a `cudaStream_t`
//! let cudarc = stream.to_cudarc()?;
//! let zeros = cudarc.alloc_zeros::<f32>(1024)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![deny(clippy::print_stdout, clippy::print_stderr, clippy::unwrap_used, clippy::expect_used)]

mod abi;
mod backend;
mod buffer_view;
mod capture;
mod device;
mod driver;
mod event;
mod gate;
mod graph;
mod interop;
mod memory;
mod stream;
mod view;

pub use backend::Cuda;
pub use buffer_view::{CudaBufferView, CudaBufferViewMut, CudaViewExt};
pub use cudarc;
pub use event::CudaEvent;
pub use interop::{
    CudaEventExt, CudaStreamExt, device_type, from_cudarc, import_event, import_stream,
};
pub use stream::CudaStream;
