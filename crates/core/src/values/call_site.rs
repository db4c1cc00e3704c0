//! Places in the user's source code, for reports.

use std::panic::Location;

pub(crate) type Site = &'static Location<'static>;

/// Which of an event's versions a record made, and where in the source.
#[derive(Clone, Copy)]
pub(crate) struct RecordSite {
    pub(crate) number: u64,
    pub(crate) site: Site,
}

impl RecordSite {
    /// The caller's record of an event that is recorded only once.
    #[inline]
    #[track_caller]
    pub(crate) fn first() -> Self {
        Self { number: 1, site: Location::caller() }
    }
}
