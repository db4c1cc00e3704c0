//! Timed events.

use std::thread;
use std::time::{Duration, Instant};

use device_sync_core::{Error, Stream};

use crate::rig::{Outcome, Rig, assert_err};

cases![
    a_span_covers_the_work_between,
    a_reversed_span_is_negative_or_an_error,
    untimed_unrecorded_and_unfinished_are_three_errors,
    two_devices_have_no_common_clock,
    the_newest_record_gives_the_time,
];

fn a_span_covers_the_work_between(rig: &Rig) -> Outcome {
    let [stream] = rig.streams()?;
    let (mut start, mut end) = (rig.timed()?, rig.timed()?);
    let outer = Instant::now();
    start.record(&stream)?;
    stream.enqueue(|| thread::sleep(Duration::from_millis(10)))?;
    end.record(&stream)?;
    end.synchronize()?;
    let (ms, outer) = (start.elapsed_ms(&end)?, outer.elapsed().as_secs_f64() * 1e3);
    // The device's clock is not the host's, so each bound has a millisecond of slack.
    let (least, most) = (10.0 - 1.0, outer + 1.0);
    assert!(
        (least..=most).contains(&ms),
        "`elapsed_ms` gave {ms} across 10 ms of host work, and {least} to {most:.1} was expected. \
         Its unit is the millisecond, and a time is taken when the stream reaches the record"
    );
    assert!((ms - start.elapsed_time(&end)?.as_secs_f64() * 1e3).abs() < 1e-3);
    Ok(())
}

fn a_reversed_span_is_negative_or_an_error(rig: &Rig) -> Outcome {
    let [stream] = rig.streams()?;
    let (mut start, mut end) = (rig.timed()?, rig.timed()?);
    start.record(&stream)?;
    stream.enqueue(|| thread::sleep(Duration::from_millis(2)))?;
    end.record(&stream)?;
    stream.synchronize()?;
    let ms = end.elapsed_ms(&start)?;
    assert!(ms < 0.0, "`elapsed_ms` gave {ms} from a later record to an earlier one, not below 0");
    assert_err!(end.elapsed_time(&start), Error::NegativeElapsed { .. });
    assert_eq!(start.elapsed_time(&start)?, Duration::ZERO);
    Ok(())
}

fn untimed_unrecorded_and_unfinished_are_three_errors(rig: &Rig) -> Outcome {
    let [stream] = rig.streams()?;
    let (mut done, mut other) = (rig.timed()?, rig.timed()?);
    done.record(&stream)?;
    let untimed = rig.recorded(&stream)?;
    stream.synchronize()?;
    assert_err!(done.elapsed_ms(&untimed), Error::NotTimed);
    assert_err!(untimed.elapsed_ms(&done), Error::NotTimed);
    assert_err!(done.elapsed_ms(&other), Error::NotRecorded);
    assert_err!(other.elapsed_ms(&done), Error::NotRecorded);
    let _gate = rig.hold(&stream)?;
    other.record(&stream)?;
    assert_err!(done.elapsed_ms(&other), Error::NotFinished);
    assert_err!(other.elapsed_time(&done), Error::NotFinished);
    Ok(())
}

fn two_devices_have_no_common_clock(rig: &Rig) -> Outcome {
    let far = Stream::new(rig.second_device()?)?;
    let [near] = rig.streams()?;
    let (mut start, mut end) = (rig.timed()?, rig.timed()?);
    start.record(&near)?;
    end.record(&far)?;
    start.synchronize()?;
    end.synchronize()?;
    assert_err!(start.elapsed_ms(&end), Error::DeviceMismatch { .. });
    Ok(())
}

fn the_newest_record_gives_the_time(rig: &Rig) -> Outcome {
    let [slow, quick] = rig.streams()?;
    let (mut event, mut later) = (rig.timed()?, rig.timed()?);
    let gate = rig.hold(&slow)?;
    event.record(&slow)?;
    event.record(&quick)?;
    quick.enqueue(|| thread::sleep(Duration::from_millis(2)))?;
    later.record(&quick)?;
    later.synchronize()?;
    let before = event.elapsed_ms(&later)?;
    gate.open();
    slow.synchronize()?;
    assert!(before > 0.0);
    assert_eq!(event.elapsed_ms(&later)?, before);
    Ok(())
}
