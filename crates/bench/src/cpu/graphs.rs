//! The `decode` example as a graph of recorded nodes, beside the same code run eagerly.

use device_sync::Device;

use super::rest;
use crate::Result;
use crate::decode::decoder::Decoder;
use crate::decode::{STEPS, UNIT, model, steps};
use crate::measure::OURS;
use crate::report::{Report, Row};

const NAME: &str = "graph: decode on the CPU, as a graph";
const EAGER: &str = "eager";

pub(super) fn run(report: &mut Report, device: Device) -> Result {
    report.table("graphs on the CPU", &[EAGER, OURS]);
    if !report.wants(NAME) {
        return Ok(());
    }
    let layers = model::weights();
    let expected = model::expected(&layers, STEPS)?;
    let mut eager = Decoder::new(device, None, &layers)?;
    let mut captured = Decoder::new(device, None, &layers)?;
    let mut graph = captured.capture()?;
    let contenders = [
        steps(EAGER, &expected, || Ok(eager.generate(STEPS, None)?)),
        steps(OURS, &expected, || Ok(captured.generate(STEPS, Some(&mut graph))?)),
    ];
    report.row(Row { name: NAME, unit: UNIT, rounds: 41, bars: &[] }, &rest, contenders)
}
