//! The process's backends, by name. Entries are only ever added, and reading takes no lock.
//!
//! This registry starts empty. `device_sync::register` and `device_sync::select` add the built-in
//! backends first, so applications use those.

use std::iter;

#[doc(hidden)]
pub use super::simulation;
use super::{
    BackendState, DeviceGuardImpl, DeviceType, Error, Result, clean_name, excerpt, watch_forks,
};
use crate::threading::sync::{Mutex, PerProcess};
use crate::threading::{AtomicStaticRef, StaticRef};

/// The head of a linked list.
static FIRST: AtomicStaticRef<BackendState> = AtomicStaticRef::new();
static WRITER: PerProcess<Mutex<()>> = PerProcess::new();

/// Adds `backend` under `name`, for the life of the process. Starts no driver.
///
/// A name is a letter followed by up to 31 letters, digits, `-` or `_`, in either case. `auto` and
/// `gpu` are reserved.
pub fn register(name: &str, backend: impl DeviceGuardImpl) -> Result<DeviceType> {
    let invalid = |problem| Error::InvalidBackendName { name: excerpt(name), problem };
    let name = clean_name(name).map_err(invalid)?;
    if name == "auto" || name == "gpu" {
        return Err(invalid("auto and gpu are reserved for choosing among backends"));
    }
    // Installed early, so that it runs before any fork handler that the program adds later.
    watch_forks();
    let _writer = WRITER.get().lock();
    if let Some(existing) = all().find(|ty| ty.name() == name) {
        return Err(Error::DuplicateBackend { existing });
    }
    let ty = DeviceType::new(&name, Box::new(backend));
    all().last().map_or(&FIRST, |last| &last.0.get().next).store(ty.0.get());
    Ok(ty)
}

/// The backend named `name`, which this registers if nobody has. For a backend's crate to find its
/// own entry; it is [`Error::WrongBackend`] if another type has taken the name.
pub fn find_or_register<B: DeviceGuardImpl>(name: &str, backend: B) -> Result<DeviceType> {
    let ty = find(name)
        .or_else(|_| register(name, backend))
        .or_else(|error| find(name).or(Err(error)))?;
    Ok(ty.downcast::<B>()?.device_type())
}

/// Every backend, in the order of registration.
pub fn all() -> impl Iterator<Item = DeviceType> {
    let states = iter::successors(FIRST.load(), |state| state.next.load());
    states.map(|state| DeviceType(StaticRef::new(state)))
}

/// The backend with this name.
pub fn find(name: &str) -> Result<DeviceType> {
    let clean = clean_name(name).unwrap_or_default();
    all().find(|ty| ty.name() == clean).ok_or_else(|| Error::UnknownBackend {
        name: excerpt(name),
        needs_feature: false,
        known: all().map(DeviceType::name).collect::<Vec<_>>().join(", ").into(),
    })
}

/// A backend that is in no list, for one run of a loom model.
#[cfg(device_sync_loom)]
pub fn unlisted(backend: impl DeviceGuardImpl) -> DeviceType {
    DeviceType::new("model", Box::new(backend))
}
