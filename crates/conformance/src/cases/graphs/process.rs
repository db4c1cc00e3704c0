//! Graphs across forks, exit, faults and `release_all`. Each case has a process of its own.

use std::process;
use std::sync::Arc;

use device_sync_core::Error;
use device_sync_data::{DeviceBuffer, Graph, StreamDataExt};

use super::{LEN, Runs, add, assert_all, filled, on_host, replayed_once, streams};
use crate::cases::faults::doom;
use crate::rig::{Outcome, Rig, assert_err, eventually};
use crate::system;

cases![
    a_forked_child_is_refused_its_parents_graphs_and_frees_none,
    a_fork_inside_a_body_leaves_the_parents_capture_whole,
    exit_with_a_pending_replay_and_an_open_capture_is_silent,
    a_fault_fails_a_replays_outputs_and_hangs_nothing: FAULTS,
    release_all_leaves_graphs_stale: GRAPH_LIFETIME,
];

fn a_forked_child_is_refused_its_parents_graphs_and_frees_none(rig: &Rig) -> Outcome {
    let ([stream], mut sum, value) = (rig.streams()?, on_host(rig, 0)?, Arc::new(()));
    let mut graph = replayed_once(&stream, || add(&stream, &mut sum, 1))?;
    graph.keep(Arc::clone(&value));
    let mut inherited = Some(graph);
    let child_passed = system::in_forked_child(|| {
        let Some(mut graph) = inherited.take() else { return false };
        let outcomes = [
            graph.launch(&stream),
            Graph::capture(&stream, || Ok(())).map(drop),
            Graph::capture_in(graph.arena(), &stream, || Ok(())).map(drop),
        ];
        drop(graph);
        outcomes.iter().all(|it| matches!(it, Err(Error::Forked { .. })))
            && Arc::strong_count(&value) == 2
    })?;
    assert!(child_passed);
    inherited.expect("the parent keeps it").launch(&stream)?;
    assert_all(&sum.read()?, 2);
    Ok(())
}

fn a_fork_inside_a_body_leaves_the_parents_capture_whole(rig: &Rig) -> Outcome {
    let ([stream], mut sum, mut child_passed) = (rig.streams()?, on_host(rig, 0)?, Ok(false));
    replayed_once(&stream, || {
        add(&stream, &mut sum, 1)?;
        child_passed = system::in_forked_child(|| {
            matches!(add(&stream, &mut sum, 100), Err(Error::Forked { .. }))
        });
        add(&stream, &mut sum, 10)
    })?;
    assert!(child_passed?);
    assert_all(&sum.read()?, 11);
    Ok(())
}

fn exit_with_a_pending_replay_and_an_open_capture_is_silent(rig: &Rig) -> Outcome {
    let ([stream, other], mut sum) = (rig.streams()?, on_host(rig, 0)?);
    let mut graph = Graph::capture(&stream, || add(&other, &mut sum, 1))?;
    graph.keep(vec![1]);
    graph.launch(&stream)?;
    drop(graph);
    Graph::capture(&other, || add(&other, &mut sum, 1).map(|()| process::exit(0)))?;
    panic!("the body was not called")
}

fn a_fault_fails_a_replays_outputs_and_hangs_nothing(rig: &Rig) -> Outcome {
    let ([stream, side], value, runs) = (streams(rig)?, Arc::new(()), Runs::default());
    let (x, mut out) = (filled(&stream, 1)?, on_host(rig, 0)?);
    let mut graph =
        replayed_once(&stream, || stream.copy(&x, &mut out).and(runs.queue(&side, &mut out)))?;
    graph.keep(Arc::clone(&value));
    let gate = doom(rig, &stream)?;
    graph.launch(&stream)?;
    // Core skips host work once it knows of the fault. This wait asks the driver nothing, so that
    // the driver's own skipping shows.
    let (sender, passed) = std::sync::mpsc::channel();
    stream.add_callback(crate::rig::report(&sender))?;
    gate.open();
    assert_err!(passed.recv()?, Error::DeviceFault(_));
    assert_err!(out.read().map(drop), Error::DeviceFault(_));
    assert_err!(stream.synchronize(), Error::DeviceFault(_));
    assert_err!(graph.launch(&side), Error::DeviceFault(_));
    assert_err!(Graph::capture(&side, || Ok(())).map(drop), Error::DeviceFault(_));
    assert_eq!(runs.count(), 1);
    drop(graph);
    eventually(|| Ok(Arc::strong_count(&value) == 1))
}

fn release_all_leaves_graphs_stale(rig: &Rig) -> Outcome {
    let ([stream], mut out) = (streams(rig)?, on_host(rig, 1)?);
    let mut graph =
        replayed_once(&stream, || stream.copy(&DeviceBuffer::zeroed(&stream, LEN)?, &mut out))?;
    // SAFETY: this process has no other user of the backend, and takes no native handle.
    unsafe { rig.ty.release_all() }?;
    let ([fresh], mut out) = (rig.streams()?, on_host(rig, 1)?);
    assert_err!(graph.launch(&fresh), Error::Released { .. });
    drop(graph);
    replayed_once(&fresh, || fresh.copy(&DeviceBuffer::zeroed(&fresh, LEN)?, &mut out))?;
    assert_all(&out.read()?, 0);
    Ok(())
}
