//! A backend's stream or event, with its type erased.

use std::any::{Any, TypeId, type_name};
use std::hint::cold_path;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::device_type::Generation;
use crate::sync::Mutex;
use crate::{Device, DeviceType, Error, Result, host};

/// A backend's value, and its place in the ledger.
pub(crate) struct Entry<T: ?Sized = dyn Any + Send + Sync> {
    /// Read and written under the ledger's lock.
    slot: AtomicUsize,
    /// Set before it goes into the ledger.
    device: Option<Device>,
    value: T,
}

pub(crate) type Erased = Box<Entry>;

pub(crate) fn erase(value: impl Any + Send + Sync) -> Erased {
    Box::new(Entry { slot: AtomicUsize::new(0), device: None, value })
}

/// An `Erased` that a `Native` and the ledger both point to. Whoever takes it out of the ledger owns it.
#[derive(Clone, Copy)]
struct Shared(NonNull<Entry>);

// SAFETY: it points to a value that is `Send + Sync`.
unsafe impl Send for Shared {}
// SAFETY: as above.
unsafe impl Sync for Shared {}

/// Owns a backend's handle, and destroys it where and how the backend trait promises.
pub(crate) struct Native {
    device: Device,
    /// The device's, kept here to spare the fast paths a load.
    ty: DeviceType,
    /// Live while the backend is still in `generation`, or for good if `permanent`.
    entry: Shared,
    /// The type of the value, kept here because `Any` would charge a virtual call for it.
    type_id: TypeId,
    generation: Generation,
    /// A default stream, which `release_all` leaves alone.
    permanent: bool,
}

impl Native {
    pub(crate) fn new(device: Device, value: Erased) -> Self {
        Self::with_lifetime(device, value, false)
    }

    pub(crate) fn with_lifetime(device: Device, mut entry: Erased, permanent: bool) -> Self {
        let (ty, type_id) = (device.device_type(), entry.value.type_id());
        entry.device = Some(device);
        let entry = Shared(NonNull::from(Box::leak(entry)));
        if !permanent && !ty.is_gone() {
            ty.ledger().insert(entry);
        }
        Self { device, ty, entry, type_id, generation: ty.generation_for_handles(), permanent }
    }

    #[inline]
    pub(crate) fn device(&self) -> Device {
        self.device
    }

    #[inline]
    pub(crate) fn backend(&self) -> DeviceType {
        self.ty
    }

    #[inline]
    pub(crate) fn generation(&self) -> Generation {
        self.generation
    }

    /// The check that every use of the handle starts with.
    #[inline]
    pub(crate) fn enter(&self) -> Result<()> {
        if self.is_live() && !host::is_in_stream_order() { Ok(()) } else { Err(self.refusal()) }
    }

    /// Whether `enter` is sure to pass.
    #[inline]
    pub(crate) fn is_ready(&self) -> bool {
        self.is_current() && !host::is_in_stream_order()
    }

    #[inline]
    pub(crate) fn is_current(&self) -> bool {
        self.generation == self.ty.generation()
    }

    /// Neither released nor inherited through a fork.
    #[inline]
    pub(crate) fn is_live(&self) -> bool {
        self.is_current() || (self.permanent && !self.ty.is_gone())
    }

    #[cold]
    fn refusal(&self) -> Error {
        let backend = self.device.device_type();
        backend.enter().err().unwrap_or(Error::Released { backend })
    }

    #[inline(always)]
    pub(crate) fn get<T: 'static>(&self) -> Result<&T> {
        if self.type_id != TypeId::of::<T>() || !self.is_live() {
            cold_path();
            return Err(self.is_not(type_name::<T>()));
        }
        // SAFETY: `type_id` was read from this very value. Only `release_all` frees it under us, and
        // its caller promises that no reference is in use.
        Ok(unsafe { &self.entry.0.cast::<Entry<T>>().as_ref().value })
    }

    #[cold]
    fn is_not(&self, expected: &str) -> Error {
        if !self.is_live() {
            return self.refusal();
        }
        Error::WrongBackend { expected: expected.into(), found: self.device.device_type() }
    }
}

impl Drop for Native {
    fn drop(&mut self) {
        let ty = self.ty;
        if ty.is_gone() || !self.is_live() {
            return;
        }
        if !self.permanent && !ty.ledger().remove(self) {
            return;
        }
        // SAFETY: it is out of the ledger, and we are its only other holder.
        let value = unsafe { Box::from_raw(self.entry.0.as_ptr()) };
        if host::is_in_stream_order() {
            ty.reap(move || destroy(value));
        } else {
            destroy(value);
        }
    }
}

fn destroy(value: Erased) {
    // The handle may own another library's object, whose drop may switch device or panic.
    let _current = value.device.map(Device::make_current);
    let _ = host::contain(|| drop(value));
}

/// Every handle of one backend, so that `release_all` can reach those that users still hold.
#[derive(Default)]
pub(crate) struct Ledger(Mutex<Vec<Shared>>);

impl Shared {
    fn slot(&self) -> &AtomicUsize {
        // SAFETY: this is used on entries that are in the ledger, or on their way in.
        unsafe { &self.0.as_ref().slot }
    }
}

impl Ledger {
    fn insert(&self, entry: Shared) {
        let mut all = self.0.lock();
        entry.slot().store(all.len(), Ordering::Relaxed);
        all.push(entry);
    }

    /// Returns `false` if `release_all` has got there first, as it may for an exiting thread's handle.
    fn remove(&self, native: &Native) -> bool {
        let (mut all, entry) = (self.0.lock(), native.entry);
        if !native.is_current() {
            return false;
        }
        let (slot, left) = (entry.slot().load(Ordering::Relaxed), all.len() - 1);
        all.swap_remove(slot);
        all.get(slot).into_iter().for_each(|moved| moved.slot().store(slot, Ordering::Relaxed));
        if left < all.capacity() / 4 {
            all.shrink_to(2 * left);
        }
        true
    }

    /// # Safety
    ///
    /// The backend has left the generation of these handles, and no reference to one is in use.
    pub(crate) unsafe fn destroy_all(&self) {
        let all = std::mem::take(&mut *self.0.lock());
        for entry in all {
            // SAFETY: it is out of the ledger, and its `Native` is no longer live.
            destroy(unsafe { Box::from_raw(entry.0.as_ptr()) });
        }
    }
}
