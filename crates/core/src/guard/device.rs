//! The guard for a device.

use std::fmt;

use super::DeviceFrame;
use crate::device::{Device, Result};

/// Makes a device current on this thread, for raw driver calls and other libraries.
///
/// Dropping it restores exactly what it found, be that another library's context or no device at
/// all. Guards may be dropped in any order: the innermost live one stays in force, and the last to
/// go leaves the thread as it was before the first. An optional guard is an `Option<DeviceGuard>`.
///
/// ```
/// # use device_sync_core::*;
/// # let ty = registry::register("doc", device_sync_cpu::Cpu::with_devices(2))?;
/// let guard = DeviceGuard::new(ty.device(1)?)?;
/// assert_eq!(ty.current_device()?, Some(ty.device(1)?));
/// drop(guard);
/// assert_eq!(ty.current_device()?, None);
/// # Ok::<(), Error>(())
/// ```
///
/// A guard cannot leave its thread:
///
/// ```compile_fail,E0277
/// fn send<T: Send>() {}
/// send::<device_sync_core::DeviceGuard>();
/// ```
#[must_use = "the device is restored when the guard is dropped"]
#[doc(alias = "CUDAGuard", alias = "OptionalDeviceGuard")]
pub struct DeviceGuard {
    frame: DeviceFrame,
}

impl DeviceGuard {
    /// Makes `device` current, initialising it and no other.
    #[inline(always)]
    pub fn new(device: Device) -> Result<Self> {
        Ok(Self { frame: DeviceFrame::enter(device)? })
    }

    /// Points the guard at another device, of any backend, and makes it the innermost guard. On an
    /// error nothing changes.
    #[doc(alias = "reset_device", alias = "set_index")]
    pub fn set_device(&mut self, device: Device) -> Result<()> {
        let mut frame = DeviceFrame::enter(device)?;
        if device.device_type() == self.current_device().device_type() {
            frame.found = self.frame.found;
        }
        self.frame = frame;
        Ok(())
    }

    /// The backend's device from before the guard, if it had one.
    pub fn original_device(&self) -> Option<Device> {
        self.current_device().device_type().started_device(self.frame.found.device()?)
    }

    /// The device that the guard last set.
    pub fn current_device(&self) -> Device {
        self.frame.device
    }
}

impl fmt::Debug for DeviceGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeviceGuard")
            .field("original", &self.original_device())
            .field("current", &self.current_device())
            .finish()
    }
}
