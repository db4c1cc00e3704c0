//! Scoped changes of a thread's current device and streams.

mod device;
mod frames;
mod multi_stream;
mod stream;

pub use device::DeviceGuard;
pub(crate) use frames::current_stream;
pub use multi_stream::MultiStreamGuard;
pub use stream::StreamGuard;
