//! Copies between the host and the device, each timed until it has ended.

use cudarc::driver::{result, sys};
use device_sync::{DeviceBuffer, HostBuffer, StreamDataExt};

use super::{MIB, check, millis};
use crate::Result;
use crate::gpu::bare::Bare;
use crate::gpu::raw::{DeviceMemory, PinnedMemory};
use crate::gpu::{DRIVER, Lane};
use crate::measure::OURS;
use crate::report::Bar::{Faster, Within};
use crate::report::{Report, Row};

pub(super) fn run(report: &mut Report, bare: &Bare, lane: &Lane) -> Result {
    pinned(report, bare, lane)?;
    pageable(report, bare, lane)
}

/// Both sides end with the driver's spinning wait. What our sleeping one costs has its own row.
fn pinned(report: &mut Report, bare: &Bare, lane: &Lane) -> Result {
    const UPLOAD: &str = "data: a pinned upload of 128 MiB";
    const DOWNLOAD: &str = "data: a pinned download of 128 MiB";
    const BYTES: usize = 128 * MIB;
    if !report.wants(UPLOAD) && !report.wants(DOWNLOAD) {
        return Ok(());
    }
    let (stream, raw) = (&lane.ours[0], lane.raw[0]);
    let (raw_host, raw_device) = (PinnedMemory::zeroed(BYTES)?, DeviceMemory::new(BYTES)?);
    let mut host = HostBuffer::<u8>::zeroed(stream.device(), BYTES)?;
    let mut buffer = DeviceBuffer::new(stream, BYTES)?;
    let row = |name| Row { name, unit: "ms", rounds: 31, bars: &[Faster(0.97, DRIVER)] };

    let combined = PinnedMemory::write_combined(BYTES)?;
    let [usual, combined] = [&raw_host, &combined].map(|from| {
        millis(DRIVER, || {
            // SAFETY: the two have the same size, and the copy is waited for.
            unsafe { raw_device.upload(from.address, raw) }?;
            check((bare.drain)(raw) == 0)
        })
    });
    let ours =
        millis(OURS, || check(stream.copy(&host, &mut buffer).is_ok() && (bare.drain)(raw) == 0));
    let contenders = [usual.via("cached memory"), combined.via("write-combined memory"), ours];
    report.row(row(UPLOAD), &|| Ok(()), contenders)?;

    let driver = millis(DRIVER, || {
        // SAFETY: as above.
        unsafe { raw_device.download(raw_host.address, raw) }?;
        check((bare.drain)(raw) == 0)
    });
    let ours =
        millis(OURS, || check(stream.copy(&buffer, &mut host).is_ok() && (bare.drain)(raw) == 0));
    report.row(row(DOWNLOAD), &|| Ok(()), [driver, ours])
}

/// The driver copies into memory that it already has, and ours comes from the pool's cache.
fn pageable(report: &mut Report, bare: &Bare, lane: &Lane) -> Result {
    const NAME: &str = "data: a buffer from a slice of 1 GiB";
    if !report.wants(NAME) {
        return Ok(());
    }
    let (stream, raw) = (&lane.ours[0], lane.raw[0]);
    // Zeroes would all be read from one page.
    let bytes = vec![7_u8; 1024 * MIB];
    let memory = DeviceMemory::new(bytes.len())?;
    let upload = || {
        // SAFETY: the two have the same size, and the copy is waited for.
        unsafe { memory.upload(bytes.as_ptr().cast(), raw) }?;
        check((bare.drain)(raw) == 0)
    };
    let registered = millis(DRIVER, || {
        let address = bytes.as_ptr().cast_mut().cast();
        // SAFETY: those are the slice's bytes, which the driver only reads.
        unsafe { sys::cuMemHostRegister_v2(address, bytes.len(), 0) }.result()?;
        let uploaded = upload();
        // SAFETY: they were registered above.
        unsafe { sys::cuMemHostUnregister(address) }.result()?;
        uploaded
    });
    const PIECE: usize = 2 * MIB;
    let slot = || Result::Ok((PinnedMemory::zeroed(PIECE)?, Bare::event(false)?));
    let mut slots = [slot()?, slot()?];
    let staged = millis(DRIVER, || {
        for (index, piece) in bytes.chunks_exact(PIECE).enumerate() {
            let ((staging, sent), to) =
                (&mut slots[index % 2], memory.address + (index * PIECE) as u64);
            check((bare.synchronize)(*sent) == 0)?;
            let staging = staging.elements();
            staging.copy_from_slice(piece);
            // SAFETY: the piece fits there, and the slot is left alone until its event has finished.
            unsafe { result::memcpy_htod_async(to, staging, raw.0 as sys::CUstream) }?;
            check((bare.record)(*sent, raw) == 0)?;
        }
        check((bare.drain)(raw) == 0)
    });
    let ours = millis(OURS, || {
        let _buffer = DeviceBuffer::from_slice(stream, &bytes)?;
        Ok(stream.synchronize()?)
    });
    let row = Row { name: NAME, unit: "ms", rounds: 3, bars: &[Within(1.0, DRIVER)] };
    let contenders = [
        millis(DRIVER, upload).via("one pageable copy"),
        registered.via("pinned in place"),
        staged.via("through two pinned buffers"),
        ours,
    ];
    report.row(row, &|| Ok(()), contenders)
}
