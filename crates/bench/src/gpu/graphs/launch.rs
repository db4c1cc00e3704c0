//! What owning its buffers adds to the host's cost of launching a graph.

use cudarc::driver::result;
use device_sync::{DeviceBuffer, Error, Graph, StreamDataExt};

use super::raw_graph::RawGraph;
use crate::Result;
use crate::gpu::bare::Bare;
use crate::gpu::raw::DeviceMemory;
use crate::gpu::{CUDA_ASYNC, DRIVER, Lane, check};
use crate::measure::{OURS, batch};
use crate::report::Bar::Within;
use crate::report::{Report, Row};

const NAME: &str = "graph: launching a graph that holds 100 buffers";
const BUFFERS: usize = 100;
/// Launches in a batch: few enough that the driver's queue never fills.
const LAUNCHES: usize = 8;

/// For each kernel, the buffer that it reads and the one that it adds that to.
fn pairs() -> impl Iterator<Item = [usize; 2]> {
    (0..BUFFERS).map(|from| [from, (from + 1) % BUFFERS])
}

/// Raw buffers of one word each, which is 1.
fn ones() -> Result<Vec<DeviceMemory>> {
    let one = |_| {
        let memory = DeviceMemory::new(4)?;
        // SAFETY: it is one word, which no work uses yet.
        unsafe { result::memcpy_htod_sync(memory.address, &[1_u32]) }?;
        Ok(memory)
    };
    (0..BUFFERS).map(one).collect()
}

pub(super) fn run(report: &mut Report, bare: &Bare, lane: &Lane) -> Result {
    if !report.wants(NAME) {
        return Ok(());
    }
    let (stream, raw_stream) = (&lane.ours[0], lane.raw[0]);

    let (memory, their_memory) = (ones()?, ones()?);
    let queue = |memory: &[DeviceMemory]| {
        pairs().all(|pair| {
            let [from, to] = pair.map(|at| memory[at].address);
            // SAFETY: both are words of `memory`, and each sample is waited for.
            unsafe { bare.add(raw_stream, [from, to, to]) }
        })
    };
    let by_hand = RawGraph::capture(raw_stream, || check(queue(&memory)))?;
    let theirs = lane.async_stream()?.map(|it| it.capture(&their_memory, || queue(&their_memory)));
    let theirs = theirs.transpose()?;

    let buffers = (0..BUFFERS).map(|_| DeviceBuffer::from_slice(stream, &[1_u32]));
    let mut buffers = buffers.collect::<device_sync::Result<Vec<_>>>()?;
    let mut graph = Graph::capture(stream, || {
        pairs().try_for_each(|pair| {
            let [from, to] = buffers.get_disjoint_mut(pair).map_err(Error::other)?;
            stream.access((&*from, to)).launch(|(from, to)| {
                let (from, to) = (from.as_ptr()? as u64, to.as_mut_ptr()? as u64);
                // SAFETY: each view is of one word, and this is the stream that they were lent for.
                let added = unsafe { bare.add(raw_stream, [from, to, to]) };
                added.then_some(()).ok_or_else(|| Error::other("a launch failed"))
            })?
        })
    })?;

    // A copy from pageable memory can return before it has ended.
    result::ctx::synchronize()?;
    let contenders = [
        // SAFETY: the graph uses `memory`, and each sample is waited for.
        batch(DRIVER, LAUNCHES, || unsafe { by_hand.launch(bare, raw_stream) }),
        batch(OURS, LAUNCHES, || graph.launch(stream).is_ok()),
    ];
    // SAFETY: the graph uses `their_memory`, and each sample is waited for.
    let replay =
        theirs.as_ref().map(|it| batch(CUDA_ASYNC, LAUNCHES, || unsafe { it.replay(false) }));
    let contenders = contenders.into_iter().chain(replay);
    let row = Row { name: NAME, unit: "ns", rounds: 201, bars: &[Within(1.5, DRIVER)] };
    report.row(row, &|| Ok(stream.synchronize()?), contenders)?;

    // All the graphs have been launched equally often.
    for memory in [&memory].into_iter().chain(theirs.map(|_| &their_memory)) {
        for (raw, ours) in memory.iter().zip(&buffers) {
            let mut word = [0_u32];
            // SAFETY: it is one word, and the work on it has ended.
            unsafe { result::memcpy_dtoh_sync(&mut word, raw.address) }?;
            if ours.to_vec(stream)? != word {
                return Err(format!("{NAME}: the graphs gave different sums").into());
            }
        }
    }
    Ok(())
}
