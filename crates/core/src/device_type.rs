//! A registered backend.

use std::any::{Any, type_name};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};
use std::{fmt, ptr};

use crate::device::DeviceState;
use crate::forever::Forever;
use crate::helpers::Helpers;
use crate::lane;
use crate::native::Ledger;
use crate::stream::Roster;
use crate::sync::Mutex;
use crate::table::Table;
use crate::{
    Backend, Device, DeviceGuardImpl, DriverError, Error, Result, event_pool, host, process,
    registry,
};

/// How often `release_all` has been called. A handle works only in the generation that made it.
pub(crate) type Generation = u32;

/// The generation, for good, in a child of the process that started the backend.
const FORKED: Generation = Generation::MAX;
/// The generation, for good, once the process has begun to tear the driver down.
const EXITING: Generation = FORKED - 1;

/// A backend in the registry, such as `cuda`. Calls on its devices go through its dispatch table.
///
/// Its driver starts with the first call that needs a device, and the outcome is kept.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct DeviceType(Forever<Entry>);

struct Entry {
    name: Box<str>,
    table: Box<dyn Table>,
    has_driver: bool,
    devices: OnceLock<Result<Box<[DeviceState]>>>,
    /// Held while the driver starts.
    starting: Mutex<()>,
    /// Set just before the driver is first called.
    started: AtomicBool,
    generation: AtomicU32,
    ledger: Ledger,
    roster: Roster,
    helpers: OnceLock<Helpers>,
    next: NextType,
}

/// A link in the registry's list. A `OnceLock` would not do: a forked child could inherit it half set.
pub(crate) struct NextType(AtomicPtr<Entry>);

// Acquire and Release: the entry's contents travel with its address.
impl NextType {
    pub(crate) const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    pub(crate) fn get(&self) -> Option<DeviceType> {
        // SAFETY: it is null, or was made from a `&'static Entry`.
        let entry = unsafe { self.0.load(Ordering::Acquire).as_ref() }?;
        Some(DeviceType(Forever::new(entry)))
    }

    pub(crate) fn set(&self, ty: DeviceType) {
        self.0.store(ptr::from_ref(ty.0.get()).cast_mut(), Ordering::Release);
    }
}

impl DeviceType {
    /// The most devices that one backend may have.
    pub const MAX_DEVICES: usize = 1 << 16;

    pub(crate) fn new(name: &str, table: Box<dyn Table>) -> Self {
        Self(Forever::new(Box::leak(Box::new(Entry {
            name: name.into(),
            has_driver: table.has_driver(),
            table,
            devices: OnceLock::new(),
            starting: Mutex::default(),
            started: AtomicBool::new(false),
            generation: AtomicU32::new(0),
            ledger: Ledger::default(),
            roster: Roster::default(),
            helpers: OnceLock::new(),
            next: NextType::new(),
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
        self.enter()?;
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

    /// The calling thread's device, whoever made it current.
    #[doc(alias = "getDevice")]
    pub fn current_device(self) -> Result<Option<Device>> {
        self.states()?;
        self.table().current_device()?.map(|index| self.device(index)).transpose()
    }

    /// The backend under its own type, or [`Error::WrongBackend`].
    pub fn downcast<B: DeviceGuardImpl>(self) -> Result<Backend<B>> {
        let table: &'static dyn Any = self.table();
        let backend = table.downcast_ref().map(|backend| Backend::new(self, backend));
        backend
            .ok_or_else(|| Error::WrongBackend { expected: type_name::<B>().into(), found: self })
    }

    /// The check that every call starts with, whether or not it will reach the driver.
    #[inline]
    pub(crate) fn enter(self) -> Result<()> {
        if self.is_gone() { Err(self.why_gone()) } else { host::refuse_in_stream_order() }
    }

    #[cold]
    fn why_gone(self) -> Error {
        if self.is_forked() { Error::Forked { backend: self } } else { Error::Exiting }
    }

    #[inline]
    pub(crate) fn generation(self) -> Generation {
        // Relaxed, here and below: but for exit, it changes only while no other thread uses the backend.
        self.0.generation.load(Ordering::Relaxed)
    }

    /// The generation to give a new handle. One that is made as exit begins is born stale.
    pub(crate) fn generation_for_handles(self) -> Generation {
        self.generation().min(EXITING - 1)
    }

    pub(crate) fn next_generation(self) -> Result<()> {
        let next = |now| (now < EXITING).then(|| (now + 1) % (EXITING - 1));
        let moved = self.0.generation.fetch_update(Ordering::Relaxed, Ordering::Relaxed, next);
        moved.map(drop).map_err(|_| self.why_gone())
    }

    /// Whether its driver, and the locks that go with it, may never be touched again.
    #[inline]
    pub(crate) fn is_gone(self) -> bool {
        self.generation() >= EXITING
    }

    /// Whether this is a child of the process that started it, so that its work is the parent's.
    #[inline]
    pub(crate) fn is_forked(self) -> bool {
        self.generation() == FORKED
    }

    /// Keeps users' calls out of its driver, if it has one in use. Says whether it has.
    pub(crate) fn note_exit(self) -> bool {
        let in_use = self.has_driver() && self.0.started.load(Ordering::Relaxed);
        in_use && self.0.generation.fetch_max(EXITING, Ordering::Relaxed) < EXITING
    }

    pub(crate) fn has_driver(self) -> bool {
        self.0.has_driver
    }

    /// Called in a forked child, before anything else runs.
    pub(crate) fn note_fork(self) {
        if self.0.started.load(Ordering::Relaxed) {
            self.0.generation.store(FORKED, Ordering::Relaxed);
        }
    }

    pub(crate) fn ledger(self) -> &'static Ledger {
        &self.0.get().ledger
    }

    pub(crate) fn roster(self) -> &'static Roster {
        &self.0.get().roster
    }

    #[inline]
    pub(crate) fn expect(self, found: DeviceType) -> Result<()> {
        if self == found {
            return Ok(());
        }
        Err(Error::WrongBackend { expected: self.name().into(), found })
    }

    #[inline]
    pub(crate) fn table(self) -> &'static dyn Table {
        &*self.0.get().table
    }

    pub(crate) fn helpers(self) -> &'static Helpers {
        self.0.get().helpers.get_or_init(|| Helpers::new(move || event_pool::destroy_idle(self)))
    }

    /// Runs `job` on a worker, where the driver may be called. If it blocks, it delays no other.
    pub(crate) fn reap(self, job: impl FnOnce() + Send + 'static) {
        lane::run_alone(&self.helpers().workers, Box::new(self.chore(job)));
    }

    /// `job`, made fit for a helper thread. `release_all` waits for it from now on.
    pub(crate) fn chore<T>(self, job: impl FnOnce() -> T + Send) -> impl FnOnce() -> T + Send {
        let chore = self.helpers().chore();
        move || {
            let _chore = chore;
            process::helper_call(self, || {
                self.table().prepare_worker();
                job()
            })
        }
    }

    pub(crate) fn started_devices(self) -> impl Iterator<Item = Device> {
        (0..).map_while(move |index| self.started_device(index))
    }

    pub(crate) fn next(self) -> &'static NextType {
        &self.0.get().next
    }

    /// The device at `index`, for a caller that already has one of this backend's.
    #[inline]
    pub(crate) fn started_device(self, index: usize) -> Option<Device> {
        self.0.get().devices.get()?.as_ref().ok()?.get(index).map(Device::new)
    }

    fn states(self) -> Result<&'static [DeviceState]> {
        self.enter()?;
        let devices = &self.0.get().devices;
        if let Some(known) = devices.get() {
            return known.as_deref().map_err(Error::clone);
        }
        // Before the lock, which a child could otherwise inherit held.
        process::watch_forks();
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
            && let Some(other) = registry::all().find(|&ty| ty.is_gone() && kind(ty) == kind(self))
        {
            return Err(other.why_gone());
        }
        let count = self.table().device_count()?;
        if self.has_driver() {
            process::watch_exit();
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
