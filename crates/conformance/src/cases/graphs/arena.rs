//! The memory of the buffers that a body makes.

use device_sync_core::{Result, Stream};
use device_sync_data::{DeviceBuffer, Graph, GraphArena, HostBuffer, StreamDataExt};
use fastrand::Rng;

use super::{BoundedGate, LEN, MIB, assert_all, capture_with, filled, on_host, streams};
use crate::rig::{Outcome, Rig, ignore, stays_busy};

cases![
    a_stream_reuses_a_freed_range_at_once,
    a_range_is_not_reused_under_another_streams_reader,
    a_step_of_100_equal_layers_needs_little_more_than_its_peak,
    so_do_unequal_layers_in_an_arena_of_one_piece,
    a_buffer_that_outlives_the_body_is_an_ordinary_buffer,
    graphs_for_many_batch_sizes_share_the_memory_of_the_largest,
    no_graph_of_an_arena_clobbers_anothers_output,
    graphs_that_share_an_arena_take_turns,
];

fn a_stream_reuses_a_freed_range_at_once(rig: &Rig) -> Outcome {
    let [stream] = streams(rig)?;
    let size_for = |count| {
        let temporary = |_| stream.fill(DeviceBuffer::new(&stream, 2 * MIB)?.slice_mut(..4)?, 1_u8);
        Graph::capture(&stream, || (0..count).try_for_each(temporary)).map(|it| it.arena().size())
    };
    assert!((2 * MIB..=3 * MIB).contains(&size_for(1)?));
    assert_eq!(size_for(20)?, size_for(1)?);
    Ok(())
}

fn a_range_is_not_reused_under_another_streams_reader(rig: &Rig) -> Outcome {
    const BATCHES: usize = 30;
    let ([upload, compute], mut out) = (streams(rig)?, HostBuffer::zeroed(rig.device, BATCHES)?);
    let mut graph = Graph::capture(&compute, || {
        (0..BATCHES).try_for_each(|index| {
            let mut batch = DeviceBuffer::new(&upload, 2 * MIB)?;
            upload.fill(batch.slice_mut(..4)?, index as u8)?;
            compute.copy(batch.slice(..1)?, out.slice_mut(index..=index)?)
        })
    })?;
    let batches = graph.arena().size() / (2 * MIB);
    assert!((2..=3).contains(&batches), "the arena has room for {batches} batches");
    for _ in 0..3 {
        out.write()?.fill(99);
        graph.launch(&compute)?;
        assert!(out.read()?.iter().copied().eq(0..BATCHES as u8));
    }
    Ok(())
}

const LAYERS: usize = 100;

/// Captures and replays a step, and gives the size of its arena over the most that is live at once.
/// Each layer has an input, a hidden buffer four times as wide, an output, and a bias that `upload`
/// makes. The outputs take `widths` in turn.
fn overhead(
    arena: &GraphArena,
    compute: &Stream,
    upload: &Stream,
    widths: &[usize],
) -> Outcome<f64> {
    let mut widths = widths.iter().copied().cycle();
    let mut width = || widths.next().unwrap_or_default();
    let (mut out, mut peak) = (HostBuffer::<u32>::zeroed(compute.device(), LAYERS)?, 0);
    let mut graph = Graph::capture_in(arena, compute, || {
        let mut x = DeviceBuffer::<u32>::zeroed(compute, width())?;
        for layer in 0..LAYERS {
            let mut bias = DeviceBuffer::new(upload, x.len())?;
            upload.fill(bias.slice_mut(..LAYERS)?, layer as u32)?;
            let mut hidden = DeviceBuffer::new(compute, 4 * x.len())?;
            compute.copy(x.slice(..LAYERS)?, hidden.slice_mut(..LAYERS)?)?;
            compute.copy(bias.slice(..1)?, hidden.slice_mut(layer..=layer)?)?;
            let mut y = DeviceBuffer::new(compute, width())?;
            compute.copy(hidden.slice(..LAYERS)?, y.slice_mut(..LAYERS)?)?;
            peak = peak.max(size_of::<u32>() * (x.len() + bias.len() + hidden.len() + y.len()));
            x = y;
        }
        compute.copy(x.slice(..LAYERS)?, &mut out)
    })?;
    graph.launch(compute)?;
    assert!(out.read()?.iter().copied().eq(0..LAYERS as u32));
    Ok(graph.arena().size() as f64 / peak as f64)
}

fn a_step_of_100_equal_layers_needs_little_more_than_its_peak(rig: &Rig) -> Outcome {
    let [compute, other] = streams(rig)?;
    for upload in [&compute, &other] {
        let found = overhead(&GraphArena::new(rig.device), &compute, upload, &[30_000])?;
        assert!((1.0..=1.5).contains(&found), "the arena is {found:.2} of the peak");
    }
    Ok(())
}

fn so_do_unequal_layers_in_an_arena_of_one_piece(rig: &Rig) -> Outcome {
    let [stream] = streams(rig)?;
    if GraphArena::with_capacity(&stream, 1)?.size() == 0 {
        return ignore("memory that is known by handle cannot be divided");
    }
    let random = |seed| {
        let mut random = Rng::with_seed(seed);
        (0..=LAYERS).map(|_| random.usize(4_000..40_000)).collect()
    };
    for widths in [vec![12_000, 30_000, 20_000], random(0), random(1)] {
        let trial = GraphArena::new(rig.device);
        overhead(&trial, &stream, &stream, &widths)?;
        let arena = GraphArena::with_capacity(&stream, trial.peak() * 7 / 5)?;
        let found = overhead(&arena, &stream, &stream, &widths)?;
        assert!((1.0..=1.5).contains(&found), "the arena is {found:.2} of the peak");
    }
    Ok(())
}

/// Gives a new buffer that is filled with `value` by way of a temporary, and then spoils all the
/// memory that is free.
fn produce(stream: &Stream, len: usize, value: u32) -> Result<DeviceBuffer<u32>> {
    let spoil = || stream.fill(&mut DeviceBuffer::new(stream, len)?, u32::MAX);
    spoil()?;
    let (mut output, mut temporary) =
        (DeviceBuffer::new(stream, LEN)?, DeviceBuffer::new(stream, len)?);
    stream.fill(&mut temporary, value).and(stream.copy(temporary.slice(..LEN)?, &mut output))?;
    drop(temporary);
    spoil().and(Ok(output))
}

fn a_buffer_that_outlives_the_body_is_an_ordinary_buffer(rig: &Rig) -> Outcome {
    let ([stream, other], mut seen) = (streams(rig)?, on_host(rig, 0)?);
    let (mut graph, mut output) = capture_with(&stream, || produce(&stream, LEN, 1))?;
    graph.launch(&stream)?;
    assert_all(&output.to_vec(&other)?, 1);
    other.fill(&mut output, 2)?;
    let gate = BoundedGate::on(rig, &other)?;
    other.copy(&output, &mut seen)?;
    graph.launch(&stream)?;
    stays_busy(&stream)?;
    gate.open();
    assert_all(&seen.read()?, 2);
    drop(graph);
    let _others = (0..6).map(|_| filled(&stream, 9)).collect::<Outcome<Vec<_>>>()?;
    assert_all(&output.to_vec(&other)?, 1);
    Ok(())
}

fn graphs_for_many_batch_sizes_share_the_memory_of_the_largest(rig: &Rig) -> Outcome {
    let ([stream], arena, mut out) = (streams(rig)?, GraphArena::new(rig.device), on_host(rig, 0)?);
    let mut capture = |batch: u32| {
        let step = || stream.copy(&produce(&stream, batch as usize * 16 * LEN, batch)?, &mut out);
        Graph::capture_in(&arena.clone(), &stream, step).map(|graph| (batch, graph, arena.size()))
    };
    let mut graphs = (1..=8).rev().map(&mut capture).collect::<Result<Vec<_>>>()?;
    let size_of_largest = graphs[0].2;
    assert!(size_of_largest >= 8 * 16 * LEN * size_of::<u32>());
    for (batch, graph, _) in &mut graphs {
        assert_eq!(graph.arena().size(), size_of_largest);
        graph.launch(&stream)?;
        assert_all(&out.read()?, *batch);
    }
    Ok(())
}

fn no_graph_of_an_arena_clobbers_anothers_output(rig: &Rig) -> Outcome {
    let ([first, second], arena) = (streams(rig)?, GraphArena::new(rig.device));
    let (mut graphs, mut outputs) = (Vec::new(), Vec::new());
    // A later graph's output would fit where an earlier one's temporaries are, and the reverse.
    for (value, len) in [(0, 8 * LEN), (1, LEN), (2, 16 * LEN), (3, 2 * LEN)] {
        let body = || produce(&first, len, value).map(|output| outputs.push(output));
        graphs.push(Graph::capture_in(&arena, &first, body)?);
    }
    drop(arena);
    graphs.iter_mut().try_for_each(|graph| graph.launch(&first))?;
    for graph in &mut graphs {
        graph.launch(&second)?;
        for (value, output) in (0..).zip(&outputs) {
            assert_all(&output.to_vec(&first)?, value);
        }
    }
    // The graph still writes an output that is dropped, so a later output cannot take its place.
    outputs.clear();
    let body = || produce(&first, LEN, 4).map(|output| outputs.push(output));
    Graph::capture_in(&graphs[0].arena().clone(), &first, body)?.launch(&first)?;
    graphs.iter_mut().try_for_each(|graph| graph.launch(&second))?;
    second.synchronize()?;
    assert_all(&outputs[0].to_vec(&first)?, 4);
    Ok(())
}

fn graphs_that_share_an_arena_take_turns(rig: &Rig) -> Outcome {
    let ([held, shares, apart], arena) = (streams(rig)?, GraphArena::new(rig.device));
    let capture = |arena: &GraphArena, stream: &Stream| -> Result<Graph> {
        let mut graph = Graph::capture_in(arena, stream, || produce(stream, LEN, 1).map(drop))?;
        graph.launch(stream).and(stream.synchronize()).and(Ok(graph))
    };
    let (mut first, mut second) = (capture(&arena, &held)?, capture(&arena, &shares)?);
    let mut third = capture(&GraphArena::new(rig.device), &apart)?;
    let gate = BoundedGate::on(rig, &held)?;
    first.launch(&held).and(second.launch(&shares)).and(third.launch(&apart))?;
    apart.synchronize()?;
    stays_busy(&shares)?;
    gate.open();
    Ok(shares.synchronize()?)
}
