//! The `decode` example, eagerly and as a graph.
//!
//! Every contender has the same kernels, upload and read-back. Only ours allocates in each step.

use super::cudarc_decoder::CudarcDecoder;
use super::raw_decoder::RawDecoder;
use super::raw_graph::RawGraph;
use crate::Result;
use crate::decode::cuda::CudaKernels;
use crate::decode::decoder::Decoder;
use crate::decode::{STEPS, UNIT, model, steps};
use crate::gpu::bare::Bare;
use crate::gpu::cuda_async::AsyncStream;
use crate::gpu::{CUDA_ASYNC, CUDARC, DRIVER, Lane, UNTRACKED, check};
use crate::measure::{FLOOR, OURS};
use crate::report::Bar::{Faster, Within};
use crate::report::{Report, Row};

const EAGER: &str = "graph: decode, eager";
const GRAPH: &str = "graph: decode, as a graph";
/// It is the one peer that also places the waits, so it stands apart. It cannot be captured.
const TRACKING: &str = "cudarc with its tracking, eager";

pub(super) fn run(report: &mut Report, bare: &Bare, lane: &Lane) -> Result {
    if !report.wants(EAGER) && !report.wants(GRAPH) {
        return Ok(());
    }
    let (device, layers) = (lane.ours[0].device(), model::weights());
    let (kernels, expected) = (CudaKernels::load(device)?, model::expected(&layers, STEPS)?);
    let raw = RawDecoder::new(bare, lane.raw[0], kernels, &layers)?;
    let mut tracked = CudarcDecoder::new(&lane.cudarc[1], &layers)?;
    let mut untracked = CudarcDecoder::new(&lane.untracked[1], &layers)?;
    let mut ours = Decoder::new(device, Some(Box::new(kernels)), &layers)?;
    let row = |name, bars| Row { name, unit: UNIT, rounds: 25, bars };
    // Each sample ends with a read-back, so nothing is left to wait for.
    let between = &|| Ok(());
    let wait = || check((bare.drain)(lane.raw[0]) == 0);

    let contenders = [
        steps(DRIVER, &expected, || raw.generate(STEPS, || raw.step(false).and(wait()))),
        steps(FLOOR, &expected, || raw.generate(STEPS, || raw.step(true).and(wait()))),
        steps(TRACKING, &expected, || tracked.generate(STEPS, None)),
        steps(CUDARC, &expected, || untracked.generate(STEPS, None)).via(UNTRACKED),
        steps(OURS, &expected, || Ok(ours.generate(STEPS, None)?)),
    ];
    report.row(row(EAGER, &[Within(1.05, DRIVER), Faster(1.3, TRACKING)]), between, contenders)?;

    let by_hand = RawGraph::capture(lane.raw[0], || raw.step(false))?;
    // SAFETY: the graph uses the decoder's memory alone, and is waited for.
    let replay = || check(unsafe { by_hand.launch(bare, lane.raw[0]) }).and(wait());
    let capture = |it: AsyncStream| it.capture(raw.device_memory(), || raw.step(false).is_ok());
    let in_cuda_async = lane.async_stream()?.map(capture).transpose()?;
    let (theirs, mut graph) = (untracked.capture()?, ours.capture()?);
    let contenders = [
        steps(DRIVER, &expected, || raw.generate(STEPS, replay)),
        steps(TRACKING, &expected, || tracked.generate(STEPS, None)),
        steps(CUDARC, &expected, || untracked.generate(STEPS, Some(&theirs))).via(UNTRACKED),
        steps(OURS, &expected, || Ok(ours.generate(STEPS, Some(&mut graph))?)),
    ];
    let replayed = in_cuda_async.as_ref().map(|graph| {
        // SAFETY: the graph uses the decoder's memory alone, and is waited for.
        let replay = || check(unsafe { graph.replay(true) });
        let raw = &raw;
        steps(CUDA_ASYNC, &expected, move || raw.generate(STEPS, replay))
    });
    let contenders = contenders.into_iter().chain(replayed);
    report.row(row(GRAPH, &[Within(1.03, DRIVER), Faster(3.0, TRACKING)]), between, contenders)
}
