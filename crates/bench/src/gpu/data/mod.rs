//! Buffers that order themselves, beside raw memory with events by hand, cudarc and c10.

mod allocation;
mod launches;
mod prefetch;
mod transfers;

use device_sync::{Device, DeviceMemoryExt};

use super::bare::Bare;
use super::{C10, CUDARC, DRIVER, Lane, MIB, check, mebibytes};
use crate::Result;
use crate::measure::{Contender, OURS, contender, time};
use crate::report::Report;

pub(super) fn run(report: &mut Report, bare: &Bare, lanes: &[Lane]) -> Result {
    report.table("data on the GPU", &[DRIVER, CUDARC, C10, OURS]);
    let lane = &lanes[0];
    launches::run(report, bare, lane)?;
    allocation::run(report, lanes)?;
    prefetch::run(report, bare, lane)?;
    transfers::run(report, bare, lane)?;
    lane.c10.map(|c10| c10.empty_cache(false)).transpose()?;
    Ok(lane.ours[0].device().empty_cache()?)
}

/// A contender whose sample is the milliseconds that `work` takes.
fn millis<'a>(name: &'static str, mut work: impl FnMut() -> Result + 'a) -> Contender<'a> {
    contender(name, move || {
        let mut outcome = Ok(());
        let ns = time(1, || {
            outcome = work();
            true
        })?;
        outcome.map(|()| ns / 1e6)
    })
}

/// The most MiB that our pool holds during `work`, when it starts empty.
fn peak_reserved(device: Device, work: impl FnOnce() -> Result) -> Result<f64> {
    device.empty_cache()?;
    device.reset_memory_peaks();
    work()?;
    Ok(mebibytes(device.memory_stats().peak_reserved))
}
