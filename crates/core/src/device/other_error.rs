//! Another library's error, inside ours.

use std::error::Error;
use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

/// What [`Error::other`](super::Error::other) was given. Only its clones are equal to it.
#[derive(Clone, Debug)]
pub struct OtherError(pub(super) Arc<dyn Error + Send + Sync>);

impl OtherError {
    /// The error itself, whose `downcast_ref` gives back its type.
    pub fn get(&self) -> &(dyn Error + Send + Sync + 'static) {
        &*self.0
    }
}

impl PartialEq for OtherError {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Display for OtherError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Error for OtherError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.0.source()
    }
}

impl UnwindSafe for OtherError {}
impl RefUnwindSafe for OtherError {}
