//! Counts a file's bytes through three streams: upload, compute and download.
//!
//! `schedule.rs` is the part to learn from.

mod careless;
#[cfg(feature = "cuda")]
mod cuda;
#[cfg(feature = "hip")]
mod hip;
#[cfg(feature = "hip")]
mod hiprtc;
mod schedule;
mod source;

use std::error::Error;
use std::fmt::Write as _;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use device_sync::Device;
#[cfg(feature = "hip")]
use device_sync::hip as hip_backend;
use device_sync_check::{Checker, Trace};
use schedule::{Kernel, Mode, Pipeline};
use source::Counted;

type Result<T> = std::result::Result<T, Box<dyn Error>>;
type Counts = [u64; 256];

/// Counts a file's bytes through upload, compute and download streams, and checks the result.
#[derive(Parser)]
#[command(name = "pipeline")]
struct Arguments {
    /// auto, gpu, cpu, cuda, hip, cuda:1, ... [default: $DEVICE_SYNC_DEVICE, else auto]
    #[arg(long, value_name = "D")]
    device: Option<String>,
    /// Print only the 256 lines `VALUE COUNT`
    #[arg(long)]
    counts: bool,
    /// Write a timeline of an overlapped run to FILE, for Perfetto
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Look for missing waits with the race checker
    #[arg(long)]
    check: bool,
    /// Order the stages by hand and leave a wait out, for --check to find
    #[arg(long, requires = "check")]
    drop_a_wait: bool,
    /// The file to count [default: 256 MiB of generated data]
    file: Option<PathBuf>,
}

/// The device's kernel if it has one, and the words for what does the counting.
fn kernel_for(device: Device) -> Result<(Option<Kernel>, String)> {
    Ok(match device.device_type().name() {
        #[cfg(feature = "cuda")]
        "cuda" => (Some(cuda::load(device)?), "a kernel".into()),
        #[cfg(feature = "hip")]
        "hip" => match hip::load(device)? {
            Ok(kernel) => (Some(kernel), "a kernel".into()),
            Err(why) => (None, format!("host work, since {why}")),
        },
        _ => (None, "host work".into()),
    })
}

/// Calls `run` with a trace if there is a `path` to save one to.
fn traced(
    device: Device,
    path: Option<&Path>,
    run: impl FnOnce(Option<&Trace>) -> Result<Counts>,
) -> Result<Counts> {
    let trace = path.map(|_| Trace::start());
    let counts = run(trace.as_ref())?;
    device.synchronize()?;
    if let Some((trace, path)) = trace.zip(path) {
        trace.save(path).map_err(|error| format!("cannot write {path:?}: {error}"))?;
    }
    Ok(counts)
}

fn report(arguments: &Arguments) -> Result<String> {
    let open = || -> io::Result<Box<dyn Read>> {
        match &arguments.file {
            Some(path) => Ok(Box::new(File::open(path)?)),
            None => Ok(Box::new(source::generated())),
        }
    };
    let mut checked = Counted { source: open()?, counts: [0; 256] };
    let named = arguments.device.as_ref().map(device_sync::select);
    let device = named.unwrap_or_else(device_sync::default_device)?;
    let (kernel, method) = kernel_for(device)?;
    let mut pipeline = Pipeline::new(device, kernel)?;

    // The direct count would hide the overlap, so the trace is of a later run where there can be one.
    let can_repeat = arguments.file.as_ref().is_none_or(|path| path.is_file());
    let first_trace = arguments.trace.as_deref().filter(|_| !can_repeat);
    let checker = arguments.check.then(Checker::new);
    let counts = traced(device, first_trace, |trace| match &checker {
        Some(checker) if arguments.drop_a_wait => careless::run(device, &mut checked, checker),
        _ => pipeline.run(&mut checked, Mode::Overlapped, trace),
    })?;
    checker.map(Checker::finish).transpose()?;
    if counts != checked.counts {
        return Err("the pipeline's counts differ from a direct count".into());
    }
    if let Some(path) = arguments.trace.as_deref().filter(|_| can_repeat) {
        traced(device, Some(path), |trace| pipeline.run(&mut open()?, Mode::Overlapped, trace))?;
    }
    let mut text = String::new();
    if arguments.counts {
        (0..256).try_for_each(|value| writeln!(text, "{value} {}", counts[value]))?;
        return Ok(text);
    }
    let bytes: u64 = counts.iter().sum();
    writeln!(text, "device      {device} ({})", device.name()?)?;
    writeln!(text, "counted     {bytes} bytes, equal to a direct count, by {method}")?;

    if arguments.check {
        writeln!(text, "checked     no wait is missing")?;
    }

    // The timed runs are two more, so that they leave out the direct count and start equally warm.
    if !can_repeat {
        writeln!(text, "not timed   the input can be read only once")?;
        return Ok(text);
    }
    for (label, mode) in [("overlapped", Mode::Overlapped), ("serial", Mode::Serial)] {
        let start = Instant::now();
        if pipeline.run(&mut open()?, mode, None)? != counts {
            return Err(format!("the {label} run gave other counts; did the file change?").into());
        }
        let seconds = start.elapsed().as_secs_f64();
        let rate = bytes as f64 / seconds / 1e9;
        writeln!(text, "{label:<11} {:.1} ms ({rate:.2} GB/s)", seconds * 1e3)?;
    }
    Ok(text)
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let problem = match (report(&arguments), &arguments.file) {
        (Ok(text), _) => match io::stdout().write_all(text.as_bytes()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                format!("cannot print: {error}")
            }
            _ => return ExitCode::SUCCESS,
        },
        (Err(error), Some(path)) if error.is::<io::Error>() => {
            format!("cannot read {path:?}: {error}")
        }
        (Err(error), _) => error.to_string(),
    };
    eprintln!("pipeline: {problem}");
    ExitCode::FAILURE
}
