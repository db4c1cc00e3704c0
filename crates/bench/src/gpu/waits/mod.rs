//! From a kernel's launch to the host hearing that it has ended.

mod callbacks;
mod host_function;
mod long;
mod short;

use std::thread;
use std::time::Duration;

use super::Lane;
use super::bare::{Bare, Handle};
use crate::Result;
use crate::measure::OURS;
use crate::report::Report;

/// The driver's own waits, of both kinds.
const SPINNING: &str = "spinning";
const SLEEPING: &str = "sleeping";
const HOST_FUNCTION: &str = "host function";

pub(super) fn run(report: &mut Report, bare: &Bare, lane: &Lane) -> Result {
    report.table("hearing from the GPU", &["beside it", OURS]);
    let device = lane.ours[0].device();
    // The pause lets helper threads, ours and the driver's, stop spinning.
    let drain = &|| Ok(device.synchronize().map(|()| thread::sleep(Duration::from_millis(1)))?);
    short::run(report, bare, lane, drain)?;
    callbacks::run(report, bare, lane, drain)?;
    long::run(report, bare, lane, drain)
}

/// Records `event` on `stream`, and waits for it with the driver's call.
fn wait_for_event(bare: &Bare, event: Handle, stream: Handle) -> bool {
    (bare.record)(event, stream) == 0 && (bare.synchronize)(event) == 0
}
