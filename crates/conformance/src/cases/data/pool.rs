//! How much memory the pool takes. Each case has a process of its own, so that the counts are its own.

use std::thread;
use std::time::Duration;

use device_sync_core::{Error, Stream};
use device_sync_data::{DeviceBuffer, DeviceMemoryExt, HostBuffer, StreamDataExt};

use super::{MIB, streams};
use crate::rig::{Outcome, Rig, assert_err, on_new_thread};

cases![
    the_counts_follow_buffers_and_the_cache_can_be_emptied,
    no_memory_is_stranded_on_a_stream_or_a_thread,
    the_peak_does_not_depend_on_how_far_the_host_runs_ahead,
    varying_sizes_reserve_little_more_than_their_peak,
    behind_a_gate_the_pool_neither_waits_nor_frees,
    the_cache_gives_way_and_then_the_error_names_the_holders: NO_MEMORY,
    a_refused_request_leaves_other_streams_blocks_alone: NO_MEMORY,
    the_peak_and_the_holders_count_live_buffers_only: NO_MEMORY,
    the_blocks_of_streams_that_have_gone_do_not_pile_up,
];

/// A size that is a whole number of segments.
const BLOCK: usize = 4 * MIB;

fn the_counts_follow_buffers_and_the_cache_can_be_emptied(rig: &Rig) -> Outcome {
    let ([stream], device) = (streams(rig)?, rig.device);
    let buffer = DeviceBuffer::<u8>::zeroed(&stream, BLOCK)?;
    let smaller = HostBuffer::<u8>::zeroed(device, 8 * MIB)?;
    let stats = device.memory_stats();
    assert_eq!((stats.allocated, stats.reserved, stats.host_allocated), (BLOCK, BLOCK, 8 * MIB));
    let info = device.memory_info()?;
    assert!(info.free + BLOCK <= info.total, "{info:?}");
    drop((buffer, smaller));

    // The cached block is a little too small, and the request is just over a power of two.
    let mut larger = HostBuffer::<u8>::zeroed(device, 8 * MIB + 1)?;
    larger.write()?.fill(1);
    let stats = device.memory_stats();
    assert!((16 * MIB + 1..=18 * MIB).contains(&stats.host_reserved), "{stats:?}");
    assert_eq!((stats.allocated, stats.reserved, stats.peak_allocated), (0, BLOCK, BLOCK));
    drop(larger);
    device.empty_cache()?;
    let stats = device.memory_stats();
    assert_eq!((stats.reserved, stats.host_reserved, stats.peak_reserved), (0, 0, BLOCK));
    device.reset_memory_peaks();
    assert_eq!(device.memory_stats(), Default::default());
    Ok(())
}

fn no_memory_is_stranded_on_a_stream_or_a_thread(rig: &Rig) -> Outcome {
    let ([], device, mut kept) = (streams(rig)?, rig.device, Vec::new());
    for round in 0..20 {
        let stream = on_new_thread(|| -> Outcome<Stream> {
            let stream = Stream::new(device)?;
            drop(DeviceBuffer::<u8>::zeroed(&stream, BLOCK)?);
            stream.synchronize()?;
            Ok(stream)
        })?;
        kept.extend((round % 2 == 0).then_some(stream));
    }
    assert_eq!(device.memory_stats().peak_reserved, BLOCK);
    Ok(())
}

fn the_peak_does_not_depend_on_how_far_the_host_runs_ahead(rig: &Rig) -> Outcome {
    const BATCHES: usize = 100;
    let [upload, compute] = streams(rig)?;
    let mut last_bytes = HostBuffer::<u8>::zeroed(rig.device, BATCHES)?;
    compute.enqueue(|| thread::sleep(Duration::from_millis(100)))?;
    for index in 0..BATCHES {
        let mut batch = DeviceBuffer::new(&upload, BLOCK)?;
        upload.fill(batch.slice_mut(BLOCK - 4..)?, index as u8)?;
        compute.copy(batch.slice(BLOCK - 1..)?, last_bytes.slice_mut(index..=index)?)?;
    }
    assert!(last_bytes.read()?.iter().copied().eq(0..BATCHES as u8));
    let peak = rig.device.memory_stats().peak_reserved;
    assert!(peak <= 3 * BLOCK, "{} batches were reserved at once", peak / BLOCK);
    Ok(())
}

fn varying_sizes_reserve_little_more_than_their_peak(rig: &Rig) -> Outcome {
    let ([stream], mut random) = (streams(rig)?, fastrand::Rng::with_seed(1));
    for step in 0..200 {
        // The sizes drift upwards, which is the worst for a cache.
        let len = random.usize(MIB..2 * MIB + step * MIB / 10);
        let mut pair =
            [DeviceBuffer::<u8>::new(&stream, len)?, DeviceBuffer::new(&stream, len / 2)?];
        stream.access(&mut pair).launch(|_| ())?;
    }
    let stats = rig.device.memory_stats();
    assert!(stats.peak_reserved <= stats.peak_allocated * 3 / 2 + 20 * MIB, "{stats:?}");
    Ok(())
}

fn behind_a_gate_the_pool_neither_waits_nor_frees(rig: &Rig) -> Outcome {
    let ([owner, held], device) = (streams(rig)?, rig.device);
    let gate = rig.hold(&held)?;
    for _ in 0..6 {
        let mut batch = DeviceBuffer::<u8>::new(&owner, BLOCK)?;
        owner.access(&mut batch).launch(|_| ())?;
        held.access(&batch).launch(|_| ())?;
    }
    rig.if_stuck("the pool made a stream wait behind a gate".into());
    owner.synchronize()?;
    rig.if_stuck("the pool freed memory behind a gate".into());
    device.empty_cache()?;
    assert_eq!(device.memory_stats().reserved, 6 * BLOCK);
    gate.open();
    device.empty_cache()?;
    assert_eq!(device.memory_stats().reserved, 0);
    Ok(())
}

fn the_cache_gives_way_and_then_the_error_names_the_holders(rig: &Rig) -> Outcome {
    let ([first, second], device) = (streams(rig)?, rig.device);
    device.set_memory_limit(Some(4 * BLOCK));
    let (holder, line) = (DeviceBuffer::<u8>::zeroed(&first, BLOCK)?, line!());
    drop([DeviceBuffer::<u8>::zeroed(&first, BLOCK)?, DeviceBuffer::zeroed(&first, BLOCK)?]);
    let large = DeviceBuffer::<u8>::zeroed(&second, 3 * BLOCK)?;
    match DeviceBuffer::<u8>::new(&second, BLOCK) {
        Err(Error::OutOfMemory(it)) => {
            assert_eq!((it.requested, it.allocated, it.limit), (BLOCK, 4 * BLOCK, Some(4 * BLOCK)));
            let holders: Vec<_> =
                it.holders.iter().map(|(at, bytes)| (at.line(), *bytes)).collect();
            assert_eq!(holders, [(line + 2, 3 * BLOCK), (line, BLOCK)]);
            assert!(it.to_string().contains(&format!("{}:{line}", file!())), "{it}");
        }
        other => panic!("expected no memory, got {other:?}"),
    }

    // With nothing else left, a stream takes another's pending block, and waits for it on the device.
    let (gate, mut out) = (rig.hold(&first)?, HostBuffer::from_slice(device, &[9_u8])?);
    first.copy(holder.slice(..1)?, &mut out)?;
    drop(holder);
    let mut next = DeviceBuffer::new(&second, BLOCK)?;
    second.fill(&mut next, 1_u8)?;
    crate::rig::stays_busy(&second)?;
    gate.open();
    assert_eq!(*out.read()?, [0]);

    device.set_memory_limit(None);
    assert_err!(DeviceBuffer::<u8>::new(&first, 1 << 50), Error::OutOfMemory(_));
    drop(large);
    assert_eq!(DeviceBuffer::from_slice(&first, &[1, 2])?.to_vec(&second)?, [1, 2]);
    Ok(())
}

fn a_refused_request_leaves_other_streams_blocks_alone(rig: &Rig) -> Outcome {
    let ([held, other], device) = (streams(rig)?, rig.device);
    device.set_memory_limit(Some(3 * BLOCK));
    let _gate = rig.hold(&held)?;
    drop([DeviceBuffer::<u8>::zeroed(&held, BLOCK)?, DeviceBuffer::zeroed(&held, BLOCK)?]);
    assert_err!(DeviceBuffer::<u8>::new(&other, 2 * BLOCK), Error::OutOfMemory(_));
    rig.if_stuck("the stream was given a block that is in use behind a gate".into());
    drop(DeviceBuffer::<u8>::zeroed(&other, BLOCK)?);
    Ok(other.synchronize()?)
}

fn the_peak_and_the_holders_count_live_buffers_only(rig: &Rig) -> Outcome {
    let (streams, device) = (streams::<3>(rig)?, rig.device);
    for stream in streams.iter().cycle().take(9) {
        drop(DeviceBuffer::<u8>::new(stream, 1024)?);
    }
    let (_kept, line) = (DeviceBuffer::<u8>::new(&streams[2], 1024)?, line!());
    let Err(Error::OutOfMemory(it)) = DeviceBuffer::<u8>::new(&streams[0], 1 << 50) else {
        panic!("expected no memory");
    };
    assert_eq!(
        Vec::from_iter(it.holders.iter().map(|(at, bytes)| (at.line(), *bytes))),
        [(line, 1024)]
    );
    assert_eq!(device.memory_stats().peak_allocated, 1024);
    Ok(())
}

fn the_blocks_of_streams_that_have_gone_do_not_pile_up(rig: &Rig) -> Outcome {
    for _request in 0..24 {
        let [producer, consumer] = streams(rig)?;
        // They are all live at once, so they all go in flight, and fill half a segment.
        let new = |_| DeviceBuffer::<u8>::new(&producer, 2048);
        let buffers = (0..512).map(new).collect::<Result<Vec<_>, _>>()?;
        consumer.access(&buffers).launch(|_| ())?;
        drop(buffers);
        assert_eq!(rig.device.memory_stats().allocated, 0);
        consumer.synchronize()?;
    }
    let reserved = rig.device.memory_stats().reserved;
    assert!(reserved <= 6 * MIB, "{reserved} bytes are reserved");
    Ok(())
}
