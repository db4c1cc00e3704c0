//! What both kinds of buffer are, whatever their element.

use std::ops::Range;
use std::ptr;
use std::sync::{Arc, OnceLock};

use device_sync_core::backend::{Address, MemoryModel};
use device_sync_core::extension::memory;
use device_sync_core::{Device, Error, Result, Stream, StreamId, extension};

use crate::capture::{self, Data, Temporary};
use crate::order::{Mode, Ready, SharedHistory, Site};
use crate::pool::{ALIGNMENT, Lease, LeasePtr, Pool, SharedLease, Source};

pub(crate) struct RawBuffer {
    pub(crate) pool: &'static Pool,
    memory: Memory,
    pub(crate) bytes: usize,
    /// The pool's, at the allocation.
    generation: u32,
}

enum Memory {
    /// The buffer owns the lease until the second is set, and from then on that does.
    Pooled(LeasePtr, OnceLock<Arc<SharedLease>>),
    /// A graph's body has made it.
    Temporary(Arc<Temporary>),
}

impl Memory {
    #[cold]
    fn in_capture(
        pool: &'static Pool,
        bytes: usize,
        owner: Option<StreamId>,
        site: Site,
    ) -> Result<Self> {
        if let Some(owner) = owner.filter(|_| bytes > 0) {
            return capture::with(|it| it.allocate(bytes, owner, site)).map(Self::Temporary);
        }
        let lease = LeasePtr::new(pool.allocate(bytes, owner, site)?);
        // SAFETY: the lease is new, and a buffer leaves it to the `SharedLease` that is set.
        let shared = Arc::new(unsafe { SharedLease::from_ptr(pool, lease, pool.generation()) });
        capture::with(|recording| {
            recording.add_new(Arc::clone(&shared), bytes);
            Ok(())
        })?;
        Ok(Self::Pooled(lease, shared.into()))
    }
}

impl RawBuffer {
    /// A buffer of `len` elements. One with no `owner` has no pending use, so the host may write it
    /// at once.
    #[inline(always)]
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
        let is_captured = capture::device().is_some_and(|it| pool.on_host || it == pool.device);
        let memory = if is_captured {
            Memory::in_capture(pool, bytes, owner, site)?
        } else {
            Memory::Pooled(LeasePtr::new(pool.allocate(bytes, owner, site)?), OnceLock::new())
        };
        Ok(Self { pool, memory, bytes, generation: pool.generation() })
    }

    #[inline]
    fn lease(&self) -> &Lease {
        match &self.memory {
            // SAFETY: this buffer is its owner, or keeps its owner alive.
            Memory::Pooled(lease, _) => unsafe { lease.get() },
            Memory::Temporary(temporary) => temporary.lease(),
        }
    }

    /// Its lease, for a graph to hold. A temporary that is still in its arena has none.
    fn shared(&self) -> Option<Arc<SharedLease>> {
        match &self.memory {
            Memory::Pooled(lease, shared) => {
                // SAFETY: this runs once, and from then on the buffer leaves the lease to `shared`.
                let hand_over =
                    || unsafe { SharedLease::from_ptr(self.pool, *lease, self.generation) };
                Some(Arc::clone(shared.get_or_init(|| Arc::new(hand_over()))))
            }
            Memory::Temporary(temporary) => temporary.settled().cloned(),
        }
    }

    /// How this thread's capture knows it.
    pub(crate) fn captured(&self) -> Data {
        match (self.shared(), &self.memory) {
            (Some(lease), _) => Data::Held(lease),
            (None, Memory::Temporary(temporary)) => Data::Temporary(temporary.number),
            (None, Memory::Pooled(..)) => unreachable!("a pooled buffer can be shared"),
        }
    }

    #[inline]
    pub(crate) fn history(&self) -> &SharedHistory {
        &self.lease().history
    }

    #[inline]
    pub(crate) fn device(&self) -> Device {
        self.pool.device
    }

    /// The check that every use of the buffer starts with.
    #[inline]
    pub(crate) fn check_usable(&self) -> Result<()> {
        self.pool.check_usable(self.generation)?;
        match &self.memory {
            Memory::Temporary(temporary) if temporary.settled().is_none() => {
                let is_ours = capture::is_active() && capture::with(|it| Ok(it.owns(temporary)))?;
                if is_ours { Ok(()) } else { Err(Error::Capturing) }
            }
            _ => Ok(()),
        }
    }

    /// Whether it is of the stream's device, and `check_usable` is sure to pass if the stream's has.
    #[inline(always)]
    pub(crate) fn is_usable_with(&self, stream: &Stream) -> bool {
        self.device() == stream.device()
            && self.pool.generation() == self.generation
            && matches!(self.memory, Memory::Pooled(..))
    }

    /// The check before the host waits for it, in order to access it in `mode`.
    pub(super) fn check_host_access(&self, mode: Mode) -> Result<()> {
        self.check_usable()?;
        match &self.memory {
            Memory::Temporary(temporary) if temporary.settled().is_none() => Err(Error::Capturing),
            _ => capture::check_host_access(self.history(), mode),
        }
    }

    pub(super) fn ready(&self) -> Ready {
        let checked = self.check_host_access(Mode::Write);
        checked.map_or_else(|error| Ready::new(Err(error)), |()| self.history().ready())
    }

    #[inline]
    pub(crate) fn whole(&self) -> Region<'_> {
        Region { buffer: self, start: 0, bytes: self.bytes }
    }
}

impl Drop for RawBuffer {
    #[inline]
    fn drop(&mut self) {
        if let Memory::Pooled(lease, shared) = &mut self.memory
            && shared.get_mut().is_none()
        {
            // SAFETY: this buffer is its owner.
            self.pool.free(unsafe { lease.into_box() }, self.generation);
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
        let block = &self.buffer.lease().block;
        (block.allocation, block.offset + self.start)
    }

    /// For host memory: whether `device`'s own copies and kernels can be given it.
    pub(crate) fn is_reachable_from(self, device: Device) -> bool {
        let pool = self.buffer.pool;
        memory::model(device) != MemoryModel::Pointers
            || (pool.source == Source::Pinned && pool.device.device_type() == device.device_type())
    }

    pub(crate) fn address(self) -> Address {
        self.buffer.pool.source.address(self.buffer.lease().block, self.start)
    }

    /// Its first byte. The pointer is aligned and not null, and means nothing for memory that is
    /// known by handle.
    #[inline]
    pub(crate) fn as_ptr<T>(self) -> *mut T {
        let (allocation, offset) = self.location();
        ptr::with_exposed_provenance_mut(allocation.wrapping_add(offset))
    }
}
