//! Versions, never-recorded events, and an event's device.

use std::collections::HashSet;

use device_sync_core::{
    Capabilities, DeviceGuardImpl, Error, Event, EventFlags, Priority, Status, Stream,
};

use crate::rig::{Outcome, Rig, assert_err, eventually, open_soon, stays, stays_busy};

cases![
    each_record_makes_a_version,
    never_recorded_counts_as_finished: UNRECORDED,
    a_new_event_does_not_inherit_a_dropped_ones_record: UNRECORDED,
    reset_forgets_the_record_but_not_the_device: UNRECORDED,
    record_once_keeps_the_first_record,
    query_speaks_of_the_newest_version,
    a_marker_keeps_its_version: BINDING,
    a_finished_marker_does_not_finish_later_ones,
    markers_are_equal_when_they_come_from_one_record,
    a_blocking_event_waits_like_any_other: VISIBILITY,
    recording_on_another_device_changes_nothing: EVENT_DEVICE,
    recording_on_another_backend_changes_nothing: EVENT_DEVICE,
    waits_cross_devices: EVENT_DEVICE,
    bad_flags_are_refused_when_the_event_gets_its_device: EVENT_DEVICE,
    an_ability_works_or_is_refused_by_name: EVENT_DEVICE,
    static_dispatch_behaves_as_the_table_does: VISIBILITY,
];

fn each_record_makes_a_version(rig: &Rig) -> Outcome {
    let [stream] = rig.streams()?;
    let mut event = rig.event();
    assert_eq!((event.version(), event.was_marked_for_recording()), (0, false));
    for version in 1..=3 {
        event.record(&stream)?;
        assert_eq!((event.version(), event.was_marked_for_recording()), (version, true));
    }
    event.synchronize()?;
    assert!(event.query()?);
    Ok(())
}

fn never_recorded_counts_as_finished(rig: &Rig) -> Outcome {
    let [stream] = rig.streams()?;
    for event in [rig.event(), Event::on(rig.device, EventFlags::empty())?] {
        assert!(event.query()?);
        event.synchronize()?;
        event.block(&stream)?;
        let marker = event.marker()?;
        assert_eq!(marker.status()?, Status::Finished);
        assert_eq!((marker.device(), marker.stream_id()), (None, None));
        marker.wait()?;
        stream.wait(&marker)?;
    }
    stream.synchronize()?;
    Ok(())
}

fn a_new_event_does_not_inherit_a_dropped_ones_record(rig: &Rig) -> Outcome {
    let [held, other] = rig.streams()?;
    let _gate = rig.hold(&held)?;
    drop(rig.recorded(&held)?);
    let event = Event::on(rig.device, EventFlags::empty())?;
    assert!(event.query()?);
    event.block(&other)?;
    other.synchronize()?;
    Ok(())
}

fn reset_forgets_the_record_but_not_the_device(rig: &Rig) -> Outcome {
    let [held, other] = rig.streams()?;
    let _gate = rig.hold(&held)?;
    let mut event = rig.recorded(&held)?;
    let marker = event.marker()?;
    event.reset();
    assert_eq!((event.version(), event.device()), (0, Some(rig.device)));
    assert!(event.query()?);
    event.block(&other)?;
    other.synchronize()?;
    assert!(!marker.query()?);
    event.record_once(&held)?;
    assert_eq!((event.version(), event.query()?), (1, false));
    Ok(())
}

fn record_once_keeps_the_first_record(rig: &Rig) -> Outcome {
    let [idle, held] = rig.streams()?;
    let _gate = rig.hold(&held)?;
    let mut event = rig.event();
    event.record_once(&idle)?;
    event.record_once(&held)?;
    assert_eq!(event.version(), 1);
    event.synchronize()?;
    Ok(())
}

fn query_speaks_of_the_newest_version(rig: &Rig) -> Outcome {
    let [stream] = rig.streams()?;
    let mut event = rig.recorded(&stream)?;
    event.synchronize()?;
    let gate = rig.hold(&stream)?;
    event.record(&stream)?;
    stays("version 2 is pending", || Ok(!event.query()?))?;
    gate.open();
    eventually(|| event.query())?;
    Ok(())
}

fn a_marker_keeps_its_version(rig: &Rig) -> Outcome {
    let [a, b] = rig.streams()?;
    let (gate_a, gate_b) = (rig.hold(&a)?, rig.hold(&b)?);
    let mut event = rig.recorded(&a)?;
    let first = event.marker()?;
    event.record(&b)?;
    let second = event.marker()?;
    drop(event);
    assert_eq!((first.stream_id(), second.stream_id()), (Some(a.id()), Some(b.id())));
    gate_b.open();
    second.wait()?;
    stays("version 1 is pending", || Ok(first.status()? == Status::Pending))?;
    gate_a.open();
    first.wait()?;
    Ok(())
}

fn a_finished_marker_does_not_finish_later_ones(rig: &Rig) -> Outcome {
    let [stream] = rig.streams()?;
    let early = stream.mark()?;
    let gate = rig.hold(&stream)?;
    let late = stream.mark()?;
    early.wait()?;
    stays("the later marker is pending", || Ok(!late.query()?))?;
    gate.open();
    late.wait()?;
    assert!(early.query()?);
    Ok(())
}

#[expect(clippy::mutable_key_type, reason = "a marker's hash never changes")]
fn markers_are_equal_when_they_come_from_one_record(rig: &Rig) -> Outcome {
    let [stream] = rig.streams()?;
    let mut event = rig.recorded(&stream)?;
    let mut markers = HashSet::from([event.marker()?, event.marker()?]);
    assert_eq!(markers.len(), 1);
    event.record(&stream)?;
    markers.extend([event.marker()?, stream.mark()?]);
    assert_eq!(markers.len(), 3);
    assert!(markers.iter().all(|marker| marker.device() == Some(rig.device)));
    Ok(())
}

fn a_blocking_event_waits_like_any_other(rig: &Rig) -> Outcome {
    let [stream] = rig.streams()?;
    let mut event = Event::with_flags(rig.ty, EventFlags::BLOCKING);
    let gate = rig.hold(&stream)?;
    event.record(&stream)?;
    std::thread::scope(|scope| {
        let waiter = scope.spawn(|| event.synchronize());
        let waited = stays("the wait goes on", || Ok(!waiter.is_finished()));
        gate.open();
        waited
    })?;
    assert!(event.query()?);
    Ok(())
}

fn recording_on_another_device_changes_nothing(rig: &Rig) -> Outcome {
    let far = Stream::new(rig.second_device()?)?;
    let [near] = rig.streams()?;
    let _gate = rig.hold(&near)?;
    let mut event = rig.recorded(&near)?;
    assert_err!(event.record(&far), Error::DeviceMismatch { .. });
    assert_eq!((event.version(), event.device(), event.query()?), (1, Some(rig.device), false));

    let mut event = Event::on(rig.device, EventFlags::empty())?;
    assert_err!(event.record(&far), Error::DeviceMismatch { .. });
    Ok(())
}

fn recording_on_another_backend_changes_nothing(rig: &Rig) -> Outcome {
    let mut event = rig.event();
    assert_err!(event.record(&Stream::new(rig.foreign_device()?)?), Error::WrongBackend { .. });
    assert_eq!((event.version(), event.device()), (0, None));
    Ok(())
}

fn waits_cross_devices(rig: &Rig) -> Outcome {
    let far = Stream::new(rig.second_device()?)?;
    let [near] = rig.streams()?;
    let gate = rig.hold(&near)?;
    rig.recorded(&near)?.block(&far)?;
    stays_busy(&far)?;
    gate.open();
    far.synchronize()?;
    Ok(())
}

fn bad_flags_are_refused_when_the_event_gets_its_device(rig: &Rig) -> Outcome {
    let [stream] = rig.streams()?;
    for flags in [EventFlags::TIMING | EventFlags::INTERPROCESS, EventFlags::from_bits_retain(64)] {
        assert_err!(Event::on(rig.device, flags), Error::InvalidFlags { .. });
        let mut event = Event::with_flags(rig.ty, flags);
        assert_err!(event.record(&stream), Error::InvalidFlags { .. });
        assert_eq!((event.version(), event.device(), event.flags()), (0, None, flags));
    }
    Ok(())
}

fn an_ability_works_or_is_refused_by_name(rig: &Rig) -> Outcome {
    let [stream] = rig.streams()?;
    let urgent = Stream::builder(rig.device).priority(Priority::High);
    let attempts = [
        (Capabilities::TIMING, Event::on(rig.device, EventFlags::TIMING).map(drop)),
        (Capabilities::IPC, Event::on(rig.device, EventFlags::INTERPROCESS).map(drop)),
        (Capabilities::PRIORITIES, urgent.build().map(drop)),
        (Capabilities::GATES, stream.hold().map(drop)),
    ];
    for (ability, outcome) in attempts {
        let offered = rig.device.capabilities().contains(ability);
        assert_eq!(outcome, if offered { Ok(()) } else { Err(Error::unsupported(ability)) });
    }
    Ok(())
}

fn static_dispatch_behaves_as_the_table_does(rig: &Rig) -> Outcome {
    (rig.subject.static_dispatch)(rig)
}

pub(crate) fn static_dispatch<B: DeviceGuardImpl>(rig: &Rig) -> Outcome {
    let ([producer, consumer], foreign) = (rig.streams()?, Stream::new(rig.foreign_device()?)?);
    let mut event = Event::new_in(rig.ty.downcast::<B>()?);
    assert_err!(event.record(&foreign), Error::WrongBackend { .. });
    let gate = rig.hold(&producer)?;
    event.record(&producer)?;
    event.block(&consumer)?;
    stays_busy(&consumer)?;
    assert!(!event.query()?);
    open_soon(gate);
    event.block(&foreign)?;
    let event = event.into_dyn();
    assert_eq!((event.version(), event.query()?), (1, true));
    Ok(())
}
