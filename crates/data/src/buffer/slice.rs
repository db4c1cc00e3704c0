//! Parts of buffers, and the methods that both kinds of buffer have.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};

use bytemuck::Pod;
use device_sync_core::{Device, Error, Result};

use super::{DeviceBuffer, HostBuffer, Region};
use crate::order::Ready;

/// A part of a buffer, for work to read. Order is still kept by whole buffer.
#[derive(Clone, Copy)]
pub struct BufferSlice<'a, T> {
    pub(crate) region: Region<'a>,
    pub(crate) len: usize,
    element: PhantomData<&'a [T]>,
}

/// A part of a buffer, for work to read and write. Order is still kept by whole buffer.
pub struct BufferSliceMut<'a, T>(pub(crate) BufferSlice<'a, T>, PhantomData<&'a mut [T]>);

impl<'a, T: Pod> BufferSlice<'a, T> {
    #[inline]
    fn new(region: Region<'a>, len: usize) -> Self {
        Self { region, len, element: PhantomData }
    }

    /// The number of its elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no element.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// A part of it, counted from its own start, or [`Error::BadRange`].
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        let start = match range.start_bound() {
            Bound::Included(&start) => Some(start),
            Bound::Excluded(&start) => start.checked_add(1),
            Bound::Unbounded => Some(0),
        };
        let end = match range.end_bound() {
            Bound::Included(&end) => end.checked_add(1),
            Bound::Excluded(&end) => Some(end),
            Bound::Unbounded => Some(self.len),
        };
        match start.zip(end).filter(|&(start, end)| start <= end && end <= self.len) {
            Some((start, end)) => {
                let region =
                    self.region.part(start * size_of::<T>(), (end - start) * size_of::<T>());
                Ok(Self::new(region, end - start))
            }
            None => Err(Error::BadRange {
                start: start.unwrap_or(usize::MAX),
                end: end.unwrap_or(usize::MAX),
                len: self.len,
            }),
        }
    }
}

impl<T: Pod> BufferSliceMut<'_, T> {
    /// The number of its elements.
    pub fn len(&self) -> usize {
        self.0.len
    }

    /// Whether it has no element.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A part of it for work to read, counted from its own start, or [`Error::BadRange`].
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<BufferSlice<'_, T>> {
        self.0.slice(range)
    }

    /// The same for work to write.
    pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> Result<BufferSliceMut<'_, T>> {
        Ok(BufferSliceMut(self.0.slice(range)?, PhantomData))
    }
}

impl<'a, T: Pod> From<&'a BufferSlice<'_, T>> for BufferSlice<'a, T> {
    fn from(slice: &'a BufferSlice<'_, T>) -> Self {
        *slice
    }
}

impl<'a, T: Pod> From<&'a BufferSliceMut<'_, T>> for BufferSlice<'a, T> {
    fn from(slice: &'a BufferSliceMut<'_, T>) -> Self {
        slice.0
    }
}

impl<'a, T: Pod> From<&'a mut BufferSliceMut<'_, T>> for BufferSliceMut<'a, T> {
    fn from(slice: &'a mut BufferSliceMut<'_, T>) -> Self {
        Self(slice.0, PhantomData)
    }
}

impl<T> fmt::Debug for BufferSlice<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BufferSlice")
            .field("device", &self.region.buffer.device())
            .field("len", &self.len)
            .finish()
    }
}

impl<T> fmt::Debug for BufferSliceMut<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("BufferSliceMut").field(&self.0).finish()
    }
}

macro_rules! buffer_methods {
    ($($buffer:ident)*) => {$(
        impl<T: Pod> $buffer<T> {
            /// The number of its elements.
            pub fn len(&self) -> usize {
                self.len
            }

            /// Whether it has no element.
            pub fn is_empty(&self) -> bool {
                self.len == 0
            }

            /// The device that it was allocated for.
            pub fn device(&self) -> Device {
                self.raw.device()
            }

            /// A part of it for work to read, or [`Error::BadRange`].
            pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<BufferSlice<'_, T>> {
                BufferSlice::from(self).slice(range)
            }

            /// A part of it for work to write, or [`Error::BadRange`].
            pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> Result<BufferSliceMut<'_, T>> {
                Ok(BufferSliceMut(self.slice(range)?, PhantomData))
            }

            /// A future that ends when all work that has named it so far has. It gives the failure
            /// of the work that last wrote it, if that failed.
            pub fn ready(&self) -> Ready {
                self.raw.ready()
            }
        }

        impl<'a, T: Pod> From<&'a $buffer<T>> for BufferSlice<'a, T> {
            #[inline]
            fn from(buffer: &'a $buffer<T>) -> Self {
                Self::new(buffer.raw.whole(), buffer.len)
            }
        }

        impl<'a, T: Pod> From<&'a mut $buffer<T>> for BufferSliceMut<'a, T> {
            fn from(buffer: &'a mut $buffer<T>) -> Self {
                Self((&*buffer).into(), PhantomData)
            }
        }

        impl<T> fmt::Debug for $buffer<T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($buffer)).field("device", &self.raw.device()).field("len", &self.len).finish()
            }
        }

        // No user's code runs while a history or a pool is half changed.
        impl<T> std::panic::UnwindSafe for $buffer<T> {}
        impl<T> std::panic::RefUnwindSafe for $buffer<T> {}
    )*};
}

buffer_methods!(DeviceBuffer HostBuffer);
