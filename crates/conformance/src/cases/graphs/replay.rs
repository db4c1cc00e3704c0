//! A replay is one use of all of its graph's data.

use std::time::Duration;

use device_sync_core::{Error, Stream};
use device_sync_data::{DeviceBuffer, Graph, HostBuffer, StreamDataExt, Tracked};
use pollster::block_on;

use super::{
    BoundedGate, LEN, add, assert_all, filled, need_native_graphs, on_host, replayed_once, streams,
};
use crate::rig::{Outcome, Rig, assert_err, boom, on_new_thread, open_soon, stays_busy};

cases![
    a_replay_waits_for_the_writer_of_its_input,
    a_replay_waits_for_the_reader_of_its_output,
    later_uses_and_the_host_wait_for_a_replay,
    readers_and_a_replay_that_only_reads_do_not_wait_for_each_other,
    order_that_held_before_the_capture_is_not_relied_on,
    a_replay_orders_the_tracked_values_that_it_names,
    a_replay_waits_for_another_backends_writer,
    any_stream_of_the_device_can_replay,
    replays_of_one_graph_take_turns_at_its_closures,
    a_replay_does_not_depend_on_the_streams_that_were_captured,
    buffers_made_in_the_body_start_afresh_in_each_replay,
];

fn a_replay_waits_for_the_writer_of_its_input(rig: &Rig) -> Outcome {
    let [stream, side, writer] = streams(rig)?;
    let (mut x, mut out) = (filled(&writer, 1)?, on_host(rig, 0)?);
    let mut graph = replayed_once(&stream, || side.copy(&x, &mut out))?;
    let gate = BoundedGate::on(rig, &writer)?;
    writer.fill(&mut x, 2)?;
    graph.launch(&stream)?;
    stays_busy(&stream)?;
    gate.open();
    assert_all(&out.read()?, 2);
    Ok(())
}

fn a_replay_waits_for_the_reader_of_its_output(rig: &Rig) -> Outcome {
    let ([stream, reader], mut sum, mut seen) =
        (rig.streams()?, on_host(rig, 0)?, on_host(rig, 0)?);
    let mut graph = replayed_once(&stream, || add(&stream, &mut sum, 1))?;
    let gate = BoundedGate::on(rig, &reader)?;
    reader.copy(&sum, &mut seen)?;
    graph.launch(&stream)?;
    stays_busy(&stream)?;
    gate.open();
    assert_eq!((seen.read()?[0], sum.read()?[0]), (1, 2));
    Ok(())
}

fn later_uses_and_the_host_wait_for_a_replay(rig: &Rig) -> Outcome {
    let [stream, reader, writer] = rig.streams()?;
    let (mut input, mut out, mut seen) = (on_host(rig, 1)?, on_host(rig, 0)?, on_host(rig, 0)?);
    let mut graph = replayed_once(&stream, || stream.copy(&input, &mut out))?;
    input.write()?.fill(2);
    let gate = BoundedGate::on(rig, &stream)?;
    graph.launch(&stream)?;
    assert_err!(out.read_timeout(Duration::ZERO).map(drop), Error::Timeout { .. });
    assert_err!(input.write_timeout(Duration::ZERO).map(drop), Error::Timeout { .. });
    reader.copy(&out, &mut seen).and(writer.fill(&mut input, 3))?;
    stays_busy(&reader).and(stays_busy(&writer))?;
    gate.open();
    block_on(seen.ready())?;
    assert_all(&seen.read_timeout(Duration::ZERO)?, 2);
    Ok(())
}

fn readers_and_a_replay_that_only_reads_do_not_wait_for_each_other(rig: &Rig) -> Outcome {
    let ([stream, reader], input) = (rig.streams()?, on_host(rig, 1)?);
    let (mut replayed, mut copied) = (on_host(rig, 0)?, on_host(rig, 0)?);
    let mut graph = replayed_once(&stream, || stream.copy(&input, &mut replayed))?;
    for (held, free) in [(&stream, &reader), (&reader, &stream)] {
        let gate = BoundedGate::on(rig, held)?;
        reader.copy(&input, &mut copied)?;
        graph.launch(&stream)?;
        reader.copy(&input, &mut copied)?;
        free.synchronize()?;
        assert_all(&input.read()?, 1);
        gate.open();
        held.synchronize()?;
    }
    Ok(())
}

fn order_that_held_before_the_capture_is_not_relied_on(rig: &Rig) -> Outcome {
    let ([first, second], mut x, mut y) = (rig.streams()?, on_host(rig, 0)?, on_host(rig, 0)?);
    let mut step = || add(&first, &mut x, 1).and(second.copy(&x, &mut y));
    // Each stream is now known to come after the other's uses, and all of them have finished.
    (0..3).try_for_each(|_| step())?;
    rig.device.synchronize()?;
    let mut graph = Graph::capture(&second, || step().and_then(|()| step()))?;
    for replays in 1..=20 {
        graph.launch(&second)?;
        assert_all(&y.read()?, 3 + 2 * replays);
    }
    // Nor do the capture's own edges say anything about later work.
    let gate = BoundedGate::on(rig, &first)?;
    first.fill(&mut x, 0).and(second.copy(&x, &mut y))?;
    stays_busy(&second)?;
    gate.open();
    assert_all(&y.read()?, 0);
    Ok(())
}

fn a_replay_orders_the_tracked_values_that_it_names(rig: &Rig) -> Outcome {
    need_native_graphs(rig)?;
    let ([stream, before, after], mut token) = (rig.streams()?, Tracked::new(()));
    let mut graph = replayed_once(&stream, || stream.access(&mut token).launch(|_| ()))?;
    let gate = BoundedGate::on(rig, &before)?;
    before.access(&token).launch(|()| ())?;
    graph.launch(&stream)?;
    after.access(&token).launch(|()| ())?;
    stays_busy(&stream).and(stays_busy(&after))?;
    gate.open();
    Ok(after.synchronize()?)
}

fn a_replay_waits_for_another_backends_writer(rig: &Rig) -> Outcome {
    let ([stream], foreign) = (rig.streams()?, Stream::new(rig.foreign_device()?)?);
    let mut sum = on_host(rig, 0)?;
    let mut graph = replayed_once(&stream, || add(&stream, &mut sum, 1))?;
    let gate = foreign.hold()?;
    foreign.fill(&mut sum, 10)?;
    open_soon(gate);
    graph.launch(&stream)?;
    add(&foreign, &mut sum, 100)?;
    assert_all(&sum.read()?, 111);
    Ok(())
}

fn any_stream_of_the_device_can_replay(rig: &Rig) -> Outcome {
    let ([side, other], blocking) = (rig.streams()?, rig.blocking_stream()?);
    let (default, mut sum) = (rig.device.default_stream()?, on_host(rig, 0)?);
    let mut graph =
        Graph::capture(&blocking, || add(&blocking, &mut sum, 1).and(add(&side, &mut sum, 10)))?;
    for stream in [&default, &blocking, &side, &other, &default] {
        on_new_thread(|| graph.launch(stream))?;
    }
    assert_all(&sum.read()?, 55);
    Ok(())
}

fn replays_of_one_graph_take_turns_at_its_closures(rig: &Rig) -> Outcome {
    let ([first, second], input) = (rig.streams()?, on_host(rig, 0)?);
    let ((sender, counts), mut count) = (std::sync::mpsc::channel(), 0);
    // The graph writes no buffer, so only the closure's own state orders its replays.
    let mut graph = replayed_once(&first, || {
        first.access(&input).run(move |_| {
            count += 1;
            sender.send(count).unwrap_or_default();
        })
    })?;
    graph.launch(&second).and(second.synchronize())?;
    let gate = BoundedGate::on(rig, &first)?;
    graph.launch(&first).and(graph.launch(&second))?;
    stays_busy(&second)?;
    gate.open();
    second.synchronize()?;
    assert_eq!(Vec::from_iter(counts.try_iter()), [1, 2, 3, 4]);
    Ok(())
}

fn a_replay_does_not_depend_on_the_streams_that_were_captured(rig: &Rig) -> Outcome {
    let ([origin, side, stream], mut sum) = (rig.streams()?, on_host(rig, 0)?);
    let mut graph =
        replayed_once(&origin, || add(&origin, &mut sum, 1).and(add(&side, &mut sum, 1)))?;
    let mut replay = || graph.launch(&stream).and_then(|()| stream.synchronize());
    replay()?;
    // They are held, then captured by another thread, then failed, and then gone.
    let gates = [BoundedGate::on(rig, &origin)?, BoundedGate::on(rig, &side)?];
    replay()?;
    gates.into_iter().for_each(BoundedGate::open);
    Graph::capture(&origin, || {
        side.wait_stream(&origin).and_then(|()| on_new_thread(&mut replay))
    })?;
    for failed in [&origin, &side] {
        failed.enqueue(boom("unrelated"))?;
        assert_err!(failed.synchronize(), Error::Panicked { .. });
    }
    replay()?;
    drop((origin, side));
    replay()?;
    assert_all(&sum.read()?, 12);
    Ok(())
}

fn buffers_made_in_the_body_start_afresh_in_each_replay(rig: &Rig) -> Outcome {
    let ([stream], mut out) = (streams(rig)?, on_host(rig, 0)?);
    let mut graph = Graph::capture(&stream, || {
        let mut host = HostBuffer::from_slice(rig.device, &[3; LEN])?;
        host.write()?[0] = 4;
        add(&stream, &mut host, 1)?;
        stream.copy(host.slice(..2)?, out.slice_mut(..2)?)?;
        let made = [DeviceBuffer::zeroed(&stream, 1)?, DeviceBuffer::from_slice(&stream, &[7])?];
        (2..).zip(made).try_for_each(|(at, mut buffer)| {
            stream.copy(&buffer, out.slice_mut(at..=at)?)?;
            stream.fill(&mut buffer, 99)
        })
    })?;
    for _ in 0..3 {
        // These would take the body's host memory, if the graph had let go of it.
        let _others = [on_host(rig, 50)?, on_host(rig, 60)?];
        out.write()?.fill(1);
        graph.launch(&stream)?;
        assert_eq!(out.read()?[..4], [5, 4, 0, 7]);
    }
    Ok(())
}
