//! The methods that this crate adds to a stream.

use std::panic::Location;

use bytemuck::Pod;
use device_sync_core::{Error, Result, Stream};

use crate::access::{Accesses, Item};
use crate::buffer::{BufferSlice, BufferSliceMut};
use crate::transfer;

mod sealed {
    pub trait Sealed {}
    impl Sealed for device_sync_core::Stream {}
}

/// Work on a [`Stream`] that names its data, and so needs no wait from you.
///
/// A program means what it would mean if each use ran to its end when it was queued. Readers wait
/// for the last writer and not for each other, and a writer waits for all of them. In a
/// [`Graph`](crate::Graph)'s body the work is captured and not run. While another thread or
/// library is capturing the stream, each use is [`Error::Capturing`].
pub trait StreamDataExt: sealed::Sealed {
    /// Names the data of some work: `&` to read it, and `&mut` to read and write it. See [`Item`]
    /// for what can be named. Then [`launch`](Accesses::launch) or [`run`](Accesses::run) queues
    /// the work.
    fn access<I: Item>(&self, items: I) -> Accesses<'_, I>;

    /// Queues a copy between any two buffers or slices of them, on any devices and backends.
    /// Unequal lengths are [`Error::LengthMismatch`]. A copy to a whole buffer makes it good again
    /// if its last writer failed.
    ///
    /// Where the driver cannot make the copy in one step, it goes through host memory. That blocks
    /// the caller only between two backends.
    #[track_caller]
    #[doc(alias = "memcpy")]
    fn copy<'a, 'b, T: Pod>(
        &self,
        from: impl Into<BufferSlice<'a, T>>,
        to: impl Into<BufferSliceMut<'b, T>>,
    ) -> Result<()>;

    /// Queues work that sets every element of a buffer, or of a slice of one, to `value`. A fill of
    /// a whole buffer makes it good again if its last writer failed.
    #[track_caller]
    #[doc(alias = "memset")]
    fn fill<'a, T: Pod>(&self, to: impl Into<BufferSliceMut<'a, T>>, value: T) -> Result<()>;
}

impl StreamDataExt for Stream {
    #[inline]
    fn access<I: Item>(&self, items: I) -> Accesses<'_, I> {
        Accesses { stream: self, items }
    }

    fn copy<'a, 'b, T: Pod>(
        &self,
        from: impl Into<BufferSlice<'a, T>>,
        to: impl Into<BufferSliceMut<'b, T>>,
    ) -> Result<()> {
        let (from, to) = (from.into(), to.into().0);
        if from.len != to.len {
            return Err(Error::LengthMismatch { from: from.len, to: to.len });
        }
        transfer::copy(
            self,
            from.region,
            to.region,
            transfer::write_mode(to.region),
            Location::caller(),
        )
    }

    fn fill<'a, T: Pod>(&self, to: impl Into<BufferSliceMut<'a, T>>, value: T) -> Result<()> {
        transfer::fill(self, to.into().0, value, Location::caller())
    }
}
