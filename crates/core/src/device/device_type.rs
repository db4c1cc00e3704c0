//! A registered backend.

use std::any::{Any, type_name};
use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};

use super::{
    AttachedToBackend, Backend, Background, Device, DeviceGuardImpl, DeviceState, DriverError,
    DynBackend, Error, Fences, HandleTable, Result, refuse_in_host_fn, registry, watch_exit,
    watch_forks,
};
use crate::threading::sync::Mutex;
use crate::threading::{AtomicStaticRef, StaticRef};
use crate::values::DeviceUuid;

/// How often `release_all` has been called. A handle works only in the epoch that made it.
pub(crate) type HandleEpoch = u32;

/// The backend's epoch, permanently, in a child of the process that started it.
const FORKED: HandleEpoch = HandleEpoch::MAX;
/// The backend's epoch, permanently, once the process has begun to tear the driver down.
const EXITING: HandleEpoch = FORKED - 1;

/// No backend is ever in this epoch, so a handle that has it is dead.
pub(super) const DEAD_EPOCH: HandleEpoch = EXITING - 1;

/// A backend in the registry, such as `cuda`. Calls on its devices go through its dispatch table.
///
/// Its driver starts with the first call that needs a device, and the outcome is kept.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct DeviceType(pub(crate) StaticRef<BackendState>);

pub(crate) struct BackendState {
    name: Box<str>,
    table: Box<dyn DynBackend>,
    has_driver: bool,
    devices: OnceLock<Result<Box<[DeviceState]>>>,
    /// Held while the driver starts.
    starting: Mutex<()>,
    /// Set just before the driver is first called.
    started: AtomicBool,
    epoch: AtomicU32,
    pub(crate) handles: HandleTable,
    background: Background,
    pub(super) fences: Fences,
    attached: AttachedToBackend,
    /// The next entry of the registry. A forked child could inherit a `OnceLock` half set.
    pub(super) next: AtomicStaticRef<BackendState>,
}

impl DeviceType {
    /// The most devices that one backend may have.
    pub const MAX_DEVICES: usize = 1 << 16;

    pub(crate) fn new(name: &str, table: Box<dyn DynBackend>) -> Self {
        Self(StaticRef::new(Box::leak(Box::new(BackendState {
            name: name.into(),
            has_driver: table.has_driver(),
            table,
            devices: OnceLock::new(),
            starting: Mutex::default(),
            started: AtomicBool::new(false),
            epoch: AtomicU32::new(0),
            handles: HandleTable::default(),
            background: Background::new(),
            fences: Fences::default(),
            attached: AttachedToBackend::default(),
            next: AtomicStaticRef::new(),
        }))))
    }

    /// The name that it is registered under, in lower case.
    pub fn name(self) -> &'static str {
        &self.0.get().name
    }

    /// The runtime's name for people, such as `CUDA`.
    pub fn runtime_name(self) -> &'static str {
        self.table().name()
    }

    /// Whether `auto` and `gpu` may choose this backend.
    pub fn is_gpu(self) -> bool {
        self.table().is_gpu()
    }

    /// The driver's version, if there is a driver and it tells.
    pub fn driver_version(self) -> Result<Option<String>> {
        self.check_usable()?;
        // A backend with no device may still know its version.
        let _ = self.states();
        Ok(self.table().driver_version())
    }

    /// The settings that limit which devices are visible, as `NAME="value"`, if any is set.
    pub fn visibility(self) -> Option<String> {
        self.table().visibility()
    }

    /// How many devices there are: at least one, or else the reason for none.
    #[doc(alias = "deviceCount", alias = "getDeviceCount")]
    pub fn device_count(self) -> Result<usize> {
        Ok(self.states()?.len())
    }

    /// All its devices, none of which this initialises.
    pub fn devices(self) -> Result<Vec<Device>> {
        Ok(self.states()?.iter().map(Device::new).collect())
    }

    /// The device at `index`, which this does not initialise.
    pub fn device(self, index: usize) -> Result<Device> {
        let states = self.states()?;
        states.get(index).map(Device::new).ok_or_else(|| Error::NoSuchDevice {
            backend: self,
            index,
            count: states.len() as u32,
            hint: self.hint(),
        })
    }

    /// The visible device with this UUID, which this does not initialise.
    pub fn device_by_uuid(self, uuid: DeviceUuid) -> Result<Device> {
        const MOST_LISTED: usize = 16;
        let (mut others, mut failure) = (Vec::new(), None);
        for device in self.devices()? {
            match device.uuid() {
                Ok(Some(found)) if found == uuid => return Ok(device),
                Ok(found) => others.extend(found.map(|found| format!("{device} is {found}"))),
                // A device that cannot be asked must not hide those after it.
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        if others.is_empty() {
            others.push("no visible device has a UUID".into());
        } else if others.len() > MOST_LISTED {
            others.truncate(MOST_LISTED);
            others.push("and so on".into());
        }
        let visible = format!("{}{}", others.join(", "), self.hint()).into();
        Err(failure.unwrap_or(Error::NoSuchUuid { backend: self, uuid, visible }))
    }

    /// The calling thread's device, whoever made it current.
    #[doc(alias = "getDevice")]
    pub fn current_device(self) -> Result<Option<Device>> {
        self.states()?;
        self.table().current_device()?.map(|index| self.device(index)).transpose()
    }

    /// The backend under its own type, or [`Error::WrongBackend`].
    pub fn downcast<B: DeviceGuardImpl>(self) -> Result<Backend<B>> {
        let table: &'static dyn Any = self.table();
        let backend = table.downcast_ref().map(|backend| Backend { ty: self, backend });
        backend
            .ok_or_else(|| Error::WrongBackend { expected: type_name::<B>().into(), found: self })
    }

    /// The check that every call starts with, whether or not it will reach the driver.
    #[inline]
    pub(crate) fn check_usable(self) -> Result<()> {
        if self.is_forked_or_exiting() {
            Err(self.forked_or_exiting_error())
        } else {
            refuse_in_host_fn()
        }
    }

    #[cold]
    fn forked_or_exiting_error(self) -> Error {
        if self.is_forked() { Error::Forked { backend: self } } else { Error::Exiting }
    }

    #[inline]
    pub(crate) fn epoch(self) -> HandleEpoch {
        // Relaxed, here and below: except at exit, the epoch changes only while no other thread
        // uses the backend.
        self.0.epoch.load(Ordering::Relaxed)
    }

    /// The epoch to give a new handle. A handle that is made while exit begins is dead from the
    /// start.
    pub(crate) fn epoch_for_new_handle(self) -> HandleEpoch {
        self.epoch().min(DEAD_EPOCH)
    }

    pub(crate) fn advance_epoch(self) -> Result<()> {
        let next = |now| (now < EXITING).then(|| (now + 1) % DEAD_EPOCH);
        let moved = self.0.epoch.fetch_update(Ordering::Relaxed, Ordering::Relaxed, next);
        moved.map(drop).map_err(|_| self.forked_or_exiting_error())
    }

    /// Whether the driver and the backend's locks may never be touched again.
    #[inline]
    pub(crate) fn is_forked_or_exiting(self) -> bool {
        self.epoch() >= EXITING
    }

    /// Whether this is a child of the process that started it, so that its work is the parent's.
    #[inline]
    pub(crate) fn is_forked(self) -> bool {
        self.epoch() == FORKED
    }

    /// Refuses all later calls, if the backend has started a driver. Returns whether it has.
    pub(crate) fn mark_exiting(self) -> bool {
        let in_use = self.has_driver() && self.0.started.load(Ordering::Relaxed);
        in_use && self.0.epoch.fetch_max(EXITING, Ordering::Relaxed) < EXITING
    }

    pub(crate) fn has_driver(self) -> bool {
        self.0.has_driver
    }

    /// Called in a forked child, before anything else runs.
    pub(crate) fn mark_forked(self) {
        if self.0.started.load(Ordering::Relaxed) {
            self.0.epoch.store(FORKED, Ordering::Relaxed);
        }
    }

    #[inline]
    pub(crate) fn expect(self, found: DeviceType) -> Result<()> {
        if self == found {
            return Ok(());
        }
        Err(Error::WrongBackend { expected: self.name().into(), found })
    }

    #[inline]
    pub(crate) fn table(self) -> &'static dyn DynBackend {
        &*self.0.get().table
    }

    #[inline]
    pub(crate) fn background(self) -> &'static Background {
        &self.0.get().background
    }

    pub(crate) fn attached(self) -> &'static AttachedToBackend {
        &self.0.get().attached
    }

    pub(crate) fn started_devices(self) -> impl Iterator<Item = Device> {
        (0..).map_while(move |index| self.started_device(index))
    }

    /// The device at `index`, for a caller that already has one of this backend's.
    #[inline]
    pub(crate) fn started_device(self, index: usize) -> Option<Device> {
        self.0.get().devices.get()?.as_ref().ok()?.get(index).map(Device::new)
    }

    fn states(self) -> Result<&'static [DeviceState]> {
        self.check_usable()?;
        let devices = &self.0.get().devices;
        if let Some(known) = devices.get() {
            return known.as_deref().map_err(Error::clone);
        }
        // This comes before the lock is taken, or a child could inherit the lock held and not know.
        watch_forks();
        self.0.started.store(true, Ordering::SeqCst);
        let _starting = self.0.starting.lock();
        let outcome = match devices.get() {
            Some(known) => known,
            None => match self.start() {
                // A panic is an error for this call alone, so the next call starts again.
                Err(Error::Driver(error)) if error.code == DriverError::PANICKED => {
                    return Err(Error::Driver(error));
                }
                outcome => devices.get_or_init(|| outcome),
            },
        };
        outcome.as_deref().map_err(Error::clone)
    }

    fn start(self) -> Result<Box<[DeviceState]>> {
        let kind = |ty: Self| (ty.table() as &dyn Any).type_id();
        if self.is_gpu()
            && let Some(other) =
                registry::all().find(|&ty| ty.is_forked_or_exiting() && kind(ty) == kind(self))
        {
            return Err(other.forked_or_exiting_error());
        }
        let count = self.table().device_count()?;
        if self.has_driver() {
            watch_exit();
        }
        match count {
            0 => Err(Error::NoDevice { backend: self.name().into(), hint: self.hint() }),
            count if count > Self::MAX_DEVICES => {
                Err(Error::TooManyDevices { backend: self, count })
            }
            count => (0..count).map(|index| DeviceState::new(self, index)).collect(),
        }
    }

    fn hint(self) -> Arc<str> {
        self.visibility().map(|setting| format!(" ({setting})")).unwrap_or_default().into()
    }
}

// No user code runs while shared state is half changed, so a panic cannot leave it broken. The
// same holds for every other handle.
impl UnwindSafe for DeviceType {}
impl RefUnwindSafe for DeviceType {}

impl fmt::Display for DeviceType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Debug for DeviceType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DeviceType({self})")
    }
}
