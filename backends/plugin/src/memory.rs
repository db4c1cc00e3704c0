//! A plugin's memory, and its copies and fills.

use std::ptr;

use device_sync_core::backend::{Address, MemoryInfo, MemoryKind};
use device_sync_core::{Error, Result};

use crate::PluginStream;
use crate::device::{PluginDevice, RestoreDevice};
use crate::driver::{MemoryEntries, Raw};

// The header's `DS_MEMORY_` constants.
const DEVICE: u32 = 0;
const PINNED: u32 = 1;
const ALIGNMENT: usize = 256;

fn code(kind: MemoryKind) -> Result<u32> {
    match kind {
        MemoryKind::Device => Ok(DEVICE),
        MemoryKind::Pinned => Ok(PINNED),
        _ => Err(Error::NoDeviceMemory),
    }
}

fn raw(address: usize) -> Raw {
    Raw(ptr::with_exposed_provenance_mut(address))
}

/// One end of a copy, and its kind.
fn end(address: Address) -> (Raw, u32) {
    (raw(address.get()), if matches!(address, Address::Host(_)) { PINNED } else { DEVICE })
}

impl PluginDevice {
    /// The plugin's memory entries, with this device current until the second part is dropped.
    fn enter_memory(self) -> Result<(&'static MemoryEntries, RestoreDevice)> {
        Ok((self.table.memory.as_ref().ok_or(Error::NoDeviceMemory)?, self.make_current()?))
    }

    /// `None` if there is no room.
    pub(crate) fn allocate(self, kind: MemoryKind, bytes: usize) -> Result<Option<usize>> {
        let ((entries, _current), code) = (self.enter_memory()?, code(kind)?);
        // SAFETY: `memory` is valid to write.
        let memory = self.table.make("allocate_memory", |memory| unsafe {
            (entries.allocate_memory)(self.index, code, bytes.max(1) as u64, memory)
        })?;
        let address = memory.0.expose_provenance();
        if !address.is_multiple_of(ALIGNMENT) {
            // It is leaked, since a free may wait for a gate that the caller has yet to open.
            let problem =
                format!("allocate_memory gave an address that is not aligned to {ALIGNMENT} bytes");
            let library = self.table.name.as_str().into();
            return Err(Error::IncompatibleDriver { library, problem: problem.into() });
        }
        Ok((address != 0).then_some(address))
    }

    /// # Safety
    ///
    /// `allocation` came from `allocate` with this device and kind, and nothing uses it any more.
    pub(crate) unsafe fn free(self, kind: MemoryKind, allocation: usize) -> Result<()> {
        let ((entries, _current), code) = (self.enter_memory()?, code(kind)?);
        // SAFETY: the caller's promise.
        let status = unsafe { (entries.free_memory)(self.index, code, raw(allocation)) };
        self.table.check("free_memory", status)
    }

    pub(crate) fn memory_info(self) -> Result<MemoryInfo> {
        let (entries, _current) = self.enter_memory()?;
        // SAFETY: both are valid to write.
        let sizes = self.table.get("memory_info", [0; 2], |[free, total]| unsafe {
            (entries.memory_info)(self.index, free, total)
        })?;
        let [free, total] = sizes.map(|bytes| bytes.try_into().unwrap_or(usize::MAX));
        Ok(MemoryInfo::new(free, total))
    }
}

impl PluginStream {
    /// # Safety
    ///
    /// As for [`queue_copy`](device_sync_core::DeviceGuardImpl::queue_copy).
    pub(crate) unsafe fn copy(&self, from: Address, to: Address, bytes: usize) -> Result<()> {
        let (entries, _current) = self.device.enter_memory()?;
        let ((from, from_kind), (to, to_kind)) = (end(from), end(to));
        // SAFETY: a live handle, and the caller's promise is the header's.
        let status =
            unsafe { (entries.queue_copy)(self.raw, to, to_kind, from, from_kind, bytes as u64) };
        self.device.table.check("queue_copy", status)
    }

    /// # Safety
    ///
    /// As for [`queue_fill`](device_sync_core::DeviceGuardImpl::queue_fill).
    pub(crate) unsafe fn fill(&self, to: Address, bytes: usize, pattern: [u8; 4]) -> Result<()> {
        let (entries, _current) = self.device.enter_memory()?;
        // SAFETY: a live handle, and the caller's promise is the header's.
        let status =
            unsafe { (entries.queue_fill)(self.raw, raw(to.get()), bytes as u64, &pattern) };
        self.device.table.check("queue_fill", status)
    }
}
