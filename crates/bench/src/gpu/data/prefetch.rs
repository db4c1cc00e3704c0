//! Batches that one stream uploads and another consumes, while the host runs ahead of both.

use device_sync::{DeviceBuffer, HostBuffer, StreamDataExt};

use super::{MIB, check, mebibytes, millis, peak_reserved};
use crate::Result;
use crate::gpu::bare::Bare;
use crate::gpu::raw::{DeviceMemory, PinnedMemory};
use crate::gpu::{DRIVER, Lane};
use crate::measure::{OURS, contender};
use crate::report::Bar::{AtMost, Within};
use crate::report::{Report, Row};

const TIME: &str = "data: prefetching 100 batches of 64 MiB";
const PEAK: &str = "data: peak reserved while prefetching";
const BATCHES: usize = 100;
const BYTES: usize = 64 * MIB;
/// A little longer than an upload over PCIe 5, so that uploads run ahead, and lost overlap shows.
const KERNEL_NS: u64 = 1_500_000;

pub(super) fn run(report: &mut Report, bare: &Bare, lane: &Lane) -> Result {
    if !report.wants(TIME) && !report.wants(PEAK) {
        return Ok(());
    }
    let (Lane { ours: [upload, compute], .. }, [raw_upload, raw_compute]) = (lane, lane.raw);
    let (device, sum) = (upload.device(), DeviceMemory::new(4)?);
    let consume = |batch| {
        // SAFETY: both callers keep the batch until the kernel has run, and wait for all kernels.
        let added = unsafe { bare.add(raw_compute, [batch, batch, sum.address]) };
        check(added && bare.launch(raw_compute, KERNEL_NS))
    };

    // Two buffers take turns. A wait for an event that has not been recorded does nothing.
    let (pinned, uploaded) = (PinnedMemory::zeroed(BYTES)?, lane.event);
    let slot = || Result::Ok((DeviceMemory::new(BYTES)?, Bare::event(false)?));
    let slots = [slot()?, slot()?];
    let by_hand = || {
        for (batch, consumed) in slots.iter().cycle().take(BATCHES) {
            check((bare.wait)(raw_upload, *consumed, 0) == 0)?;
            // SAFETY: the two have the same size, and the copy is waited for below.
            unsafe { batch.upload(pinned.address, raw_upload) }?;
            check((bare.record)(uploaded, raw_upload) == 0)?;
            check((bare.wait)(raw_compute, uploaded, 0) == 0)?;
            consume(batch.address)?;
            check((bare.record)(*consumed, raw_compute) == 0)?;
        }
        check((bare.drain)(raw_compute) == 0)
    };

    let source = HostBuffer::<u8>::zeroed(device, BYTES)?;
    let ours = || {
        for _ in 0..BATCHES {
            let mut batch = DeviceBuffer::new(upload, BYTES)?;
            upload.copy(&source, &mut batch)?;
            compute.access(&batch).launch(|batch| consume(batch.as_ptr()? as u64))??;
        }
        Ok(compute.synchronize()?)
    };

    let drain = &|| Ok(device.synchronize()?);
    let contenders = [
        contender(DRIVER, || Ok(mebibytes(slots.iter().map(|(batch, _)| batch.bytes).sum()))),
        contender(OURS, || peak_reserved(device, ours)),
    ];
    let row = Row { name: PEAK, unit: "MiB", rounds: 1, bars: &[AtMost(192.0)] };
    report.row(row, drain, contenders)?;

    let row = Row { name: TIME, unit: "ms", rounds: 5, bars: &[Within(1.05, DRIVER)] };
    report.row(row, drain, [millis(DRIVER, by_hand), millis(OURS, ours)])
}
