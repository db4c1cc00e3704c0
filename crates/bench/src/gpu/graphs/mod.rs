//! Graphs that own their data, beside graphs made by hand, raw launches, cudarc and cuda-async.

mod arena;
mod cudarc_decoder;
mod decode;
mod launch;
mod raw_decoder;
mod raw_graph;

use super::bare::Bare;
use super::{CUDA_ASYNC, CUDARC, DRIVER, Lane};
use crate::Result;
use crate::measure::OURS;
use crate::report::Report;

pub(super) fn run(report: &mut Report, bare: &Bare, lane: &Lane) -> Result {
    report.table("graphs on the GPU", &[DRIVER, CUDARC, CUDA_ASYNC, OURS]);
    launch::run(report, bare, lane)?;
    decode::run(report, bare, lane)?;
    arena::run(report, bare, lane)
}
