//! A server on tokio with 64 requests at once, each on a stream of its own.

mod by_hand;
mod load;
mod ours;
mod request;

use std::cell::RefCell;
use std::thread;
use std::time::Duration;

use device_sync::{Device, DeviceMemoryExt};
use request::Queueing;
use tokio::runtime::{Builder, Runtime};

use super::cuda_async::CudaAsync;
use super::{CUDA_ASYNC, CUDARC, untracked_context};
use crate::measure::{Contender, FLOOR, OURS};
use crate::report::Bar::Faster;
use crate::report::{Bar, Report};
use crate::{Result, system};

const SERVERS: [(&str, Queueing); 2] = [
    ("a server with 64 requests at once", Queueing::Eager),
    ("that server with a graph for each request", Queueing::Graph),
];
const CONNECTIONS: usize = 64;
const UNITS: [(&str, &[Bar]); 3] = [
    ("requests a second", &[Faster(2.0, CUDARC)]),
    ("µs at the 99th percentile", &[Faster(1.0, CUDARC)]),
    ("µs of CPU a request", &[Faster(1.0, CUDARC)]),
];

/// Every contender is tried on each of these numbers of workers and blocking threads, because more
/// threads serve more requests and fewer use less processor time. The last acts as tokio's default.
///
/// By default a worker looks for woken tasks only after dozens of polls, and a poll that queues a
/// request takes tens of microseconds. A *prompt* runtime looks after four. With fewer, one task
/// can keep a worker to itself.
fn runtimes() -> Result<Vec<(String, Runtime)>> {
    let runtime = |(workers, blocking, is_prompt)| {
        let mut builder = Builder::new_multi_thread();
        if is_prompt {
            builder.event_interval(4).global_queue_interval(1);
        }
        let runtime = builder.worker_threads(workers).max_blocking_threads(blocking).build()?;
        let kind = if is_prompt { ", prompt" } else { "" };
        Ok((format!("{workers} + {blocking} threads{kind}"), runtime))
    };
    let cores = system::cores();
    let sizes = [
        (1, 1, false),
        (4, 16, false),
        (8, 8, true),
        (cores, 16, true),
        (cores, CONNECTIONS, false),
    ];
    sizes.into_iter().map(runtime).collect()
}

fn connections<C>(new: impl Fn() -> Result<C>) -> Result<RefCell<Vec<C>>> {
    (0..CONNECTIONS).map(|_| new()).collect::<Result<_>>().map(RefCell::new)
}

pub(super) fn run(report: &mut Report, device: Device, cuda_async: Option<CudaAsync>) -> Result {
    SERVERS.into_iter().try_for_each(|server| compare(report, server, device, cuda_async))
}

fn compare(
    report: &mut Report,
    (name, queueing): (&str, Queueing),
    device: Device,
    cuda_async: Option<CudaAsync>,
) -> Result {
    if !report.wants(name) {
        return Ok(());
    }
    // A server starts with an empty pool, and not with the room that other rows have left.
    device.empty_cache()?;
    device.reset_memory_peaks();
    let (context, runtimes) = (untracked_context(device)?, runtimes()?);
    let kernel = request::kernel(&context)?;
    let theirs =
        &connections(|| by_hand::Connection::new(&context, &kernel, cuda_async, queueing))?;
    let ours = &connections(|| ours::Connection::new(device, &kernel, queueing))?;

    let mut contenders = Vec::new();
    for (threads, runtime) in &runtimes {
        contenders.extend(by_hand::STYLES.map(|(route, style)| {
            let serve = move |it, request| by_hand::Connection::serve(it, request, style);
            Contender::new(CUDARC, move || load::sample(runtime, theirs, serve))
                .via(format!("{route}, {threads}"))
        }));
        let sample =
            move || load::sample(runtime, theirs, by_hand::Connection::serve_with_cuda_async);
        contenders.extend(cuda_async.map(|_| Contender::new(CUDA_ASYNC, sample).via(threads)));
        let sample = move || load::sample(runtime, ours, ours::Connection::serve);
        contenders.push(Contender::new(OURS, sample).via(threads));
    }
    contenders.extend([1, 4, 16].map(|threads| {
        let serve = by_hand::Connection::serve_in_turn;
        Contender::new(FLOOR, move || {
            load::sample_in_turn(threads, &mut theirs.borrow_mut(), serve)
        })
        .via(format!("a loop on {threads} of the cores"))
    }));
    // The pause lets the last contender's threads stop spinning.
    let rest = &|| Ok(device.synchronize().map(|()| thread::sleep(Duration::from_millis(2)))?);
    report.rows(name, 5, UNITS, rest, contenders)
}
