//! Our graphs with real kernels, and beside other libraries' captures.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier, mpsc};
use std::time::{Duration, Instant};
use std::{fs, hint, thread};

use device_sync_conformance::ignored;
use device_sync_core::{Capabilities, Device, Error, Event, Result, Stream};
use device_sync_data::{
    DeviceBuffer, DeviceMemoryExt, Graph, HostBuffer, Stopwatch, StreamDataExt, Tracked,
};

use crate::capture::capture;
use crate::{Outcome, kernels, need, raw};

cases![
    kernels_on_three_streams_take_turns_in_each_replay,
    a_stopwatch_times_the_kernels_of_a_nested_graph,
    a_kernel_runs_while_another_branch_is_blocked,
    a_trap_in_a_replay_skips_the_host_work_behind_it,
    a_capture_that_a_raw_call_ruins_is_an_error_and_the_streams_go_on,
    uses_and_replays_are_refused_inside_another_librarys_capture,
    our_graphs_leave_another_threads_global_capture_whole,
    another_thread_records_on_the_stream_while_2000_captures_begin_and_end,
    ten_thousand_captures_leave_memory_flat_beside_busy_threads,
];

/// How long one thread waits for another.
const PATIENCE: Duration = Duration::from_secs(5);

/// Streams for a case, with the kernels loaded for this thread.
fn streams<const N: usize>(device: Device) -> Outcome<[Stream; N]> {
    if !device.has_native_graphs() {
        return Err(ignored("the driver has no graphs"));
    }
    kernels::stamps(device)?;
    let streams = (0..N).map(|_| Stream::new(device)).collect::<Result<Vec<_>>>()?;
    Ok(std::array::from_fn(|index| streams[index].clone()))
}

/// The fake driver runs in every CI job, so long cases make fewer rounds on it.
fn is_fake(device: Device) -> Result<bool> {
    Ok(device.name()?.starts_with("Fake"))
}

/// Queues a kernel that adds 1 to `counter`, and gives a new buffer with the result.
fn ticket(stream: &Stream, counter: &mut DeviceBuffer<u32>) -> Result<DeviceBuffer<u32>> {
    let mut slot = DeviceBuffer::new(stream, 1)?;
    stream.access((counter, &mut slot)).launch(|(counter, slot)| {
        // SAFETY: each is one word, which this use may write.
        unsafe { kernels::stamp(stream, counter.as_mut_ptr()?, slot.as_mut_ptr()?) }
    })??;
    Ok(slot)
}

fn unless_capturing(outcome: Result<()>) -> Result<()> {
    if outcome == Err(Error::Capturing) { Ok(()) } else { outcome }
}

fn kernels_on_three_streams_take_turns_in_each_replay(device: Device) -> Outcome {
    const TURNS: usize = 100;
    let streams = streams::<3>(device)?;
    let mut counter = DeviceBuffer::zeroed(&streams[0], 1)?;
    let mut tickets = HostBuffer::zeroed(device, TURNS)?;
    let mut graph = Graph::capture(&streams[0], || {
        (0..TURNS).try_for_each(|turn| {
            let slot = ticket(&streams[turn % 2], &mut counter)?;
            streams[2].copy(&slot, tickets.slice_mut(turn..=turn)?)
        })
    })?;
    assert_eq!(counter.to_vec(&streams[0])?, [0]);
    for (round, stream) in streams.iter().chain([&device.default_stream()?]).enumerate() {
        graph.launch(stream)?;
        let (eager, before) = (ticket(&streams[1], &mut counter)?, (round * (TURNS + 1)) as u32);
        assert!(tickets.read()?.iter().copied().eq(before + 1..=before + TURNS as u32));
        assert_eq!(eager.to_vec(&streams[2])?, [before + TURNS as u32 + 1]);
    }
    Ok(())
}

fn a_stopwatch_times_the_kernels_of_a_nested_graph(device: Device) -> Outcome {
    need(device, Capabilities::TIMING)?;
    let [stream] = streams(device)?;
    let (mut counter, mut watch) = (DeviceBuffer::zeroed(&stream, 1)?, Stopwatch::new(device)?);
    let mut inner = Graph::capture(&stream, || {
        (0..100).try_for_each(|_| ticket(&stream, &mut counter).map(drop))
    })?;
    let mut outer = Graph::capture(&stream, || {
        inner.launch(&stream).and(watch.start(&stream))?;
        inner.launch(&stream).and(watch.stop(&stream))
    })?;
    let began = Instant::now();
    outer.launch(&stream)?;
    // Each kernel spins for 20,000 cycles, which is more than 4 microseconds on any real GPU.
    let least = Duration::from_micros(if is_fake(device)? { 0 } else { 400 });
    let span = watch.elapsed()?;
    assert!((least..=began.elapsed()).contains(&span), "{span:?}");
    assert_eq!(counter.to_vec(&stream)?, [200]);
    Ok(())
}

fn a_kernel_runs_while_another_branch_is_blocked(device: Device) -> Outcome {
    let [origin, side] = streams(device)?;
    for (blocked, free) in [(&origin, &side), (&side, &origin)] {
        let (stamps, input) = (kernels::stamps(device)?, HostBuffer::<u8>::zeroed(device, 1)?);
        let (go_on, waits) = mpsc::channel();
        let mut graph = Graph::capture(&origin, || {
            blocked
                .access(&input)
                .run(move |_| waits.recv_timeout(2 * PATIENCE).unwrap_or_default())?;
            blocked.access(&input).launch(|_| stamps.stamp(blocked, 0))??;
            free.access(&input).launch(|_| stamps.stamp(free, 1))?
        })?;
        go_on.send(())?;
        graph.launch(&origin).and(origin.synchronize())?;

        graph.launch(&origin)?;
        let deadline = Instant::now() + PATIENCE;
        while stamps.read(1) < 3 && Instant::now() < deadline {
            thread::sleep(Duration::from_micros(100));
        }
        let while_blocked = stamps.read(1);
        go_on.send(())?;
        origin.synchronize()?;
        assert_eq!((while_blocked, stamps.read(0)), (3, 4), "one branch waited for the other");
    }
    Ok(())
}

fn a_trap_in_a_replay_skips_the_host_work_behind_it(device: Device) -> Outcome {
    if raw::is_hip(device) && !raw::hip_runs_on_cuda() {
        return Err(ignored("AMD's runtime answers a fault by aborting the process"));
    }
    let ([stream, side, reader], runs) = (streams(device)?, Arc::new(AtomicUsize::new(0)));
    let (mut x, mut out) =
        (DeviceBuffer::<u32>::zeroed(&stream, 1)?, HostBuffer::zeroed(device, 1)?);
    let counted = Arc::clone(&runs);
    let mut graph = Graph::capture(&stream, || {
        side.access(&mut x).launch(|_| kernels::trap(&side))??;
        stream.copy(&x, &mut out)?;
        stream.access(&mut out).run(move |_| _ = counted.fetch_add(1, SeqCst))
    })?;
    device.synchronize()?;
    // The launch itself may already hear of the fault.
    let read = graph.launch(&stream).and_then(|()| out.read().map(drop));
    for outcome in [read, stream.synchronize(), x.to_vec(&reader).map(drop), graph.launch(&side)] {
        assert!(matches!(outcome, Err(Error::DeviceFault(_))), "{outcome:?}");
    }
    drop(graph);
    while Arc::strong_count(&runs) > 1 {
        thread::sleep(Duration::from_millis(1));
    }
    assert_eq!(runs.load(SeqCst), 0);
    Ok(())
}

fn a_capture_that_a_raw_call_ruins_is_an_error_and_the_streams_go_on(device: Device) -> Outcome {
    let [origin, side] = streams(device)?;
    let mut counter = DeviceBuffer::zeroed(&origin, 1)?;
    let ruined = Graph::capture(&origin, || {
        ticket(&side, &mut counter)?;
        // SAFETY: a live stream.
        assert!(unsafe { raw::synchronize(device, raw::stream(&side)?) }.is_err());
        Ok(())
    });
    assert!(ruined.is_err());
    assert!(!origin.is_capturing()? && !side.is_capturing()?);
    assert_eq!(ticket(&side, &mut counter)?.to_vec(&origin)?, [1]);
    Graph::capture(&origin, || ticket(&side, &mut counter).map(drop))?.launch(&origin)?;
    assert_eq!(counter.to_vec(&side)?, [2]);
    Ok(())
}

fn uses_and_replays_are_refused_inside_another_librarys_capture(device: Device) -> Outcome {
    let [theirs, other] = streams(device)?;
    let (mut counter, mut out) =
        (DeviceBuffer::zeroed(&theirs, 1)?, HostBuffer::zeroed(device, 1)?);
    let (mut token, mut watch) = (Tracked::new(()), Stopwatch::new(device)?);
    let mut step = || Graph::capture(&theirs, || ticket(&theirs, &mut counter).map(drop));
    let (mut graph, mut dropped) = (step()?, step()?);
    dropped.launch(&theirs).and(theirs.synchronize())?;
    capture(&theirs, || {
        let refused = [
            theirs.access(&mut token).launch(|_| panic!("the closure was called")),
            theirs.access(&mut out).run(|_| ()),
            theirs.copy(&counter, &mut out),
            theirs.fill(&mut counter, 9),
            counter.to_vec(&theirs).map(drop),
            watch.start(&theirs),
            graph.launch(&theirs),
            Graph::capture(&theirs, || panic!("the body was called")).map(drop),
        ];
        assert!(refused.iter().all(|outcome| *outcome == Err(Error::Capturing)), "{refused:?}");
        drop((dropped, DeviceBuffer::<u8>::new(&theirs, 3 << 20)?));
        graph.launch(&other)?;
        assert_eq!(counter.to_vec(&other)?, [2]);
        assert!(theirs.is_capturing()?);
        Ok(())
    })?;
    graph.launch(&theirs)?;
    assert_eq!(counter.to_vec(&theirs)?, [3]);
    Ok(())
}

fn our_graphs_leave_another_threads_global_capture_whole(device: Device) -> Outcome {
    let [theirs, origin, side] = streams(device)?;
    let ours = || -> Result<u32> {
        let (mut counter, mut out) =
            (DeviceBuffer::zeroed(&side, 1)?, HostBuffer::zeroed(device, 1)?);
        let (mut watch, (kept, let_go)) = (Stopwatch::new(device)?, mpsc::channel::<()>());
        let mut graph = Graph::capture(&origin, || {
            watch.start(&origin)?;
            drop(DeviceBuffer::<u8>::zeroed(&side, 5 << 20)?);
            origin.copy(&ticket(&side, &mut counter)?, &mut out)?;
            side.access(&mut out).run(|out| out[0] *= 10).and(watch.stop(&side))
        })?;
        graph.keep(kept);
        graph.launch(&origin).and(graph.launch(&side)).and(watch.elapsed())?;
        drop(graph);
        assert_eq!(let_go.recv_timeout(PATIENCE), Err(mpsc::RecvTimeoutError::Disconnected));
        out.read().map(|out| out[0])
    };
    let ((begun, has_begun), (done, is_done)) = (mpsc::channel(), mpsc::channel::<()>());
    thread::scope(|scope| {
        let other_library = scope.spawn(move || {
            let hold_open =
                || Ok(begun.send(()).map(|()| _ = is_done.recv_timeout(4 * PATIENCE))?);
            capture(&theirs, hold_open).map_err(|error| error.to_string())
        });
        let result = has_begun.recv().map(|()| ours());
        drop(done);
        other_library.join().expect("the other thread does not panic")?;
        assert_eq!(result??, 20);
        Ok(())
    })
}

fn another_thread_records_on_the_stream_while_2000_captures_begin_and_end(
    device: Device,
) -> Outcome {
    let ([origin, side, reader], stop) = (streams(device)?, AtomicBool::new(false));
    let (captures, turns) = (if is_fake(device)? { 200 } else { 2000 }, AtomicUsize::new(0));
    let (mut counter, mut event) =
        (DeviceBuffer::zeroed(&origin, 1)?, Event::new(device.device_type()));
    let record_again_and_again = || {
        for stream in [&origin, &side].into_iter().cycle().take_while(|_| !stop.load(SeqCst)) {
            unless_capturing(event.record(stream))?;
            // A use that crosses to another stream is recorded late, by the library itself.
            let mut token = Tracked::new(());
            unless_capturing(stream.access(&mut token).launch(|_| ()))?;
            reader.access(&token).launch(|()| ())?;
            turns.fetch_add(1, SeqCst);
            thread::yield_now();
        }
        reader.synchronize()
    };
    thread::scope(|scope| {
        let recorder = scope.spawn(record_again_and_again);
        let captured = (0..captures).try_for_each(|round| {
            // Each capture begins a moment after a turn has, so that the two race.
            let seen = turns.load(SeqCst);
            while turns.load(SeqCst) == seen && !recorder.is_finished() {
                thread::yield_now();
            }
            (0..round % 64 * 16).for_each(|_| hint::spin_loop());
            Graph::capture(&origin, || ticket(&side, &mut counter).map(drop))?.launch(&origin)
        });
        stop.store(true, SeqCst);
        recorder.join().expect("the other thread does not panic").and(captured)
    })?;
    assert_eq!(counter.to_vec(&origin)?, [captures]);
    Ok(())
}

/// The bytes of this process that are in memory, the driver's among them, or 0 if that is unknown.
fn resident_bytes() -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap_or_default();
    line.trim().trim_end_matches(" kB").parse().unwrap_or(0) * 1024
}

fn ten_thousand_captures_leave_memory_flat_beside_busy_threads(device: Device) -> Outcome {
    const SLACK: usize = 8 << 20;
    if is_fake(device)? {
        return Err(ignored("the test `graph_memory` does this on the fake driver"));
    }
    let [origin, side, outside] = streams(device)?;
    let (mut counter, mut out) =
        (DeviceBuffer::zeroed(&origin, 1)?, HostBuffer::zeroed(device, 1)?);
    let request = |stream: &Stream| {
        let reply = ticket(stream, &mut DeviceBuffer::zeroed(stream, 1 << 14)?)?;
        assert_eq!(reply.to_vec(stream)?, [1]);
        stream.mark().and_then(|_| stream.synchronize())
    };
    let neighbours: [&(dyn Fn() -> Result<()> + Sync); 3] =
        [&|| request(&outside), &|| unless_capturing(request(&side)), &|| {
            unless_capturing(device.synchronize())
        }];
    // Each thread loads its kernels before the first capture, since loading may wait for the device.
    let all_are_ready = &Barrier::new(neighbours.len() + 1);
    let load_kernels = move || (kernels::stamps(device).map(drop), all_are_ready.wait()).0;
    thread::scope(|scope| {
        // Each neighbour has a turn as each capture begins, unless it is still busy with the last.
        let neighbours = neighbours.map(|turn| {
            let (wake, turns) = mpsc::sync_channel(1);
            (
                wake,
                scope.spawn(move || {
                    load_kernels().and_then(|()| turns.iter().try_for_each(|()| turn()))
                }),
            )
        });
        all_are_ready.wait();
        let mut memory_after = |rounds: std::ops::RangeInclusive<u32>| -> Result<_> {
            for round in rounds {
                neighbours.iter().for_each(|(wake, _)| wake.try_send(()).unwrap_or_default());
                let mut graph = Graph::capture(&origin, || {
                    drop(DeviceBuffer::<u8>::zeroed(&origin, 1 << 18)?);
                    origin.copy(&ticket(&side, &mut counter)?, &mut out)?;
                    side.access(&mut out).run(|out| out[0] *= 2)
                })?;
                graph.launch(&origin)?;
                drop(graph);
                assert_eq!(out.read()?[0], 2 * round);
            }
            let (stats, info) = (device.memory_stats(), device.memory_info()?);
            Ok([stats.reserved, stats.host_reserved, info.total - info.free, resident_bytes()])
        };
        let (warm, end) = (memory_after(1..=1000)?, memory_after(1001..=11_000)?);
        for (wake, thread) in neighbours {
            drop(wake);
            thread.join().expect("a neighbour does not panic")?;
        }
        let is_flat = warm.iter().zip(end).all(|(warm, end)| end <= warm + SLACK);
        assert!(is_flat, "the two pools, the device and the process went from {warm:?} to {end:?}");
        Ok(())
    })
}
