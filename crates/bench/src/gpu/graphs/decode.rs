//! The `decode` example, eagerly and as a graph.
//!
//! Every contender has the same kernels, upload and read-back. Only ours allocates in each step.

use super::cudarc_decoder::CudarcDecoder;
use super::raw_decoder::RawDecoder;
use crate::Result;
use crate::decode::cuda::CudaKernels;
use crate::decode::decoder::Decoder;
use crate::decode::{STEPS, UNIT, model, steps};
use crate::gpu::bare::Bare;
use crate::gpu::{CUDARC, DRIVER, Lane};
use crate::measure::OURS;
use crate::report::Bar::{Faster, Within};
use crate::report::{Report, Row};

const EAGER: &str = "graph: decode, eager";
const GRAPH: &str = "graph: decode, as a graph (cudarc is eager)";

pub(super) fn run(report: &mut Report, bare: &Bare, lane: &Lane) -> Result {
    if !report.wants(EAGER) && !report.wants(GRAPH) {
        return Ok(());
    }
    let (device, layers) = (lane.ours[0].device(), model::weights());
    let (kernels, expected) = (CudaKernels::load(device)?, model::expected(&layers, STEPS)?);
    let raw = RawDecoder::new(bare, lane.raw[0], kernels, &layers)?;
    let mut cudarc = CudarcDecoder::new(&lane.cudarc[1], &layers)?;
    let mut ours = Decoder::new(device, Some(Box::new(kernels)), &layers)?;
    let row = |name, bars| Row { name, unit: UNIT, rounds: 41, bars };
    // Each sample ends with a read-back, so nothing is left to wait for.
    let between = &|| Ok(());

    let contenders = [
        steps(DRIVER, &expected, || raw.generate(STEPS, None)),
        steps(CUDARC, &expected, || cudarc.generate(STEPS)),
        steps(OURS, &expected, || Ok(ours.generate(STEPS, None)?)),
    ];
    report.row(row(EAGER, &[Within(1.05, DRIVER), Faster(1.3, CUDARC)]), between, contenders)?;

    let (by_hand, mut graph) = (raw.capture()?, ours.capture()?);
    let contenders = [
        steps(DRIVER, &expected, || raw.generate(STEPS, Some(&by_hand))),
        steps(CUDARC, &expected, || cudarc.generate(STEPS)),
        steps(OURS, &expected, || Ok(ours.generate(STEPS, Some(&mut graph))?)),
    ];
    report.row(row(GRAPH, &[Within(1.03, DRIVER), Faster(3.0, CUDARC)]), between, contenders)
}
