//! The pool beside c10's caching allocator: the time of a cached block, and the memory held.

use std::hint::black_box;

use device_sync::{DeviceBuffer, Stream};

use super::{MIB, mebibytes, peak_reserved};
use crate::Result;
use crate::gpu::c10::Route;
use crate::gpu::{C10, Lane, threaded};
use crate::measure::{OURS, contender, time};
use crate::report::Bar::{Faster, Within};
use crate::report::{Report, Row};

/// The size that `peer.cpp` asks for too.
const BYTES: usize = 4096;
const CALLS: usize = 4000;

fn ours(lane: &Lane, calls: usize) -> bool {
    (0..calls).all(|_| black_box(&DeviceBuffer::<u8>::new(&lane.ours[0], black_box(BYTES))).is_ok())
}

/// c10's routes to a block, if c10 is there.
fn routes(lane: &Lane) -> impl Iterator<Item = Route> {
    Route::all(["raw_alloc_with_stream", "DataPtr"], &[c"allocate, free"])
        .filter(|_| lane.c10.is_some())
}

fn theirs(lane: &Lane, route: Route, calls: usize) -> bool {
    lane.c10.is_some_and(|c10| c10.run(route, calls))
}

fn buffer(stream: &Stream, bytes: usize) -> Result<DeviceBuffer<u8>> {
    Ok(DeviceBuffer::new(stream, bytes)?)
}

pub(super) fn run(report: &mut Report, lanes: &[Lane]) -> Result {
    let lane = &lanes[0];
    one_thread(report, lane, "data: allocate and drop", 0)?;
    many_threads(report, lanes)?;
    one_thread(report, lane, "data: allocate and drop, beside 100,000 live blocks", 100_000)?;
    trace(report, lane)
}

fn one_thread(report: &mut Report, lane: &Lane, name: &str, live: usize) -> Result {
    if !report.wants(name) {
        return Ok(());
    }
    let sizes = || (0..live).map(|index| 512 << (index % 4));
    let _ours = sizes().map(|bytes| buffer(&lane.ours[0], bytes)).collect::<Result<Vec<_>>>()?;
    let hold = |c10: C10| sizes().map(|bytes| c10.allocate(bytes)).collect::<Result<Vec<_>>>();
    let _theirs = lane.c10.map(hold).transpose()?;
    let contenders = routes(lane)
        .map(|route| contender(C10, move || time(CALLS, || theirs(lane, route, CALLS))).via(route))
        .chain([contender(OURS, || time(CALLS, || ours(lane, CALLS)))]);
    let row = Row { name, unit: "ns", rounds: 61, bars: &[Faster(10.0, C10)] };
    report.row(row, &|| Ok(()), contenders)
}

/// Each thread has its own stream. Ours makes more calls, so that its threads overlap as long.
fn many_threads(report: &mut Report, lanes: &[Lane]) -> Result {
    let context = lanes[0].cudarc[0].context();
    let c10 = |route| {
        threaded(C10, context, 500, move |thread, calls| theirs(&lanes[thread], route, calls))
            .via(route)
    };
    let ours = threaded(OURS, context, 10_000, |thread, calls| ours(&lanes[thread], calls));
    let contenders = routes(&lanes[0]).map(c10).chain([ours]);
    let name = "data: allocate and drop, 8 threads";
    let row = Row { name, unit: "ns", rounds: 21, bars: &[Faster(50.0, C10)] };
    report.row(row, &|| Ok(()), contenders)
}

/// Replays the same steps every time. Each drops one of 100 blocks and allocates another in its
/// place, with a size whose logarithm is evenly spread from 1 KiB to 256 MiB.
fn replay<B>(allocate: impl Fn(usize) -> Result<B>) -> Result {
    const STEPS: usize = 2000;
    let mut random = fastrand::Rng::with_seed(1);
    let mut live: [Option<B>; 100] = std::array::from_fn(|_| None);
    for _ in 0..STEPS {
        let place = random.usize(..live.len());
        let bytes = (256 * MIB) as f64 / (18.0 * random.f64()).exp2();
        live[place] = None;
        live[place] = Some(allocate(bytes as usize)?);
    }
    Ok(())
}

fn trace(report: &mut Report, lane: &Lane) -> Result {
    let stream = &lane.ours[0];
    let theirs = |c10: C10| {
        [("default segments", false), ("expandable segments", true)].map(|(route, expandable)| {
            let peak = move || {
                c10.empty_cache(expandable)?;
                replay(|bytes| c10.allocate(bytes))?;
                Ok(mebibytes(c10.peak_reserved()?))
            };
            contender(C10, peak).via(route)
        })
    };
    let ours = || peak_reserved(stream.device(), || replay(|bytes| buffer(stream, bytes)));
    let name = "data: peak reserved on a trace of sizes from 1 KiB to 256 MiB";
    let row = Row { name, unit: "MiB", rounds: 1, bars: &[Within(1.0, C10)] };
    report.row(
        row,
        &|| Ok(()),
        lane.c10.into_iter().flat_map(theirs).chain([contender(OURS, ours)]),
    )
}
