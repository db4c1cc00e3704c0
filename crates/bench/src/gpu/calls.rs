//! What one call costs the host.

use std::ffi::CStr;
use std::hint::black_box;
use std::ptr;

use device_sync::{DeviceGuard, Event, Marker, StreamGuard};

use super::bare::{Bare, NOT_READY};
use super::{C10, CUDARC, DRIVER, Lane, THREADS};
use crate::Result;
use crate::measure::{Contender, OURS, batch, contender, time, time_on_threads};
use crate::report::Bar::{Faster, Within};
use crate::report::{Bar, Report, Row};

/// Calls in a batch: few enough that the driver's queue never fills.
const CALLS: usize = 200;
/// For calls that queue nothing, so that reading the clock does not show.
const MANY_CALLS: usize = 4000;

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
    let Lane { ours: [a, b], raw: [raw_a, raw_b], cudarc: [their_a, their_b], c10, event: raw } =
        lane;
    let device = a.device();
    let (theirs, mut ours) = (their_a.context().new_event(None)?, Event::new(device.device_type()));
    let drain = &|| Ok(device.synchronize()?);
    let c10_call = |name: &'static CStr, calls| {
        c10.map(|c10| contender(C10, move || time(calls, || c10.run(name, calls))))
    };
    let record = || (bare.record)(*raw, *raw_a) == 0;
    let block = || (bare.wait)(*raw_b, *raw, 0) == 0;
    let mut measure = |name, bars, calls, c10_name, contenders: Vec<Contender<'_>>| {
        report.row(
            row(name, 201, bars),
            drain,
            contenders.into_iter().chain(c10_call(c10_name, calls)),
        )
    };
    macro_rules! row {
        ($name:literal, $bars:expr, $calls:expr, $c10:literal, $($who:ident: $call:expr),* $(,)?) => {
            measure($name, &$bars, $calls, $c10, vec![$(batch($who, $calls, || $call)),*])?
        };
    }

    row!("record", [Within(1.2, DRIVER), Faster(2.0, C10)], CALLS, c"record",
        DRIVER: record(),
        CUDARC: theirs.record(their_a).is_ok(),
        OURS: black_box(&mut ours).record(a).is_ok(),
    );
    row!("record, and block another stream", [], CALLS, c"record, block",
        DRIVER: record() && block(),
        CUDARC: theirs.record(their_a).is_ok() && their_b.wait(&theirs).is_ok(),
        OURS: black_box(&mut ours).record(a).is_ok() && ours.block(b).is_ok(),
    );
    // The driver keeps one event. cudarc's `join` and PyTorch's `wait_stream` make one each time.
    row!("wait_stream", [Within(1.25, DRIVER), Faster(4.0, C10), Faster(1.7, CUDARC)], CALLS, c"wait_stream",
        DRIVER: record() && block(),
        CUDARC: their_b.join(their_a).is_ok(),
        OURS: black_box(b).wait_stream(a).is_ok(),
    );

    let record_all = |ours: &mut Event| -> Result {
        let all = record()
            && theirs.record(their_a).is_ok()
            && c10.is_none_or(|c10| c10.run(c"record", 1));
        if all { Ok(ours.record(a)?) } else { Err("a record failed".into()) }
    };
    record_all(&mut ours)?;
    drain()?;
    ours.synchronize()?;
    row!("query, finished", [Faster(50.0, DRIVER)], MANY_CALLS, c"finished",
        DRIVER: (bare.query)(*raw) == 0,
        CUDARC: theirs.is_complete(),
        OURS: matches!(black_box(&ours).query(), Ok(true)),
    );
    row!("host wait, finished", [Faster(30.0, DRIVER)], MANY_CALLS, c"synchronize",
        DRIVER: (bare.synchronize)(*raw) == 0,
        CUDARC: theirs.synchronize().is_ok(),
        OURS: black_box(&ours).synchronize().is_ok(),
    );
    row!("block, finished", [Faster(30.0, DRIVER)], MANY_CALLS, c"block",
        DRIVER: block(),
        CUDARC: their_b.wait(&theirs).is_ok(),
        OURS: black_box(&ours).block(black_box(b)).is_ok(),
    );

    // The driver and cudarc only make sure of the context. The guards also put back what they found.
    row!("device guard", [Faster(4.0, C10)], MANY_CALLS, c"device guard",
        DRIVER: (bare.current)(&mut ptr::null_mut()) == 0,
        CUDARC: their_a.context().bind_to_thread().is_ok(),
        OURS: DeviceGuard::new(black_box(device)).is_ok(),
    );
    row!("stream guard", [Faster(4.0, C10)], MANY_CALLS, c"stream guard",
        OURS: StreamGuard::new(black_box(a)).is_ok(),
    );

    let _gate = a.hold()?;
    record_all(&mut ours)?;
    let contenders = [
        batch(DRIVER, CALLS, || (bare.query)(*raw) == NOT_READY),
        batch(CUDARC, CALLS, || !theirs.is_complete()),
        batch(OURS, CALLS, || matches!(black_box(&ours).query(), Ok(false))),
    ];
    let contenders = contenders.into_iter().chain(c10_call(c"pending", CALLS));
    report.row(row("query, pending", 201, &[Faster(1.0, C10)]), &|| Ok(()), contenders)
}

fn many_threads(report: &mut Report, bare: &Bare, lanes: &[Lane]) -> Result {
    let (first, device) = (&lanes[0], lanes[0].ours[0].device());
    let (drain, context) = (&|| Ok(device.synchronize()?), first.cudarc[0].context());
    // Each thread has its context, and has made each call once, before the clock starts.
    let threaded = |name, calls: usize, run: fn(&Shared<'_>, usize, usize) -> bool, shared| {
        let prepare = move |thread| _ = (context.bind_to_thread(), run(shared, thread, 1));
        contender(name, move || {
            time_on_threads(THREADS, calls, prepare, |thread| run(shared, thread, calls))
        })
    };
    struct Shared<'a> {
        bare: &'a Bare,
        lanes: &'a [Lane],
        theirs: cudarc::driver::CudaEvent,
        ours: Marker,
    }
    let shared = &Shared {
        bare,
        lanes,
        theirs: first.cudarc[0].record_event(None)?,
        ours: first.ours[0].mark()?,
    };
    drain()?;

    // All threads ask about one event. Ours makes more calls, so that its threads overlap as long.
    let contenders = [
        Some(threaded(
            DRIVER,
            CALLS,
            |it, _, n| (0..n).all(|_| (it.bare.query)(it.lanes[0].event) == 0),
            shared,
        )),
        Some(threaded(CUDARC, CALLS, |it, _, n| (0..n).all(|_| it.theirs.is_complete()), shared)),
        first.c10.map(|_| {
            threaded(
                C10,
                CALLS,
                |it, _, n| it.lanes[0].c10.is_some_and(|c10| c10.run(c"finished", n)),
                shared,
            )
        }),
        Some(threaded(
            OURS,
            1000 * CALLS,
            |it, _, n| (0..n).all(|_| matches!(black_box(&it.ours).query(), Ok(true))),
            shared,
        )),
    ];
    report.row(
        row("query, finished, 8 threads", 41, &[Faster(1000.0, DRIVER)]),
        drain,
        contenders.into_iter().flatten(),
    )?;

    // Each thread has its own two streams.
    let by_hand = |it: &Shared<'_>, thread: usize, n| {
        let Lane { raw: [a, b], event, .. } = it.lanes[thread];
        (0..n).all(|_| (it.bare.record)(event, a) == 0 && (it.bare.wait)(b, event, 0) == 0)
    };
    let contenders = [
        Some(threaded(DRIVER, CALLS, by_hand, shared)),
        Some(threaded(
            CUDARC,
            CALLS,
            |it, t, n| (0..n).all(|_| it.lanes[t].cudarc[1].join(&it.lanes[t].cudarc[0]).is_ok()),
            shared,
        )),
        first.c10.map(|_| {
            threaded(
                C10,
                CALLS,
                |it, t, n| it.lanes[t].c10.is_some_and(|c10| c10.run(c"wait_stream", n)),
                shared,
            )
        }),
        Some(threaded(
            OURS,
            CALLS,
            |it, t, n| {
                (0..n).all(|_| it.lanes[t].ours[1].wait_stream(&it.lanes[t].ours[0]).is_ok())
            },
            shared,
        )),
    ];
    report.row(
        row("wait_stream, 8 threads", 41, &[Faster(5.0, C10)]),
        drain,
        contenders.into_iter().flatten(),
    )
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
