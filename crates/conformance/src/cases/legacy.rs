//! The default stream and blocking streams. Each case runs with host work, and again with native work.

use std::thread;
use std::time::Duration;

use crate::rig::{BlockedWork, Outcome, Rig, open_soon, stays, stays_busy};

cases![
    blocking_and_default_streams_wait_for_each_other,
    non_blocking_streams_ignore_the_default_stream,
    blocking_streams_ignore_each_other,
    the_default_stream_is_busy_while_a_blocking_stream_is,
    a_record_on_the_default_stream_covers_blocking_streams,
    a_wait_on_the_default_stream_is_a_barrier_even_when_finished,
    synchronizing_a_blocking_stream_waits_for_its_work,
    synchronizing_a_blocking_stream_leaves_out_the_default_streams_later_work,
];

fn blocking_and_default_streams_wait_for_each_other(rig: &Rig) -> Outcome {
    let (stamps, blocking) = (rig.stamps()?, rig.blocking_stream()?);
    let default = rig.device.default_stream()?;
    for (slot, first, second) in [(0, &default, &blocking), (2, &blocking, &default)] {
        let gate = rig.hold(first)?;
        stamps.stamp(first, slot)?;
        stamps.stamp(second, slot + 1)?;
        stays("the second stream waits", || Ok(stamps.read(slot + 1) == 0))?;
        gate.open();
        second.synchronize()?;
        assert_eq!(stamps.read(slot) + 1, stamps.read(slot + 1));
    }
    Ok(())
}

fn non_blocking_streams_ignore_the_default_stream(rig: &Rig) -> Outcome {
    let (stamps, [free]) = (rig.stamps()?, rig.streams()?);
    let default = rig.device.default_stream()?;
    for (slot, held, other) in [(0, &default, &free), (1, &free, &default)] {
        let _gate = rig.hold(held)?;
        stamps.stamp(other, slot)?;
        other.synchronize()?;
        assert_ne!(stamps.read(slot), 0);
    }
    Ok(())
}

fn blocking_streams_ignore_each_other(rig: &Rig) -> Outcome {
    let (stamps, a, b) = (rig.stamps()?, rig.blocking_stream()?, rig.blocking_stream()?);
    let _gate = rig.hold(&a)?;
    stamps.stamp(&b, 0)?;
    b.synchronize()?;
    assert_eq!(stamps.read(0), 1);
    Ok(())
}

fn the_default_stream_is_busy_while_a_blocking_stream_is(rig: &Rig) -> Outcome {
    let (stamps, blocking) = (rig.stamps()?, rig.blocking_stream()?);
    let default = rig.device.default_stream()?;
    let gate = rig.hold(&blocking)?;
    stamps.stamp(&blocking, 0)?;
    stays_busy(&default)?;
    open_soon(gate);
    default.synchronize()?;
    assert_eq!(stamps.read(0), 1);
    Ok(())
}

fn a_record_on_the_default_stream_covers_blocking_streams(rig: &Rig) -> Outcome {
    let (stamps, blocking) = (rig.stamps()?, rig.blocking_stream()?);
    let gate = rig.hold(&blocking)?;
    stamps.stamp(&blocking, 0)?;
    let marker = rig.device.default_stream()?.mark()?;
    stays("the marker is pending", || Ok(!marker.query()?))?;
    gate.open();
    marker.wait()?;
    assert_eq!(stamps.read(0), 1);
    Ok(())
}

fn a_wait_on_the_default_stream_is_a_barrier_even_when_finished(rig: &Rig) -> Outcome {
    let (stamps, a, b) = (rig.stamps()?, rig.blocking_stream()?, rig.blocking_stream()?);
    let foreign = device_sync_core::Stream::new(rig.foreign_device()?)?;
    let default = rig.device.default_stream()?;
    for (slot, source) in [&a, &default, &foreign].into_iter().enumerate() {
        let finished = source.mark()?;
        finished.wait()?;
        let gate = rig.hold(&a)?;
        default.wait(&finished)?;
        stamps.stamp(&b, slot)?;
        stays("B waits for A", || Ok(stamps.read(slot) == 0))?;
        gate.open();
        b.synchronize()?;
    }
    Ok(())
}

fn synchronizing_a_blocking_stream_waits_for_its_work(rig: &Rig) -> Outcome {
    let (stamps, blocking) = (rig.stamps()?, rig.blocking_stream()?);
    let gate = rig.hold(&blocking)?;
    stamps.stamp(&blocking, 0)?;
    open_soon(gate);
    blocking.synchronize()?;
    assert_eq!(stamps.read(0), 1);
    Ok(())
}

fn synchronizing_a_blocking_stream_leaves_out_the_default_streams_later_work(rig: &Rig) -> Outcome {
    let (stamps, blocking) = (rig.stamps()?, rig.blocking_stream()?);
    let default = rig.device.default_stream()?;
    for (slot, has_later_work) in [false, true].into_iter().enumerate() {
        blocking.enqueue(|| thread::sleep(Duration::from_millis(5)))?;
        stamps.stamp(&blocking, slot)?;
        let _later = has_later_work.then(|| BlockedWork::on(&default)).transpose()?;
        blocking.synchronize()?;
        assert_ne!(stamps.read(slot), 0);
    }
    Ok(())
}
