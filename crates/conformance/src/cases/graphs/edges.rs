//! The order of a graph's copies, fills and host work, among themselves and with their stream.

use std::sync::mpsc;

use device_sync_data::{Graph, StreamDataExt};

use super::{BoundedGate, Runs, Turnstile, capture_with, filled, on_host, replayed_once, streams};
use crate::rig::{Outcome, Rig, eventually, stays};

cases![
    a_capture_runs_no_copy_or_fill,
    each_kind_of_node_waits_for_each_other_kind,
    later_work_on_its_stream_waits_for_all_of_a_replay: REPLAY,
    a_replay_keeps_the_default_streams_implied_waits: DEFAULT_STREAM,
];

fn a_capture_runs_no_copy_or_fill(rig: &Rig) -> Outcome {
    let [stream] = streams(rig)?;
    let (mut x, mut y, mut input) = (filled(&stream, 1)?, filled(&stream, 2)?, on_host(rig, 3)?);
    let mut graph =
        Graph::capture(&stream, || stream.fill(&mut x, 4).and(stream.copy(&input, &mut y)))?;
    let firsts = || -> Outcome<_> { Ok([x.to_vec(&stream)?[0], y.to_vec(&stream)?[0]]) };
    assert_eq!(firsts()?, [1, 2], "the capture has run its fill or its copy");
    input.write()?.fill(5);
    graph.launch(&stream)?;
    assert_eq!(firsts()?, [4, 5], "the replay did not fill, or did not copy what is there now");
    Ok(())
}

/// A value goes down a chain of every kind of node, whose head is held. So a node that has lost the
/// edge before it runs at once, and hands on the value of the replay before.
fn each_kind_of_node_waits_for_each_other_kind(rig: &Rig) -> Outcome {
    let ([stream], (sender, values)) = (streams(rig)?, mpsc::channel());
    let (mut input, mut back, mut out) = (on_host(rig, 0)?, on_host(rig, 0)?, on_host(rig, 0)?);
    let (mut x, mut y, mut z) = (filled(&stream, 0)?, filled(&stream, 0)?, filled(&stream, 0)?);
    let mut inner = Graph::capture(&stream, || stream.copy(&y, &mut z))?;
    let mut graph = Graph::capture(&stream, || {
        stream.access(&mut input).run(move |it| it.fill(values.recv().unwrap_or_default()))?;
        stream.copy(&input, &mut x)?;
        stream.copy(&x, &mut y)?;
        stream.fill(&mut x, 99)?;
        inner.launch(&stream)?;
        stream.copy(&z, &mut back)?;
        stream.access((&back, &mut out)).run(|(back, out)| out.copy_from_slice(back))
    })?;
    for value in 1..=3 {
        // A driver may wait for earlier work in a first launch, so that one is not held.
        if value == 1 {
            sender.send(value)?;
        }
        graph.launch(&stream)?;
        if value > 1 {
            stays("the replay waits for its first node", || Ok(!stream.query()?))?;
            sender.send(value)?;
        }
        assert_eq!(out.read()?[0], value, "a node ran before the one ahead of it had ended");
    }
    Ok(())
}

/// The later work shares no data with the graph, so only the stream orders it.
fn later_work_on_its_stream_waits_for_all_of_a_replay(rig: &Rig) -> Outcome {
    let ([stream], mut x, mut y) = (rig.streams()?, on_host(rig, 0)?, on_host(rig, 0)?);
    let (inside, later) = (Runs::default(), Runs::default());
    let (mut graph, turnstile) = capture_with(&stream, || {
        inside.queue(&stream, &mut x)?;
        Turnstile::queue(&stream, &mut x)
    })?;
    turnstile.let_one_through();
    graph.launch(&stream).and(stream.synchronize())?;
    graph.launch(&stream)?;
    later.queue(&stream, &mut y)?;
    let end = stream.mark()?;
    eventually(|| Ok(end.query()? || inside.count() == 2))?;
    stays("later work waits for the replay's last node", || {
        Ok(later.count() == 0 && !end.query()?)
    })?;
    turnstile.let_one_through();
    end.wait()?;
    assert_eq!(later.count(), 1);
    Ok(())
}

fn a_replay_keeps_the_default_streams_implied_waits(rig: &Rig) -> Outcome {
    let (blocking, default) = (rig.blocking_stream()?, rig.device.default_stream()?);
    let (mut x, runs) = (on_host(rig, 0)?, Runs::default());
    let mut graph = replayed_once(&blocking, || runs.queue(&blocking, &mut x))?;
    graph.launch(&default).and(default.synchronize())?;
    for (before, held, other) in [(2, &blocking, &default), (3, &default, &blocking)] {
        let gate = BoundedGate::on(rig, held)?;
        graph.launch(other)?;
        stays("the replay waits for the held stream", || Ok(runs.count() == before))?;
        gate.open();
        other.synchronize()?;
        assert_eq!(runs.count(), before + 1);
    }
    Ok(())
}
