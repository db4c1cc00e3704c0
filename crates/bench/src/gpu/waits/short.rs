//! How soon the host hears of tiny kernels.

use std::hint;
use std::iter::repeat_with;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use device_sync::Event;

use super::host_function::{Listener, ROUTES};
use super::{HOST_FUNCTION, SPINNING, wait_for_event};
use crate::Result;
use crate::gpu::bare::{Bare, NOT_READY};
use crate::gpu::{CUDA_ASYNC, Lane};
use crate::measure::{Contender, OURS, contender, time};
use crate::report::Bar::{Faster, Within};
use crate::report::{Bar, Report, Row};

const WAITS: usize = 100;

fn row<'a>(name: &'a str, bars: &'a [Bar]) -> Row<'a> {
    Row { name, unit: "µs", rounds: 61, bars }
}

/// A contender whose sample is the microseconds of a call, in a batch of `calls`.
fn micros<'a>(
    name: &'static str,
    calls: usize,
    mut call: impl FnMut() -> bool + 'a,
) -> Contender<'a> {
    contender(name, move || Ok(time(calls, || (0..calls).all(|_| call()))? / 1e3))
}

/// Repeats a query of the driver until the work has ended.
fn poll(query: impl FnMut() -> u32) -> bool {
    repeat_with(query).find(|&code| code != NOT_READY) == Some(0)
}

pub(super) fn run(
    report: &mut Report,
    bare: &Bare,
    lane: &Lane,
    drain: &dyn Fn() -> Result,
) -> Result {
    let (stream, raw) = (&lane.ours[0], lane.raw[0]);
    let (tiny, mut event) = (|| bare.launch(raw, 0), Event::new(stream.device().device_type()));
    let for_event = || {
        let query = || (bare.record)(lane.event, raw) == 0 && poll(|| (bare.query)(lane.event));
        [
            micros(SPINNING, WAITS, || tiny() && wait_for_event(bare, lane.event, raw))
                .via("cuEventSynchronize"),
            micros(SPINNING, WAITS, move || tiny() && query()).via("cuEventQuery"),
        ]
    };
    let for_stream = || {
        [
            micros(SPINNING, WAITS, || tiny() && (bare.drain)(raw) == 0).via("cuStreamSynchronize"),
            micros(SPINNING, WAITS, || tiny() && poll(|| (bare.query_stream)(raw)))
                .via("cuStreamQuery"),
        ]
    };

    let ours = micros(OURS, WAITS, || {
        tiny() && event.record(stream).is_ok() && event.synchronize().is_ok()
    });
    let plan = row("tiny kernel, then a wait for an event", &[Within(1.1, SPINNING)]);
    report.row(plan, drain, for_event().into_iter().chain([ours]))?;

    let ours = micros(OURS, WAITS, || tiny() && stream.synchronize().is_ok());
    let plan = row("tiny kernel, then a wait for the stream", &[Within(1.1, SPINNING)]);
    report.row(plan, drain, for_stream().into_iter().chain(for_event()).chain([ours]))?;

    let mut contenders = Vec::from(ROUTES.map(|(name, route)| {
        micros(HOST_FUNCTION, WAITS, move || tiny() && pollster::block_on(route.wait(bare, raw)))
            .via(name)
    }));
    contenders.extend(for_stream().into_iter().chain(for_event()));
    contenders
        .push(micros(OURS, WAITS, || tiny() && stream.mark().and_then(pollster::block_on).is_ok()));
    contenders.extend(lane.async_stream()?.map(|mut theirs| {
        micros(CUDA_ASYNC, WAITS, move || tiny() && pollster::block_on(theirs.wait()))
    }));
    let bars = &[Within(1.15, SPINNING), Faster(2.0, HOST_FUNCTION)];
    report.row(row("tiny kernel, then `.await`", bars), drain, contenders)?;

    callbacks(report, bare, lane, drain)
}

static HEARD: AtomicUsize = AtomicUsize::new(0);

/// Adds one to [`HEARD`].
struct Count;

impl Listener for Count {
    fn hear(&self) {
        HEARD.fetch_add(1, Ordering::Release);
    }
}

fn callbacks(report: &mut Report, bare: &Bare, lane: &Lane, drain: &dyn Fn() -> Result) -> Result {
    const KERNELS: usize = 200;
    const RECORDS: &str = "the kernels and records alone";
    let (stream, raw, count) = (&lane.ours[0], lane.raw[0], &Arc::new(Count));
    let kernels =
        |after_each: &dyn Fn() -> bool| (0..KERNELS).all(|_| bare.launch(raw, 0) && after_each());
    let all_heard = |ask: &dyn Fn() -> bool| {
        HEARD.store(0, Ordering::Relaxed);
        let asked = kernels(ask);
        while asked && HEARD.load(Ordering::Acquire) < KERNELS {
            hint::spin_loop();
        }
        asked
    };
    let theirs = ROUTES.map(|(name, route)| {
        micros(HOST_FUNCTION, 1, move || all_heard(&|| route.queue(bare, raw, count))).via(name)
    });
    let others = [
        micros(OURS, 1, || {
            all_heard(&|| stream.mark().and_then(|it| it.on_complete(|_| Count.hear())).is_ok())
        }),
        micros(RECORDS, 1, || {
            kernels(&|| (bare.record)(lane.event, raw) == 0) && (bare.drain)(raw) == 0
        }),
        micros("the kernels alone", 1, || kernels(&|| true) && (bare.drain)(raw) == 0),
    ];
    let plan = row("200 tiny kernels, each with a callback", &[Within(1.2, RECORDS)]);
    report.row(plan, drain, theirs.into_iter().chain(others))
}
