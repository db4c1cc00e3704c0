//! What the backend's own memory calls must hold: each byte, in its turn, and no other byte.

use std::mem::ManuallyDrop;

use device_sync_core::backend::{Address, MemoryModel};
use device_sync_core::extension::memory;
use device_sync_core::{Error, Stream};
use device_sync_data::{DeviceBuffer, DeviceMemoryExt, HostBuffer, StreamDataExt};

use super::{MIB, assert_all, filled, on_host, streams};
use crate::rig::{BlockedWork, Outcome, Rig, ignore, open_soon, stays_busy};

cases![
    copies_and_fills_touch_memory_only_in_their_turn,
    copies_and_fills_wait_for_the_blocked_host_work_ahead_of_them,
    a_copy_or_fill_waits_while_the_host_work_ahead_of_it_is_blocked: STREAM_ORDER,
    copies_and_fills_keep_the_default_streams_implied_waits: DEFAULT_STREAM,
    host_work_and_waits_come_after_a_long_copy,
    a_copy_or_fill_touches_exactly_its_bytes,
    live_buffers_share_no_bytes: MEMORY_SAFETY,
    buffers_are_aligned_to_256_bytes: ALIGNMENT,
];

/// While `hold`'s value lives, queues a fill and a copy in each direction, each between an earlier
/// and a later use of both its ends. Any one that runs early or late changes what arrives.
fn check_turns<H>(rig: &Rig, hold: impl FnOnce(&Stream) -> Outcome<H>) -> Outcome {
    let [stream] = streams(rig)?;
    let (mut x, mut y, mut input) = (filled(&stream, 1)?, filled(&stream, 2)?, on_host(rig, 3)?);
    let mut seen = (0..4).map(|_| on_host(rig, 0)).collect::<Outcome<Vec<_>>>()?;
    // A driver may load code for its first copy within the device, which stalls behind a gate.
    stream.copy(&filled(&stream, 2)?, &mut y).and_then(|()| stream.synchronize())?;
    let held = hold(&stream)?;
    stream.copy(&x, &mut seen[0])?;
    stream.fill(&mut x, 4)?;
    stream.copy(&y, &mut seen[1])?;
    stream.copy(&x, &mut y)?;
    stream.access(&mut input).run(|input| input.fill(5))?;
    stream.copy(&input, &mut x)?;
    stream.copy(&y, &mut seen[2])?;
    stream.copy(&x, &mut seen[3])?;
    stream.fill(&mut x, 6).and(stream.fill(&mut y, 7)).and(stream.fill(&mut input, 8))?;
    stays_busy(&stream)?;
    drop(held);
    let firsts = seen.iter().map(|it| Ok(it.read()?[0])).collect::<Outcome<Vec<_>>>()?;
    assert_eq!(firsts, [1, 2, 4, 5], "a copy or a fill ran out of its turn");
    assert_all(&x.to_vec(&stream)?, 6);
    Ok(())
}

fn copies_and_fills_touch_memory_only_in_their_turn(rig: &Rig) -> Outcome {
    check_turns(rig, |stream| rig.hold(stream))
}

fn copies_and_fills_wait_for_the_blocked_host_work_ahead_of_them(rig: &Rig) -> Outcome {
    check_turns(rig, BlockedWork::on)
}

/// Where a buffer starts, for a call on it that the library does not know of and so does not order.
fn address_of(stream: &Stream, buffer: &DeviceBuffer<u32>) -> Outcome<Address> {
    Ok(stream.access(buffer).launch(|buffer| Address::Device {
        allocation: buffer.handle().expose_provenance(),
        offset: buffer.byte_offset(),
    })?)
}

/// Host work cannot touch device memory, so only a look from another stream shows an early write.
/// Where memory is known by handle, the driver need not allow that look.
fn a_copy_or_fill_waits_while_the_host_work_ahead_of_it_is_blocked(rig: &Rig) -> Outcome {
    if memory::model(rig.device) != MemoryModel::Pointers {
        return ignore("needs device memory that is known by address");
    }
    let [stream, reader] = streams(rig)?;
    let (mut x, twos, mut out) = (filled(&stream, 0)?, filled(&stream, 2)?, on_host(rig, 0)?);
    let from = address_of(&stream, &x)?;
    // A driver may load code for its first copy within the device, which stalls behind host work.
    stream.copy(&twos, &mut x)?;
    for what in ["fill", "copy"] {
        stream.fill(&mut x, 1).and(stream.synchronize())?;
        let blocked = BlockedWork::on(&stream)?;
        if what == "fill" { stream.fill(&mut x, 2) } else { stream.copy(&twos, &mut x) }?;
        blocked.wait_until_it_runs()?;
        stays_busy(&stream)?;
        reader.access(&mut out).launch(|out| {
            let to = Address::Host(out.as_mut_ptr()?.expose_provenance());
            // SAFETY: `out` is this use's. The pending write keeps `x` until `blocked` goes.
            unsafe { memory::copy(&reader, from, to, size_of::<u32>()) }
        })??;
        assert_eq!(out.read()?[0], 1, "a {what} ran while the host work ahead of it was blocked");
        drop(blocked);
        assert_all(&x.to_vec(&stream)?, 2);
    }
    Ok(())
}

/// The blocking stream's call is kept from the library, which would add a wait of its own.
fn copies_and_fills_keep_the_default_streams_implied_waits(rig: &Rig) -> Outcome {
    if !matches!(memory::model(rig.device), MemoryModel::Pointers | MemoryModel::Handles) {
        return ignore("the backend has no copies or fills of its own");
    }
    let (blocking, default) = (rig.blocking_stream()?, rig.device.default_stream()?);
    // They are leaked if the case fails, since a call unknown to the library may be pending.
    let mut buffers = ManuallyDrop::new([filled(&default, 1)?, filled(&default, 1)?]);
    let [x, y] = &mut *buffers;
    let (at_x, at_y) = (address_of(&default, x)?, address_of(&default, y)?);
    default.copy(&*x, &mut *y).and(default.synchronize())?;
    for (value, is_copy) in [(2, true), (3, false)] {
        let gate = rig.hold(&default)?;
        default.fill(&mut *x, value).and(default.fill(&mut *y, 9))?;
        // SAFETY: both buffers are the device's, and outlive the wait for the stream.
        unsafe {
            match is_copy {
                true => memory::copy(&blocking, at_x, at_y, size_of::<u32>()),
                false => memory::fill(&blocking, at_y, size_of::<u32>(), value.to_ne_bytes()),
            }
        }?;
        open_soon(gate);
        blocking.synchronize().and(default.synchronize())?;
        let what = if is_copy { "copy" } else { "fill" };
        assert_eq!(y.to_vec(&default)?[0], value, "a {what} overtook the default stream's work");
    }
    drop(ManuallyDrop::into_inner(buffers));
    Ok(())
}

/// The copies are long, so that whatever does not wait for them finds the last element unwritten.
fn host_work_and_waits_come_after_a_long_copy(rig: &Rig) -> Outcome {
    const LEN: usize = MIB;
    let [stream, other] = streams(rig)?;
    let mut x = DeviceBuffer::<u32>::new(&stream, LEN)?;
    let (mut out, mut last) = (HostBuffer::zeroed(rig.device, LEN)?, on_host(rig, 0)?);
    for (value, reader) in (1..=12).zip([&stream, &other].into_iter().cycle()) {
        stream.fill(&mut x, value).and(stream.copy(&x, &mut out))?;
        reader.access((&out, &mut last)).run(|(out, last)| last[0] = out[LEN - 1])?;
        assert_eq!(last.read()?[0], value, "host work on {reader} ran before a copy had ended");
    }
    Ok(())
}

fn a_copy_or_fill_touches_exactly_its_bytes(rig: &Rig) -> Outcome {
    const ROOM: usize = 320;
    // Each is where the bytes come from, where they go and how many they are.
    const SPANS: [(usize, usize, usize); 7] =
        [(0, 0, 1), (1, 2, 3), (4, 4, 4), (3, 0, 5), (0, 7, 8), (8, 12, 255), (5, 3, 257)];
    let ([stream], len) = (streams(rig)?, ROOM * SPANS.len());
    let bytes = Vec::from_iter((0..len).map(|at| (at % 251 + 1) as u8));
    let (host, device) =
        (HostBuffer::from_slice(rig.device, &bytes)?, DeviceBuffer::from_slice(&stream, &bytes)?);
    let new = || DeviceBuffer::<u8>::zeroed(&stream, len);
    let (mut uploaded, mut moved, mut filled) = (new()?, new()?, new()?);
    let mut downloaded = HostBuffer::<u8>::zeroed(rig.device, len)?;
    let (mut after_copies, mut after_fills) = (vec![0; len], vec![0; len]);
    for (index, (from, to, count)) in SPANS.into_iter().enumerate() {
        let [from, to] = [from, to].map(|at| index * ROOM + at).map(|at| at..at + count);
        stream.copy(host.slice(from.clone())?, uploaded.slice_mut(to.clone())?)?;
        stream.copy(device.slice(from.clone())?, moved.slice_mut(to.clone())?)?;
        stream.copy(device.slice(from.clone())?, downloaded.slice_mut(to.clone())?)?;
        stream.fill(filled.slice_mut(to.clone())?, 9)?;
        after_copies[to.clone()].copy_from_slice(&bytes[from]);
        after_fills[to].fill(9);
    }
    let results = [
        ("a copy to the device", uploaded.to_vec(&stream)?, &after_copies),
        ("a copy within the device", moved.to_vec(&stream)?, &after_copies),
        ("a copy to the host", downloaded.read()?.to_vec(), &after_copies),
        ("a fill", filled.to_vec(&stream)?, &after_fills),
    ];
    for (what, found, expected) in results {
        if let Some(at) = (0..len).find(|&at| found[at] != expected[at]) {
            let (_, to, count) = SPANS[at / ROOM];
            let (offset, found, expected) = (at % ROOM, found[at], expected[at]);
            panic!(
                "{what} of {count} bytes at offset {to} left {found} at offset {offset}, and not \
                 {expected}"
            );
        }
    }
    Ok(())
}

/// A buffer of this size takes a whole allocation of the backend's, once the cache is empty.
const WHOLE: usize = 4 * MIB;

/// The ends of an allocation are where it would run into its neighbour.
fn live_buffers_share_no_bytes(rig: &Rig) -> Outcome {
    const ENDS: [std::ops::Range<usize>; 2] = [0..4096, WHOLE - 4096..WHOLE];
    let [stream] = streams(rig)?;
    rig.device.empty_cache()?;
    let (mut on_device, mut on_host) = (Vec::new(), Vec::new());
    for _ in 0..3 {
        on_device.push(DeviceBuffer::<u8>::new(&stream, WHOLE)?);
        on_host.push(HostBuffer::<u8>::zeroed(rig.device, WHOLE)?);
    }
    for (value, (device, host)) in (1..).zip(on_device.iter_mut().zip(&mut on_host)) {
        for end in ENDS {
            stream.fill(device.slice_mut(end.clone())?, value)?;
            host.write()?[end].fill(value + 10);
        }
    }
    let mut seen = HostBuffer::<u8>::zeroed(rig.device, 4096)?;
    for (value, (device, host)) in (1..).zip(on_device.iter().zip(&on_host)) {
        for end in ENDS {
            stream.copy(device.slice(end.clone())?, &mut seen)?;
            assert!(
                *seen.read()? == [value; 4096],
                "a device buffer's bytes {end:?} are another's"
            );
            let is_whole = host.read()?[end.clone()] == [value + 10; 4096];
            assert!(is_whole, "a host buffer's bytes {end:?} are another's");
        }
    }
    Ok(())
}

fn buffers_are_aligned_to_256_bytes(rig: &Rig) -> Outcome {
    let ([stream], mut live) = (streams(rig)?, Vec::new());
    for len in [1, 257, WHOLE, WHOLE + 1] {
        let (device, host) =
            (DeviceBuffer::<u8>::new(&stream, len)?, HostBuffer::<u8>::zeroed(rig.device, len)?);
        let address =
            match stream.access(&device).launch(|it| it.as_ptr().map(<*const u8>::addr))? {
                // Memory that is known by handle has no address.
                Err(Error::InvalidHandle { .. }) => 0,
                address => address?,
            };
        for (kind, address) in [("device", address), ("host", host.read()?.as_ptr().addr())] {
            assert!(address % 256 == 0, "a {kind} buffer of {len} bytes is at {address:#x}");
        }
        live.push((device, host));
    }
    Ok(())
}
