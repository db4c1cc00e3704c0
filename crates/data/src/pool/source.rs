//! Where a pool's segments come from.

use std::alloc::{self, Layout};
use std::ptr;

use device_sync_core::backend::{Address, MemoryKind, MemoryModel};
use device_sync_core::extension::memory;
use device_sync_core::{Device, Result};

use super::{Block, Segment};

/// Every block starts at a multiple of this, and is a multiple of it long. CUDA promises the same.
pub(crate) const ALIGNMENT: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Source {
    /// The process's own heap.
    Heap,
    /// The driver's pinned host memory.
    Pinned,
    /// Device memory that is known by address.
    Pointers,
    /// Device memory that is known by handle.
    Handles,
}

/// The heap is asked for no alignment and a little more room, because only then can it hand out
/// fresh pages without writing zeroes to them.
fn heap_layout(size: usize) -> Option<Layout> {
    Layout::from_size_align(size.checked_add(ALIGNMENT)?, 1).ok()
}

impl Source {
    pub(super) fn of(device: Device, on_host: bool) -> Self {
        match (memory::model(device), on_host) {
            (MemoryModel::Pointers, true) => Self::Pinned,
            (MemoryModel::Pointers, false) => Self::Pointers,
            (MemoryModel::Handles, false) => Self::Handles,
            _ => Self::Heap,
        }
    }

    /// Whether the host can address it.
    #[inline]
    pub(crate) fn is_host_memory(self) -> bool {
        matches!(self, Self::Heap | Self::Pinned)
    }

    /// OpenCL leaves it undefined for two queues to write one memory object at once, even in
    /// different parts.
    pub(crate) fn can_split(self) -> bool {
        self != Self::Handles
    }

    /// How a driver knows the byte at `offset` in `block`.
    pub(crate) fn address(self, block: Block, offset: usize) -> Address {
        let (allocation, offset) = (block.allocation, block.offset + offset);
        match self.is_host_memory() {
            true => Address::Host(allocation + offset),
            false => Address::Device { allocation, offset },
        }
    }

    fn kind(self) -> MemoryKind {
        if self == Self::Pinned { MemoryKind::Pinned } else { MemoryKind::Device }
    }

    /// `None` if there is no room.
    pub(super) fn allocate(self, device: Device, size: usize) -> Result<Option<Segment>> {
        if self != Self::Heap {
            let allocation = memory::allocate(device, self.kind(), size)?;
            return Ok(allocation.map(|allocation| Segment { allocation, start: 0, size }));
        }
        // SAFETY: the layout's size is not zero.
        let allocation = heap_layout(size).map(|layout| unsafe { alloc::alloc_zeroed(layout) });
        let allocation = allocation.filter(|it| !it.is_null()).map(<*mut u8>::expose_provenance);
        Ok(allocation.map(|it| Segment {
            allocation: it,
            start: it.next_multiple_of(ALIGNMENT) - it,
            size,
        }))
    }

    /// # Safety
    ///
    /// `segment` came from this source and device, and nothing uses it any more.
    pub(super) unsafe fn free(self, device: Device, segment: Segment) -> Result<()> {
        if self != Self::Heap {
            // SAFETY: the caller's promise.
            return unsafe { memory::free(device, self.kind(), segment.allocation) };
        }
        if let Some(layout) = heap_layout(segment.size) {
            // SAFETY: the caller's promise, and this is the layout that it was allocated with.
            unsafe { alloc::dealloc(ptr::with_exposed_provenance_mut(segment.allocation), layout) };
        }
        Ok(())
    }
}
