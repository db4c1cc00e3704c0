//! How much memory the process uses.

use device_sync::{Device, DeviceMemoryExt};

use crate::ledger::require;

/// The most that a pool may ever reserve, however long the run is.
const MOST_RESERVED: usize = 16 << 20;

/// Checks a device's pools once all buffers have gone, and empties them. Their megabytes would
/// otherwise count as heap in use, and hide a leak elsewhere.
pub(crate) fn drain_pools(device: Device) {
    require(device.empty_cache().is_ok(), "a cache could not be emptied");
    let stats = device.memory_stats();
    require(stats.allocated + stats.host_allocated == 0, "a dropped buffer stayed allocated");
    require(stats.reserved + stats.host_reserved == 0, "an emptied pool kept memory");
    let peak = stats.peak_reserved.max(stats.host_peak_reserved);
    require(peak <= MOST_RESERVED, "a pool grew far beyond what its buffers needed");
}

/// The KiB that are allocated and not freed. Resident memory would be the wrong measure: it includes
/// free space in the allocator's arenas, which varies by chance.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub(crate) fn heap_in_use() -> Option<usize> {
    // SAFETY: it has no precondition.
    let heap = unsafe { libc::mallinfo2() };
    Some((heap.uordblks + heap.hblkhd) / 1024)
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub(crate) fn heap_in_use() -> Option<usize> {
    None
}
