//! What one call costs the host.

use std::ffi::CStr;
use std::hint::black_box;
use std::ptr;

use device_sync::{DeviceGuard, Event, StreamGuard};

use super::bare::{Bare, NOT_READY};
use super::c10::{Classes, EVENTS, Route};
use super::{C10, CUDARC, DRIVER, Lane, check, threaded};
use crate::Result;
use crate::measure::{Contender, FLOOR, OURS, batch, contender, time};
use crate::report::Bar::{Faster, Within};
use crate::report::{Bar, Report, Row};

/// Calls in a batch: few enough that the driver's queue never fills.
const CALLS: usize = 200;
/// For calls that queue nothing, so that reading the clock does not show.
const MANY_CALLS: usize = 4000;
const JOINS: [&CStr; 2] = [c"new event", c"reused event"];

fn row<'a>(name: &'a str, rounds: usize, bars: &'a [Bar]) -> Row<'a> {
    Row { name, unit: "ns", rounds, bars }
}

pub(super) fn run(report: &mut Report, bare: &Bare, lanes: &[Lane]) -> Result {
    report.table("a call on the GPU", &[DRIVER, CUDARC, C10, OURS]);
    one_thread(report, bare, &lanes[0])?;
    many_threads(report, bare, lanes)?;
    unseen_markers(report, bare, &lanes[0])
}

fn one_thread(report: &mut Report, bare: &Bare, lane: &Lane) -> Result {
    let Lane {
        ours: [a, b], raw: [raw_a, raw_b], cudarc: [their_a, their_b], c10, event: raw, ..
    } = lane;
    let device = a.device();
    let (theirs, mut ours) = (their_a.context().new_event(None)?, Event::new(device.device_type()));
    let drain = &|| Ok(device.synchronize()?);
    let record = || (bare.record)(*raw, *raw_a) == 0;
    let block = || (bare.wait)(*raw_b, *raw, 0) == 0;
    let finished = || (bare.query)(*raw) == 0;
    macro_rules! row {
        ($name:literal, $bars:expr, $calls:expr, $between:expr, $classes:expr => $c10:expr, $($who:ident $($route:literal)?: $call:expr),* $(,)?) => {{
            let contenders = [$(batch($who, $calls, || $call)$(.via($route))?),*];
            let contenders = contenders.into_iter().chain(in_c10(*c10, $classes, &$c10, $calls));
            report.row(row($name, 201, &$bars), $between, contenders)?
        }};
    }

    row!("record", [Within(1.2, DRIVER), Faster(2.0, C10)], CALLS, drain,
        EVENTS => [c"record"],
        DRIVER: record(),
        CUDARC: theirs.record(their_a).is_ok(),
        OURS: black_box(&mut ours).record(a).is_ok(),
    );
    row!("record, and block another stream", [], CALLS, drain,
        EVENTS => [c"reused event"],
        DRIVER: record() && block(),
        CUDARC: theirs.record(their_a).is_ok() && their_b.wait(&theirs).is_ok(),
        OURS: black_box(&mut ours).record(a).is_ok() && ours.block(b).is_ok(),
    );
    // cudarc's `join` and PyTorch's `wait_stream` make an event each time, but a user can keep one.
    row!("wait_stream", [Within(1.25, DRIVER), Faster(4.0, C10), Faster(1.7, CUDARC)], CALLS, drain,
        EVENTS => JOINS,
        DRIVER: record() && block(),
        CUDARC "join": their_b.join(their_a).is_ok(),
        CUDARC "reused event": theirs.record(their_a).is_ok() && their_b.wait(&theirs).is_ok(),
        OURS: black_box(b).wait_stream(a).is_ok(),
    );

    let record_all = |ours: &mut Event| -> Result {
        let all = record() && theirs.record(their_a).is_ok() && record_c10(lane);
        if all { Ok(ours.record(a)?) } else { Err("a record failed".into()) }
    };
    record_all(&mut ours)?;
    drain()?;
    ours.synchronize()?;
    row!("query, finished", [Faster(50.0, DRIVER)], MANY_CALLS, drain,
        EVENTS => [c"finished"],
        DRIVER: finished(),
        CUDARC: theirs.is_complete(),
        OURS: matches!(black_box(&ours).query(), Ok(true)),
    );
    // A user who expects the event to have finished can query it first, and then skips the wait.
    row!("host wait, finished", [Faster(30.0, DRIVER)], MANY_CALLS, drain,
        EVENTS => [c"synchronize", c"finished"],
        DRIVER "synchronize": (bare.synchronize)(*raw) == 0,
        DRIVER "query first": finished(),
        CUDARC "synchronize": theirs.synchronize().is_ok(),
        CUDARC "query first": theirs.is_complete(),
        OURS: black_box(&ours).synchronize().is_ok(),
    );
    row!("block, finished", [Faster(30.0, DRIVER)], MANY_CALLS, drain,
        EVENTS => [c"block", c"finished"],
        DRIVER "wait": block(),
        DRIVER "query first": finished(),
        CUDARC "wait": their_b.wait(&theirs).is_ok(),
        CUDARC "query first": theirs.is_complete(),
        OURS: black_box(&ours).block(black_box(b)).is_ok(),
    );

    // The driver and cudarc only make sure of the context. The guards also put back what they found.
    row!("device guard", [Faster(4.0, C10)], MANY_CALLS, drain,
        ["CUDAGuard", "c10::DeviceGuard"] => [c"device guard"],
        DRIVER: (bare.current)(&mut ptr::null_mut()) == 0,
        CUDARC: their_a.context().bind_to_thread().is_ok(),
        OURS: DeviceGuard::new(black_box(device)).is_ok(),
    );
    row!("stream guard", [Faster(4.0, C10)], MANY_CALLS, drain,
        ["CUDAStreamGuard", "c10::StreamGuard"] => [c"stream guard"],
        OURS: StreamGuard::new(black_box(a)).is_ok(),
    );

    // A query ruins another thread's capture, unless this thread is in the relaxed mode meanwhile.
    const RELAXED: u32 = 2;
    let pending = || (bare.query)(*raw) == NOT_READY;
    let relaxed = |mode: &mut u32| {
        (bare.exchange_capture_mode)(mode) == 0
            && pending() & ((bare.exchange_capture_mode)(mode) == 0)
    };
    let _gate = a.hold()?;
    record_all(&mut ours)?;
    row!("query, pending", [Within(1.1, DRIVER), Faster(1.0, C10)], CALLS, &|| Ok(()),
        EVENTS => [c"pending"],
        DRIVER: pending(),
        FLOOR: relaxed(&mut { RELAXED }),
        CUDARC: !theirs.is_complete(),
        OURS: matches!(black_box(&ours).query(), Ok(false)),
    );
    Ok(())
}

/// A contender for each way in which c10 can make one of the named calls, if c10 is there.
fn in_c10<'a>(
    c10: Option<C10>,
    classes: Classes,
    names: &[&'static CStr],
    calls: usize,
) -> Vec<Contender<'a>> {
    let Some(c10) = c10 else { return Vec::new() };
    let route = |route| contender(C10, move || time(calls, || c10.run(route, calls))).via(route);
    Route::all(classes, names).map(route).collect()
}

/// Records both of c10's events on the lane's first stream.
fn record_c10(lane: &Lane) -> bool {
    lane.c10.is_none_or(|c10| Route::all(EVENTS, &[c"record"]).all(|route| c10.run(route, 1)))
}

fn many_threads(report: &mut Report, bare: &Bare, lanes: &[Lane]) -> Result {
    let (first, device) = (&lanes[0], lanes[0].ours[0].device());
    let (drain, context) = (&|| Ok(device.synchronize()?), first.cudarc[0].context());
    let c10_routes = |calls| Route::all(EVENTS, calls).filter(|_| first.c10.is_some());
    let events = lanes.iter().map(|lane| lane.cudarc[0].record_event(None));
    let (theirs, ours) =
        (events.collect::<std::result::Result<Vec<_>, _>>()?, first.ours[0].mark()?);
    check((bare.record)(first.event, first.raw[0]) == 0 && record_c10(first))?;
    drain()?;

    // All threads ask about one event. Ours makes more calls, so that its threads overlap as long.
    let contenders = [
        threaded(DRIVER, context, CALLS, |_, n| (0..n).all(|_| (bare.query)(first.event) == 0)),
        threaded(CUDARC, context, CALLS, |_, n| (0..n).all(|_| theirs[0].is_complete())),
        threaded(OURS, context, 1000 * CALLS, |_, n| {
            (0..n).all(|_| matches!(black_box(&ours).query(), Ok(true)))
        }),
    ];
    let c10 = c10_routes(&[c"finished"]).map(|route| {
        let run = move |_, n| first.c10.is_some_and(|c10| c10.run(route, n));
        threaded(C10, context, CALLS, run).via(route)
    });
    let bars = &[Faster(1000.0, DRIVER)];
    report.row(
        row("query, finished, 8 threads", 41, bars),
        drain,
        contenders.into_iter().chain(c10),
    )?;

    // Each thread has its own two streams.
    let contenders = [
        threaded(DRIVER, context, CALLS, |thread, n| {
            let Lane { raw: [a, b], event, .. } = lanes[thread];
            (0..n).all(|_| (bare.record)(event, a) == 0 && (bare.wait)(b, event, 0) == 0)
        }),
        threaded(CUDARC, context, CALLS, |thread, n| {
            let [a, b] = &lanes[thread].cudarc;
            (0..n).all(|_| b.join(a).is_ok())
        })
        .via("join"),
        threaded(CUDARC, context, CALLS, |thread, n| {
            let ([a, b], event) = (&lanes[thread].cudarc, &theirs[thread]);
            (0..n).all(|_| event.record(a).is_ok() && b.wait(event).is_ok())
        })
        .via("reused event"),
        threaded(OURS, context, CALLS, |thread, n| {
            let [a, b] = &lanes[thread].ours;
            (0..n).all(|_| b.wait_stream(a).is_ok())
        }),
    ];
    let c10 = c10_routes(&JOINS).map(|route| {
        let run = move |thread: usize, n| lanes[thread].c10.is_some_and(|c10| c10.run(route, n));
        threaded(C10, context, CALLS, run).via(route)
    });
    let bars = &[Faster(5.0, C10)];
    report.row(row("wait_stream, 8 threads", 21, bars), drain, contenders.into_iter().chain(c10))
}

/// Points on one stream that have all ended, though nobody has yet asked about any.
fn unseen_markers(report: &mut Report, bare: &Bare, lane: &Lane) -> Result {
    const COUNT: usize = 10_000;
    let events = (0..COUNT).map(|_| Bare::event(false)).collect::<Result<Vec<_>>>()?;
    let mut shuffled = Vec::from_iter(0..COUNT);
    fastrand::Rng::with_seed(1).shuffle(&mut shuffled);
    let orders = [
        ("oldest first", Vec::from_iter(0..COUNT)),
        ("newest first", Vec::from_iter((0..COUNT).rev())),
        ("shuffled", shuffled),
    ];
    // By the bare driver, so that device-sync learns nothing from it.
    let drain = || (bare.drain)(lane.raw[0]) == 0;
    for (label, order) in orders {
        let driver = contender(DRIVER, || {
            let ready =
                events.iter().all(|&event| (bare.record)(event, lane.raw[0]) == 0) && drain();
            time(COUNT, || ready && order.iter().all(|&index| (bare.query)(events[index]) == 0))
        });
        let ours = contender(OURS, || {
            let markers =
                (0..COUNT).map(|_| lane.ours[0].mark()).collect::<device_sync::Result<Vec<_>>>()?;
            let ready = drain();
            time(COUNT, || {
                ready && order.iter().all(|&index| matches!(markers[index].query(), Ok(true)))
            })
        });
        let name = format!("query of 10,000 unseen markers, {label}");
        report.row(row(&name, 11, &[Faster(20.0, DRIVER)]), &|| Ok(()), [driver, ours])?;
    }
    Ok(())
}
