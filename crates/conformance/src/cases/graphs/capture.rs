//! A capture takes every use that its thread makes, and runs nothing.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;
use std::time::Duration;

use device_sync_core::{Error, Event, Result, Stream};
use device_sync_data::{DeviceBuffer, Graph, HostBuffer, StreamDataExt, Tracked};

use super::{
    BoundedGate, LEN, MIB, PATIENCE, Runs, Turnstile, add, assert_all, capture_with, filled,
    need_native_graphs, on_host, replayed_once, streams,
};
use crate::rig::{Outcome, Rig, assert_err, boom, ignore, on_new_thread, stays, stays_busy};

cases![
    a_capture_runs_nothing_and_each_replay_runs_all_of_it,
    an_empty_body_makes_a_graph_that_does_nothing,
    every_kind_of_copy_and_fill_is_captured,
    a_launch_calls_its_closure_in_the_capture_only,
    a_stream_joins_at_its_first_use_or_captured_wait,
    a_side_stream_is_joined_back_for_the_user,
    waits_placed_by_hand_become_edges,
    a_wait_for_pending_outside_work_blocks_the_body,
    branches_stay_parallel,
    data_with_pending_uses_can_be_captured,
    uses_from_before_a_capture_can_be_waited_for_during_it,
    another_threads_uses_run_as_usual,
    after_an_error_or_a_panic_in_the_body_all_is_as_it_was,
    a_buffer_from_a_failed_body_is_an_ordinary_buffer,
    another_librarys_error_leaves_the_body_whole,
    a_wait_for_outside_work_blocks_on_any_stream,
];

fn a_capture_runs_nothing_and_each_replay_runs_all_of_it(rig: &Rig) -> Outcome {
    let ([stream], mut sum, runs) = (rig.streams()?, on_host(rig, 0)?, Runs::default());
    let mut graph = Graph::capture(&stream, || {
        add(&stream, &mut sum, 2)?;
        runs.queue(&stream, &mut sum)
    })?;
    assert_eq!((graph.device(), graph.arena().device()), (rig.device, rig.device));
    stream.synchronize()?;
    assert_eq!((sum.read()?[0], runs.count()), (0, 0));
    for replays in 1..=3 {
        graph.launch(&stream)?;
        assert_all(&sum.read()?, 2 * replays as u32);
        assert_eq!(runs.count(), replays);
    }
    Ok(())
}

fn an_empty_body_makes_a_graph_that_does_nothing(rig: &Rig) -> Outcome {
    let ([stream], mut empty) = (rig.streams()?, HostBuffer::<u32>::zeroed(rig.device, 0)?);
    let mut inner = replayed_once(&stream, || Ok(()))?;
    let outer = replayed_once(&stream, || inner.launch(&stream).and(stream.fill(&mut empty, 1)))?;
    assert_eq!((inner.arena().size(), outer.arena().size()), (0, 0));
    Ok(())
}

fn every_kind_of_copy_and_fill_is_captured(rig: &Rig) -> Outcome {
    // No driver fills with a pattern of three bytes, and the slice is too large to stage at once.
    const ODD: [u8; 3] = [1, 2, 3];
    let [stream, side] = streams(rig)?;
    let large = [1, 2, 3].map(|it| vec![it; MIB]).concat();
    let (mut input, mut out) = (on_host(rig, 0)?, on_host(rig, 0)?);
    let mut foreign = HostBuffer::<u32>::zeroed(rig.foreign_device()?, LEN)?;
    let mut odd = DeviceBuffer::<[u8; 3]>::zeroed(&stream, 20_000)?;
    let mut uploaded = DeviceBuffer::<u8>::zeroed(&stream, large.len())?;
    let mut graph = Graph::capture(&stream, || {
        let (mut x, mut y) = (DeviceBuffer::new(&stream, LEN)?, DeviceBuffer::zeroed(&side, LEN)?);
        stream.copy(&input, &mut x)?;
        side.copy(x.slice(..2)?, y.slice_mut(1..3)?)?;
        stream.fill(y.slice_mut(3..4)?, 0x0102_0304)?;
        side.copy(&y, &mut foreign)?;
        stream.copy(&foreign, &mut out)?;
        stream.fill(out.slice_mut(4..5)?, 9)?;
        side.fill(&mut odd, ODD)?;
        stream.copy(&DeviceBuffer::from_slice(&side, &large)?, &mut uploaded)
    })?;
    assert_eq!(odd.to_vec(&stream)?[0], [0; 3]);
    for value in [5, 6] {
        input.write()?.fill(value);
        graph.launch(&stream)?;
        assert_eq!(out.read()?[..6], [0, value, value, 0x0102_0304, 9, 0]);
        assert!(odd.to_vec(&side)? == [ODD; 20_000] && uploaded.to_vec(&side)? == large);
        side.fill(&mut odd, [0; 3]).and(side.fill(&mut uploaded, 0))?;
    }
    Ok(())
}

fn a_launch_calls_its_closure_in_the_capture_only(rig: &Rig) -> Outcome {
    need_native_graphs(rig)?;
    let ([stream], mut token, mut calls) = (rig.streams()?, Tracked::new(()), 0);
    replayed_once(&stream, || stream.access(&mut token).launch(|_| calls += 1))?;
    assert_eq!(calls, 1);
    Ok(())
}

/// The ways to make the first stream wait for the second by hand.
const WAITS: [fn(&Stream, &Stream) -> Result<()>; 3] = [
    |waiter, source| waiter.wait_stream(source),
    |waiter, source| waiter.wait(&source.mark()?),
    |waiter, source| {
        let mut event = Event::new(source.device().device_type());
        event.record(source).and_then(|()| event.block(waiter))
    },
];

fn a_stream_joins_at_its_first_use_or_captured_wait(rig: &Rig) -> Outcome {
    let (all, mut buffer) = (rig.streams::<3>()?, on_host(rig, 0)?);
    let [origin, user, waiter] = &all;
    let joined = || all.iter().map(Stream::is_capturing).collect::<Result<Vec<_>>>();
    for wait in WAITS {
        Graph::capture(origin, || {
            assert_eq!(joined()?, [true, false, false]);
            add(user, &mut buffer, 1)?;
            assert_eq!(joined()?, [true, true, false]);
            wait(waiter, user)?;
            assert_eq!(on_new_thread(joined)?, [true; 3]);
            Ok(())
        })?;
        assert_eq!(joined()?, [false; 3]);
    }
    Ok(())
}

fn a_side_stream_is_joined_back_for_the_user(rig: &Rig) -> Outcome {
    let ([origin, side], mut buffer, runs) = (rig.streams()?, on_host(rig, 0)?, Runs::default());
    let (mut graph, turnstile) = capture_with(&origin, || {
        let turnstile = Turnstile::queue(&side, &mut buffer)?;
        runs.queue(&side, &mut buffer).and(Ok(turnstile))
    })?;
    turnstile.let_one_through();
    graph.launch(&origin).and(origin.synchronize())?;
    graph.launch(&origin)?;
    stays_busy(&origin)?;
    turnstile.let_one_through();
    origin.synchronize()?;
    assert_eq!(runs.count(), 2);
    Ok(())
}

fn waits_placed_by_hand_become_edges(rig: &Rig) -> Outcome {
    let [origin, first, second] = rig.streams()?;
    let (mut x, mut y) = (on_host(rig, 0)?, on_host(rig, 0)?);
    for wait in WAITS {
        // The two branches share no data, so the wait is all that orders them.
        let runs = Runs::default();
        let (mut graph, turnstile) = capture_with(&origin, || {
            let turnstile = Turnstile::queue(&first, &mut x)?;
            wait(&second, &first)?;
            runs.queue(&second, &mut y).and(Ok(turnstile))
        })?;
        turnstile.let_one_through();
        graph.launch(&origin).and(origin.synchronize())?;
        for replays in 1..3 {
            graph.launch(&origin)?;
            stays("the waiter waits", || Ok(!origin.query()? && runs.count() == replays))?;
            turnstile.let_one_through();
            origin.synchronize()?;
            assert_eq!(runs.count(), replays + 1);
        }
    }
    Ok(())
}

fn a_wait_for_pending_outside_work_blocks_the_body(rig: &Rig) -> Outcome {
    let ([origin, outside], mut buffer) = (rig.streams()?, on_host(rig, 0)?);
    for wait in WAITS {
        let (gate, runs) = (BoundedGate::on(rig, &outside)?, Runs::default());
        runs.queue(&outside, &mut buffer)?;
        replayed_once(&origin, || {
            gate.open_soon();
            wait(&origin, &outside)?;
            assert_eq!((runs.count(), outside.is_capturing()?), (1, false));
            Ok(())
        })?;
    }
    Ok(())
}

fn branches_stay_parallel(rig: &Rig) -> Outcome {
    if rig.device.has_native_graphs() {
        return ignore("a driver runs host work on one thread, so only kernels can show this");
    }
    let (streams, input) = (rig.streams::<2>()?, on_host(rig, 0)?);
    let mut met = [on_host(rig, 0)?, on_host(rig, 0)?];
    // Each branch reads the input, and writes 1 if the other runs while it does.
    let meet = |met: &mut [HostBuffer<u32>; 2], patience| {
        let ((to_first, first), (to_second, second)) = (mpsc::channel(), mpsc::channel());
        let ends = [(to_second, first), (to_first, second)];
        streams.iter().zip(met).zip(ends).try_for_each(|((stream, met), (other, own))| {
            stream.access((&input, met)).run(move |(_, met)| {
                met.fill((other.send(()).is_ok() && own.recv_timeout(patience).is_ok()).into());
            })
        })
    };
    meet(&mut met, Duration::from_millis(300))?;
    if met[0].read()?[0] + met[1].read()?[0] < 2 {
        return ignore("the backend's streams take turns at host work");
    }
    let mut graph = Graph::capture(&streams[0], || meet(&mut met, PATIENCE))?;
    for stream in [&streams[0], &streams[1], &Stream::new(rig.device)?] {
        met.iter_mut().try_for_each(|it| stream.fill(it, 0))?;
        graph.launch(stream)?;
        assert_eq!([met[0].read()?[0], met[1].read()?[0]], [1, 1]);
    }
    Ok(())
}

fn data_with_pending_uses_can_be_captured(rig: &Rig) -> Outcome {
    let [origin, writer] = streams(rig)?;
    let (mut x, mut out) = (filled(&writer, 1)?, on_host(rig, 0)?);
    let gate = BoundedGate::on(rig, &writer)?;
    writer.fill(&mut x, 2).and(writer.fill(&mut out, 3))?;
    let mut graph = Graph::capture(&origin, || {
        origin.copy(&x, &mut out)?;
        assert!(!writer.is_capturing()?);
        gate.open();
        Ok(())
    })?;
    graph.launch(&origin)?;
    assert_all(&out.read()?, 2);
    Ok(())
}

fn uses_from_before_a_capture_can_be_waited_for_during_it(rig: &Rig) -> Outcome {
    let [origin, side, outside] = streams(rig)?;
    let (mut x, mut y) = (filled(&origin, 0)?, filled(&side, 0)?);
    let (mut early, mut sum) = (on_host(rig, 0)?, on_host(rig, 0)?);
    // Nothing has needed a record of these uses yet, and a captured stream can make none.
    origin.fill(&mut x, 1).and(side.fill(&mut y, 2)).and(side.copy(&y, &mut early))?;
    replayed_once(&origin, || {
        add(&side, &mut sum, 1)?;
        assert_all(&on_new_thread(|| x.to_vec(&outside))?, 1);
        assert_all(&early.read()?, 2);
        Ok(())
    })?;
    assert_all(&sum.read()?, 1);
    Ok(())
}

fn another_threads_uses_run_as_usual(rig: &Rig) -> Outcome {
    let [origin, outside] = streams(rig)?;
    let (shared, dropped) = (filled(&origin, 7)?, filled(&origin, 0)?);
    let (mut out, mut theirs) = (on_host(rig, 0)?, on_host(rig, 0)?);
    replayed_once(&origin, || {
        origin.copy(&shared, &mut out)?;
        on_new_thread(|| {
            drop(dropped);
            add(&outside, &mut theirs, 1)?;
            assert_all(&theirs.read()?, 1);
            assert_all(&shared.to_vec(&outside)?, 7);
            let large = DeviceBuffer::<u8>::zeroed(&Stream::new(outside.device())?, 3 * MIB)?;
            outside.access(&large).launch(|_| ())?;
            outside.synchronize()
        })?;
        assert!(!outside.is_capturing()?);
        add(&origin, &mut out, 1)
    })?;
    assert_all(&out.read()?, 8);
    assert_all(&theirs.read()?, 1);
    Ok(())
}

fn after_an_error_or_a_panic_in_the_body_all_is_as_it_was(rig: &Rig) -> Outcome {
    let [origin, side] = rig.streams()?;
    for panics in [false, true] {
        let (mut x, mut y) = (on_host(rig, 0)?, on_host(rig, 5)?);
        add(&side, &mut x, 1)?;
        let body = || {
            add(&origin, &mut x, 10).and(side.copy(&x, &mut y))?;
            if panics {
                boom("body")();
            }
            Err(Error::NoMarkers)
        };
        match catch_unwind(AssertUnwindSafe(|| Graph::capture(&origin, body).map(drop))) {
            Ok(outcome) => assert_eq!((outcome, panics), (Err(Error::NoMarkers), false)),
            Err(panic) => assert_eq!(panic.downcast_ref(), Some(&"body")),
        }
        assert!(!origin.is_capturing()? && !side.is_capturing()?);
        assert_eq!((x.read()?[0], y.read()?[0]), (1, 5));
        add(&side, &mut y, 1)?;
        rig.device.synchronize()?;
        replayed_once(&side, || origin.copy(&y, &mut x))?;
        assert_all(&x.read()?, 6);
    }
    Ok(())
}

fn a_buffer_from_a_failed_body_is_an_ordinary_buffer(rig: &Rig) -> Outcome {
    let ([stream, other], mut made) = (streams(rig)?, None);
    let failed = Graph::capture(&stream, || {
        made = Some(DeviceBuffer::<u32>::zeroed(&stream, LEN)?);
        Err(Error::NoMarkers)
    });
    assert_err!(failed.map(drop), Error::NoMarkers);
    let mut made = made.expect("the body has run");
    on_new_thread(|| other.fill(&mut made, 4))?;
    let _others = (0..4).map(|_| filled(&stream, 9)).collect::<Outcome<Vec<_>>>()?;
    assert_all(&made.to_vec(&stream)?, 4);
    Ok(())
}

fn another_librarys_error_leaves_the_body_whole(rig: &Rig) -> Outcome {
    let [stream] = rig.streams()?;
    let outcome = Graph::capture(&stream, || Err(Error::other(fmt::Error))).map(drop);
    assert_err!(&outcome, Error::Other(_));
    assert!(matches!(&outcome, Err(Error::Other(it)) if it.get().is::<fmt::Error>()));
    assert_eq!(outcome.map_err(|it| it.to_string()), Err(fmt::Error.to_string()));
    Ok(())
}

fn a_wait_for_outside_work_blocks_on_any_stream(rig: &Rig) -> Outcome {
    let ([origin, side, outside], mut x) = (rig.streams()?, on_host(rig, 0)?);
    for (waiter, source) in [(&side, &outside), (&origin, &origin)] {
        let (gate, marker) = (BoundedGate::on(rig, source)?, source.mark()?);
        gate.open_soon();
        Graph::capture(&origin, || waiter.wait(&marker).and(add(waiter, &mut x, 1)))?;
        assert!(marker.query()?, "a replay could overtake the work");
    }
    Ok(())
}
