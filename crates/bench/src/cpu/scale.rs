//! The cost of an operation as the work grows. It is taken on the CPU backend, since a GPU's queue
//! holds only about 1,000 pending operations.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;

use device_sync::{Device, Marker, MarkerFuture, Stream};

use super::{rest, small, streams};
use crate::Result;
use crate::measure::{contender, time};
use crate::report::{Bar, Report, Row};

/// Every sample does at least this many operations, however few are pending at once.
const OPERATIONS: usize = 100_000;

/// Takes this many things from their making to their drop, with all pending at once.
type Life = fn(&Stream, usize) -> Result;

pub(super) fn run(report: &mut Report, device: Device) -> Result {
    report.table("as the work grows", &["at each size"]);
    let row = |name| Row { name, unit: "ns", rounds: 3, bars: &[Bar::Flat(2.0)] };
    let stream = &Stream::new(device)?;
    let lives: [(_, Life); 2] = [
        ("a pending marker: made, seen finished, dropped", markers),
        ("a pending future: made, polled, woken, dropped", futures),
    ];
    for (name, life) in lives {
        let sizes = [("1,000", 1000), ("100,000", 100_000), ("1,000,000", 1_000_000)].map(
            |(label, pending)| {
                let times = OPERATIONS.div_ceil(pending);
                contender(label, move || {
                    time(times * pending, || (0..times).all(|_| life(stream, pending).is_ok()))
                })
            },
        );
        report.row(row(name), &rest, sizes)?;
    }

    let sizes =
        [("10", streams(device, 10)?), ("10,000", streams(device, 10_000)?)].map(|(label, all)| {
            contender(label, move || {
                time(OPERATIONS, || (0..OPERATIONS / all.len()).all(|_| round(&all).is_ok()))
            })
        });
    report.row(row("a task and a marker on each of many streams"), &rest, sizes)
}

fn markers(stream: &Stream, pending: usize) -> Result {
    let gate = stream.hold()?;
    let mut markers = Vec::with_capacity(pending);
    for _ in 0..pending {
        markers.push(stream.mark()?);
    }
    gate.open();
    Ok(markers.into_iter().try_for_each(|marker| marker.wait())?)
}

struct Woken(AtomicUsize);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Ordering::Release);
    }
}

fn futures(stream: &Stream, pending: usize) -> Result {
    let woken = Arc::new(Woken(AtomicUsize::new(0)));
    let (gate, waker) = (stream.hold()?, Waker::from(Arc::clone(&woken)));
    let poll = |future: &mut MarkerFuture| Pin::new(future).poll(&mut Context::from_waker(&waker));
    let mut futures = Vec::with_capacity(pending);
    for _ in 0..pending {
        let mut future = stream.mark()?.into_future();
        futures.extend(poll(&mut future).is_pending().then_some(future));
    }
    gate.open();
    while woken.0.load(Ordering::Acquire) < futures.len() {
        thread::yield_now();
    }
    let all = futures.len() == pending
        && futures.into_iter().all(|mut it| poll(&mut it) == Poll::Ready(Ok(())));
    if all { Ok(()) } else { Err("a future ended early, or not at all".into()) }
}

fn round(streams: &[Stream]) -> device_sync::Result<()> {
    let queue = |stream: &Stream| stream.enqueue(small(1)).and_then(|()| stream.mark());
    streams
        .iter()
        .map(queue)
        .collect::<device_sync::Result<Vec<_>>>()?
        .iter()
        .try_for_each(Marker::wait)
}
