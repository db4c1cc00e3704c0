//! Events that are dropped, outlive their stream, or are recorded again under a notification.

use std::sync::Arc;

use device_sync_core::backend::{EventOptions, Progress, StreamOptions};
use device_sync_core::{Capabilities, DeviceGuard, DeviceGuardImpl};

use crate::rig::{Outcome, Rig, Wakes, stays};

typed_cases![
    a_wait_holds_when_its_pending_event_is_dropped: DROPS,
    an_event_outlives_the_stream_that_it_was_recorded_on: DROPS,
    a_notification_keeps_the_record_that_it_was_given: BINDING,
];

fn a_wait_holds_when_its_pending_event_is_dropped<B: DeviceGuardImpl>(rig: &Rig) -> Outcome {
    let (backend, stamps, [held, waiter]) =
        (rig.ty.downcast::<B>()?, rig.stamps()?, rig.streams()?);
    let _current = DeviceGuard::new(rig.device)?;
    let event = backend.create_event(rig.device.index(), &EventOptions::default())?;
    let gate = rig.hold(&held)?;
    backend.record_event(&event, backend.native_stream(&held)?)?;
    backend.block_event(&event, backend.native_stream(&waiter)?)?;
    stamps.stamp(&waiter, 0)?;
    rig.if_stuck("dropping a pending event waits for it, or loses the wait for it".into());
    drop(event);
    stays("the wait outlives its event", || Ok(stamps.read(0) == 0))?;
    gate.open();
    waiter.synchronize()?;
    assert_eq!(stamps.read(0), 1);
    Ok(())
}

fn an_event_outlives_the_stream_that_it_was_recorded_on<B: DeviceGuardImpl>(rig: &Rig) -> Outcome {
    let (backend, [waiter], index) = (rig.ty.downcast::<B>()?, rig.streams()?, rig.device.index());
    let _current = DeviceGuard::new(rig.device)?;
    let stream = backend.create_stream(index, &StreamOptions::default())?;
    let event = backend.create_event(index, &EventOptions::default())?;
    backend.record_event(&event, &stream)?;
    backend.synchronize_stream(&stream)?;
    drop(stream);
    assert_eq!(backend.query_event(&event)?, Progress::Done);
    backend.block_event(&event, backend.native_stream(&waiter)?)?;
    Ok(waiter.synchronize()?)
}

fn a_notification_keeps_the_record_that_it_was_given<B: DeviceGuardImpl>(rig: &Rig) -> Outcome {
    rig.need(Capabilities::NOTIFY)?;
    let (backend, [first, idle, last]) = (rig.ty.downcast::<B>()?, rig.streams()?);
    let (gate, _never_opened) = (rig.hold(&first)?, rig.hold(&last)?);
    let (event, wakes) = (rig.recorded(&first)?, Wakes::new());
    let native = backend.export_event(&event)?;
    backend.notify_event(native, Arc::clone(&wakes).into())?;
    backend.record_event(native, backend.native_stream(&idle)?)?;
    idle.synchronize()?;
    stays("a newer record wakes nobody who waits for an older one", || Ok(wakes.count() == 0))?;
    backend.record_event(native, backend.native_stream(&last)?)?;
    gate.open();
    rig.if_stuck("the waker was not woken when the record that it was given was reached".into());
    wakes.wait()
}
