//! How soon the host hears of tiny kernels.

use std::iter::repeat_with;

use device_sync::Event;

use super::host_function::ROUTES;
use super::{HOST_FUNCTION, SPINNING, wait_for_event};
use crate::Result;
use crate::gpu::bare::{Bare, NOT_READY};
use crate::gpu::{CUDA_ASYNC, Lane};
use crate::measure::{Contender, OURS, contender, time};
use crate::report::Bar::{Faster, Within};
use crate::report::{Bar, Report, Row};

const WAITS: usize = 100;

pub(super) fn row<'a>(name: &'a str, bars: &'a [Bar]) -> Row<'a> {
    Row { name, unit: "µs", rounds: 61, bars }
}

/// A contender whose sample is the microseconds of a call, in a batch of `calls`.
pub(super) fn micros<'a>(
    name: &'static str,
    calls: usize,
    mut call: impl FnMut() -> bool + 'a,
) -> Contender<'a> {
    contender(name, move || Ok(time(calls, || (0..calls).all(|_| call()))? / 1e3))
}

/// Repeats a query of the driver until the work has ended.
pub(super) fn poll(query: impl FnMut() -> u32) -> bool {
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
    report.row(row("tiny kernel, then `.await`", bars), drain, contenders)
}
