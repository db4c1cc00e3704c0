//! Each thread's current device, kept apart for each `Cpu`.

use std::cell::RefCell;
use std::sync::atomic::{AtomicU64, Ordering};

thread_local! {
    /// A backend's key and its device. Backends with no current device have no entry.
    static CURRENT: RefCell<Vec<(u64, usize)>> = const { RefCell::new(Vec::new()) };
}

#[derive(Debug)]
pub(crate) struct CurrentDevice {
    key: u64,
}

impl CurrentDevice {
    pub(crate) fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        // Relaxed: only uniqueness matters.
        Self { key: NEXT.fetch_add(1, Ordering::Relaxed) }
    }

    pub(crate) fn get(&self) -> Option<usize> {
        let device = self.replace(None);
        self.replace(device);
        device
    }

    /// A thread whose storage is already destroyed has no device, and no command needs one.
    pub(crate) fn replace(&self, device: Option<usize>) -> Option<usize> {
        let replace = |entries: &RefCell<Vec<(u64, usize)>>| {
            let mut entries = entries.borrow_mut();
            let index = entries.iter().position(|&(key, _)| key == self.key);
            let old = index.map(|index| entries.swap_remove(index).1);
            entries.extend(device.map(|device| (self.key, device)));
            old
        };
        CURRENT.try_with(replace).ok().flatten()
    }
}
