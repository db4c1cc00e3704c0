//! The built-in backends, other people's, and a report on each.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};

use device_sync_core::registry;

use crate::{Device, DeviceGuardImpl, DeviceType, Result};

/// Registers the backends that this build has, in the order in which `auto` tries GPUs. A name that
/// is already taken stays with whoever took it through core's registry.
pub(crate) fn register_built_in() {
    // Not a `Once`, which a forked child could inherit half done. Racing threads go in one order.
    static DONE: AtomicBool = AtomicBool::new(false);
    if DONE.load(Ordering::Acquire) {
        return;
    }
    #[cfg(feature = "cuda")]
    let _ = crate::cuda::device_type();
    #[cfg(feature = "hip")]
    let _ = crate::hip::device_type();
    #[cfg(feature = "cpu")]
    let _ = registry::register("cpu", crate::cpu::Cpu::new());
    #[cfg(feature = "opencl")]
    let _ = crate::opencl::device_type();
    DONE.store(true, Ordering::Release);
}

/// Adds `backend` under `name`, for the life of the process, so that [`select`](crate::select)
/// finds it. Starts no driver.
///
/// A name is a letter followed by up to 31 letters, digits, `-` or `_`, in either case. It cannot
/// be `auto`, `gpu` or one that is taken.
///
/// ```
/// device_sync::register("quad", device_sync::cpu::Cpu::with_devices(4))?;
/// assert_eq!(device_sync::select("quad:3")?.index(), 3);
/// # Ok::<(), device_sync::Error>(())
/// ```
pub fn register(name: &str, backend: impl DeviceGuardImpl) -> Result<DeviceType> {
    register_built_in();
    registry::register(name, backend)
}

/// One backend's state on this machine. It displays as a line, and one more for each device.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BackendReport {
    /// The backend.
    pub device_type: DeviceType,
    /// Its driver's version, which may be known even with no device.
    pub driver_version: Option<String>,
    /// Its devices, or why it has none.
    pub devices: Result<Vec<Device>>,
}

/// Every backend, with its devices or why it has none. Starts each driver, and initialises no device.
pub fn backends() -> Vec<BackendReport> {
    register_built_in();
    let report = |ty: DeviceType| BackendReport {
        device_type: ty,
        devices: ty.devices(),
        driver_version: ty.driver_version().ok().flatten(),
    };
    registry::all().map(report).collect()
}

impl fmt::Display for BackendReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.device_type)?;
        if let Some(version) = &self.driver_version {
            write!(f, " ({} {version})", self.device_type.runtime_name())?;
        }
        match &self.devices {
            Err(why) => write!(f, ": {why}"),
            Ok(devices) => {
                self.device_type
                    .visibility()
                    .iter()
                    .try_for_each(|limit| write!(f, ", {limit}"))?;
                devices.iter().try_for_each(|device| {
                    let name = device.name().unwrap_or_else(|error| error.to_string());
                    write!(f, "\n  {device}  {name}  [{}]", device.capabilities())?;
                    device.uuid().ok().flatten().map_or(Ok(()), |uuid| write!(f, "  {uuid}"))
                })
            }
        }
    }
}
