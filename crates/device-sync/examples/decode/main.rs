//! Runs a stack of small dense layers step by step, eagerly and as a graph.
//!
//! `decoder.rs` is the part to learn from.

#[cfg(feature = "cuda")]
mod cuda;
mod decoder;
mod model;

use std::error::Error;
use std::fmt::Write as _;
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use decoder::{Decoder, Kernels};
use device_sync::{Device, DeviceMemoryExt};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Runs a small model eagerly and as a graph, and checks both against a plain loop.
#[derive(Parser)]
#[command(name = "decode")]
struct Arguments {
    /// auto, cpu, cuda, cuda:1, ... [default: $DEVICE_SYNC_DEVICE, else auto]
    #[arg(long, value_name = "D")]
    device: Option<String>,
    /// How many steps to take each way
    #[arg(long, value_name = "N", default_value = "200")]
    steps: NonZeroUsize,
    /// Print only the graph of one step, for Graphviz
    #[arg(long)]
    dot: bool,
}

/// The device's kernels, or none where host work can reach its memory.
fn kernels_for(device: Device) -> Result<Option<Box<dyn Kernels>>> {
    match device.device_type().name() {
        #[cfg(feature = "cuda")]
        "cuda" => Ok(Some(Box::new(cuda::CudaKernels::load(device)?))),
        _ if device.memory_is_host() => Ok(None),
        _ => Err(format!("this example has no kernels for {device}; try --device cpu").into()),
    }
}

fn report(arguments: &Arguments) -> Result<String> {
    let named = arguments.device.as_ref().map(device_sync::select);
    let device = named.unwrap_or_else(device_sync::default_device)?;
    let (layers, steps) = (model::weights(), arguments.steps.get());
    let mut decoder = Decoder::new(device, kernels_for(device)?, &layers)?;
    let mut graph = decoder.capture()?;
    if arguments.dot {
        return Ok(graph.dot().to_string());
    }

    let expected = model::expected(&layers, steps)?;
    let mut text = format!("device   {device} ({})\n", device.name()?);
    writeln!(text, "model    {} layers, {} kernels a step", layers.len(), 3 * layers.len() + 1)?;
    for (label, mut graph) in [("eager", None), ("graph", Some(&mut graph))] {
        // The first step pays for what is done only once, so it is not timed.
        decoder.generate(1, graph.as_deref_mut())?;
        let start = Instant::now();
        let outputs = decoder.generate(steps, graph)?;
        let rate = steps as f64 / start.elapsed().as_secs_f64();
        if outputs != expected {
            return Err(format!("the {label} run differs from a plain loop").into());
        }
        writeln!(text, "{label:<8} {rate:.0} steps a second")?;
    }
    writeln!(text, "checked  both ways, {steps} outputs are exactly those of a plain loop")?;
    Ok(text)
}

fn main() -> ExitCode {
    let problem = match report(&Arguments::parse()) {
        Ok(text) => match io::stdout().write_all(text.as_bytes()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                format!("cannot print: {error}")
            }
            _ => return ExitCode::SUCCESS,
        },
        Err(error) => error.to_string(),
    };
    eprintln!("decode: {problem}");
    ExitCode::FAILURE
}
