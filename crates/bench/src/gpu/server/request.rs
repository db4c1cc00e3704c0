//! What a request computes: 16 KiB go up, through four kernels, and down again.

use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaFunction, LaunchConfig};
use cudarc::nvrtc::Ptx;

use crate::Result;
use crate::gpu::bare::PTX;

pub(super) const WORDS: usize = 4096;
pub(super) const KERNELS: usize = 4;
pub(super) const GRID: LaunchConfig = LaunchConfig {
    grid_dim: (WORDS as u32 / 256, 1, 1),
    block_dim: (256, 1, 1),
    shared_mem_bytes: 0,
};

/// The outcome of a step that a task makes, which can leave its thread.
pub(super) type Outcome<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// How a request's six operations reach the driver.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Queueing {
    Eager,
    Graph,
}

pub(super) fn kernel(context: &Arc<CudaContext>) -> Result<CudaFunction> {
    Ok(context.load_module(Ptx::from_src(PTX))?.load_function("triple")?)
}

/// A request's input follows from its number, so an earlier request's reply is a wrong one.
#[derive(Clone, Copy)]
pub(super) struct Request(pub(super) u32);

impl Request {
    fn input(self) -> impl Iterator<Item = u32> {
        (0..WORDS as u32).map(move |at| self.0.wrapping_add(at))
    }

    pub(super) fn write(self, input: &mut [u32]) {
        input.iter_mut().zip(self.input()).for_each(|(place, word)| *place = word);
    }

    pub(super) fn check(self, output: &[u32]) -> Outcome {
        let expected =
            |word| (0..KERNELS).fold(word, |x: u32, _| x.wrapping_mul(3).wrapping_add(1));
        let wrong_bits = output
            .iter()
            .zip(self.input())
            .fold(0, |bits, (&got, word)| bits | (got ^ expected(word)));
        if wrong_bits == 0 { Ok(()) } else { Err("a reply was wrong".into()) }
    }
}
