//! Events whose native handle has been given out.

use device_sync_core::{Error, Event, EventFlags};

use crate::rig::{Outcome, Rig, assert_err, stays, stays_busy};

cases![
    another_librarys_record_is_seen_after_ours_finished,
    another_librarys_record_says_nothing_of_our_stream,
    one_that_we_never_recorded_still_asks_the_driver: UNRECORDED,
    it_can_still_be_recorded_but_has_no_marker,
    a_handle_that_a_marker_shares_is_not_given_out,
];

fn another_librarys_record_is_seen_after_ours_finished(rig: &Rig) -> Outcome {
    let [ours, theirs, consumer] = rig.streams()?;
    let event = rig.recorded(&ours)?;
    event.synchronize()?;
    let gate = rig.hold(&theirs)?;
    (rig.subject.export)(&event, Some(&theirs))?;
    stays("their record is pending", || Ok(!event.query()?))?;
    event.block(&consumer)?;
    event.block(&ours)?;
    stays_busy(&consumer)?;
    stays_busy(&ours)?;
    gate.open();
    event.synchronize()?;
    Ok(())
}

fn another_librarys_record_says_nothing_of_our_stream(rig: &Rig) -> Outcome {
    let [ours, theirs] = rig.streams()?;
    let _gate = rig.hold(&ours)?;
    let earlier = ours.mark()?;
    let event = rig.recorded(&ours)?;
    (rig.subject.export)(&event, Some(&theirs))?;
    event.synchronize()?;
    assert!(!earlier.query()?);
    Ok(())
}

fn one_that_we_never_recorded_still_asks_the_driver(rig: &Rig) -> Outcome {
    let [held] = rig.streams()?;
    let _gate = rig.hold(&held)?;
    // Leaves a pending event in the pool.
    drop(rig.recorded(&held)?);
    let mut event = Event::on(rig.device, EventFlags::empty())?;
    (rig.subject.export)(&event, None)?;
    assert!(event.query()?);
    (rig.subject.export)(&event, Some(&held))?;
    event.reset();
    assert_eq!((event.version(), event.query()?), (0, false));
    Ok(())
}

fn it_can_still_be_recorded_but_has_no_marker(rig: &Rig) -> Outcome {
    let [idle, held] = rig.streams()?;
    let mut event = rig.recorded(&idle)?;
    (rig.subject.export)(&event, None)?;
    let _gate = rig.hold(&held)?;
    event.record(&held)?;
    assert_eq!((event.version(), event.query()?), (2, false));
    assert_err!(event.marker(), Error::SharedEvent);
    (rig.subject.export)(&event, Some(&idle))?;
    event.synchronize()?;
    Ok(())
}

fn a_handle_that_a_marker_shares_is_not_given_out(rig: &Rig) -> Outcome {
    let [stream] = rig.streams()?;
    assert_err!((rig.subject.export)(&rig.event(), None), Error::Unbound);
    let event = rig.recorded(&stream)?;
    let marker = event.marker()?;
    assert_err!((rig.subject.export)(&event, None), Error::MarkerAlive);
    assert_eq!(event.marker()?, marker);
    drop(marker);
    (rig.subject.export)(&event, None)?;
    Ok(())
}
