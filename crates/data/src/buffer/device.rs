//! A buffer in a device's memory.

use std::marker::PhantomData;

use bytemuck::Pod;
use device_sync_core::{Error, Result, Stream, extension};

use super::RawBuffer;
use crate::device::{DeviceData, DeviceMemoryExt};
use crate::order::Site;

/// Elements in a device's memory, which order the work that names them.
///
/// Use it through [`access`](crate::StreamDataExt::access), [`copy`](crate::StreamDataExt::copy)
/// and [`fill`](crate::StreamDataExt::fill), on any stream of its device. Dropping it never blocks,
/// and is safe while work is pending: the memory goes back to the device's pool, and its next owner
/// waits.
///
/// ```
/// # use device_sync_core::*;
/// # use device_sync_data::*;
/// # let device = registry::register("doc", device_sync_cpu::Cpu::new())?.device(0)?;
/// let stream = Stream::new(device)?;
/// let mut numbers = DeviceBuffer::<u32>::zeroed(&stream, 4)?;
/// stream.fill(numbers.slice_mut(1..3)?, 7)?;
/// assert_eq!(numbers.to_vec(&stream)?, [0, 7, 7, 0]);
/// # Ok::<(), Error>(())
/// ```
pub struct DeviceBuffer<T> {
    pub(crate) raw: RawBuffer,
    pub(crate) len: usize,
    element: PhantomData<T>,
}

impl<T: Pod> DeviceBuffer<T> {
    /// Takes a block from the pool of `stream`'s device, and leaves its contents as they are.
    #[inline]
    pub(crate) fn allocate(stream: &Stream, len: usize, site: Site) -> Result<Self> {
        extension::check_stream(stream)?;
        if !stream.device().has_memory() {
            return Err(Error::NoDeviceMemory);
        }
        let pool = &DeviceData::of(stream.device())?.device_pool;
        Ok(Self {
            raw: RawBuffer::allocate::<T>(pool, len, Some(stream.id()), site)?,
            len,
            element: PhantomData,
        })
    }
}
