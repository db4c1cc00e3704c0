//! A backend's stream or event, with its type erased.

use std::any::{Any, TypeId, type_name};

use crate::{Device, Error, Result, host};

pub(crate) type Erased = Box<dyn Any + Send + Sync>;

/// Owns a backend's handle, and destroys it where and how the backend trait promises.
pub(crate) struct Native {
    device: Device,
    /// `None` only while being dropped.
    value: Option<Erased>,
    /// The type of `value`, kept here because `Any` would charge a virtual call for it.
    type_id: TypeId,
}

impl Native {
    pub(crate) fn new(device: Device, value: Erased) -> Self {
        Self { device, type_id: (*value).type_id(), value: Some(value) }
    }

    #[inline]
    pub(crate) fn device(&self) -> Device {
        self.device
    }

    /// The check that every use of the handle starts with.
    #[inline]
    pub(crate) fn enter(&self) -> Result<()> {
        self.device.device_type().enter()
    }

    #[inline]
    pub(crate) fn get<T: 'static>(&self) -> Result<&T> {
        match &self.value {
            Some(value) if self.type_id == TypeId::of::<T>() => {
                // SAFETY: `type_id` was read from this very value, which is therefore a `T`.
                Ok(unsafe { &*std::ptr::from_ref(&**value).cast::<T>() })
            }
            _ => Err(self.is_not(type_name::<T>())),
        }
    }

    #[cold]
    fn is_not(&self, expected: &str) -> Error {
        Error::WrongBackend { expected: expected.into(), found: self.device.device_type() }
    }
}

impl Drop for Native {
    fn drop(&mut self) {
        let (device, value) = (self.device, self.value.take());
        let destroy = move || {
            // The handle may own another library's object, whose drop may switch device or panic.
            let _current = device.make_current();
            let _ = host::contain(|| drop(value));
        };
        if host::is_in_stream_order() { device.device_type().reap(destroy) } else { destroy() }
    }
}
