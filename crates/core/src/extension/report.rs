//! Telling observers of uses.

use std::ops::Range;

use crate::observe::{self, Data, Observation, TaskId};
use crate::stream::Stream;
use crate::values::Site;

/// Whether anyone observes.
#[inline(always)]
pub fn is_observed() -> bool {
    observe::is_active()
}

/// Reports `UseBegan`.
pub fn use_began(stream: &Stream, name: &'static str, site: Site) -> TaskId {
    let id = TaskId::new();
    observe::report(|| Some(Observation::UseBegan { stream, id, name, site }));
    id
}

/// Reports `UseEnded`.
pub fn use_ended(stream: &Stream, id: TaskId) {
    observe::report(|| Some(Observation::UseEnded { stream, id }));
}

/// Reports `Touched`.
pub fn touched(
    stream: Option<&Stream>,
    data: Data,
    Range { start, end }: Range<usize>,
    writes: bool,
    site: Site,
) {
    observe::report(|| Some(Observation::Touched { stream, data, start, end, writes, site }));
}

/// Reports `DataDropped`.
pub fn dropped(data: Data) {
    observe::report(|| Some(Observation::DataDropped { data }));
}
