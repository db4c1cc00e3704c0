//! Timed waits, with and without `stalls`, and the replay of programs that await and use callbacks.

use std::collections::BTreeSet;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use device_sync_core::{Completion, DeviceType, Error, Marker, Result, Stream};
use device_sync_data::{HostBuffer, StreamDataExt};
use device_sync_sim::Sim;
use pollster::block_on;

const HOUR: Duration = Duration::from_secs(3600);

type TimedWait = fn(&Stream, Duration) -> Result<()>;

fn written_buffer(stream: &Stream) -> Result<HostBuffer<u8>> {
    let mut buffer = HostBuffer::zeroed(stream.device(), 1)?;
    stream.fill(&mut buffer, 1).map(|()| buffer)
}

fn spin<F: Future>(future: F) -> F::Output {
    let mut future = pin!(future);
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return output;
        }
    }
}

fn finished_by(stream: &Stream) -> Result<Completion> {
    let done = Completion::new();
    let theirs = done.clone();
    stream.enqueue(move || theirs.set_finished().unwrap()).map(|()| done)
}

/// Every kind of timed wait, for work on the stream.
const TIMED_WAITS: [TimedWait; 9] = [
    |stream, time| stream.mark()?.wait_timeout(time),
    |stream, time| Marker::wait_any(&[stream.mark()?], time).map(drop),
    |stream, time| block_on(stream.mark()?.timeout(time)),
    |stream, time| spin(stream.mark()?.timeout(time)),
    |stream, time| block_on(finished_by(stream)?.timeout(time)),
    |stream, time| spin(finished_by(stream)?.timeout(time)),
    |stream, time| {
        let done = Completion::new();
        done.record(stream).and_then(|()| block_on(done.timeout(time)))
    },
    |stream, time| block_on(written_buffer(stream)?.ready().timeout(time)),
    |stream, time| written_buffer(stream)?.read_timeout(time).map(drop),
];

/// In how many seeds `wait` runs out, behind three pieces of work and perhaps a gate.
fn timeouts(sim: Sim, wait: TimedWait, time: Duration, is_held: bool) -> u32 {
    let mut count = 0;
    sim.run(|ty| {
        let stream = Stream::new(ty.device(0)?)?;
        let _gate = is_held.then(|| stream.hold());
        (0..3).try_for_each(|_| stream.enqueue(|| ()))?;
        match wait(&stream, time) {
            Err(Error::Timeout { .. }) => count += 1,
            other => other?,
        }
        Ok(())
    });
    count
}

#[test]
fn every_timed_wait_runs_out_in_some_seeds_with_stalls_and_in_none_without() {
    for (kind, wait) in TIMED_WAITS.into_iter().enumerate() {
        let count = timeouts(Sim::new().seeds(12).stalls(), wait, HOUR, false);
        assert!((1..12).contains(&count), "wait {kind} ran out in {count} seeds");
        assert_eq!(timeouts(Sim::new().seeds(3), wait, HOUR, false), 0, "wait {kind}");
    }
}

#[test]
fn with_stalls_a_wait_behind_a_gate_runs_out_with_no_sleep() {
    // With this patience, nothing but a stall ends the wait before the test is given up.
    let sim = Sim::new().seeds(12).stalls().patience(HOUR);
    let (sender, counts) = mpsc::channel();
    std::thread::spawn(move || {
        sender.send(TIMED_WAITS.map(|wait| timeouts(sim.clone(), wait, HOUR, true)))
    });
    assert_eq!(counts.recv_timeout(Duration::from_secs(60)), Ok([12; 9]));
}

#[test]
fn a_timeout_that_is_longer_than_the_patience_is_no_deadlock() {
    let patience = Duration::from_millis(4);
    let (sender, outcomes) = mpsc::channel();
    for (kind, wait) in TIMED_WAITS.into_iter().enumerate() {
        let sender = sender.clone();
        std::thread::spawn(move || {
            let (sim, start) = (Sim::new().seeds(1).patience(patience), Instant::now());
            let short = timeouts(sim.clone(), wait, patience * 12, true);
            let is_on_time = start.elapsed() >= patience * 12;
            sender.send((kind, (short, is_on_time, timeouts(sim, wait, HOUR, true))))
        });
    }
    drop(sender);
    for _ in TIMED_WAITS {
        let (kind, outcome) = outcomes.recv_timeout(Duration::from_secs(60)).unwrap();
        assert_eq!(outcome, (1, true, 1), "wait {kind}");
    }
}

#[test]
fn a_loop_of_retries_ends_though_every_wait_may_stall() {
    Sim::new().seeds(8).stalls().run(|ty| {
        let stream = Stream::new(ty.device(0)?)?;
        let (done, marker) = (finished_by(&stream)?, stream.mark()?);
        while block_on(done.timeout(HOUR)).is_err() {}
        while marker.wait_timeout(HOUR).is_err() {}
        Ok(())
    });
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<String>>);

impl Log {
    /// A closure that logs `letter`.
    fn of(&self, letter: char) -> impl FnOnce() + Send + use<> {
        let log = self.clone();
        move || log.0.lock().unwrap().push(letter)
    }
}

struct OnDrop<F: FnOnce()>(Option<F>);

impl<F: FnOnce()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0.take().unwrap()();
    }
}

/// Awaits both at once, and gives the one that ends first.
async fn race(mut both: [impl Future<Output = Result<()>> + Unpin; 2]) -> Result<usize> {
    std::future::poll_fn(|context| {
        let ended = (0..2).find_map(|index| match Pin::new(&mut both[index]).poll(context) {
            Poll::Ready(outcome) => Some(outcome.map(|()| index)),
            Poll::Pending => None,
        });
        ended.map_or(Poll::Pending, Poll::Ready)
    })
    .await
}

async fn busy_program(ty: DeviceType, log: Log) -> Result<()> {
    let streams = [(); 3].map(|()| Stream::new(ty.device(0).unwrap()).unwrap());
    for (step, letter) in ('a'..='l').enumerate() {
        let (stream, other) = (&streams[step % 3], &streams[(step + 1) % 3]);
        let (echo, inner) = (log.of(letter.to_ascii_uppercase()), other.clone());
        stream.enqueue(log.of(letter))?;
        match step % 6 {
            0 => stream.keep_alive(OnDrop(Some(echo)))?,
            1 => stream.mark()?.on_complete(|_| echo())?,
            2 => stream
                .mark()?
                .on_complete(move |_| inner.synchronize().map(|()| echo()).unwrap())?,
            3 => other.mark()?.await?,
            4 => finished_by(stream)?.on_complete(|_| echo())?,
            _ => match race([stream.mark()?.timeout(HOUR), other.mark()?.timeout(HOUR)]).await {
                Ok(winner) => log.of(['0', '1'][winner])(),
                Err(_) => log.of('!')(),
            },
        }
        log.of('.')();
    }
    Ok(())
}

#[test]
fn a_seed_replays_with_awaits_callbacks_releases_and_timeouts() {
    for sim in [Sim::new().seeds(30), Sim::new().seeds(30).stalls()] {
        let orders = || {
            let mut logs = Vec::new();
            sim.run(|ty| {
                logs.push(Log::default());
                block_on(busy_program(ty, logs[logs.len() - 1].clone()))
            });
            Vec::from_iter(logs.iter().map(|log| log.0.lock().unwrap().clone()))
        };
        let first = orders();
        assert!(first.iter().collect::<BTreeSet<_>>().len() > 10);
        (0..2).for_each(|_| assert_eq!(orders(), first));
    }
}
