//! The host's cost for each operation: the bare driver, cudarc's safe API and device-sync, in one run.
//!
//! device-sync is called through its public API and dispatch table, with no link-time optimization.

mod bare;
mod measure;

use std::hint::black_box;
use std::process::ExitCode;
use std::ptr;

use bare::{Bare, NOT_READY};
use cudarc::driver::CudaContext;
use device_sync::cuda::CudaStreamExt;
use device_sync::{DeviceGuard, Event, Stream};
use measure::{contender, print_heading, print_row};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn run() -> Result<()> {
    let device = device_sync::select("cuda")?;
    let version = device.device_type().driver_version()?.unwrap_or_default();
    println!("{}, CUDA {version}", device.name()?);
    let bare = Bare::load()?;

    // All three use the same two native streams, and each its own event.
    let (a, b) = (Stream::new(device)?, Stream::new(device)?);
    let (cudarc_a, cudarc_b) = (a.to_cudarc()?, b.to_cudarc()?);
    let (raw_a, raw_b) = (a.cuda_stream()?, b.cuda_stream()?);
    let context = CudaContext::new(device.index())?;
    let (theirs, spare) = (context.new_event(None)?, context.new_event(None)?);
    let raw = spare.cu_event();
    let mut ours = Event::new(device.device_type());

    // SAFETY: for all four, the handles live until the end of this function.
    let (record, query, wait, current) = unsafe {
        (
            || (bare.record)(raw, raw_a) == 0,
            || (bare.query)(raw),
            || (bare.wait)(raw_b, raw, 0) == 0,
            || (bare.current)(&mut ptr::null_mut()) == 0,
        )
    };
    let drain = &|| Ok(device.synchronize()?);
    print_heading();

    let row = [
        contender(record),
        contender(|| theirs.record(&cudarc_a).is_ok()),
        contender(|| black_box(&mut ours).record(&a).is_ok()),
    ];
    print_row("record", drain, row)?;

    let row = [
        contender(|| query() == 0),
        contender(|| theirs.is_complete()),
        contender(|| matches!(black_box(&ours).query(), Ok(true))),
    ];
    print_row("query, finished", drain, row)?;

    let row = [
        contender(wait),
        contender(|| cudarc_b.wait(&theirs).is_ok()),
        contender(|| black_box(&ours).block(&b).is_ok()),
    ];
    print_row("block on a finished event", drain, row)?;

    // The driver's best idiom keeps one event; cudarc's `join` makes a new one each time.
    let row = [
        contender(|| record() && wait()),
        contender(|| cudarc_b.join(&cudarc_a).is_ok()),
        contender(|| black_box(&b).wait_stream(&a).is_ok()),
    ];
    print_row("wait_stream", drain, row)?;

    // The peers only make sure of the context. Ours also puts back what it found.
    let row = [
        contender(current),
        contender(|| context.bind_to_thread().is_ok()),
        contender(|| DeviceGuard::new(black_box(device)).is_ok()),
    ];
    print_row("device guard, same device", drain, row)?;

    let _gate = a.hold()?;
    spare.record(&cudarc_a)?;
    theirs.record(&cudarc_a)?;
    ours.record(&a)?;
    let row = [
        contender(|| query() == NOT_READY),
        contender(|| !theirs.is_complete()),
        contender(|| matches!(black_box(&ours).query(), Ok(false))),
    ];
    print_row("query, pending", &|| Ok(()), row)
}

fn main() -> ExitCode {
    run().map_or_else(
        |error| {
            eprintln!("bench: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
