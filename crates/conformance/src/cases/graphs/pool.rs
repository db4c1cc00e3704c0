//! What graphs take from the pool. Each case has a process of its own, so that the counts are its own.

use std::sync::mpsc;
use std::thread;

use device_sync_core::{Error, Result, Stream};
use device_sync_data::{
    DeviceBuffer, DeviceMemoryExt, Graph, GraphArena, HostBuffer, StreamDataExt,
};

use super::{LEN, MIB, add, assert_all, on_host, replayed_once, streams};
use crate::rig::{Outcome, Rig, assert_err};

cases![
    an_arena_is_allocated_until_its_graphs_and_handles_are_gone,
    a_body_that_runs_out_of_memory_gives_it_all_back,
    captures_and_drops_leave_memory_flat_beside_busy_threads,
];

fn temporary(stream: &Stream, bytes: usize) -> Result<DeviceBuffer<u8>> {
    let mut buffer = DeviceBuffer::new(stream, bytes)?;
    stream.fill(buffer.slice_mut(..4)?, 1).and(Ok(buffer))
}

fn an_arena_is_allocated_until_its_graphs_and_handles_are_gone(rig: &Rig) -> Outcome {
    let ([stream], device) = (streams(rig)?, rig.device);
    for (shape, graph_goes_first) in (1..=6).zip([true, false].into_iter().cycle()) {
        let (arena, input) = (GraphArena::new(device), temporary(&stream, MIB)?);
        assert_eq!(arena.size(), 0);
        let mut graph = Graph::capture_in(&arena, &stream, || {
            stream.copy(input.slice(..4)?, temporary(&stream, shape * MIB)?.slice_mut(..4)?)
        })?;
        graph.launch(&stream)?;
        drop(input);
        let size = arena.size();
        assert!(size >= shape * MIB);
        assert_eq!(device.memory_stats().allocated, size + MIB);
        if graph_goes_first {
            drop(graph);
            assert_eq!(device.memory_stats().allocated, size);
            drop(arena);
        } else {
            drop(arena);
            assert_eq!(device.memory_stats().allocated, size + MIB);
            drop(graph);
        }
        assert_eq!(device.memory_stats().allocated, 0);
    }
    device.empty_cache()?;
    assert_eq!(device.memory_stats().reserved, 0);
    Ok(())
}

fn a_body_that_runs_out_of_memory_gives_it_all_back(rig: &Rig) -> Outcome {
    let ([stream], device) = (streams(rig)?, rig.device);
    device.set_memory_limit(Some(16 * MIB));
    let greedy =
        || (0..5).map(|_| temporary(&stream, 4 * MIB)).collect::<Result<Vec<_>>>().map(drop);
    assert_err!(Graph::capture(&stream, greedy).map(drop), Error::OutOfMemory(_));
    assert_eq!(device.memory_stats().allocated, 0);
    // The cache holds only smaller blocks, so it must give way in the middle of the capture.
    replayed_once(&stream, || temporary(&stream, 12 * MIB).map(drop)).map(drop)
}

fn captures_and_drops_leave_memory_flat_beside_busy_threads(rig: &Rig) -> Outcome {
    const WARM_UP: u32 = 20;
    const CAPTURES: u32 = 200;
    const BYTES: usize = MIB / 4;
    let ([origin, side, outside], device) = (streams(rig)?, rig.device);
    let request = |stream: &Stream| {
        let mut reply = HostBuffer::zeroed(device, 4)?;
        let x = temporary(stream, BYTES)?;
        stream.access(&x).launch(|_| ())?;
        stream.copy(x.slice(..4)?, &mut reply)?;
        assert_eq!(*reply.read()?, [1; 4]);
        stream.mark()?.wait().and_then(|()| stream.synchronize())
    };
    let unless_capturing =
        |outcome| if outcome == Err(Error::Capturing) { Ok(()) } else { outcome };
    let neighbours: [&(dyn Fn() -> Result<()> + Sync); 4] = [
        &|| request(&outside),
        &|| unless_capturing(request(&origin)),
        &|| unless_capturing(request(&side)),
        &|| unless_capturing(device.synchronize()),
    ];
    let (mut sum, mut warm) = (on_host(rig, 0)?, device.memory_stats());
    thread::scope(|scope| -> Outcome {
        // Each neighbour has a turn as each capture begins, unless it is still busy with the last.
        let neighbours = neighbours.map(|turn| {
            let (wake, turns) = mpsc::sync_channel(1);
            (wake, scope.spawn(move || turns.iter().try_for_each(|()| turn())))
        });
        for round in 1..=CAPTURES {
            neighbours.iter().for_each(|(wake, _)| wake.try_send(()).unwrap_or_default());
            let mut graph = Graph::capture(&origin, || {
                let mut staging = HostBuffer::<u8>::zeroed(device, 64 * LEN)?;
                let x = temporary(&origin, BYTES + round as usize % 7 * LEN)?;
                side.copy(x.slice(..4)?, staging.slice_mut(..4)?)?;
                add(&side, &mut sum, 1)
            })?;
            graph.launch(&origin)?;
            drop(graph);
            assert_all(&sum.read()?, round);
            if round == WARM_UP {
                warm = device.memory_stats();
            }
        }
        neighbours.into_iter().try_for_each(|(wake, thread)| {
            drop(wake);
            Ok(thread.join().expect("a neighbour does not panic")?)
        })
    })?;
    drop(sum);
    let stats = device.memory_stats();
    assert_eq!(stats.allocated + stats.host_allocated, 0, "{stats:?}");
    // A block kept for each capture would be 45 MiB of device memory, and 11 MiB of the host's.
    assert!(stats.peak_reserved <= warm.peak_reserved + 6 * MIB, "{warm:?} became {stats:?}");
    assert!(stats.host_peak_reserved <= 4 * MIB, "{stats:?}");
    device.empty_cache()?;
    assert_eq!(device.memory_stats().reserved + device.memory_stats().host_reserved, 0);
    Ok(())
}
