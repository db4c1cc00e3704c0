//! A registered backend under its own type. Its conversions of handles are in `backend/interop.rs`.

use std::fmt;
use std::ops::Deref;

use super::{DeviceGuardImpl, DeviceType};

/// A registered backend whose type is known, from [`DeviceType::downcast`].
///
/// It converts between core's handles and the backend's own. A backend's crate builds its
/// raw-handle functions on it.
pub struct Backend<B: 'static> {
    pub(crate) ty: DeviceType,
    pub(crate) backend: &'static B,
}

impl<B: DeviceGuardImpl> Backend<B> {
    /// The backend's entry in the registry.
    pub fn device_type(self) -> DeviceType {
        self.ty
    }
}

impl<B> Deref for Backend<B> {
    type Target = B;

    fn deref(&self) -> &B {
        self.backend
    }
}

impl<B> Clone for Backend<B> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<B> Copy for Backend<B> {}

impl<B> fmt::Debug for Backend<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Backend").field(&self.ty).finish()
    }
}
