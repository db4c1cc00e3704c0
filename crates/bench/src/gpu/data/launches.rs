//! What naming three buffers adds to the host's cost of a launch.

use cudarc::driver::{CudaFunction, CudaSlice, CudaStream, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;
use device_sync::{BufferView, BufferViewMut, DeviceBuffer, StreamDataExt};

use crate::Result;
use crate::gpu::bare::{Bare, Handle, PTX};
use crate::gpu::raw::DeviceMemory;
use crate::gpu::{CUDARC, DRIVER, Lane, TRACKED, UNTRACKED};
use crate::measure::{FLOOR, OURS, batch};
use crate::report::Bar::Within;
use crate::report::{Report, Row};

const ONE_STREAM: &str = "data: a launch with three buffers";
const TWO_STREAMS: &str = "data: two such launches, crossing between two streams";
/// Launches in a batch: few enough that the driver's queue never fills.
const LAUNCHES: usize = 200;

type Views<'v> = (BufferView<'v, u32>, BufferView<'v, u32>, BufferViewMut<'v, u32>);

#[inline]
fn add_views(bare: &Bare, stream: Handle, (x, y, sum): Views<'_>) -> bool {
    let (Ok(x), Ok(y), Ok(sum)) = (x.as_ptr(), y.as_ptr(), sum.as_mut_ptr()) else { return false };
    // SAFETY: each view is of one word, and `stream` is the one that they were lent for.
    unsafe { bare.add(stream, [x as u64, y as u64, sum as u64]) }
}

fn add_slices(
    kernel: &CudaFunction,
    stream: &CudaStream,
    (x, y, sum): (&CudaSlice<u32>, &CudaSlice<u32>, &mut CudaSlice<u32>),
) -> bool {
    let grid = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (1, 1, 1), shared_mem_bytes: 0 };
    // SAFETY: those are the kernel's parameters, and each slice is of one word.
    unsafe { stream.launch_builder(kernel).arg(x).arg(y).arg(sum).launch(grid) }.is_ok()
}

pub(super) fn run(report: &mut Report, bare: &Bare, lane: &Lane) -> Result {
    if ![ONE_STREAM, TWO_STREAMS].into_iter().any(|name| report.wants(name)) {
        return Ok(());
    }
    let Lane { ours: [a, b], cudarc: [their_a, their_b], untracked: [plain_a, plain_b], .. } = lane;
    let ([raw_a, raw_b], event) = (lane.raw, lane.event);
    let drain = &|| Ok(a.device().synchronize()?);
    let row = |name, bars| Row { name, unit: "ns", rounds: 201, bars };

    let memory = [DeviceMemory::new(4)?, DeviceMemory::new(4)?, DeviceMemory::new(4)?];
    let [raw_x, raw_y, raw_z] = memory.each_ref().map(|it| it.address);
    // SAFETY: the addresses are those of `memory`, and each sample is waited for.
    let add = |stream, addresses| unsafe { bare.add(stream, addresses) };
    let join = |from, to| (bare.record)(event, from) == 0 && (bare.wait)(to, event, 0) == 0;

    let context = their_a.context();
    if !context.is_managing_stream_synchronization() {
        return Err("cudarc is not tracking its slices".into());
    }
    let kernel = context.load_module(Ptx::from_src(PTX))?.load_function("add_words")?;
    let slice = || their_a.alloc_zeros::<u32>(1);
    let (their_x, mut their_y, mut their_z) = (slice()?, slice()?, slice()?);

    let slice = || plain_a.alloc_zeros::<u32>(1);
    let (plain_x, mut plain_y, mut plain_z) = (slice()?, slice()?, slice()?);
    let plain_event = plain_a.record_event(None)?;
    let plain_join =
        |from, to: &CudaStream| plain_event.record(from).is_ok() && to.wait(&plain_event).is_ok();

    let buffer = || DeviceBuffer::<u32>::zeroed(a, 1);
    let (x, mut y, mut z) = (buffer()?, buffer()?, buffer()?);

    let contenders = [
        batch(DRIVER, LAUNCHES, || add(raw_a, [raw_x, raw_y, raw_z])),
        batch(FLOOR, LAUNCHES, || {
            bare.floor(raw_a, 3, 0, || add(raw_a, [raw_x, raw_y, raw_z])) == Some(true)
        }),
        batch(CUDARC, LAUNCHES, || {
            add_slices(&kernel, their_a, (&their_x, &their_y, &mut their_z))
        })
        .via(TRACKED),
        batch(CUDARC, LAUNCHES, || {
            add_slices(&kernel, plain_a, (&plain_x, &plain_y, &mut plain_z))
        })
        .via(UNTRACKED),
        batch(OURS, LAUNCHES, || {
            matches!(a.access((&x, &y, &mut z)).launch(|it| add_views(bare, raw_a, it)), Ok(true))
        }),
    ];
    report.row(row(ONE_STREAM, &[Within(1.03, DRIVER)]), drain, contenders)?;

    // Each launch reads what the last one wrote on the other stream.
    let contenders = [
        batch(DRIVER, LAUNCHES / 2, || {
            add(raw_a, [raw_x, raw_y, raw_z])
                && join(raw_a, raw_b)
                && add(raw_b, [raw_x, raw_z, raw_y])
                && join(raw_b, raw_a)
        }),
        batch(FLOOR, LAUNCHES / 2, || {
            bare.floor(raw_a, 3, 0, || add(raw_a, [raw_x, raw_y, raw_z])) == Some(true)
                && bare.floor_of_crossing(raw_a, || join(raw_a, raw_b))
                && bare.floor(raw_b, 3, 0, || add(raw_b, [raw_x, raw_z, raw_y])) == Some(true)
                && bare.floor_of_crossing(raw_b, || join(raw_b, raw_a))
        }),
        batch(CUDARC, LAUNCHES / 2, || {
            add_slices(&kernel, their_a, (&their_x, &their_y, &mut their_z))
                && add_slices(&kernel, their_b, (&their_x, &their_z, &mut their_y))
        })
        .via(TRACKED),
        batch(CUDARC, LAUNCHES / 2, || {
            add_slices(&kernel, plain_a, (&plain_x, &plain_y, &mut plain_z))
                && plain_join(plain_a, plain_b)
                && add_slices(&kernel, plain_b, (&plain_x, &plain_z, &mut plain_y))
                && plain_join(plain_b, plain_a)
        })
        .via(UNTRACKED),
        batch(OURS, LAUNCHES / 2, || {
            let there = a.access((&x, &y, &mut z)).launch(|it| add_views(bare, raw_a, it));
            let back = b.access((&x, &z, &mut y)).launch(|it| add_views(bare, raw_b, it));
            matches!((there, back), (Ok(true), Ok(true)))
        }),
    ];
    report.row(row(TWO_STREAMS, &[Within(1.1, DRIVER)]), drain, contenders)
}
