//! Data across forks, exit, faults and `release_all`. Each case has a process of its own.

use std::process;
use std::sync::Arc;

use device_sync_core::Error;
use device_sync_data::{DeviceBuffer, DeviceMemoryExt, HostBuffer, StreamDataExt, Tracked};

use super::{LEN, assert_all, filled, on_host, streams};
use crate::cases::faults::doom;
use crate::rig::{Outcome, Rig, assert_err, eventually};
use crate::system;

cases![
    a_forked_child_is_refused_its_parents_data_and_frees_none,
    exit_with_pending_uses_is_silent,
    a_fault_fails_what_was_being_written: FAULTS,
    release_all_frees_the_pool_and_leaves_buffers_stale: MEMORY_SAFETY,
];

fn a_forked_child_is_refused_its_parents_data_and_frees_none(rig: &Rig) -> Outcome {
    let ([stream], value) = (streams(rig)?, Arc::new(()));
    let (x, mut out, tracked) =
        (filled(&stream, 1)?, on_host(rig, 0)?, Tracked::new(Arc::clone(&value)));
    let gate = rig.hold(&stream)?;
    stream.copy(&x, &mut out)?;
    stream.access(&tracked).launch(|_| ())?;
    let mut inherited = Some((x, out, tracked));
    let child_passed = system::in_forked_child(|| {
        let Some((mut x, mut out, tracked)) = inherited.take() else { return false };
        let outcomes = [
            out.write().map(drop),
            pollster::block_on(x.ready()),
            tracked.read().map(drop),
            stream.fill(&mut x, 2),
            stream.access(&tracked).launch(|_| ()),
            DeviceBuffer::<u8>::new(&stream, 1).map(drop),
            HostBuffer::<u8>::zeroed(rig.device, 1).map(drop),
            rig.device.empty_cache(),
        ];
        drop((x, out, tracked));
        outcomes.iter().all(|it| matches!(it, Err(Error::Forked { .. })))
            && Arc::strong_count(&value) == 2
    })?;
    assert!(child_passed);
    gate.open();
    assert_all(&inherited.expect("the parent keeps them").1.read()?, 1);
    Ok(())
}

fn exit_with_pending_uses_is_silent(rig: &Rig) -> Outcome {
    thread_local!(static KEPT: std::cell::OnceCell<DeviceBuffer<u32>> = const { std::cell::OnceCell::new() });
    let [first, second] = streams(rig)?;
    let (x, mut out) = (filled(&first, 1)?, on_host(rig, 0)?);
    second.copy(&x, &mut out)?;
    first.access(&Tracked::new(vec![1])).launch(|_| ())?;
    assert!(KEPT.with(|kept| kept.set(x).is_ok()));
    process::exit(0)
}

fn a_fault_fails_what_was_being_written(rig: &Rig) -> Outcome {
    let ([stream, other], value) = (streams(rig)?, Arc::new(()));
    let (x, mut out, mut early) = (filled(&stream, 1)?, on_host(rig, 0)?, on_host(rig, 0)?);
    stream.copy(&x, &mut early)?;
    early.read()?;
    let gate = doom(rig, &stream)?;
    stream.copy(&x, &mut out)?;
    stream.access(&Tracked::new(Arc::clone(&value))).launch(|_| ())?;
    gate.open();
    assert_err!(out.read().map(drop), Error::DeviceFault(_));
    assert_err!(x.to_vec(&other), Error::DeviceFault(_));
    assert_err!(DeviceBuffer::<u8>::new(&other, 1), Error::DeviceFault(_));
    assert_all(&early.read()?, 1);
    eventually(|| Ok(Arc::strong_count(&value) == 1))
}

fn release_all_frees_the_pool_and_leaves_buffers_stale(rig: &Rig) -> Outcome {
    let ([stream], value) = (streams(rig)?, Arc::new(()));
    let (mut x, mut out) = (filled(&stream, 1)?, on_host(rig, 0)?);
    stream.copy(&x, &mut out)?;
    stream.access(&Tracked::new(Arc::clone(&value))).launch(|_| ())?;
    // SAFETY: this process has no other user of the backend, and takes no native handle.
    unsafe { rig.ty.release_all() }?;
    assert_eq!(Arc::strong_count(&value), 1);
    let [fresh] = rig.streams()?;
    assert_err!(fresh.fill(&mut x, 2), Error::Released { .. });
    assert_err!(out.read().map(drop), Error::Released { .. });
    drop((x, out));
    rig.device.empty_cache()?;
    assert_eq!(rig.device.memory_stats().reserved, 0);
    assert_all(&DeviceBuffer::zeroed(&fresh, LEN)?.to_vec(&fresh)?, 0);
    Ok(())
}
