//! The checker's time and memory follow the job.
//!
//! The cases run one at a time, since they measure the whole process. `cargo test --release
//! --test checker_scale -- --ignored` runs them with 10,000 streams and a million operations.

#![cfg(target_os = "linux")]

use device_sync::cpu::Cpu;
use device_sync::{Device, Result, Stream, register};
use device_sync_check::Checker;
use device_sync_process_tests::{Counting, thread_seconds};

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// A job of some size. It returns the heap's size while all that it has made is live.
type Job = fn(&Checker, Device, usize) -> Result<isize>;

fn a_fresh_stream_for_each_step(checker: &Checker, device: Device, steps: usize) -> Result<isize> {
    let (state, weights, main) =
        (checker.buffer("state"), checker.buffer("w"), Stream::new(device)?);
    for _ in 0..steps {
        let side = Stream::new(device)?;
        side.wait_stream(&main)?;
        weights.read(&side);
        state.write(&side);
        main.wait_stream(&side)?;
    }
    let bytes = ALLOCATOR.bytes();
    main.synchronize().map(|()| bytes)
}

/// All streams read one buffer and write their own parts of another, and all learn of all.
fn live_streams(checker: &Checker, device: Device, count: usize, blocking: bool) -> Result<isize> {
    let (input, output, main) = (checker.buffer("in"), checker.buffer("out"), Stream::new(device)?);
    let side = |_| Stream::builder(device).blocking(blocking).build();
    let sides = (0..count).map(side).collect::<Result<Vec<_>>>()?;
    for _ in 0..2 {
        input.write(&main);
        let start = main.mark()?;
        for (index, side) in sides.iter().enumerate() {
            side.wait(&start)?;
            input.read(side);
            output.range(index..=index).write(side);
            main.wait_stream(side)?;
        }
        output.read(&main);
    }
    for side in &sides {
        side.synchronize()?;
        input.read(side);
    }
    let bytes = ALLOCATOR.bytes();
    device.synchronize().map(|()| bytes)
}

fn two_streams(checker: &Checker, device: Device, operations: usize) -> Result<isize> {
    let (x, a, b) = (checker.buffer("x"), Stream::new(device)?, Stream::new(device)?);
    for round in 0..operations / 4 {
        x.range(round % 16..32).write(&a);
        b.wait_stream(&a)?;
        x.read(&b);
        a.wait_stream(&b)?;
    }
    let bytes = ALLOCATOR.bytes();
    a.synchronize().map(|()| bytes)
}

/// Compares each job with one of an eighth of its size. A quadratic cost would rise 64 times.
fn measure(backend: &str, streams: usize, operations: usize) -> Result<()> {
    let device = register(backend, Cpu::new())?.device(0)?;
    let jobs: [(&str, Job, usize, bool); 4] = [
        ("fresh streams", a_fresh_stream_for_each_step, 2 * streams, true),
        (
            "live streams",
            |checker, device, count| live_streams(checker, device, count, false),
            streams,
            false,
        ),
        (
            "blocking streams",
            |checker, device, count| live_streams(checker, device, count, true),
            streams,
            false,
        ),
        ("two streams", two_streams, operations, true),
    ];
    for (name, job, size, is_flat) in jobs {
        let cost = |size| {
            let (checker, start, before) = (Checker::new(), thread_seconds(), ALLOCATOR.bytes());
            let bytes = job(&checker, device, size).unwrap() - before;
            checker.finish().unwrap();
            (thread_seconds() - start, bytes)
        };
        let (small, large) = (cost(size / 8), cost(size));
        println!(
            "{name}: seconds and bytes are {small:.2?} at {}, and {large:.2?} at {size}",
            size / 8
        );
        assert!(large.0 < 24.0 * small.0, "the time of {name}");
        let most = if is_flat { small.1 + 400_000 } else { 12 * small.1 };
        assert!(large.1 < most, "the memory of {name}");
    }
    Ok(())
}

#[test]
fn cost_follows_the_job() -> Result<()> {
    measure("small", 1200, 8000)
}

#[test]
#[ignore = "it is slow without optimization"]
fn cost_follows_a_large_job() -> Result<()> {
    measure("large", 10_000, 1_000_000)
}
