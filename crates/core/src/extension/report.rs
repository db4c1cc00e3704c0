//! Telling observers of uses and pools, and what the checker needs to know beside that.

use std::ops::Range;

use crate::device::Device;
use crate::observe::{self, Data, Observation, PointId, TaskId};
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

/// Reports `UseLeftUnrecorded`.
pub fn use_left_unrecorded(stream: &Stream) {
    observe::report(|| Some(Observation::UseLeftUnrecorded { stream }));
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

/// Reports `PoolChanged`.
pub fn pool_changed(device: Device, on_host: bool, allocated: usize, reserved: usize) {
    observe::report(|| Some(Observation::PoolChanged { device, on_host, allocated, reserved }));
}

/// The position of a record on its stream, which is taken before the driver is called.
pub fn position_of(record: PointId) -> u64 {
    record.position()
}

/// A record at this position or a later one has not begun yet.
pub fn next_position(stream: &Stream) -> u64 {
    stream.0.state.next_position()
}
