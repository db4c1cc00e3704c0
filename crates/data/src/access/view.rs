//! What `launch` lends for each item.

use std::ffi::c_void;
use std::ops::Deref;
use std::{mem, ptr};

use bytemuck::Pod;
use device_sync_core::{Error, Result, Stream};

use crate::buffer::BufferSlice;
use crate::pool::Source;

/// A buffer that native work may read, inside [`launch`](super::Accesses::launch).
///
/// Its pointer or handle is good only for work that is queued on [`stream`](Self::stream) before
/// the closure returns.
#[derive(Clone, Copy, Debug)]
pub struct BufferView<'v, T> {
    pub(super) slice: BufferSlice<'v, T>,
    pub(super) stream: &'v Stream,
}

impl<'v, T: Pod> BufferView<'v, T> {
    /// The number of its elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.slice.len
    }

    /// Whether it has no element.
    pub fn is_empty(&self) -> bool {
        self.slice.is_empty()
    }

    /// The stream that the work must be queued on.
    #[inline]
    pub fn stream(&self) -> &'v Stream {
        self.stream
    }

    /// The address of its first element, as the stream's kernels see it. It is
    /// [`Error::InvalidHandle`] for memory that is known by [`handle`](Self::handle), and for a
    /// host buffer that the stream's backend has not pinned, if it needs that.
    #[inline]
    pub fn as_ptr(&self) -> Result<*const T> {
        let pool = self.slice.region.buffer.pool;
        let refuse = |problem: &str| Err(Error::InvalidHandle { problem: problem.into() });
        if pool.source == Source::Handles {
            return refuse("this memory has no address; use `handle` and `byte_offset`");
        }
        if pool.on_host && !self.slice.region.is_reachable_from(self.stream.device()) {
            return refuse(
                "this host buffer was not made for the stream's backend, whose kernels cannot reach it",
            );
        }
        Ok(self.slice.region.as_ptr())
    }

    /// The allocation that it lies in, such as a `cl_mem`. It is null for an empty buffer.
    pub fn handle(&self) -> *mut c_void {
        ptr::with_exposed_provenance_mut(self.slice.region.location().0)
    }

    /// Where it starts in [`handle`](Self::handle), in bytes.
    pub fn byte_offset(&self) -> usize {
        self.slice.region.location().1
    }
}

/// A buffer that native work may read and write. It derefs to a [`BufferView`].
#[derive(Debug)]
pub struct BufferViewMut<'v, T>(pub(super) BufferView<'v, T>);

impl<T: Pod> BufferViewMut<'_, T> {
    /// As [`as_ptr`](BufferView::as_ptr), for work that writes.
    #[inline]
    pub fn as_mut_ptr(&self) -> Result<*mut T> {
        self.as_ptr().map(<*const T>::cast_mut)
    }
}

impl<'v, T> Deref for BufferViewMut<'v, T> {
    type Target = BufferView<'v, T>;

    #[inline]
    fn deref(&self) -> &BufferView<'v, T> {
        &self.0
    }
}

/// A [`Tracked`](crate::Tracked) value whose memory native work may write. It derefs to the value.
///
/// It gives no plain `&mut T`, because an assignment would free the old value under earlier work:
///
/// ```compile_fail,E0594
/// # use {device_sync_core::*, device_sync_data::*};
/// fn assign(stream: &Stream, x: &mut Tracked<Vec<u8>>) {
///     stream.access(x).launch(|mut x| *x = Vec::new());
/// }
/// ```
#[derive(Debug)]
pub struct TrackedMut<'v, T> {
    pub(super) value: &'v mut T,
    pub(super) replaced: &'v mut Vec<T>,
}

impl<T> TrackedMut<'_, T> {
    /// Puts `new` in the value's place. The old one is dropped once all work so far has ended, this
    /// use's included.
    pub fn replace(&mut self, new: T) {
        self.replaced.push(mem::replace(self.value, new));
    }

    /// The value, for a library whose launches need `&mut`.
    ///
    /// # Safety
    ///
    /// Earlier work may still be using the value's memory. The caller must not free or move that
    /// memory, nor touch it from the host.
    pub unsafe fn get_mut(&mut self) -> &mut T {
        self.value
    }
}

impl<T> Deref for TrackedMut<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value
    }
}
