//! How well a graph packs the temporaries of the `decode` example, and of a transformer's step.
//!
//! The transformer has 8 billion parameters, and decodes 16 sequences in half precision.

use std::cell::Cell;

use device_sync::{DeviceBuffer, Error, Graph, GraphArena, Stream, StreamDataExt};

use crate::Result;
use crate::decode::cuda::CudaKernels;
use crate::decode::decoder::Decoder;
use crate::decode::model;
use crate::gpu::bare::{Bare, Handle};
use crate::gpu::{Lane, MIB};
use crate::measure::{OURS, contender};
use crate::report::Bar::Within;
use crate::report::{Report, Row};

const DECODE: &str = "graph: the arena of decode's step";
const GROWN: &str = "graph: the arena of a transformer's step";
const SIZED: &str = "graph: the arena of a transformer's step, sized by a trial capture";
const LIVE: &str = "the most live at once";
const LAYERS: usize = 100;

/// The bytes of one number for each sequence. The other sizes are in bytes too.
const COLUMN: usize = 16 * 2;
const HIDDEN: usize = 4096 * COLUMN;
const KEYS: usize = 1024 * COLUMN;
const FEED_FORWARD: usize = 14_336 * COLUMN;
const LOGITS: usize = 128_256 * COLUMN;

/// Queues a step's kernels, and counts the bytes of its temporaries.
struct Step<'a> {
    bare: &'a Bare,
    stream: &'a Stream,
    raw_stream: Handle,
    live: Cell<usize>,
    peak: Cell<usize>,
}

struct Temporary<'a> {
    buffer: DeviceBuffer<u8>,
    live: &'a Cell<usize>,
}

impl Drop for Temporary<'_> {
    fn drop(&mut self) {
        self.live.update(|live| live - self.buffer.len());
    }
}

impl Step<'_> {
    /// Queues a kernel that names `inputs` and a new temporary of `bytes`. It touches none of them.
    fn kernel(
        &self,
        inputs: &[&Temporary<'_>],
        bytes: usize,
    ) -> device_sync::Result<Temporary<'_>> {
        let mut buffer = DeviceBuffer::new(self.stream, bytes)?;
        let inputs = Vec::from_iter(inputs.iter().map(|it| &it.buffer));
        let work = self.stream.access((inputs, &mut buffer));
        if !work.launch(|_| self.bare.launch(self.raw_stream, 0))? {
            return Err(Error::other("a launch failed"));
        }
        self.live.update(|live| live + bytes);
        self.peak.update(|peak| peak.max(self.live.get()));
        Ok(Temporary { buffer, live: &self.live })
    }

    fn attention(&self, x: &Temporary<'_>, context: usize) -> device_sync::Result<Temporary<'_>> {
        let normed = self.kernel(&[x], HIDDEN)?;
        let query = self.kernel(&[&normed], HIDDEN)?;
        let (key, value) = (self.kernel(&[&normed], KEYS)?, self.kernel(&[&normed], KEYS)?);
        drop(normed);
        let scores = self.kernel(&[&query, &key], 32 * context * COLUMN)?;
        drop((query, key));
        let weights = self.kernel(&[&scores], scores.buffer.len())?;
        drop(scores);
        let heads = self.kernel(&[&weights, &value], HIDDEN)?;
        drop((weights, value));
        self.kernel(&[x, &heads], HIDDEN)
    }

    fn feed_forward(&self, x: &Temporary<'_>) -> device_sync::Result<Temporary<'_>> {
        let normed = self.kernel(&[x], HIDDEN)?;
        let gate = self.kernel(&[&normed], FEED_FORWARD)?;
        let up = self.kernel(&[&normed], FEED_FORWARD)?;
        drop(normed);
        let product = self.kernel(&[&gate, &up], FEED_FORWARD)?;
        drop((gate, up));
        self.kernel(&[x, &product], HIDDEN)
    }

    fn queue(&self) -> device_sync::Result<()> {
        let mut x = self.kernel(&[], HIDDEN)?;
        for layer in 1..=LAYERS {
            // Every fourth layer attends to the whole context, and the others to a window of it.
            x = self.attention(&x, if layer % 4 == 0 { 3000 } else { 1024 })?;
            x = self.feed_forward(&x)?;
        }
        self.kernel(&[&x], LOGITS).map(drop)
    }
}

pub(super) fn run(report: &mut Report, bare: &Bare, lane: &Lane) -> Result {
    if ![DECODE, GROWN, SIZED].into_iter().any(|name| report.wants(name)) {
        return Ok(());
    }
    let (stream, device) = (&lane.ours[0], lane.ours[0].device());
    let mut measure = |name, (unit, bytes): (_, usize), live: usize, graph: &mut Graph| {
        graph.launch(stream)?;
        let size = |name, size: usize| contender(name, move || Ok(size as f64 / bytes as f64));
        let row = Row { name, unit, rounds: 1, bars: &[Within(1.5, LIVE)] };
        report.row(
            row,
            &|| Ok(stream.synchronize()?),
            [size(LIVE, live), size(OURS, graph.arena().size())],
        )
    };

    // Its vectors are smaller than the smallest block, so the live ones are counted as blocks.
    let kernels = Box::new(CudaKernels::load(device)?);
    let mut graph = Decoder::new(device, Some(kernels), &model::weights())?.capture()?;
    measure(DECODE, ("KiB", 1024), graph.arena().peak(), &mut graph)?;

    let (live, peak) = Default::default();
    let step = Step { bare, stream, raw_stream: lane.raw[0], live, peak };
    let mut trial = Graph::capture(stream, || step.queue())?;
    measure(GROWN, ("MiB", MIB), step.peak.get(), &mut trial)?;

    let peak = trial.arena().peak();
    let arena = GraphArena::with_capacity(stream, peak + peak / 4)?;
    let mut graph = Graph::capture_in(&arena, stream, || step.queue())?;
    measure(SIZED, ("MiB", MIB), step.peak.get(), &mut graph)
}
