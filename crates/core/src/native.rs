//! A backend's stream or event, with its type erased.

use std::any::{Any, TypeId, type_name};
use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::device_type::Generation;
use crate::sync::Mutex;
use crate::{Device, Error, Result, host};

pub(crate) type Erased = Box<dyn Any + Send + Sync>;

/// An `Erased` that a `Native` and the ledger both point to. Whoever takes it out of the ledger owns it.
#[derive(Clone, Copy)]
struct Shared(NonNull<dyn Any + Send + Sync>);

// SAFETY: it points to a value that is `Send + Sync`.
unsafe impl Send for Shared {}
// SAFETY: as above.
unsafe impl Sync for Shared {}

/// Owns a backend's handle, and destroys it where and how the backend trait promises.
pub(crate) struct Native {
    device: Device,
    /// Live while the backend is still in `generation`, or for good if `permanent`.
    value: Shared,
    /// The type of `value`, kept here because `Any` would charge a virtual call for it.
    type_id: TypeId,
    /// Its key in the ledger.
    serial: u64,
    generation: Generation,
    /// A default stream, which `release_all` leaves alone.
    permanent: bool,
}

impl Native {
    pub(crate) fn new(device: Device, value: Erased) -> Self {
        Self::with_lifetime(device, value, false)
    }

    pub(crate) fn with_lifetime(device: Device, value: Erased, permanent: bool) -> Self {
        let (ty, type_id) = (device.device_type(), (*value).type_id());
        let value = Shared(NonNull::from(Box::leak(value)));
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        // Relaxed: only uniqueness matters.
        let serial = SERIALS.fetch_add(1, Ordering::Relaxed);
        if !permanent && !ty.is_forked() {
            ty.ledger().0.lock().insert(serial, (device, value));
        }
        Self { device, value, type_id, serial, generation: ty.generation(), permanent }
    }

    #[inline]
    pub(crate) fn device(&self) -> Device {
        self.device
    }

    /// The check that every use of the handle starts with.
    #[inline]
    pub(crate) fn enter(&self) -> Result<()> {
        if self.is_live() && !host::is_in_stream_order() { Ok(()) } else { Err(self.refusal()) }
    }

    /// Neither released nor inherited through a fork.
    #[inline]
    pub(crate) fn is_live(&self) -> bool {
        let ty = self.device.device_type();
        self.generation == ty.generation() || (self.permanent && !ty.is_forked())
    }

    #[cold]
    fn refusal(&self) -> Error {
        let backend = self.device.device_type();
        backend.enter().err().unwrap_or(Error::Released { backend })
    }

    #[inline]
    pub(crate) fn get<T: 'static>(&self) -> Result<&T> {
        if self.type_id != TypeId::of::<T>() || !self.is_live() {
            return Err(self.is_not(type_name::<T>()));
        }
        // SAFETY: `type_id` was read from this very value. Only `release_all` frees it under us, and
        // its caller promises that no reference is in use.
        Ok(unsafe { self.value.0.cast().as_ref() })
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
        let (device, ty) = (self.device, self.device.device_type());
        if ty.is_forked() || !self.is_live() {
            return;
        }
        ty.ledger().0.lock().remove(&self.serial);
        // SAFETY: it is out of the ledger, and we are its only other holder.
        let value = unsafe { Box::from_raw(self.value.0.as_ptr()) };
        if host::is_in_stream_order() {
            ty.reap(move || destroy(device, value));
        } else {
            destroy(device, value);
        }
    }
}

fn destroy(device: Device, value: Erased) {
    // The handle may own another library's object, whose drop may switch device or panic.
    let _current = device.make_current();
    let _ = host::contain(|| drop(value));
}

/// Every handle of one backend, so that `release_all` can reach those that users still hold.
#[derive(Default)]
pub(crate) struct Ledger(Mutex<BTreeMap<u64, (Device, Shared)>>);

impl Ledger {
    /// # Safety
    ///
    /// The backend has left the generation of these handles, and no reference to one is in use.
    pub(crate) unsafe fn destroy_all(&self) {
        let all = std::mem::take(&mut *self.0.lock());
        for (device, value) in all.into_values() {
            // SAFETY: it is out of the ledger, and its `Native` is no longer live.
            destroy(device, unsafe { Box::from_raw(value.0.as_ptr()) });
        }
    }
}
