//! The CUDA backend beside the bare driver, cudarc's safe API, c10 and cuda-async.

mod bare;
mod c10;
mod calls;
mod cuda_async;
mod data;
mod graphs;
#[path = "../../../device-sync/examples/pipeline/cuda.rs"]
mod kernel;
mod pipeline;
mod raw;
mod server;
mod waits;

use std::path::Path;
use std::sync::Arc;

use bare::{Bare, Handle};
use c10::C10;
use cuda_async::{AsyncStream, CudaAsync};
use cudarc::driver::sys::CUstream;
use cudarc::driver::{CudaContext, CudaStream};
use device_sync::cuda::CudaStreamExt;
use device_sync::{Device, DeviceGuard, Stream};

use crate::Result;
use crate::measure::{Contender, OURS, contender, time_on_threads};
use crate::report::Report;

const DRIVER: &str = "driver";
const CUDARC: &str = "cudarc";
const C10: &str = "c10";
const CUDA_ASYNC: &str = "cuda-async";
/// cudarc's two routes for work on its slices.
const TRACKED: &str = "tracking on";
const UNTRACKED: &str = "tracking off";
const MIB: usize = 1 << 20;
const THREADS: usize = 8;

/// Two native streams, as each contender sees them, and the bare driver's event.
struct Lane {
    ours: [Stream; 2],
    raw: [Handle; 2],
    cudarc: [Arc<CudaStream>; 2],
    /// With these cudarc tracks no slices, so its user places the waits.
    untracked: [Arc<CudaStream>; 2],
    c10: Option<C10>,
    cuda_async: Option<CudaAsync>,
    event: Handle,
}

impl Lane {
    fn new(device: Device, c10: Option<&Path>, cuda_async: Option<CudaAsync>) -> Result<Self> {
        let (a, b) = (Stream::new(device)?, Stream::new(device)?);
        let raw = [Handle(a.cuda_stream()? as usize), Handle(b.cuda_stream()? as usize)];
        let c10 = c10.map(|library| C10::new(library, raw[0], raw[1])).transpose()?;
        let context = untracked_context(device)?;
        Ok(Self {
            // SAFETY: the streams are of this context, and the lane keeps them.
            untracked: raw.map(|it| unsafe { context.wrap_borrowed_stream(it.0 as CUstream) }),
            cudarc: [a.to_cudarc()?, b.to_cudarc()?],
            ours: [a, b],
            raw,
            c10,
            cuda_async,
            event: Bare::event(false)?,
        })
    }

    /// cuda-async's view of the first stream, if cuda-async is there.
    fn async_stream(&self) -> Result<Option<AsyncStream>> {
        self.cuda_async.map(|it| it.view(self.raw[0])).transpose()
    }
}

/// The device's context for cudarc, with its tracking of slices off.
fn untracked_context(device: Device) -> Result<Arc<CudaContext>> {
    let context = CudaContext::new(device.index())?;
    // SAFETY: whoever moves one of its slices between streams places the waits.
    unsafe { context.disable_event_tracking() };
    Ok(context)
}

pub(crate) fn run(
    report: &mut Report,
    device: Device,
    c10: Option<&Path>,
    cuda_async: Option<&Path>,
) -> Result {
    let version = device.device_type().driver_version()?.unwrap_or_default();
    report.describe(format!("{}, CUDA {version}", device.name()?));
    if c10.is_none() {
        println!("SKIPPED, c10: no --c10 was given");
    }
    if cuda_async.is_none() {
        println!("SKIPPED, cuda-async: no --cuda-async was given");
    }
    let cuda_async = cuda_async.map(|it| CudaAsync::load(it, device.index())).transpose()?;
    let _current = DeviceGuard::new(device)?;
    let lanes =
        (0..THREADS).map(|_| Lane::new(device, c10, cuda_async)).collect::<Result<Vec<_>>>()?;
    let bare = Bare::load()?;
    calls::run(report, &bare, &lanes)?;
    waits::run(report, &bare, &lanes[0])?;
    data::run(report, &bare, &lanes)?;
    graphs::run(report, &bare, &lanes[0])?;
    report.table("a whole job on the GPU", &["beside it", OURS]);
    server::run(report, device, cuda_async)?;
    pipeline::run(report, &bare, &lanes)
}

/// A contender whose sample is the time of a call while [`THREADS`] threads make them. `run` is
/// given the thread's number and how many calls to make.
///
/// Each thread has its context, and has made the call once, before the clock starts.
fn threaded<'a>(
    name: &'static str,
    context: &'a CudaContext,
    calls: usize,
    run: impl Fn(usize, usize) -> bool + Sync + 'a,
) -> Contender<'a> {
    contender(name, move || {
        let prepare = |thread| _ = (context.bind_to_thread(), run(thread, 1));
        time_on_threads(THREADS, calls, prepare, |thread| run(thread, calls))
    })
}

fn mebibytes(bytes: usize) -> f64 {
    bytes as f64 / MIB as f64
}

/// Makes an error of a bare call that has failed.
fn check(succeeded: bool) -> Result {
    if succeeded { Ok(()) } else { Err("a call of the driver failed".into()) }
}
