//! What it costs to hear of the end of each of many tiny kernels.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};
use std::{hint, thread};

use super::HOST_FUNCTION;
use super::host_function::{Listener, ROUTES};
use super::short::{micros, poll, row};
use crate::Result;
use crate::gpu::bare::{Bare, Handle};
use crate::gpu::{Lane, check};
use crate::measure::{FLOOR, OURS, contender, time};
use crate::report::Bar::Within;
use crate::report::Report;

static HEARD: AtomicUsize = AtomicUsize::new(0);

/// Adds one to [`HEARD`].
struct Count;

impl Listener for Count {
    fn hear(&self) {
        HEARD.fetch_add(1, Ordering::Release);
    }
}

fn spin_until(is_done: impl Fn() -> bool) {
    while !is_done() {
        hint::spin_loop();
    }
}

pub(super) fn run(
    report: &mut Report,
    bare: &Bare,
    lane: &Lane,
    drain: &dyn Fn() -> Result,
) -> Result {
    const KERNELS: usize = 200;
    const RECORDS: &str = "the kernels and records alone";
    let (stream, raw, count) = (&lane.ours[0], lane.raw[0], &Arc::new(Count));
    let kernels =
        |after_each: &dyn Fn() -> bool| (0..KERNELS).all(|_| bare.launch(raw, 0) && after_each());
    let all_heard = |ask: &dyn Fn() -> bool| {
        HEARD.store(0, Ordering::Relaxed);
        let asked = kernels(ask);
        spin_until(|| !asked || HEARD.load(Ordering::Acquire) >= KERNELS);
        asked
    };
    let theirs = ROUTES.map(|(name, route)| {
        micros(HOST_FUNCTION, 1, move || all_heard(&|| route.queue(bare, raw, count))).via(name)
    });
    let events = (0..KERNELS).map(|_| Bare::event(false)).collect::<Result<Vec<_>>>()?;
    let floors = [0, 20, 100].map(|pause| {
        let events = &events;
        contender(FLOOR, move || {
            polled_by_a_thread(bare, raw, events, Duration::from_micros(pause))
        })
        .via(format!("pauses of {pause} µs"))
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
    report.row(plan, drain, theirs.into_iter().chain(floors).chain(others))
}

/// The microseconds of the least that callbacks by polling can do: an event after each kernel, and a
/// running thread that asks about the newest one. It pauses after each answer, since its questions
/// slow the launches.
fn polled_by_a_thread(
    bare: &Bare,
    stream: Handle,
    events: &[Handle],
    pause: Duration,
) -> Result<f64> {
    let (recorded, is_polling) = (AtomicUsize::new(0), AtomicBool::new(false));
    let poller = || {
        is_polling.store(true, Ordering::Release);
        loop {
            let start = Instant::now();
            let are_all_recorded = || recorded.load(Ordering::Acquire) == events.len();
            spin_until(|| start.elapsed() >= pause || are_all_recorded());
            let Some(newest) = recorded.load(Ordering::Acquire).checked_sub(1) else { continue };
            if newest == events.len() - 1 {
                let has_ended = poll(|| (bare.query)(events[newest]));
                HEARD.store(events.len(), Ordering::Release);
                return has_ended;
            }
            (bare.query)(events[newest]);
        }
    };
    // It goes on after a failure, so that the poller does not wait in vain.
    let queue = |all_queued: bool, &event| {
        let is_queued = bare.launch(stream, 0) && (bare.record)(event, stream) == 0;
        recorded.fetch_add(1, Ordering::Release);
        all_queued && is_queued
    };
    thread::scope(|scope| {
        let poller = scope.spawn(poller);
        spin_until(|| is_polling.load(Ordering::Acquire));
        HEARD.store(0, Ordering::Relaxed);
        let ns = time(1, || {
            let all_queued = events.iter().fold(true, queue);
            spin_until(|| HEARD.load(Ordering::Acquire) == events.len());
            all_queued
        });
        check(poller.join().is_ok_and(|all_ended| all_ended))?;
        Ok(ns? / 1e3)
    })
}
