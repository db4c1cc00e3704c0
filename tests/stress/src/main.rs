//! Sixteen threads share a few streams and do everything to them at once, with panics injected.
//!
//! It fails if anything is lost, repeated or out of order, or if memory grows with the length of the run.

mod ledger;
mod worker;

use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, thread};

use clap::Parser;
use device_sync::cpu::Cpu;
use device_sync::{Result, Stream};
use ledger::Ledger;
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
    /// Fail if resident memory at the end is over 10% above that after a tenth of the run
    #[arg(long)]
    check_memory: bool,
}

fn resident_kib() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    status
        .lines()
        .find_map(|line| line.strip_prefix("VmRSS:")?.trim().strip_suffix(" kB")?.parse().ok())
}

/// Streams of every kind on two devices of one backend, and one of another.
fn streams() -> Result<Vec<Stream>> {
    let ty = device_sync::register("stressed", Cpu::with_devices(2))?;
    let (first, second) = (ty.device(0)?, ty.device(1)?);
    let plain = [first, first, first, second, device_sync::select("cpu")?].map(Stream::new);
    let coupled = [second.default_stream(), Stream::builder(second).blocking(true).build()];
    plain.into_iter().chain(coupled).collect()
}

fn main() -> Result<ExitCode> {
    let Arguments { operations, seed, check_memory } = Arguments::parse();
    let (streams, ledger) = (streams()?, Arc::new(Ledger::default()));
    let new = |index| Worker::new(seed * THREADS + index, &streams, &ledger);
    let mut workers: Vec<Worker> = (0..THREADS).map(new).collect();
    let (start, mut memory) = (Instant::now(), Vec::new());

    for tenth in 1..=10 {
        thread::scope(|scope| {
            for worker in &mut workers {
                scope.spawn(|| worker.run(operations / 10 / THREADS));
            }
        });
        let patience = Instant::now() + Duration::from_secs(60);
        while let Err(owed) = ledger.balance() {
            assert!(Instant::now() < patience, "seed {seed}: {owed}");
            thread::sleep(Duration::from_millis(1));
        }
        memory.extend(resident_kib());
        let (done, resident) = (operations / 10 * tenth, memory.last().unwrap_or(&0));
        println!("{done} operations, {:.1?}, {resident} KiB resident", start.elapsed());
    }
    println!("{ledger}");
    assert_eq!(device_sync::pending()?, []);
    let flat =
        memory.first().zip(memory.last()).is_some_and(|(first, last)| last * 10 <= first * 11);
    if check_memory && !flat {
        eprintln!("memory grew by more than 10%, or could not be read");
        return Ok(ExitCode::FAILURE);
    }
    Ok(ExitCode::SUCCESS)
}
