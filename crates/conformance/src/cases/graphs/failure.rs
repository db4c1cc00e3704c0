//! A replay fails as one use does.

use device_sync_core::{Error, Result, Stream};
use device_sync_data::{DeviceBuffer, Graph, GraphArena, HostBuffer, StreamDataExt};

use super::{
    BoundedGate, LEN, Runs, add, assert_all, capture_with, filled, on_host, replayed_once, streams,
};
use crate::cases::failure::assert_panicked;
use crate::rig::{Outcome, Rig, assert_err, boom};

cases![
    a_panic_fails_the_stream_and_all_that_the_graph_writes,
    a_panic_reaches_readers_that_were_already_waiting,
    a_panic_in_an_inner_graph_fails_the_outer_replay,
    a_failed_input_fails_the_replay_and_skips_its_host_work,
    a_replay_on_a_failed_stream_skips_its_host_work,
    data_that_the_graph_overwrites_or_made_inherits_no_failure,
    a_failed_replay_harms_no_other_graph_of_its_arena,
    a_tracked_value_that_a_graph_holds_can_be_made_good_again,
];

/// Queues host work that writes `to`, and panics in a replay where `switch` is not 0.
fn panic_if(stream: &Stream, switch: &HostBuffer<u32>, to: &mut HostBuffer<u32>) -> Result<()> {
    stream.access((switch, to)).run(|(switch, to)| match switch[0] {
        0 => to.fill(1),
        _ => boom("replay")(),
    })
}

fn a_panic_fails_the_stream_and_all_that_the_graph_writes(rig: &Rig) -> Outcome {
    let ([origin, side, stream], mut switch) = (rig.streams()?, on_host(rig, 1)?);
    let (mut early, mut late, dependent) = (on_host(rig, 0)?, on_host(rig, 0)?, Runs::default());
    let mut graph = Graph::capture(&origin, || {
        origin.fill(&mut early, 1)?;
        panic_if(&side, &switch, &mut late)?;
        dependent.queue(&origin, &mut late)
    })?;
    for round in 0..2 {
        switch.write()?.fill(1);
        graph.launch(&stream)?;
        let outcome = stream.synchronize();
        assert!(matches!(&outcome, Err(Error::Panicked { stream: id, .. }) if *id == stream.id()));
        assert_panicked(outcome, "replay");
        assert_panicked(early.read().map(drop), "replay");
        assert_panicked(late.read().map(drop), "replay");
        assert_eq!((switch.read()?[0], dependent.count()), (1, round));
        origin.synchronize().and(side.synchronize())?;

        stream.clear_error()?;
        switch.write()?.fill(0);
        late.write()?.fill(0);
        graph.launch(&stream).and(stream.synchronize())?;
        assert_eq!((early.read()?[0], late.read()?[0], dependent.count()), (1, 1, round + 1));
    }
    Ok(())
}

fn a_panic_reaches_readers_that_were_already_waiting(rig: &Rig) -> Outcome {
    let ([stream, reader], mut switch) = (rig.streams()?, on_host(rig, 0)?);
    let (mut out, mut seen, runs) = (on_host(rig, 0)?, on_host(rig, 0)?, Runs::default());
    let mut graph = replayed_once(&stream, || {
        runs.queue(&stream, &mut out).and(panic_if(&stream, &switch, &mut out))
    })?;
    switch.write()?.fill(1);
    let gate = BoundedGate::on(rig, &stream)?;
    graph.launch(&stream).and(graph.launch(&stream))?;
    reader.copy(&out, &mut seen)?;
    gate.open();
    assert_panicked(reader.synchronize(), "replay");
    assert_panicked(seen.read().map(drop), "replay");
    assert_eq!((seen.write()?[0], runs.count()), (0, 2), "work behind the failure has run");
    Ok(())
}

fn a_panic_in_an_inner_graph_fails_the_outer_replay(rig: &Rig) -> Outcome {
    let ([stream, other], mut switch) = (rig.streams()?, on_host(rig, 1)?);
    let (mut x, mut unrelated, dependent) = (on_host(rig, 0)?, on_host(rig, 0)?, Runs::default());
    let mut inner = Graph::capture(&stream, || panic_if(&stream, &switch, &mut x))?;
    let mut outer = Graph::capture(&stream, || {
        stream.fill(&mut unrelated, 1).and(inner.launch(&other))?;
        dependent.queue(&stream, &mut x)
    })?;
    outer.launch(&stream)?;
    assert_panicked(stream.synchronize(), "replay");
    assert_panicked(unrelated.read().map(drop), "replay");
    assert_eq!(dependent.count(), 0);

    switch.write()?.fill(0);
    x.write()?.fill(0);
    inner.launch(&other).and(other.synchronize())?;
    assert_all(&x.read()?, 1);
    stream.clear_error().and(outer.launch(&stream)).and(stream.synchronize())?;
    assert_eq!(dependent.count(), 1);
    Ok(())
}

fn a_failed_input_fails_the_replay_and_skips_its_host_work(rig: &Rig) -> Outcome {
    for has_failed_already in [false, true] {
        let ([stream, side, writer], mut input) = (rig.streams()?, on_host(rig, 1)?);
        let (mut out, mut unrelated, runs) = (on_host(rig, 0)?, on_host(rig, 0)?, Runs::default());
        let mut graph = replayed_once(&stream, || {
            stream.copy(&input, &mut out).and(runs.queue(&side, &mut unrelated))
        })?;
        let gate = (!has_failed_already).then(|| BoundedGate::on(rig, &writer)).transpose()?;
        writer.access(&mut input).run(|_| boom("writer")())?;
        if has_failed_already {
            assert_panicked(writer.synchronize(), "writer");
        }
        graph.launch(&stream)?;
        gate.into_iter().for_each(BoundedGate::open);
        assert_panicked(stream.synchronize(), "writer");
        assert_panicked(out.read().map(drop), "writer");
        assert_eq!(runs.count(), 1);

        stream.clear_error()?;
        input.write()?.fill(2);
        unrelated.write()?.fill(0);
        graph.launch(&stream)?;
        assert_eq!((out.read()?[0], runs.count()), (2, 2));
    }
    Ok(())
}

fn a_replay_on_a_failed_stream_skips_its_host_work(rig: &Rig) -> Outcome {
    let ([stream, side], mut sum) = (rig.streams()?, on_host(rig, 0)?);
    let mut graph = Graph::capture(&stream, || add(&side, &mut sum, 1))?;
    stream.enqueue(boom("earlier"))?;
    graph.launch(&stream)?;
    assert_panicked(sum.read().map(drop), "earlier");
    assert_all(&sum.write()?, 0);
    Ok(())
}

fn data_that_the_graph_overwrites_or_made_inherits_no_failure(rig: &Rig) -> Outcome {
    let ([stream, failed], mut bad) = (streams(rig)?, on_host(rig, 0)?);
    let (mut x, mut out, mut part) = (filled(&stream, 0)?, on_host(rig, 0)?, on_host(rig, 0)?);
    let (mut graph, mut made) = capture_with(&stream, || {
        let mut made = DeviceBuffer::new(&stream, LEN)?;
        stream.fill(&mut x, 3).and(stream.copy(&x, &mut out))?;
        stream.copy(x.slice(1..)?, made.slice_mut(1..)?).and(Ok(made))
    })?;
    let mut writes_a_part = Graph::capture(&stream, || stream.fill(part.slice_mut(1..)?, 3))?;
    failed.access(&mut bad).run(|_| boom("writer")())?;
    failed.copy(&bad, &mut x).and(failed.copy(&bad, &mut made))?;
    failed.copy(&bad, &mut out).and(failed.copy(&bad, &mut part))?;
    graph.launch(&stream)?;
    assert_all(&out.read()?, 3);
    assert_all(&made.to_vec(&stream)?[1..], 3);
    writes_a_part.launch(&stream)?;
    assert_panicked(part.read().map(drop), "writer");
    Ok(())
}

fn a_failed_replay_harms_no_other_graph_of_its_arena(rig: &Rig) -> Outcome {
    let ([first, second], arena) = (streams(rig)?, GraphArena::new(rig.device));
    let capture = |switch| -> Outcome<_> {
        let (switch, mut out) = (on_host(rig, switch)?, on_host(rig, 0)?);
        let graph = Graph::capture_in(&arena, &first, || {
            first.copy(&DeviceBuffer::zeroed(&first, LEN)?, &mut out)?;
            panic_if(&first, &switch, &mut out)
        })?;
        Ok((graph, out))
    };
    let ((mut bad, _), (mut good, out)) = (capture(1)?, capture(0)?);
    bad.launch(&first).and(good.launch(&second))?;
    assert_all(&out.read()?, 1);
    assert_err!(first.synchronize(), Error::Panicked { .. });
    Ok(second.synchronize()?)
}

fn a_tracked_value_that_a_graph_holds_can_be_made_good_again(rig: &Rig) -> Outcome {
    let ([stream], mut x, mut cache) =
        (rig.streams()?, on_host(rig, 0)?, device_sync_data::Tracked::new(()));
    super::need_native_graphs(rig)?;
    let mut is_first = true;
    let mut graph = Graph::capture(&stream, || {
        stream.fill(&mut x, 1)?;
        stream.access(&mut x).run(move |_| {
            if std::mem::take(&mut is_first) {
                std::panic::resume_unwind(Box::new("the first replay"));
            }
        })?;
        stream.access(&mut cache).launch(|_| ())
    })?;
    graph.launch(&stream)?;
    assert!(stream.synchronize().is_err() && cache.read().is_err());
    stream.clear_error().and(cache.clear_error())?;
    graph.launch(&stream).and(stream.synchronize())?;
    cache.read()?;
    Ok(())
}
