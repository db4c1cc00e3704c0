//! The CPU backend beside a channel and a thread for each stream.

mod baseline;
mod data;
mod graphs;
mod scale;

use std::hint::black_box;
use std::thread;
use std::time::{Duration, Instant};

use device_sync::cpu::Cpu;
use device_sync::{Device, Event, Stream};

use crate::measure::{OURS, contender, time};
use crate::report::{Bar, Report, Row};
use crate::{Result, system};

const BASELINE: &str = "baseline";

/// A task that captures a word, so that the baseline must box it as real tasks are.
fn small(number: usize) -> impl FnOnce() + Send + 'static {
    move || _ = black_box(number)
}

/// About five microseconds of arithmetic.
fn busy(number: usize) -> impl FnOnce() + Send + 'static {
    move || _ = (0..5_000).fold(number, |sum, step| black_box(sum ^ step))
}

fn streams(device: Device, count: usize) -> Result<Vec<Stream>> {
    Ok((0..count).map(|_| Stream::new(device)).collect::<device_sync::Result<_>>()?)
}

/// Lets the last contender's threads stop spinning.
fn rest() -> Result {
    thread::sleep(Duration::from_millis(1));
    Ok(())
}

pub(crate) fn run(report: &mut Report) -> Result {
    let device = device_sync::select("cpu")?;
    idle(report)?;
    against_baseline(report, device)?;
    data::run(report, device)?;
    graphs::run(report, device)?;
    scale::run(report, device)
}

fn against_baseline(report: &mut Report, device: Device) -> Result {
    report.table("on the CPU", &[BASELINE, OURS]);
    let count = 4 * system::cores();
    let ours = streams(device, count)?;
    let routes = baseline::ROUTES.map(|(route, spin)| {
        (route, Vec::from_iter((0..count).map(|_| baseline::Stream::new(spin))))
    });
    // Each piece of work does `things` things, and says whether it succeeded.
    let mut measure = |name,
                       times,
                       things,
                       theirs: &dyn Fn(&[baseline::Stream]) -> bool,
                       ours: &mut dyn FnMut() -> bool| {
        let theirs = routes.iter().map(|(route, streams)| {
            contender(BASELINE, move || time(things, || theirs(streams))).via(*route)
        });
        let row = Row { name, unit: "ns", rounds: 41, bars: &[Bar::Faster(times, BASELINE)] };
        report.row(row, &rest, theirs.chain([contender(OURS, || time(things, &mut *ours))]))
    };

    const TASKS: usize = 50_000;
    measure(
        "small tasks, submitted and run",
        1.5,
        TASKS,
        &|theirs| (0..TASKS).all(|n| theirs[0].enqueue(small(n))) && theirs[0].record().wait(),
        &mut || {
            (0..TASKS).all(|n| ours[0].enqueue(small(n)).is_ok()) && ours[0].synchronize().is_ok()
        },
    )?;

    const WAITS: usize = 1000;
    let mut event = Event::new(device.device_type());
    measure(
        "task, record, host wait",
        4.0,
        WAITS,
        &|theirs| (0..WAITS).all(|_| theirs[0].enqueue(small(1)) && theirs[0].record().wait()),
        &mut || {
            (0..WAITS).all(|_| {
                ours[0].enqueue(small(1)).is_ok()
                    && event.record(&ours[0]).is_ok()
                    && event.synchronize().is_ok()
            })
        },
    )?;

    // Two streams take turns, each waiting for the other's task.
    const HOPS: usize = 2000;
    let turns = || (0..HOPS).map(|hop| (hop % 2, 1 - hop % 2));
    measure(
        "hop from stream to stream",
        3.0,
        HOPS,
        &|theirs| {
            let hop = |(from, to): (usize, usize)| {
                theirs[from].enqueue(small(1)) && theirs[to].wait_stream(&theirs[from])
            };
            turns().all(hop) && theirs[0].record().wait()
        },
        &mut || {
            let hop = |(from, to): (usize, usize)| {
                ours[from].enqueue(small(1)).is_ok() && ours[to].wait_stream(&ours[from]).is_ok()
            };
            turns().all(hop) && ours[0].synchronize().is_ok()
        },
    )?;

    let tasks = 200 * count;
    measure(
        "a task, with four busy streams for each core",
        1.0,
        tasks,
        &|theirs| {
            let ends = || Vec::from_iter(theirs.iter().map(baseline::Stream::record));
            (0..tasks).all(|n| theirs[n % count].enqueue(busy(n)))
                && ends().iter().all(|it| it.wait())
        },
        &mut || {
            (0..tasks).all(|n| ours[n % count].enqueue(busy(n)).is_ok())
                && device.synchronize().is_ok()
        },
    )
}

/// What streams cost while they have nothing to run. The baseline has a thread for each.
fn idle(report: &mut Report) -> Result {
    const COUNT: usize = 10_000;
    report.table("10,000 CPU streams", &[OURS]);
    for (state, waiting) in [("idle", false), ("waiting", true)] {
        // A backend of its own, so that nothing is left over to be freed or reused.
        let device = device_sync::register(state, Cpu::new())?.device(0)?;
        let held = Stream::new(device)?;
        let (gate, threads, heap) = (held.hold()?, system::threads()?, system::heap());
        let all = streams(device, COUNT)?;
        all.iter().filter(|_| waiting).try_for_each(|stream| stream.wait_stream(&held))?;
        let bytes = (system::heap() - heap) / COUNT as f64;
        let cpu = || {
            let (start, used) = (Instant::now(), system::cpu_time());
            thread::sleep(Duration::from_millis(50));
            Ok(100.0 * (system::cpu_time() - used).div_duration_f64(start.elapsed()))
        };
        for (unit, rounds, bar, sample) in [
            ("threads", 1, Bar::None, contender(OURS, || Ok(system::threads()? - threads))),
            ("bytes each", 1, Bar::Under(1024.0), contender(OURS, || Ok(bytes))),
            // The sleep that measures it takes about 0.05%.
            ("% of a core", 3, Bar::Under(0.5), contender(OURS, cpu)),
        ] {
            report.row(Row { name: state, unit, rounds, bars: &[bar] }, &rest, [sample])?;
        }
        gate.open();
    }
    Ok(())
}
