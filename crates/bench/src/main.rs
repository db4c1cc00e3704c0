//! device-sync beside its peers, in one run. `docs/performance.md` gives the method.
//!
//! device-sync is called through its public API and dispatch table, with no link-time optimization.

mod cpu;
mod decode;
mod gpu;
mod measure;
mod report;
#[path = "../../device-sync/examples/pipeline/schedule.rs"]
mod schedule;
mod sim;
#[path = "../../device-sync/examples/pipeline/source.rs"]
#[expect(dead_code, reason = "the example uses the rest")]
mod source;
mod system;

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use report::Report;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;
type Counts = [u64; 256];

#[derive(Parser)]
struct Arguments {
    /// Also write the figures to FILE as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// The library that c10/build.sh makes; without it c10 is left out
    #[arg(long, value_name = "FILE")]
    c10: Option<PathBuf>,
    /// The library that `cargo xtask cuda-async` makes; without it cuda-async is left out
    #[arg(long, value_name = "FILE")]
    cuda_async: Option<PathBuf>,
    /// Run only the rows whose names contain this
    #[arg(default_value = "")]
    filter: String,
}

fn run(Arguments { json, c10, cuda_async, filter }: Arguments) -> Result {
    let mut report = Report::new(filter);
    report.describe(system::processor());
    // First, so that the GPU driver's threads are not about.
    cpu::run(&mut report)?;
    sim::run(&mut report)?;
    match device_sync::select("cuda") {
        Ok(device) => gpu::run(&mut report, device, c10.as_deref(), cuda_async.as_deref())?,
        Err(why) => println!("\nSKIPPED, the GPU tables: {why}"),
    }
    let figures = report.finish();
    json.iter().try_for_each(|path| fs::write(path, &figures))?;
    Ok(())
}

fn main() -> ExitCode {
    let outcome = run(Arguments::parse());
    if let Err(error) = &outcome {
        eprintln!("bench: {error}");
    }
    ExitCode::from(u8::from(outcome.is_err()))
}
