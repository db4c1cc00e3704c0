//! Timing a part of a graph, or of eager work.

use std::thread;
use std::time::{Duration, Instant};

use device_sync_core::{Capabilities, Error, Result, Stream};
use device_sync_data::{Graph, HostBuffer, Stopwatch, StreamDataExt};

use super::{on_host, replayed_once};
use crate::rig::{Outcome, Rig, assert_err, open_soon};

cases![
    it_times_its_part_of_the_latest_replay_or_eager_run,
    it_has_no_time_until_a_start_and_a_stop_are_queued,
    asking_for_the_time_waits_for_the_replay,
    a_graph_keeps_a_dropped_stopwatch,
    it_needs_a_device_that_keeps_time,
];

/// The device's clock is not the host's.
const SLACK: Duration = Duration::from_millis(1);

fn stopwatch(rig: &Rig) -> Outcome<Stopwatch> {
    rig.need(Capabilities::TIMING)?;
    Ok(Stopwatch::new(rig.device)?)
}

/// Queues work that takes as many milliseconds as `length` then says.
fn pause(stream: &Stream, length: &HostBuffer<u32>) -> Result<()> {
    stream.access(length).run(|length| thread::sleep(Duration::from_millis(length[0].into())))
}

fn it_times_its_part_of_the_latest_replay_or_eager_run(rig: &Rig) -> Outcome {
    let (mut watch, [stream, other]) = (stopwatch(rig)?, rig.streams()?);
    let (mut inside, outside) = (on_host(rig, 0)?, on_host(rig, 5)?);
    let step = |watch: &mut Stopwatch, inside: &_| {
        pause(&stream, &outside).and(watch.start(&stream))?;
        pause(&stream, inside).and(watch.stop(&stream))?;
        pause(&stream, &outside)
    };
    let mut inner = Graph::capture(&stream, || step(&mut watch, &inside))?;
    let mut outer = Graph::capture(&stream, || inner.launch(&stream))?;
    for (way, length) in [(0, 20), (1, 2), (0, 8), (2, 16), (0, 2)] {
        inside.write()?.fill(length);
        let began = Instant::now();
        match way {
            0 => inner.launch(&other)?,
            1 => step(&mut watch, &inside)?,
            _ => outer.launch(&other)?,
        }
        let part = watch.elapsed()?;
        rig.device.synchronize()?;
        let least = Duration::from_millis(length.into());
        let most = began.elapsed() - Duration::from_millis(2 * 5);
        assert!(
            least <= part + SLACK && part <= most + SLACK,
            "{part:?} is not {least:?} to {most:?}"
        );
    }
    Ok(())
}

fn it_has_no_time_until_a_start_and_a_stop_are_queued(rig: &Rig) -> Outcome {
    let (mut watch, [stream]) = (stopwatch(rig)?, rig.streams()?);
    assert_err!(watch.elapsed(), Error::NotRecorded);
    let mut start = Graph::capture(&stream, || watch.start(&stream))?;
    let mut stop = Graph::capture(&stream, || watch.stop(&stream))?;
    assert_err!(watch.elapsed(), Error::NotRecorded);
    start.launch(&stream)?;
    assert_err!(watch.elapsed(), Error::NotRecorded);
    stop.launch(&stream)?;
    watch.elapsed()?;
    Ok(())
}

fn asking_for_the_time_waits_for_the_replay(rig: &Rig) -> Outcome {
    let (mut watch, [stream, side]) = (stopwatch(rig)?, rig.streams()?);
    let mut length = on_host(rig, 0)?;
    // The start and the stop are uses of the stopwatch, so the second stream waits for the first.
    let mut graph = replayed_once(&stream, || {
        watch.start(&stream).and(pause(&side, &length)).and(watch.stop(&side))?;
        watch.start(&side).and(pause(&side, &length)).and(watch.stop(&side))
    })?;
    length.write()?.fill(5);
    open_soon(rig.hold(&stream)?);
    graph.launch(&stream)?;
    assert!(watch.elapsed()? + SLACK >= Duration::from_millis(5));
    Ok(())
}

fn a_graph_keeps_a_dropped_stopwatch(rig: &Rig) -> Outcome {
    let (mut watch, [stream]) = (stopwatch(rig)?, rig.streams()?);
    let mut graph = Graph::capture(&stream, || watch.start(&stream).and(watch.stop(&stream)))?;
    drop(watch);
    // This one would be given the other's events, if the graph had let go of them.
    let (mut next, length) = (stopwatch(rig)?, on_host(rig, 5)?);
    next.start(&stream).and(pause(&stream, &length)).and(next.stop(&stream))?;
    let before = next.elapsed()?;
    graph.launch(&stream).and(stream.synchronize())?;
    assert_eq!(next.elapsed()?, before);
    Ok(())
}

fn it_needs_a_device_that_keeps_time(rig: &Rig) -> Outcome {
    let made = Stopwatch::new(rig.device).map(drop);
    match rig.device.capabilities().contains(Capabilities::TIMING) {
        true => made?,
        false => assert_err!(made, Error::Unsupported { .. }),
    }
    Ok(())
}
