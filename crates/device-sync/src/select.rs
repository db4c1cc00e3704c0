//! From a name to a device.

use std::{env, fmt};

use device_sync_core::registry;

use crate::backends::register_built_in;
use crate::{Device, DeviceGuard, DeviceSpec, DeviceType, Error, Result};

/// The device with this name.
///
/// | name | device |
/// |---|---|
/// | `auto` | the first GPU that works, else `cpu:0` |
/// | `gpu`, `gpu:1` | the first GPU that works, or the first of that index |
/// | `cuda`, `cuda:1`, `cpu`, any registered name | that backend's device 0, or that index |
/// | `cuda:GPU-5f1c0e2a-...`, `gpu:GPU-5f1c0e2a-...` | the device with that [UUID](Device::uuid) |
///
/// Only `auto` falls back. It and `gpu` initialise the GPU that they return, since that is how they
/// know that it works; a backend's name initialises nothing. See [`DeviceSpec`] for the syntax.
pub fn select(name: impl AsRef<str>) -> Result<Device> {
    Ok(explain(name)?.device)
}

/// The device that the variable `DEVICE_SYNC_DEVICE` names, or `auto` if it is unset or blank.
pub fn default_device() -> Result<Device> {
    let name = env::var_os("DEVICE_SYNC_DEVICE").unwrap_or_default();
    match name.to_string_lossy().trim() {
        "" => select("auto"),
        name => select(name),
    }
}

/// A chosen device, and why it is not another. It displays as one line.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Selection {
    /// What [`select`] returns.
    pub device: Device,
    /// The backends that were tried first, each with why it or one of its devices did not work.
    pub skipped: Vec<(DeviceType, Error)>,
}

/// As [`select`], with the reasons.
///
/// ```
/// let selection = device_sync::explain("auto")?;
/// println!("{selection}"); // cpu:0 (cuda: the driver library libcuda.so.1 could not be loaded: ...)
/// # Ok::<(), device_sync::Error>(())
/// ```
pub fn explain(name: impl AsRef<str>) -> Result<Selection> {
    let spec: DeviceSpec = name.as_ref().parse()?;
    register_built_in();
    let named = |name| device_of(find(name)?, &spec);
    let mut skipped = Vec::new();
    let device = match spec.name() {
        "auto" | "gpu" => match (first_gpu(&spec, &mut skipped), spec.name()) {
            (Some(gpu), _) => gpu,
            (None, "auto") if registry::find("cpu").is_ok() => named("cpu")?,
            (None, "auto") => return Err(Error::nothing_works("device", skipped)),
            (None, _) => return Err(Error::nothing_works("GPU", skipped)),
        },
        name => named(name)?,
    };
    Ok(Selection { device, skipped })
}

/// The backend with this clean name. One that was left out of this build says which feature it needs.
fn find(name: &str) -> Result<DeviceType> {
    registry::find(name).map_err(|mut error| {
        if let Error::UnknownBackend { needs_feature, .. } = &mut error {
            *needs_feature = ["cpu", "cuda", "hip", "opencl"].contains(&name);
        }
        error
    })
}

/// The backend's device that has the UUID or the index in `spec`, or else its first.
fn device_of(ty: DeviceType, spec: &DeviceSpec) -> Result<Device> {
    match spec.uuid() {
        Some(uuid) => ty.device_by_uuid(uuid),
        None => ty.device(spec.index().unwrap_or(0)),
    }
}

fn first_gpu(spec: &DeviceSpec, skipped: &mut Vec<(DeviceType, Error)>) -> Option<Device> {
    for ty in registry::all().filter(|ty| ty.is_gpu()) {
        let candidates = match (spec.index(), spec.uuid()) {
            (None, None) => ty.devices(),
            _ => device_of(ty, spec).map(|device| vec![device]),
        };
        for device in candidates.map_err(|why| skipped.push((ty, why))).unwrap_or_default() {
            // A GPU can be visible and still refuse a context: full, or held by another process.
            match DeviceGuard::new(device) {
                Ok(_) => return Some(device),
                Err(why) => skipped.push((ty, why)),
            }
        }
    }
    None
}

impl fmt::Display for Selection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.device)?;
        self.skipped.iter().try_for_each(|(ty, why)| write!(f, " ({ty}: {why})"))
    }
}
