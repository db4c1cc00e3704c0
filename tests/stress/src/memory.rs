//! How much memory the process uses.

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
