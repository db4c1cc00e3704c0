//! Tracked data under real kernels, through raw pointers and the stream's native handle.

use std::sync::mpsc;
use std::time::Duration;
use std::{ptr, thread};

use device_sync_core::{Capabilities, Device, Error, Stream};
use device_sync_data::{DeviceBuffer, DeviceMemoryExt, HostBuffer, StreamDataExt};

use crate::capture::capture;
use crate::{Outcome, kernels, need, raw};

cases![
    kernels_on_three_streams_take_turns_on_one_counter,
    the_first_copies_and_fills_do_not_block_behind_a_gate,
    a_capture_survives_allocations_drops_and_refused_uses,
    a_slice_that_threads_share_arrives_whole_on_each_kind_of_stream,
];

fn kernels_on_three_streams_take_turns_on_one_counter(device: Device) -> Outcome {
    const TURNS: usize = 600;
    let streams = [Stream::new(device)?, Stream::new(device)?, Stream::new(device)?];
    assert_eq!(streams[0].native_handle()?, raw::stream(&streams[0])?);
    let mut counter = DeviceBuffer::<u32>::zeroed(&streams[0], 1)?;
    let mut tickets = HostBuffer::zeroed(device, TURNS)?;
    for turn in 0..TURNS {
        let (stream, download) = (&streams[turn % 2], &streams[2]);
        let mut slot = DeviceBuffer::<u32>::new(stream, 1)?;
        stream.access((&mut counter, &mut slot)).launch(|(counter, slot)| {
            // SAFETY: each is one word, which this use may write.
            unsafe { kernels::stamp(stream, counter.as_mut_ptr()?, slot.as_mut_ptr()?) }
        })??;
        download.copy(&slot, tickets.slice_mut(turn..=turn)?)?;
    }
    assert!(tickets.read()?.iter().copied().eq(1..=TURNS as u32));
    Ok(())
}

/// A driver may load code for its own copies and fills on first use, and loading stalls behind a gate.
fn the_first_copies_and_fills_do_not_block_behind_a_gate(device: Device) -> Outcome {
    need(device, Capabilities::GATES)?;
    let (stream, (done, is_done)) = (Stream::new(device)?, mpsc::channel::<()>());
    let gate = stream.hold()?;
    let opener = thread::spawn(move || {
        let in_time = is_done.recv_timeout(Duration::from_secs(5)).is_ok();
        gate.open();
        in_time
    });
    for len in [5, 1 << 20] {
        let mut host = HostBuffer::<u32>::zeroed(device, len)?;
        let (mut x, mut y) =
            (DeviceBuffer::zeroed(&stream, len)?, DeviceBuffer::new(&stream, len)?);
        stream.copy(&host, &mut x)?;
        stream.fill(&mut x, 0x0102_0304)?;
        stream.copy(&x, &mut y)?;
        stream.copy(x.slice(1..)?, y.slice_mut(..len - 1)?)?;
        stream.copy(&y, &mut host)?;
    }
    done.send(()).unwrap_or_default();
    assert!(opener.join().expect("the gate opens"), "a call blocked until the gate opened");
    Ok(stream.synchronize()?)
}

fn a_capture_survives_allocations_drops_and_refused_uses(device: Device) -> Outcome {
    let (captured, other) = (Stream::new(device)?, Stream::new(device)?);
    let (mut x, dropped) =
        (DeviceBuffer::from_slice(&other, &[1, 2])?, DeviceBuffer::<u8>::zeroed(&other, 9)?);
    capture(&captured, || {
        drop(dropped);
        assert_eq!(captured.fill(&mut x, 3), Err(Error::Capturing));
        let request = || DeviceBuffer::from_slice(&other, &vec![7_u8; 3 << 20])?.to_vec(&other);
        let reply = thread::scope(|scope| scope.spawn(request).join()).expect("no panic")?;
        assert!(reply.iter().all(|&it| it == 7));
        device.memory_info()?;
        Ok(device.empty_cache()?)
    })?;
    assert_eq!(x.to_vec(&captured)?, [1, 2]);
    Ok(())
}

fn a_slice_that_threads_share_arrives_whole_on_each_kind_of_stream(device: Device) -> Outcome {
    // SAFETY: the per-thread handle is always valid.
    let per_thread = unsafe { raw::import_stream(device, ptr::without_provenance_mut(2), ()) }?;
    let reader = Stream::new(device)?;
    for (stream, first) in
        [(Stream::new(device)?, 0), (device.default_stream()?, 1), (per_thread, 2)]
    {
        // The period is a prime, so no two chunks are alike, and the last one is short.
        let bytes = Vec::from_iter(first..first + 251_u8).repeat(201_000);
        let arrived = DeviceBuffer::from_slice(&stream, &bytes)?.to_vec(&reader)?;
        assert!(arrived == bytes, "the bytes differ after an upload on {stream:?}");
    }
    Ok(())
}
