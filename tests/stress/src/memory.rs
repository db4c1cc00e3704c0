//! How much memory the process uses.

use std::{fmt, fs};

/// In KiB. Both are `None` where the system does not tell.
#[derive(Clone, Copy)]
pub(crate) struct Memory {
    /// Allocated and not freed.
    heap: Option<usize>,
    /// Resident, once the allocator has given its free pages back.
    resident: Option<usize>,
}

impl Memory {
    pub(crate) fn now() -> Self {
        let heap = trim_heap();
        let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
        let resident =
            status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix(" kB"));
        Self { heap, resident: resident.and_then(|kib| kib.trim().parse().ok()) }
    }

    pub(crate) fn is_within_a_tenth_of(self, earlier: Self) -> bool {
        let pairs = [self.heap.zip(earlier.heap), self.resident.zip(earlier.resident)];
        pairs.iter().all(|pair| pair.is_some_and(|(now, then)| now * 10 <= then * 11))
    }
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn trim_heap() -> Option<usize> {
    // SAFETY: neither call has a precondition.
    let heap = unsafe {
        libc::malloc_trim(0);
        libc::mallinfo2()
    };
    Some((heap.uordblks + heap.hblkhd) / 1024)
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
fn trim_heap() -> Option<usize> {
    None
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.heap.zip(self.resident) {
            Some((heap, resident)) => write!(f, "{heap} KiB of heap, {resident} KiB resident"),
            None => f.write_str("memory unknown"),
        }
    }
}
