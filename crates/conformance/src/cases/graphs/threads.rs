//! Captures and replays that race other threads.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::thread;

use device_sync_core::{Error, Result, Stream};
use device_sync_data::{DeviceBuffer, Graph, GraphArena, HostBuffer, StreamDataExt};

use super::{BoundedGate, LEN, PATIENCE, add, assert_all, on_host, replayed_once, streams};
use crate::rig::{Outcome, Rig, stays, stays_busy};

cases![
    replays_race_another_threads_uses_and_guards,
    graphs_that_name_the_same_data_in_opposite_orders_do_not_deadlock,
    a_replay_waits_for_a_use_that_another_thread_is_queueing,
    two_threads_capture_at_once,
    threads_capture_and_replay_in_one_arena,
];

const ROUNDS: u32 = 60;

/// Runs the two at once, and gives the first error.
fn race(first: impl FnOnce() -> Result<()> + Send, second: impl FnOnce() -> Result<()>) -> Outcome {
    thread::scope(|scope| {
        let (first, second) = (scope.spawn(first), second());
        Ok(first.join().expect("the other thread does not panic").and(second)?)
    })
}

fn replays_race_another_threads_uses_and_guards(rig: &Rig) -> Outcome {
    let ([stream, side, other], mut sum) = (rig.streams()?, on_host(rig, 0)?);
    // A replay adds 2 in two steps, and so does all else. Nobody may see an odd number.
    let mut graph =
        Graph::capture(&stream, || add(&stream, &mut sum, 1).and(add(&side, &mut sum, 1)))?;
    let check = |all: &[u32]| assert_all(all, all[0] & !1);
    let replays = || {
        for _ in 0..ROUNDS {
            while let Err(error) = graph.launch(&stream) {
                assert!(matches!(error, Error::InUse { .. }), "{error}");
                thread::yield_now();
            }
            stream.synchronize()?;
        }
        Ok(())
    };
    race(replays, || {
        (0..ROUNDS).try_for_each(|_| {
            other.access(&sum).run(check).and(add(&other, &mut sum, 2))?;
            let guard = sum.read()?;
            let before = guard[0];
            thread::yield_now();
            assert_all(&guard, before & !1);
            drop(guard);
            let mut guard = sum.write()?;
            for _ in 0..2 {
                guard.iter_mut().for_each(|it| *it += 1);
                thread::yield_now();
            }
            Ok(())
        })
    })?;
    assert_all(&sum.read()?, 6 * ROUNDS);
    Ok(other.synchronize()?)
}

fn graphs_that_name_the_same_data_in_opposite_orders_do_not_deadlock(rig: &Rig) -> Outcome {
    let [first, second] = rig.streams()?;
    let mut sums = (0..8).map(|_| HostBuffer::zeroed(rig.device, 4)).collect::<Result<Vec<_>>>()?;
    let mut forwards =
        Graph::capture(&first, || sums.iter_mut().try_for_each(|it| add(&first, it, 1)))?;
    let mut backwards =
        Graph::capture(&second, || sums.iter_mut().rev().try_for_each(|it| add(&second, it, 1)))?;
    race(
        || (0..ROUNDS).try_for_each(|_| forwards.launch(&first)),
        || (0..ROUNDS).try_for_each(|_| backwards.launch(&second)),
    )?;
    for sum in sums {
        assert_all(&sum.read()?, 2 * ROUNDS);
    }
    Ok(())
}

fn a_replay_waits_for_a_use_that_another_thread_is_queueing(rig: &Rig) -> Outcome {
    let ([stream, reader], mut sum) = (rig.streams()?, on_host(rig, 0)?);
    let mut graph = replayed_once(&stream, || add(&stream, &mut sum, 1))?;
    let (gate, has_returned) = (BoundedGate::on(rig, &reader)?, AtomicBool::new(false));
    thread::scope(|scope| -> Outcome {
        let replay = reader.access(&sum).launch(|_| {
            let replay = scope.spawn(|| {
                graph.launch(&stream).map(|()| has_returned.store(true, Ordering::SeqCst))
            });
            stays("the replay waits", || Ok(!has_returned.load(Ordering::SeqCst))).and(Ok(replay))
        })??;
        Ok(replay.join().expect("the other thread does not panic")?)
    })?;
    stays_busy(&stream)?;
    gate.open();
    assert_all(&sum.read()?, 2);
    Ok(())
}

fn two_threads_capture_at_once(rig: &Rig) -> Outcome {
    let ([first, second], input) = (rig.streams()?, on_host(rig, 1)?);
    let ((to_first, at_first), (to_second, at_second)) = (mpsc::channel(), mpsc::channel());
    let capture =
        |ours: &Stream, theirs: &Stream, tell: mpsc::Sender<()>, hear: mpsc::Receiver<()>| {
            let meet = || {
                tell.send(()).map_err(Error::other)?;
                hear.recv_timeout(PATIENCE).map_err(Error::other)
            };
            let mut out = HostBuffer::zeroed(ours.device(), LEN)?;
            let mut graph = Graph::capture(ours, || {
                ours.copy(&input, &mut out).and_then(|()| meet())?;
                // Neither capture can take the other's stream, or wait for it.
                let refused = [add(theirs, &mut out, 100), ours.wait_stream(theirs)];
                meet()?;
                assert_eq!(refused, [const { Err(Error::Capturing) }; 2]);
                add(ours, &mut out, 1)
            })?;
            graph.launch(ours)?;
            assert_all(&out.read()?, 2);
            Ok(())
        };
    race(
        || capture(&first, &second, to_second, at_first),
        || capture(&second, &first, to_first, at_second),
    )
}

fn threads_capture_and_replay_in_one_arena(rig: &Rig) -> Outcome {
    let ([first, second], arena) = (streams(rig)?, GraphArena::new(rig.device));
    let work = |stream: &Stream, base: u32| {
        (base..base + ROUNDS / 3).try_for_each(|value| {
            let mut output = None;
            let mut graph = Graph::capture_in(&arena, stream, || {
                let mut temporary = DeviceBuffer::new(stream, LEN)?;
                stream.fill(&mut temporary, value)?;
                thread::yield_now();
                stream.copy(&temporary, output.insert(DeviceBuffer::new(stream, LEN)?))
            })?;
            graph.launch(stream)?;
            assert_all(&output.expect("the body has run").to_vec(stream)?, value);
            Ok(())
        })
    };
    race(|| work(&first, 0), || work(&second, 1000))
}
