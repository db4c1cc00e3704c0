//! A graph that is launched inside another capture.

use device_sync_core::Error;
use device_sync_data::{DeviceBuffer, Graph, StreamDataExt};

use super::{BoundedGate, LEN, add, assert_all, filled, on_host, replayed_once, streams};
use crate::rig::{Outcome, Rig, assert_err, stays_busy};

cases![
    an_inner_graph_is_ordered_among_the_outer_uses,
    an_inner_graph_keeps_its_data_and_arena_when_it_is_dropped,
    an_outer_replay_is_a_use_of_the_inner_graph,
    graphs_nest_up_to_the_limit,
    dropping_an_outer_graph_leaves_the_inner_ones_pending_host_work,
    a_graph_cannot_be_nested_inside_a_launch,
];

fn an_inner_graph_is_ordered_among_the_outer_uses(rig: &Rig) -> Outcome {
    let ([a, b, c], mut x, mut out) = (rig.streams()?, on_host(rig, 0)?, on_host(rig, 0)?);
    let mut double_and_add_one = Graph::capture(&a, || {
        a.access(&mut x).run(|x| x.iter_mut().for_each(|it| *it *= 2))?;
        add(&b, &mut x, 1)
    })?;
    let mut outer = Graph::capture(&a, || {
        add(&a, &mut x, 1)?;
        double_and_add_one.launch(&b)?;
        double_and_add_one.launch(&c)?;
        a.copy(&x, &mut out)
    })?;
    assert_all(&x.read()?, 0);
    outer.launch(&a)?;
    assert_all(&out.read()?, 7);
    double_and_add_one.launch(&b).and(outer.launch(&c))?;
    assert_all(&out.read()?, 67);
    Ok(())
}

fn an_inner_graph_keeps_its_data_and_arena_when_it_is_dropped(rig: &Rig) -> Outcome {
    let [stream] = streams(rig)?;
    let (input, mut out) = (filled(&stream, 1)?, on_host(rig, 0)?);
    let mut inner = Graph::capture(&stream, || {
        let mut temporary = DeviceBuffer::new(&stream, LEN)?;
        stream.copy(&input, &mut temporary).and(stream.copy(&temporary, &mut out))
    })?;
    let mut outer = Graph::capture(&stream, || {
        let live_across = DeviceBuffer::from_slice(&stream, &[5])?;
        inner.launch(&stream)?;
        drop((inner, input));
        stream.copy(&live_across, out.slice_mut(..1)?)
    })?;
    let others = (0..6).map(|_| filled(&stream, 9)).collect::<Outcome<Vec<_>>>()?;
    outer.launch(&stream)?;
    assert_eq!(out.read()?[..3], [5, 1, 1]);
    for buffer in others {
        assert_all(&buffer.to_vec(&stream)?, 9);
    }
    Ok(())
}

fn an_outer_replay_is_a_use_of_the_inner_graph(rig: &Rig) -> Outcome {
    let ([held, direct, writer], mut input) = (rig.streams()?, on_host(rig, 1)?);
    // The inner graph writes nothing but its closure.
    let mut inner = replayed_once(&direct, || direct.access(&input).run(|_| ()))?;
    let mut outer = replayed_once(&held, || inner.launch(&held))?;
    let gate = BoundedGate::on(rig, &held)?;
    outer.launch(&held).and(inner.launch(&direct))?;
    stays_busy(&direct)?;
    gate.open();
    direct.synchronize()?;

    let gate = BoundedGate::on(rig, &held)?;
    outer.launch(&held).and(writer.fill(&mut input, 2))?;
    stays_busy(&writer)?;
    gate.open();
    Ok(writer.synchronize()?)
}

fn graphs_nest_up_to_the_limit(rig: &Rig) -> Outcome {
    const LIMIT: u32 = 32;
    let ([stream], mut sum) = (rig.streams()?, on_host(rig, 0)?);
    let (mut graph, mut depth) = (Graph::capture(&stream, || add(&stream, &mut sum, 1))?, 1);
    let mut nested = Ok(());
    while nested.is_ok() && depth <= 2 * LIMIT {
        let outer = Graph::capture(&stream, || {
            nested = graph.launch(&stream);
            add(&stream, &mut sum, 1)
        })?;
        if nested.is_ok() {
            (graph, depth) = (outer, depth + 1);
        }
    }
    assert_err!(nested, Error::NestedTooDeeply { limit: 32 });
    assert!((LIMIT..=LIMIT + 1).contains(&depth), "{depth} graphs were nested");
    graph.launch(&stream)?;
    assert_all(&sum.read()?, depth);
    Ok(())
}

fn dropping_an_outer_graph_leaves_the_inner_ones_pending_host_work(rig: &Rig) -> Outcome {
    let ([stream], mut x) = (rig.streams()?, on_host(rig, 0)?);
    let mut inner = replayed_once(&stream, || add(&stream, &mut x, 1))?;
    let mut outer = Graph::capture(&stream, || inner.launch(&stream))?;
    let (sender, dropped) = std::sync::mpsc::channel::<()>();
    outer.keep(sender);
    let gate = BoundedGate::on(rig, &stream)?;
    inner.launch(&stream)?;
    drop(outer);
    assert!(dropped.recv().is_err());
    gate.open();
    inner.launch(&stream)?;
    assert_all(&x.read()?, 3);
    Ok(())
}

fn a_graph_cannot_be_nested_inside_a_launch(rig: &Rig) -> Outcome {
    let ([stream], mut x) = (rig.streams()?, on_host(rig, 0)?);
    super::need_native_graphs(rig)?;
    let mut inner = Graph::capture(&stream, || add(&stream, &mut x, 1))?;
    let (_, nested) =
        super::capture_with(&stream, || stream.access(&x).launch(|_| inner.launch(&stream)))?;
    assert_eq!(nested, Err(Error::Capturing));
    Ok(())
}
