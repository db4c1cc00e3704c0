//! Buffers: a block from a pool, and its history. `transfer` adds the methods that copy or fill
//! one.

mod device;
mod host;
mod raw;
mod slice;

pub use device::DeviceBuffer;
pub use host::{HostBuffer, ReadGuard, WriteGuard};
pub(crate) use raw::{RawBuffer, Region};
pub use slice::{BufferSlice, BufferSliceMut};
