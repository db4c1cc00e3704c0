//! Graphs, which are native on a polled model and recorded nodes on a notifying one.

use std::panic::{AssertUnwindSafe, catch_unwind};

use device_sync::{
    DeviceBuffer, DeviceMemoryExt, Error, Graph, GraphArena, HostBuffer, Result, Stopwatch, Stream,
    StreamDataExt, Tracked,
};

use crate::Buffer;
use crate::kernels::{Tensor, double, expect, overwrite, write};
use crate::ledger::{OnDrop, exactly_once, violation};
use crate::world::{World, boom};

programs![
    two_branches_replayed_on_two_streams,
    dropped_with_its_inputs_under_a_replay,
    nested_in_one_that_outlives_it,
    sharing_an_arena_with_a_buffer_that_outlives_the_body,
    host_work_that_panics_in_a_replay,
    bodies_that_run_out_of_memory_and_panic,
    a_body_that_tries_again_after_an_error,
    a_timed_kernel_on_a_tracked_value,
];

/// Queues a copy that goes through a temporary.
#[track_caller]
fn relay(stream: &Stream, from: &HostBuffer<u32>, to: &mut HostBuffer<u32>) -> Result<()> {
    let mut temporary = DeviceBuffer::new(stream, from.len())?;
    stream.copy(from, &mut temporary)?;
    stream.copy(&temporary, to)
}

/// A replay is one use, so if its launch is refused half way, no half of it can be read.
fn two_branches_replayed_on_two_streams(world: &World) -> Result<()> {
    let (main, side) = (world.stream(world.a[0])?, world.stream(world.a[0])?);
    let host = || HostBuffer::from_slice(world.a[0], &[1]);
    let (mut sum, mut copy) = (host()?, host()?);
    let mut graph = Graph::capture(&main, || {
        double(&main, &mut sum)?;
        relay(&side, &sum, &mut copy)
    })?;
    world.stall(&main)?;
    let launched = graph.launch(&main).and_then(|()| graph.launch(&side));
    world.let_go_soon();
    let (sum, copy) = (sum.read()?, copy.read()?);
    expect(&sum, &copy);
    launched.map(|()| expect(&sum, &[4]))
}

fn dropped_with_its_inputs_under_a_replay(world: &World) -> Result<()> {
    let (stream, workspace) = (world.stream(world.a[0])?, Buffer::default());
    let input = HostBuffer::from_slice(world.a[0], &[3])?;
    let mut output = HostBuffer::zeroed(world.a[0], 1)?;
    let mut graph = Graph::capture(&stream, || {
        let (latch, workspace) = (world.latch(), workspace.clone());
        stream.access(&input).run(move |input| {
            latch.wait();
            workspace.touch();
            expect(input, &[3]);
        })?;
        relay(&stream, &input, &mut output)
    })?;
    exactly_once(|ticket| {
        graph.keep((workspace.owner(), OnDrop(ticket)));
        Ok(())
    })?;
    graph.launch(&stream)?;
    // The host work is now running, and it goes on even if the device faults.
    world.settle();
    drop((input, graph));
    // This would get the input's memory if that were free.
    overwrite(&mut HostBuffer::zeroed(world.a[0], 1)?, 9)?;
    world.let_go();
    expect(&output.read()?, &[3]);
    Ok(())
}

fn nested_in_one_that_outlives_it(world: &World) -> Result<()> {
    let stream = world.stream(world.a[0])?;
    let mut value = HostBuffer::from_slice(world.a[0], &[1])?;
    let mut inner = Graph::capture(&stream, || double(&stream, &mut value))?;
    let mut outer = Graph::capture(&stream, || (0..2).try_for_each(|_| inner.launch(&stream)))?;
    drop(inner);
    world.stall(&stream)?;
    outer.launch(&stream)?;
    drop(outer);
    world.let_go_soon();
    expect(&value.read()?, &[4]);
    Ok(())
}

/// The two temporaries may have the same memory, so the second replay must wait for the first.
fn sharing_an_arena_with_a_buffer_that_outlives_the_body(world: &World) -> Result<()> {
    let (slow, fast) = (world.stream(world.a[0])?, world.stream(world.a[0])?);
    let (arena, mut kept) = (GraphArena::new(world.a[0]), None);
    let mut first = Graph::capture_in(&arena, &slow, || {
        let temporary = DeviceBuffer::from_slice(&slow, &[5_u32])?;
        slow.copy(&temporary, kept.insert(DeviceBuffer::new(&slow, 1)?))
    })?;
    let mut second =
        Graph::capture_in(&arena, &fast, || DeviceBuffer::<u32>::zeroed(&fast, 1).map(drop))?;
    world.stall(&slow)?;
    first.launch(&slow)?;
    second.launch(&fast)?;
    drop((arena, first, second));
    world.let_go_soon();
    expect(&kept.expect("the body has succeeded").to_vec(&fast)?, &[5]);
    Ok(())
}

fn host_work_that_panics_in_a_replay(world: &World) -> Result<()> {
    let stream = world.stream(world.a[0])?;
    let (mut input, mut output) =
        (HostBuffer::<u32>::zeroed(world.a[0], 1)?, HostBuffer::zeroed(world.a[0], 1)?);
    let mut graph = Graph::capture(&stream, || {
        stream
            .access(&input)
            .run(|input| input.iter().filter(|&&it| it == 0).for_each(|_| boom()))?;
        stream.fill(&mut output, 3)?;
        double(&stream, &mut output)
    })?;
    graph.launch(&stream)?;
    if output.read().is_ok() || stream.synchronize().is_ok() {
        violation("a replay panicked, and its stream or its output did not fail");
    }
    stream.clear_error()?;
    overwrite(&mut input, 1)?;
    graph.launch(&stream)?;
    expect(&output.read()?, &[6]);
    Ok(())
}

/// Neither body may leave a trace, on the stream that began the capture or the one that joined it.
fn bodies_that_run_out_of_memory_and_panic(world: &World) -> Result<()> {
    let (main, side) = (world.stream(world.a[0])?, world.stream(world.a[0])?);
    let mut x = DeviceBuffer::from_slice(&main, &[1_u32])?;
    world.a[0].set_memory_limit(Some(4 << 20));
    let too_large = Graph::capture(&main, || {
        side.fill(&mut x, 2)?;
        DeviceBuffer::<u8>::new(&side, 6 << 20).map(drop)
    });
    match too_large {
        Ok(_) => violation("an arena passed the limit"),
        Err(Error::OutOfMemory(_)) => {}
        Err(error) => return Err(error),
    }
    let panicking = || Graph::capture(&main, || side.fill(&mut x, 3).map(|()| boom()));
    if let Ok(outcome) = catch_unwind(AssertUnwindSafe(panicking)) {
        outcome?;
        violation("a body's panic was not passed on");
    }
    expect(&x.to_vec(&side)?, &[1]);
    Ok(())
}

/// A use that is refused must leave the capture whole, or else fail it.
fn a_body_that_tries_again_after_an_error(world: &World) -> Result<()> {
    let (main, side) = (world.stream(world.a[0])?, world.stream(world.a[0])?);
    let (mut x, mut out) = (DeviceBuffer::new(&main, 1)?, HostBuffer::zeroed(world.a[0], 1)?);
    let twice = |work: &mut dyn FnMut() -> Result<()>| work().or_else(|_| work());
    let mut graph = Graph::capture(&main, || {
        twice(&mut || main.fill(&mut x, 4))?;
        twice(&mut || side.copy(&x, &mut out))?;
        twice(&mut || double(&main, &mut out))
    })?;
    twice(&mut || graph.launch(&main))?;
    expect(&out.read()?, &[8]);
    Ok(())
}

fn a_timed_kernel_on_a_tracked_value(world: &World) -> Result<()> {
    let stream = world.stream(world.a[0])?;
    let (mut watch, mut tensor) = (Stopwatch::new(world.a[0])?, Tracked::new(Tensor::new()?));
    let mut graph = Graph::capture(&stream, || {
        watch.start(&stream)?;
        match write(&stream, &mut tensor) {
            Err(Error::NoNativeGraphs) if !world.a[0].has_native_graphs() => {}
            written => written?,
        }
        watch.stop(&stream)
    })?;
    drop(tensor);
    world.stall(&stream)?;
    graph.launch(&stream)?;
    drop(graph);
    world.let_go_soon();
    watch.elapsed().map(drop)
}
