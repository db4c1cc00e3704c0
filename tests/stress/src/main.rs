//! Sixteen threads share a few streams and do everything to them at once, with panics injected.
//!
//! It fails if anything is lost, repeated or out of order, or if memory grows with the length of the run.

mod data;
mod graphs;
mod ledger;
mod memory;
mod tensor;
mod worker;

use std::process::ExitCode;
use std::sync::{Arc, RwLock};
use std::thread;
use std::time::{Duration, Instant};

use clap::Parser;
use data::Data;
use device_sync::cpu::Cpu;
use device_sync::{Result, Stream};
use ledger::{Ledger, require};
use worker::Worker;

const THREADS: u64 = 16;

#[derive(Parser)]
struct Arguments {
    /// Operations in all
    #[arg(long, default_value_t = 10_000_000)]
    operations: u64,
    /// Fixes each thread's operations, though not how they interleave
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Fail if the heap in use at the end is over 10% above that after a tenth of the run
    #[arg(long)]
    check_memory: bool,
}

/// Streams of every kind on two devices of one backend, and one of another.
fn streams() -> Result<Vec<Stream>> {
    let ty = device_sync::register("stressed", Cpu::with_devices(2))?;
    let (first, second) = (ty.device(0)?, ty.device(1)?);
    let plain = [first, first, first, second, device_sync::select("cpu")?].map(Stream::new);
    let coupled = [second.default_stream(), Stream::builder(second).blocking(true).build()];
    plain.into_iter().chain(coupled).collect()
}

/// A round without panics and a round with them. A failure spreads to every stream and lasts while
/// they are busy, so with panics throughout, nearly all host work would be skipped.
fn two_rounds(workers: &mut [Worker], operations: u64, streams: &[Stream], ledger: &Arc<Ledger>) {
    let skipped = ledger.skipped();
    round(workers, operations, false, streams, ledger);
    require(ledger.skipped() == skipped, "host work was skipped with no failure");
    round(workers, operations, true, streams, ledger);
    let revived = streams.iter().all(|stream| stream.clear_error().is_ok());
    require(revived, "a drained stream could not be revived");
    streams.iter().for_each(|stream| memory::drain_pools(stream.device()));
}

/// Runs all the workers at once, and returns when everything that they queued is accounted for.
fn round(
    workers: &mut [Worker],
    operations: u64,
    panics: bool,
    streams: &[Stream],
    ledger: &Arc<Ledger>,
) {
    // Data that a failure has reached stays failed, so each round has its own.
    let shared = RwLock::new(Data::new(&streams[0], ledger));
    thread::scope(|scope| {
        for worker in workers {
            scope.spawn(|| worker.run(operations, panics, &shared));
        }
    });
    drop(shared);
    let patience = Instant::now() + Duration::from_secs(60);
    while let Err(owed) = ledger.balance() {
        assert!(Instant::now() < patience, "{owed}");
        thread::sleep(Duration::from_millis(1));
    }
}

fn main() -> Result<ExitCode> {
    let Arguments { operations, seed, check_memory } = Arguments::parse();
    let (streams, ledger) = (streams()?, Arc::new(Ledger::default()));
    let new = |index| Worker::new(seed * THREADS + index, &streams, &ledger);
    let mut workers: Vec<Worker> = (0..THREADS).map(new).collect();
    let (start, mut heap) = (Instant::now(), Vec::new());

    for tenth in 1..=10 {
        // Not on this thread, whose cache of freed blocks would be counted as heap in use.
        thread::scope(|scope| {
            scope.spawn(|| two_rounds(&mut workers, operations / 20 / THREADS, &streams, &ledger));
        });
        // Idle helper threads leave after a second, and what they hold is not what is being measured.
        if check_memory && [1, 10].contains(&tenth) {
            thread::sleep(Duration::from_secs(2));
            let (done, Some(kib)) = (operations / 10 * tenth, memory::heap_in_use()) else {
                eprintln!("--check-memory needs glibc");
                return Ok(ExitCode::FAILURE);
            };
            println!("{done} operations, {:.1?}: {kib} KiB of heap", start.elapsed());
            heap.push(kib);
        }
    }
    println!("{ledger}");
    assert_eq!(device_sync::pending()?, []);
    if matches!(heap[..], [first, last] if last * 10 > first * 11) {
        eprintln!("the heap in use grew by more than 10%");
        return Ok(ExitCode::FAILURE);
    }
    Ok(ExitCode::SUCCESS)
}
