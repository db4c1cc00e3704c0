//! A backend's explanation of a missing capability.

use std::fmt;
use std::sync::Arc;

/// Why a device lacks a capability, if its backend says.
///
/// All reasons are equal, so that two [`Error::Unsupported`](crate::Error::Unsupported) are equal
/// whenever the same capabilities are missing.
#[derive(Clone, Default)]
pub struct UnsupportedReason(pub(super) Option<Arc<str>>);

impl UnsupportedReason {
    /// The backend's words.
    pub fn as_str(&self) -> Option<&str> {
        self.0.as_deref()
    }
}

impl PartialEq for UnsupportedReason {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl fmt::Debug for UnsupportedReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
