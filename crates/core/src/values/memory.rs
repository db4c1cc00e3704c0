//! How a backend describes its memory.

/// What a device's memory is, which decides how much of it a backend must implement.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum MemoryModel {
    /// The backend has no memory. Its users still get host buffers and `Tracked` values.
    #[default]
    None,
    /// It is the host's. The library allocates it, and copies and fills it with host work.
    Host,
    /// As `Host`, for a simulator: every new buffer is first filled with junk.
    HostWithJunk,
    /// An allocation is an address that is aligned to 256 bytes, so the library may split it.
    /// Copies need host memory that this backend has allocated as [`MemoryKind::Pinned`].
    Pointers,
    /// An allocation is an opaque handle, which is never split. Copies take any host memory.
    Handles,
}

/// Where an allocation lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MemoryKind {
    /// On the device.
    Device,
    /// On the host, where all of the backend's devices can copy to and from it without blocking the
    /// caller.
    Pinned,
}

/// One end of a copy, or the start of a fill.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Address {
    /// An address in host memory, with its provenance exposed.
    Host(usize),
    /// A place in the memory of the stream's own device.
    Device {
        /// What `allocate_memory` returned.
        allocation: usize,
        /// In bytes.
        offset: usize,
    },
}

impl Address {
    /// The address as one number, under [`MemoryModel::Pointers`].
    #[inline]
    pub fn get(self) -> usize {
        match self {
            Self::Host(address) => address,
            Self::Device { allocation, offset } => allocation + offset,
        }
    }
}

/// A device's memory as its driver sees it, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryInfo {
    /// What no process has allocated.
    pub free: usize,
    /// All of it.
    pub total: usize,
}

impl MemoryInfo {
    /// If the driver cannot tell what is free, give the total. The library subtracts what it holds.
    pub fn new(free: usize, total: usize) -> Self {
        Self { free, total }
    }
}
