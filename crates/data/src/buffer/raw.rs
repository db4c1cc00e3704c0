//! What both kinds of buffer are, whatever their element.

use std::mem::{self, ManuallyDrop};
use std::ops::Range;
use std::ptr;

use device_sync_core::backend::{Address, MemoryModel};
use device_sync_core::extension::memory;
use device_sync_core::{Device, Error, Result, StreamId, extension};

use crate::order::{Ready, SharedHistory, Site};
use crate::pool::{ALIGNMENT, Lease, Pool, Source};

pub(crate) struct RawBuffer {
    pub(crate) pool: &'static Pool,
    /// Only `drop` takes it out.
    lease: ManuallyDrop<Box<Lease>>,
    pub(crate) bytes: usize,
    /// The pool's, at the allocation.
    generation: u32,
}

impl RawBuffer {
    /// A buffer of `len` elements. One with no `owner` has no pending use, so the host may write it
    /// at once.
    #[inline]
    pub(super) fn allocate<T>(
        pool: &'static Pool,
        len: usize,
        owner: Option<StreamId>,
        site: Site,
    ) -> Result<Self> {
        extension::check_backend(pool.device.device_type())?;
        let element_size = size_of::<T>();
        if align_of::<T>() > ALIGNMENT {
            return Err(Error::Overaligned { needed: align_of::<T>(), offered: ALIGNMENT });
        }
        let Some(bytes) =
            len.checked_mul(element_size).filter(|&bytes| isize::try_from(bytes).is_ok())
        else {
            return Err(Error::SizeOverflow { len, element_size });
        };
        let lease = ManuallyDrop::new(pool.allocate(bytes, owner, site)?);
        Ok(Self { pool, lease, bytes, generation: pool.generation() })
    }

    #[inline]
    pub(crate) fn history(&self) -> &SharedHistory {
        &self.lease.history
    }

    #[inline]
    pub(crate) fn device(&self) -> Device {
        self.pool.device
    }

    /// The check that every use of the buffer starts with.
    #[inline]
    pub(crate) fn check_usable(&self) -> Result<()> {
        let backend = self.device().device_type();
        extension::check_backend(backend)?;
        if self.pool.generation() == self.generation {
            Ok(())
        } else {
            Err(Error::released(backend))
        }
    }

    pub(super) fn ready(&self) -> Ready {
        self.check_usable().map_or_else(|error| Ready::new(Err(error)), |()| self.history().ready())
    }

    #[inline]
    pub(crate) fn whole(&self) -> Region<'_> {
        Region { buffer: self, start: 0, bytes: self.bytes }
    }
}

impl Drop for RawBuffer {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: nothing uses the field after this.
        let mut lease = unsafe { ManuallyDrop::take(&mut self.lease) };
        let backend = self.device().device_type();
        if extension::is_forked_or_exiting(backend) {
            // The pool's lock may be held for good, so the block is leaked.
            return mem::forget(lease);
        }
        lease.history.report_drop_mut();
        // `release_all` has taken every block of a driver away from the pool.
        if self.pool.generation() == self.generation || self.pool.source == Source::Heap {
            self.pool.free(lease);
        }
    }
}

/// Some bytes of a buffer.
#[derive(Clone, Copy)]
pub(crate) struct Region<'a> {
    pub(crate) buffer: &'a RawBuffer,
    start: usize,
    pub(crate) bytes: usize,
}

impl Region<'_> {
    /// The `bytes` from `offset` on, cut off at this region's end.
    #[inline]
    pub(crate) fn part(self, offset: usize, bytes: usize) -> Self {
        let offset = offset.min(self.bytes);
        Self { start: self.start + offset, bytes: bytes.min(self.bytes - offset), ..self }
    }

    #[inline]
    pub(crate) fn range(self) -> Range<usize> {
        self.start..self.start + self.bytes
    }

    pub(crate) fn is_whole(self) -> bool {
        self.bytes == self.buffer.bytes
    }

    /// The allocation that it lies in, and its offset there. An empty buffer has an aligned dummy.
    #[inline]
    pub(crate) fn location(self) -> (usize, usize) {
        let block = &self.buffer.lease.block;
        (block.allocation, block.offset + self.start)
    }

    /// For host memory: whether `device`'s own copies and kernels can be given it.
    pub(crate) fn is_reachable_from(self, device: Device) -> bool {
        let pool = self.buffer.pool;
        memory::model(device) != MemoryModel::Pointers
            || (pool.source == Source::Pinned && pool.device.device_type() == device.device_type())
    }

    pub(crate) fn address(self) -> Address {
        let (allocation, offset) = self.location();
        match self.buffer.pool.source.is_host_memory() {
            true => Address::Host(allocation + offset),
            false => Address::Device { allocation, offset },
        }
    }

    /// Its first byte. The pointer is aligned and not null, and means nothing for memory that is
    /// known by handle.
    #[inline]
    pub(crate) fn as_ptr<T>(self) -> *mut T {
        let (allocation, offset) = self.location();
        ptr::with_exposed_provenance_mut(allocation.wrapping_add(offset))
    }
}
