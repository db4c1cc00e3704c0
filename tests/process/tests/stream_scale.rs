//! The time and threads of the simulator and the CPU backend follow the job.
//!
//! The cases take turns, since they measure the whole process. `cargo test --release --test
//! stream_scale -- --ignored` runs them with 10,000 streams and a million operations.

#![cfg(target_os = "linux")]

use std::sync::Mutex;
use std::time::Duration;

use device_sync::cpu::Cpu;
use device_sync::{Device, Result, Stream, register};
use device_sync_process_tests::process_seconds;
use device_sync_sim::Sim;

static TURN: Mutex<()> = Mutex::new(());

/// A name, and a program with some number of streams or operations.
type Job = (&'static str, fn(Device, usize) -> Result<()>);

fn streams(device: Device, count: usize, blocking: bool) -> Result<Vec<Stream>> {
    let busy = |stream: Stream| stream.enqueue(|| ()).map(|()| stream);
    (0..count).map(|_| busy(Stream::builder(device).blocking(blocking).build()?)).collect()
}

/// Streams that each wait for the one before, and then have work.
fn chain(streams: &[Stream]) -> Result<&Stream> {
    for pair in streams.windows(2) {
        pair[1].wait_stream(&pair[0]).and_then(|()| pair[1].enqueue(|| ()))?;
    }
    Ok(&streams[streams.len() - 1])
}

const MANY_STREAMS: [Job; 6] = [
    ("drops", |device, count| streams(device, count, false).map(drop)),
    ("a chain", |device, count| chain(&streams(device, count, false)?)?.synchronize()),
    ("releases", |device, count| {
        streams(device, count, false)?.iter().try_for_each(|it| it.keep_alive(()))
    }),
    ("work on the default stream", |device, count| {
        let _streams = streams(device, count, true)?;
        (0..count).try_for_each(|_| device.default_stream()?.enqueue(|| ()))
    }),
    ("waits for the default stream", |device, count| {
        let _streams = streams(device, count, true)?;
        (0..count).try_for_each(|_| device.default_stream()?.synchronize())
    }),
    ("polling the default stream", |device, count| {
        let (default, held) = (device.default_stream()?, Stream::new(device)?);
        let (gate, streams) = (held.hold()?, streams(device, count, true)?);
        streams.iter().try_for_each(|it| it.wait_stream(&held).and_then(|()| it.enqueue(|| ())))?;
        for _ in 0..count {
            assert!(!default.query()?);
        }
        gate.open();
        while !default.query()? {
            std::thread::yield_now();
        }
        Ok(())
    }),
];

const DEADLOCK: Job = ("a deadlock", |device, count| {
    let streams = streams(device, count, false)?;
    let _gate = streams[0].hold()?;
    chain(&streams)?.synchronize()
});

const TWO_STREAMS: Job = ("two streams", |device, operations| {
    let (a, b) = (Stream::new(device)?, Stream::new(device)?);
    for _ in 0..operations / 4 {
        a.enqueue(|| ()).and_then(|()| b.wait_stream(&a))?;
        b.enqueue(|| ()).and_then(|()| a.wait_stream(&b))?;
    }
    a.synchronize()
});

/// Compares a job with one of a tenth of its size. A quadratic cost would rise a hundred times.
fn assert_linear(name: &str, size: usize, run: impl Fn(usize)) {
    let [small, large] = [size / 10, size].map(|size| {
        let start = process_seconds();
        run(size);
        process_seconds() - start
    });
    println!("{name}: {small:.3} s at {}, and {large:.3} s at {size}", size / 10);
    assert!(large < 40.0 * small, "{name} took {small} s and then {large} s");
}

fn simulate(streams: usize, operations: usize) {
    let _turn = TURN.lock();
    let jobs = MANY_STREAMS.into_iter().chain([DEADLOCK]).map(|job| (job, streams));
    for ((name, job), size) in jobs.chain([(TWO_STREAMS, operations)]) {
        let is_stuck = name == DEADLOCK.0;
        let sim = Sim::new().seed(0);
        let sim = if is_stuck { sim.patience(Duration::from_millis(20)) } else { sim };
        assert_linear(name, size, |size| {
            let outcome = sim.try_run(|ty| job(ty.device(0)?, size));
            assert_eq!(outcome.is_err(), is_stuck, "{name}: {outcome:?}");
        });
    }
}

#[test]
fn the_simulators_time_follows_the_job() {
    simulate(2000, 10_000);
}

#[test]
#[ignore = "it is slow without optimization"]
fn the_simulators_time_follows_a_large_job() {
    simulate(10_000, 1_000_000);
}

#[test]
fn the_cpu_backends_time_follows_the_job() {
    let _turn = TURN.lock();
    let device = register("scale", Cpu::new()).and_then(|ty| ty.device(0)).unwrap();
    for (name, job) in MANY_STREAMS {
        assert_linear(name, 5000, |size| {
            job(device, size).and_then(|()| device.synchronize()).unwrap();
        });
    }
}

#[test]
fn runs_in_turn_leave_no_threads_behind_whichever_thread_makes_them() {
    let _turn = TURN.lock();
    let threads = || std::fs::read_dir("/proc/self/task").unwrap().count();
    let run = || Sim::new().seeds(2).run(|ty| Stream::new(ty.device(0)?)?.enqueue(|| ()));
    let before = threads();
    (0..50).for_each(|_| run());
    (0..50).for_each(|_| std::thread::spawn(run).join().unwrap());
    assert!(threads() < before + 15, "{before} threads have become {}", threads());
}
