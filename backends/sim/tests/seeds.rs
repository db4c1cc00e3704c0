//! What each seed means. People keep seeds in their tests, so these digests must never change.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use device_sync_core::{Completion, DeviceType, Marker, Result, Stream};
use device_sync_sim::Sim;

type Log = Arc<Mutex<Vec<u64>>>;
type Wait = fn(&Stream, &Stream) -> Result<()>;

/// A fixed jumble of work, waits and gates on every kind of stream, in which the host calls `wait`.
fn program(ty: DeviceType, mut random: u64, log: &Log, wait: Wait) -> Result<()> {
    let mut below = |limit: u64| {
        random = random.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        ((random >> 33) % limit) as usize
    };
    let (first, second) = (ty.device(0)?, ty.device(1)?);
    let blocking = || Stream::builder(first).blocking(true).build();
    let streams = [
        Stream::new(first)?,
        Stream::new(first)?,
        Stream::new(second)?,
        blocking()?,
        blocking()?,
        first.default_stream()?,
    ];
    let mut gates = Vec::new();
    for step in 1..=40 {
        let (stream, other, theirs) = (&streams[below(6)], &streams[below(6)], Arc::clone(log));
        match below(12) {
            0 | 1 => stream.wait_stream(other)?,
            2 => gates.push(stream.hold()?),
            3 => {
                gates.clear();
                wait(stream, other)?;
            }
            _ => stream.enqueue(move || theirs.lock().unwrap().push(step))?,
        }
        log.lock().unwrap().push(0);
    }
    drop(gates);
    first.synchronize().and(second.synchronize())
}

/// A digest of the order of the work and the host's steps, under each of `seeds`.
fn digest(sim: Sim, seeds: u64, wait: Wait) -> u64 {
    let (log, mut programs) = (Log::default(), 0..);
    sim.devices(2).seeds(seeds).run(|ty| {
        // An injected fault ends the program early.
        let _ = program(ty, programs.next().unwrap(), &log, wait);
    });
    log.lock().unwrap().iter().fold(0, |sum, entry| (sum ^ entry).wrapping_mul(0x100000001b3) + 1)
}

fn poll(stream: &Stream, _: &Stream) -> Result<()> {
    while !stream.query()? {}
    Ok(())
}

#[test]
fn seeds_keep_their_meaning_under_blocking_waits() {
    const LONG: Duration = Duration::from_secs(60);
    let waits: [Wait; 6] = [
        |stream, _| stream.synchronize(),
        |stream, _| stream.device().synchronize(),
        |stream, _| stream.mark()?.wait_timeout(LONG),
        |stream, other| Marker::wait_any(&[stream.mark()?, other.mark()?], LONG).map(drop),
        |stream, other| other.keep_alive(()).and_then(|()| stream.mark()?.wait()),
        poll,
    ];
    let pinned = [
        11253115576983800595,
        16678778680731311739,
        7029348127435281887,
        5535334497880674687,
        9064496153646693287,
        11253115576983800595,
    ];
    assert_eq!(waits.map(|wait| digest(Sim::new(), 140, wait)), pinned);
}

#[test]
fn seeds_keep_their_meaning_with_a_fault() {
    let digest = digest(Sim::new().fault_after(9), 140, |stream, _| stream.synchronize());
    assert_eq!(digest, 16663316826390645853);
}

#[test]
fn seeds_keep_their_meaning_under_waits_that_the_backend_does_not_see() {
    let waits: [Wait; 2] = [
        |stream, _| pollster::block_on(stream.mark()?),
        |stream, _| {
            let done = Completion::new();
            let theirs = done.clone();
            stream.enqueue(move || theirs.set_finished().unwrap()).and_then(|()| done.finish())
        },
    ];
    assert_eq!(
        waits.map(|wait| digest(Sim::new(), 12, wait)),
        [5829809694874810087, 4001008326800845035]
    );
}
