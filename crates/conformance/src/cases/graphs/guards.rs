//! A replay uses data without borrowing it, so a conflict with a borrower is found at run time.

use device_sync_core::{Error, Stream};
use device_sync_data::{Graph, HostBuffer, StreamDataExt, Tracked};

use super::{LEN, add, assert_all, need_native_graphs, on_host, replayed_once};
use crate::rig::{Outcome, Rig, assert_err, eventually, on_new_thread};

cases![
    a_replay_that_conflicts_with_a_guard_is_refused,
    a_replay_may_read_beside_a_read_guard,
    every_read_guard_must_go_before_a_replay_writes,
    a_replay_inside_a_launch_is_refused_if_it_conflicts,
    a_tracked_value_cannot_be_changed_or_taken_from_under_a_graph,
    a_timed_read_does_not_wait_for_a_replay_that_is_stuck_in_its_launch,
];

fn a_replay_that_conflicts_with_a_guard_is_refused(rig: &Rig) -> Outcome {
    let ([stream], mut sum) = (rig.streams()?, on_host(rig, 0)?);
    let (mut input, line) = (HostBuffer::from_slice(rig.device, &[1_u32; LEN])?, line!());
    let mut inner = Graph::capture(&stream, || {
        stream.access((&input, &mut sum)).run(|(input, sum)| sum[0] += input[0])
    })?;
    let mut outer = Graph::capture(&stream, || inner.launch(&stream))?;
    for graph in [&mut inner, &mut outer] {
        let guard = input.write()?;
        assert_err!(graph.launch(&stream), Error::InUse { .. });
        let refused = on_new_thread(|| graph.launch(&stream));
        assert!(matches!(refused, Err(Error::InUse { made_at, .. }) if made_at.line() == line));
        drop(guard);
        let guard = sum.read()?;
        assert_err!(graph.launch(&stream), Error::InUse { .. });
        drop(guard);
        let guard = sum.write()?;
        assert_err!(graph.launch(&stream), Error::InUse { .. });
        drop(guard);
        // A refused replay holds on to none of its data.
        input.write()?.fill(1);
        graph.launch(&stream)?;
    }
    assert_eq!(sum.read()?[0], 2);
    Ok(())
}

fn a_replay_may_read_beside_a_read_guard(rig: &Rig) -> Outcome {
    let ([stream], input, mut out) = (rig.streams()?, on_host(rig, 1)?, on_host(rig, 0)?);
    let before = input.read()?;
    let mut graph = Graph::capture(&stream, || {
        stream.copy(&input, &mut out)?;
        assert_all(&input.read()?, 1);
        Ok(())
    })?;
    let after = input.read()?;
    graph.launch(&stream)?;
    assert_eq!((before[0], after[0], out.read()?[0]), (1, 1, 1));
    Ok(())
}

fn every_read_guard_must_go_before_a_replay_writes(rig: &Rig) -> Outcome {
    let ([stream], mut sum) = (rig.streams()?, on_host(rig, 0)?);
    let mut graph = Graph::capture(&stream, || add(&stream, &mut sum, 1))?;
    for guard in [sum.read()?, sum.read()?] {
        assert_err!(graph.launch(&stream), Error::InUse { .. });
        on_new_thread(|| drop(guard));
    }
    graph.launch(&stream)?;
    assert_all(&sum.read()?, 1);
    Ok(())
}

fn a_replay_inside_a_launch_is_refused_if_it_conflicts(rig: &Rig) -> Outcome {
    let ([stream, other], mut input, mut out) =
        (rig.streams()?, on_host(rig, 1)?, on_host(rig, 0)?);
    let mut graph = Graph::capture(&stream, || stream.copy(&input, &mut out))?;
    for on in [&stream, &other] {
        assert_err!(stream.access(&out).launch(|_| graph.launch(on))?, Error::InUse { .. });
        assert_err!(stream.access(&mut input).launch(|_| graph.launch(on))?, Error::InUse { .. });
        assert_all(&out.read()?, 0);
    }
    stream.access(&input).launch(|_| graph.launch(&stream))??;
    assert_all(&out.read()?, 1);
    Ok(())
}

fn a_tracked_value_cannot_be_changed_or_taken_from_under_a_graph(rig: &Rig) -> Outcome {
    need_native_graphs(rig)?;
    let ([stream], mut changed, taken) = (rig.streams()?, Tracked::new(1), Tracked::new(2));
    let graph = replayed_once(&stream, || stream.access((&changed, &taken)).launch(|_| ()))?;
    assert_err!(changed.write(), Error::InUse { .. });
    assert_err!(taken.into_inner(), Error::InUse { .. });
    assert_eq!(*changed.read()?, 1);
    drop(graph);
    *changed.write()? = 3;
    assert_eq!(changed.into_inner()?, 3);
    Ok(())
}

fn a_timed_read_does_not_wait_for_a_replay_that_is_stuck_in_its_launch(rig: &Rig) -> Outcome {
    let ([stream], mut input, mut out) = (rig.streams()?, on_host(rig, 0)?, on_host(rig, 0)?);
    let mut graph = super::replayed_once(&stream, || stream.copy(&input, &mut out))?;
    // A wait for another backend's work blocks the caller.
    let foreign = Stream::new(rig.foreign_device()?)?;
    let gate = foreign.hold()?;
    foreign.fill(&mut input, 1)?;
    std::thread::scope(|scope| {
        // A read that comes first ends at once, and may make the replay give way.
        scope.spawn(|| while matches!(graph.launch(&stream), Err(Error::InUse { .. })) {});
        let read = || out.read_timeout(std::time::Duration::from_millis(5)).map(drop);
        let gave_up = eventually(|| Ok(matches!(read(), Err(Error::InUse { .. }))));
        gate.open();
        gave_up
    })?;
    assert_all(&out.read()?, 1);
    Ok(())
}
