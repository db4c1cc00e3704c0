//! A buffer in host memory, and the host's access to it.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::panic::Location;
use std::time::Duration;
use std::{fmt, ptr};

use bytemuck::Pod;
use device_sync_core::{Device, Result};

use super::RawBuffer;
use crate::device::DeviceData;
use crate::order::{Loan, Mode, Site};

/// Elements in host memory, which order the work and the host code that name them.
///
/// On a GPU the memory is pinned, so copies to and from it overlap with other work. Any stream of
/// any backend can use it. Dropping it never blocks, and is safe while work is pending.
///
/// ```
/// # use device_sync_core::*;
/// # use device_sync_data::*;
/// # let device = registry::register("doc", device_sync_cpu::Cpu::new())?.device(0)?;
/// let stream = Stream::new(device)?;
/// let (mut batch, mut x) = (HostBuffer::zeroed(device, 3)?, DeviceBuffer::new(&stream, 3)?);
/// for value in [1.0_f32, 2.0] {
///     batch.write()?.fill(value); // waits for the last upload
///     stream.copy(&batch, &mut x)?;
/// }
/// assert_eq!(x.to_vec(&stream)?, [2.0; 3]);
/// # Ok::<(), Error>(())
/// ```
#[doc(alias = "PinnedBuffer")]
pub struct HostBuffer<T> {
    pub(crate) raw: RawBuffer,
    pub(crate) len: usize,
    element: PhantomData<T>,
}

impl<T: Pod> HostBuffer<T> {
    /// Takes an idle block from `device`'s pool of host memory, and leaves its contents as they
    /// are.
    pub(crate) fn allocate(device: Device, len: usize, site: Site) -> Result<Self> {
        let raw = RawBuffer::allocate::<T>(&DeviceData::of(device)?.host_pool, len, None, site)?;
        Ok(Self { raw, len, element: PhantomData })
    }

    /// `len` zeroes, in the host memory that suits `device`.
    #[track_caller]
    pub fn zeroed(device: Device, len: usize) -> Result<Self> {
        let mut buffer = Self::allocate(device, len, Location::caller())?;
        bytemuck::fill_zeroes(&mut buffer.write()?);
        Ok(buffer)
    }

    /// A copy of `elements`, in the host memory that suits `device`.
    #[track_caller]
    pub fn from_slice(device: Device, elements: &[T]) -> Result<Self> {
        let mut buffer = Self::allocate(device, elements.len(), Location::caller())?;
        buffer.write()?.copy_from_slice(elements);
        Ok(buffer)
    }

    /// Blocks until the work that last wrote it has ended, and lends its elements. If that work
    /// failed, this gives the failure.
    #[track_caller]
    pub fn read(&self) -> Result<ReadGuard<'_, T>> {
        self.read_timeout(Duration::MAX)
    }

    /// As [`read`](Self::read), for at most `timeout`. The error then says what the work is stuck
    /// behind.
    #[track_caller]
    pub fn read_timeout(&self, timeout: Duration) -> Result<ReadGuard<'_, T>> {
        let _loan = self.wait(Mode::Read, timeout)?;
        Ok(ReadGuard { elements: self.elements(), _loan, _borrow: PhantomData })
    }

    /// Blocks until all work that has named it has ended, and lends its elements to be changed.
    /// That makes it good again if its last writer failed.
    #[track_caller]
    pub fn write(&mut self) -> Result<WriteGuard<'_, T>> {
        self.write_timeout(Duration::MAX)
    }

    /// As [`write`](Self::write), for at most `timeout`. The error then says what the work is stuck
    /// behind.
    #[track_caller]
    pub fn write_timeout(&mut self, timeout: Duration) -> Result<WriteGuard<'_, T>> {
        let _loan = self.wait(Mode::Overwrite, timeout)?;
        Ok(WriteGuard { elements: self.elements(), _loan, _borrow: PhantomData })
    }

    #[track_caller]
    fn wait(&self, mode: Mode, timeout: Duration) -> Result<Loan<'_>> {
        self.raw.check_host_access(mode)?;
        let (backend, site) = (self.raw.device().device_type(), Location::caller());
        self.raw.history().lend(Some(backend), mode, timeout, 0..self.raw.bytes, site)
    }

    fn elements(&self) -> *mut [T] {
        ptr::slice_from_raw_parts_mut(self.raw.whole().as_ptr(), self.len)
    }
}

/// A [`HostBuffer`]'s elements, from [`read`](HostBuffer::read). It derefs to a slice. While it
/// lives, a replay that writes the buffer is [`Error::InUse`](device_sync_core::Error::InUse).
pub struct ReadGuard<'a, T> {
    /// A reference would promise that they stay unchanged for longer than the loan lasts.
    elements: *const [T],
    _loan: Loan<'a>,
    _borrow: PhantomData<&'a [T]>,
}

/// A [`HostBuffer`]'s elements, from [`write`](HostBuffer::write). It derefs to a mutable slice.
/// While it lives, a replay that uses the buffer is [`Error::InUse`](device_sync_core::Error::InUse).
pub struct WriteGuard<'a, T> {
    elements: *mut [T],
    _loan: Loan<'a>,
    _borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: for all four, a guard stands for the reference in its `_borrow`.
unsafe impl<T: Sync> Send for ReadGuard<'_, T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for ReadGuard<'_, T> {}
// SAFETY: as above.
unsafe impl<T: Send> Send for WriteGuard<'_, T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for WriteGuard<'_, T> {}

impl<T> Deref for ReadGuard<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the memory is initialised and no write is pending. A new one would need `&mut` to
        // the buffer, or be a replay, which the loan keeps out.
        unsafe { &*self.elements }
    }
}

impl<T> Deref for WriteGuard<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: as for `deref_mut`.
        unsafe { &*self.elements }
    }
}

impl<T> DerefMut for WriteGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: the memory is initialised and no use is pending. A new one would need to borrow
        // the buffer, or be a replay, which the loan keeps out.
        unsafe { &mut *self.elements }
    }
}

impl<T: fmt::Debug> fmt::Debug for ReadGuard<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ReadGuard").field(&&**self).finish()
    }
}

impl<T: fmt::Debug> fmt::Debug for WriteGuard<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("WriteGuard").field(&&**self).finish()
    }
}
