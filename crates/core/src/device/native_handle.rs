//! A backend's stream or event, with its type erased.

use std::any::{Any, TypeId, type_name};
use std::hint::cold_path;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::{DEAD_EPOCH, Device, DeviceType, Error, HandleEpoch, Result, in_host_fn};
use crate::threading::catch_panic;
use crate::threading::sync::Mutex;

/// A backend's stream or event.
pub(crate) struct Erased<T: ?Sized = dyn Any + Send + Sync> {
    /// Its index in the `HandleTable`, which is read and written under that lock.
    slot: AtomicUsize,
    /// It is set when a `NativeHandle` takes the value over.
    device: Option<Device>,
    value: T,
}

pub(crate) type BoxedHandle = Box<Erased>;

pub(crate) fn erase(value: impl Any + Send + Sync) -> BoxedHandle {
    Box::new(Erased { slot: AtomicUsize::new(0), device: None, value })
}

/// A `BoxedHandle` that a `NativeHandle` and the `HandleTable` both point to. Whoever takes it out
/// of the table owns it.
#[derive(Clone, Copy)]
struct Shared(NonNull<Erased>);

// SAFETY: it points to a value that is `Send + Sync`.
unsafe impl Send for Shared {}
// SAFETY: as above.
unsafe impl Sync for Shared {}

/// Owns a backend's handle, and destroys it where and how the backend trait promises.
pub(crate) struct NativeHandle {
    device: Device,
    /// The device's backend, copied here to spare the fast paths a load.
    pub(crate) ty: DeviceType,
    /// It is valid while the backend is still in `epoch`, or for ever if `permanent`.
    entry: Shared,
    /// The type of the value, copied here because `Any` would make a virtual call for it.
    type_id: TypeId,
    pub(crate) epoch: HandleEpoch,
    /// A default stream, which `release_all` leaves alone.
    permanent: bool,
}

impl NativeHandle {
    pub(crate) fn new(device: Device, value: BoxedHandle) -> Self {
        Self::with_lifetime(device, value, false)
    }

    pub(crate) fn with_lifetime(device: Device, mut entry: BoxedHandle, permanent: bool) -> Self {
        let (ty, type_id) = (device.device_type(), entry.value.type_id());
        entry.device = Some(device);
        let entry = Shared(NonNull::from(Box::leak(entry)));
        if !permanent && !ty.is_forked_or_exiting() {
            let mut all = ty.0.handles.0.lock();
            entry.slot().store(all.len(), Ordering::Relaxed);
            all.push(entry);
        }
        Self { device, ty, entry, type_id, epoch: ty.epoch_for_new_handle(), permanent }
    }

    #[inline]
    pub(crate) fn device(&self) -> Device {
        self.device
    }

    /// Moves the handle out, and leaves one behind that owns nothing.
    pub(crate) fn take(&mut self) -> Self {
        let dead = Self { epoch: DEAD_EPOCH, permanent: false, ..*self };
        std::mem::replace(self, dead)
    }

    /// The check that every use of the handle starts with.
    #[inline]
    pub(crate) fn check_usable(&self) -> Result<()> {
        if self.is_live() && !in_host_fn() { Ok(()) } else { Err(self.refusal()) }
    }

    /// Whether `check_usable` is sure to pass.
    #[inline]
    pub(crate) fn is_usable(&self) -> bool {
        self.is_current() && !in_host_fn()
    }

    #[inline]
    pub(crate) fn is_current(&self) -> bool {
        self.epoch == self.ty.epoch()
    }

    /// Whether it has been neither released nor inherited through a fork.
    #[inline]
    pub(crate) fn is_live(&self) -> bool {
        self.is_current() || (self.permanent && !self.ty.is_forked_or_exiting())
    }

    #[cold]
    fn refusal(&self) -> Error {
        let backend = self.device.device_type();
        backend.check_usable().err().unwrap_or(Error::Released { backend })
    }

    #[inline(always)]
    pub(crate) fn get<T: 'static>(&self) -> Result<&T> {
        if self.type_id != TypeId::of::<T>() || !self.is_live() {
            cold_path();
            return Err(self.is_not(type_name::<T>()));
        }
        // SAFETY: `type_id` was read from this very value. Only `release_all` frees it under us,
        // and its caller promises that no reference is in use.
        Ok(unsafe { &self.entry.0.cast::<Erased<T>>().as_ref().value })
    }

    #[cold]
    fn is_not(&self, expected: &str) -> Error {
        if !self.is_live() {
            return self.refusal();
        }
        Error::WrongBackend { expected: expected.into(), found: self.device.device_type() }
    }
}

impl Drop for NativeHandle {
    fn drop(&mut self) {
        let ty = self.ty;
        if !self.is_live() || !(self.permanent || ty.0.handles.remove(self)) {
            return;
        }
        // SAFETY: the value is out of the table, and this handle is its only other holder.
        let value = unsafe { Box::from_raw(self.entry.0.as_ptr()) };
        if in_host_fn() {
            ty.spawn_cleanup(move || destroy(value));
        } else {
            destroy(value);
        }
    }
}

fn destroy(value: BoxedHandle) {
    // The handle may own another library's object, whose drop may switch device or panic.
    let _current = value.device.map(Device::make_current);
    let _ = catch_panic(|| drop(value));
}

/// Every handle of one backend, so that `release_all` can reach those that users still hold.
#[derive(Default)]
pub(crate) struct HandleTable(Mutex<Vec<Shared>>);

impl Shared {
    fn slot(&self) -> &AtomicUsize {
        // SAFETY: this is used only on values that are in the table, or on their way in.
        unsafe { &self.0.as_ref().slot }
    }
}

impl HandleTable {
    /// Returns `false` if `release_all` has got there first, as it may for an exiting thread's
    /// handle.
    fn remove(&self, native: &NativeHandle) -> bool {
        let mut all = self.0.lock();
        if !native.is_current() {
            return false;
        }
        let (slot, left) = (native.entry.slot().load(Ordering::Relaxed), all.len() - 1);
        all[left].slot().store(slot, Ordering::Relaxed);
        all.swap_remove(slot);
        if left < all.capacity() / 4 {
            all.shrink_to(2 * left);
        }
        true
    }

    /// # Safety
    ///
    /// The backend has left the epoch of these handles, and no reference to one is in use.
    pub(crate) unsafe fn destroy_all(&self) {
        let all = std::mem::take(&mut *self.0.lock());
        for entry in all {
            // SAFETY: the value is out of the table, and its `NativeHandle` is no longer live.
            destroy(unsafe { Box::from_raw(entry.0.as_ptr()) });
        }
    }
}
