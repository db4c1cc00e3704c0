//! A run's time and threads follow its job. These tests measure the process, so they take turns.

#![cfg(target_os = "linux")]

use std::sync::Mutex;
use std::time::Duration;

use device_sync_core::{Device, Result, Stream};
use device_sync_sim::Sim;

static TURN: Mutex<()> = Mutex::new(());

fn cpu_time() -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is valid.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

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

#[test]
fn ten_times_the_streams_cost_far_less_than_a_hundred_times_as_much() {
    let _turn = TURN.lock();
    let jobs: [fn(Device, usize) -> Result<()>; 5] = [
        |device, count| streams(device, count, false).map(drop),
        |device, count| chain(&streams(device, count, false)?)?.synchronize(),
        |device, count| streams(device, count, false)?.iter().try_for_each(|it| it.keep_alive(())),
        |device, count| {
            let _streams = streams(device, count, true)?;
            (0..count).try_for_each(|_| device.default_stream()?.enqueue(|| ()))
        },
        |device, count| {
            let streams = streams(device, count, false)?;
            let _gate = streams[0].hold()?;
            chain(&streams)?.synchronize()
        },
    ];
    for (kind, job) in jobs.into_iter().enumerate() {
        let [small, large] = [100, 1000].map(|count| {
            let (sim, start) = (Sim::new().seed(0).patience(Duration::from_millis(20)), cpu_time());
            assert_eq!(sim.try_run(|ty| job(ty.device(0)?, count)).is_err(), kind == 4);
            cpu_time() - start
        });
        assert!(large < 40.0 * small, "job {kind} took {small} s and then {large} s");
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
