//! The CUDA backend beside the bare driver, cudarc's safe API and c10.

mod bare;
mod c10;
mod calls;
mod data;
mod graphs;
#[path = "../../../device-sync/examples/pipeline/cuda.rs"]
mod kernel;
mod raw;
mod waits;
mod workload;

use std::path::Path;
use std::sync::Arc;

use bare::{Bare, Handle};
use c10::C10;
use cudarc::driver::CudaStream;
use device_sync::cuda::CudaStreamExt;
use device_sync::{Device, DeviceGuard, Stream};

use crate::Result;
use crate::report::Report;

const DRIVER: &str = "driver";
const CUDARC: &str = "cudarc";
const C10: &str = "c10";
const MIB: usize = 1 << 20;
const THREADS: usize = 8;

/// Two native streams, as each contender sees them, and the bare driver's event.
struct Lane {
    ours: [Stream; 2],
    raw: [Handle; 2],
    cudarc: [Arc<CudaStream>; 2],
    c10: Option<C10>,
    event: Handle,
}

impl Lane {
    fn new(device: Device, c10: Option<&Path>) -> Result<Self> {
        let (a, b) = (Stream::new(device)?, Stream::new(device)?);
        let raw = [Handle(a.cuda_stream()? as usize), Handle(b.cuda_stream()? as usize)];
        let c10 = c10.map(|library| C10::new(library, raw[0], raw[1])).transpose()?;
        Ok(Self {
            cudarc: [a.to_cudarc()?, b.to_cudarc()?],
            ours: [a, b],
            raw,
            c10,
            event: Bare::event(false)?,
        })
    }
}

pub(crate) fn run(report: &mut Report, device: Device, c10: Option<&Path>) -> Result {
    let version = device.device_type().driver_version()?.unwrap_or_default();
    report.describe(format!("{}, CUDA {version}", device.name()?));
    if c10.is_none() {
        println!("SKIPPED, c10: no --c10 was given");
    }
    let _current = DeviceGuard::new(device)?;
    let lanes = (0..THREADS).map(|_| Lane::new(device, c10)).collect::<Result<Vec<_>>>()?;
    let bare = Bare::load()?;
    calls::run(report, &bare, &lanes)?;
    waits::run(report, &bare, &lanes[0])?;
    data::run(report, &bare, &lanes)?;
    graphs::run(report, &bare, &lanes[0])?;
    workload::run(report, device)
}

fn mebibytes(bytes: usize) -> f64 {
    bytes as f64 / MIB as f64
}

/// Makes an error of a bare call that has failed.
fn check(succeeded: bool) -> Result {
    if succeeded { Ok(()) } else { Err("a call of the driver failed".into()) }
}
