//! The `decode` example, and how a run of its model is timed.

#[path = "../../device-sync/examples/decode/cuda.rs"]
pub(crate) mod cuda;
#[path = "../../device-sync/examples/decode/decoder.rs"]
pub(crate) mod decoder;
#[path = "../../device-sync/examples/decode/model.rs"]
pub(crate) mod model;

use std::time::Instant;

use model::Vector;

use crate::Result;
use crate::measure::{Contender, contender};

/// Steps in a sample.
pub(crate) const STEPS: usize = 10;
pub(crate) const UNIT: &str = "µs a step";

/// A contender whose sample is the time of a step, when `generate` takes [`STEPS`] of them from a
/// state of zeroes. Its outputs must be exactly the `expected` ones.
pub(crate) fn steps<'a>(
    name: &'static str,
    expected: &'a [Vector],
    mut generate: impl FnMut() -> Result<Vec<Vector>> + 'a,
) -> Contender<'a> {
    contender(name, move || {
        let start = Instant::now();
        let outputs = generate()?;
        let micros = start.elapsed().as_secs_f64() * 1e6 / STEPS as f64;
        if outputs == expected { Ok(micros) } else { Err("it differs from a plain loop".into()) }
    })
}
