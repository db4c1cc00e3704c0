//! Each thread's current device, for a runtime that has no such thing itself.

use std::cell::RefCell;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::values::SavedDevice;

thread_local! {
    /// A backend's key and its device. Backends with no current device have no entry.
    static CURRENT: RefCell<Vec<(u64, usize)>> = const { RefCell::new(Vec::new()) };
}

/// Which of one backend's devices is current on each thread. At first none is.
#[derive(Debug)]
pub struct CurrentDevice {
    key: u64,
}

impl Default for CurrentDevice {
    fn default() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        // Relaxed: only uniqueness matters.
        Self { key: NEXT.fetch_add(1, Ordering::Relaxed) }
    }
}

impl CurrentDevice {
    /// For [`current_device`](super::DeviceGuardImpl::current_device).
    pub fn get(&self) -> Option<usize> {
        let device = self.replace(None);
        self.replace(device);
        device
    }

    /// For [`exchange_device`](super::DeviceGuardImpl::exchange_device).
    pub fn exchange(&self, device: usize) -> SavedDevice {
        SavedDevice::new(0, self.replace(Some(device)))
    }

    /// For [`restore_device`](super::DeviceGuardImpl::restore_device).
    pub fn restore(&self, saved: SavedDevice) {
        self.replace(saved.device());
    }

    /// A thread whose storage is already destroyed has no device.
    fn replace(&self, device: Option<usize>) -> Option<usize> {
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
