//! Panics in host work, and how far they reach.

use std::sync::Arc;
use std::sync::mpsc::{self, TryRecvError};

use device_sync_core::{Error, Result, Status, Stream};

use crate::rig::{Outcome, Rig, assert_err, boom, eventually, stays};

/// Asserts that `outcome` is the panic with this message.
#[track_caller]
pub(super) fn assert_panicked<T: std::fmt::Debug>(outcome: Result<T>, expected: &str) {
    let matches =
        matches!(&outcome, Err(Error::Panicked { message, .. }) if &**message == expected);
    assert!(matches, "expected the panic {expected:?}, got {outcome:?}");
}

cases![
    a_panic_fails_its_stream_from_that_point,
    later_host_work_is_dropped_unrun,
    a_doomed_version_is_pending_until_its_work_has_ended,
    a_failure_reaches_streams_that_were_already_waiting,
    waiting_for_a_version_that_has_failed_fails_the_stream,
    waiting_for_a_version_before_the_panic_is_harmless,
    waits_made_in_any_order_fail_exactly_if_they_are_past_the_panic,
    the_earliest_failure_in_stream_order_is_reported,
    clear_error_revives_a_drained_stream_only,
    re_recording_on_a_healthy_stream_heals_an_event,
    panics_in_drops_do_not_reach_the_driver,
];

fn a_panic_fails_its_stream_from_that_point(rig: &Rig) -> Outcome {
    let stream = Stream::builder(rig.device).name("victim").build()?;
    let before = stream.mark()?;
    stream.enqueue(boom("first"))?;
    let (after, event) = (stream.mark()?, rig.recorded(&stream)?);
    stream.enqueue(boom("second"))?;
    assert_panicked(stream.synchronize(), "first");
    assert_panicked(stream.query(), "first");
    assert_panicked(after.wait(), "first");
    assert_panicked(event.query(), "first");
    assert_panicked(stream.mark()?.wait(), "first");
    assert!(matches!(after.status()?, Status::Failed(e) if e.to_string().contains("victim")));
    assert_eq!(before.status()?, Status::Finished);
    Ok(())
}

fn later_host_work_is_dropped_unrun(rig: &Rig) -> Outcome {
    let [stream] = rig.streams()?;
    let (sender, ran) = mpsc::channel();
    stream.enqueue(boom("stop"))?;
    stream.enqueue(move || sender.send(()).unwrap_or_default())?;
    assert_panicked(stream.synchronize(), "stop");
    assert_eq!(ran.try_recv(), Err(TryRecvError::Disconnected));
    Ok(())
}

fn a_doomed_version_is_pending_until_its_work_has_ended(rig: &Rig) -> Outcome {
    let [stream] = rig.streams()?;
    stream.enqueue(boom("early"))?;
    assert_panicked(stream.synchronize(), "early");
    let gate = rig.hold(&stream)?;
    let marker = stream.mark()?;
    stays("the marker is pending", || Ok(marker.status()? == Status::Pending))?;
    gate.open();
    assert_panicked(marker.wait(), "early");
    Ok(())
}

fn a_failure_reaches_streams_that_were_already_waiting(rig: &Rig) -> Outcome {
    let [source, blocked, joined, last] = rig.streams()?;
    let gate = rig.hold(&source)?;
    source.enqueue(boom("source"))?;
    let before = blocked.mark()?;
    rig.recorded(&source)?.block(&blocked)?;
    joined.wait_stream(&source)?;
    last.wait(&joined.mark()?)?;
    let (sender, ran) = mpsc::channel();
    last.enqueue(move || sender.send(()).unwrap_or_default())?;
    gate.open();
    for stream in [last, joined, blocked] {
        assert_panicked(stream.synchronize(), "source");
    }
    assert_eq!(ran.try_recv(), Err(TryRecvError::Disconnected));
    assert!(before.query()?);
    Ok(())
}

fn waiting_for_a_version_that_has_failed_fails_the_stream(rig: &Rig) -> Outcome {
    let [source, waited, joined] = rig.streams()?;
    source.enqueue(boom("old"))?;
    let marker = source.mark()?;
    assert_panicked(marker.wait(), "old");
    waited.wait(&marker)?;
    joined.wait_stream(&source)?;
    assert_panicked(waited.synchronize(), "old");
    assert_panicked(joined.synchronize(), "old");
    Ok(())
}

fn waiting_for_a_version_before_the_panic_is_harmless(rig: &Rig) -> Outcome {
    let [source, early, late] = rig.streams()?;
    let gate = rig.hold(&source)?;
    source.enqueue(|| ())?;
    let good = source.mark()?;
    early.wait_stream(&source)?;
    source.enqueue(boom("later"))?;
    gate.open();
    eventually(|| Ok(source.query().is_err()))?;
    late.wait(&good)?;
    early.synchronize()?;
    late.synchronize()?;
    Ok(())
}

fn waits_made_in_any_order_fail_exactly_if_they_are_past_the_panic(rig: &Rig) -> Outcome {
    let ([source], waiters) = (rig.streams()?, rig.streams::<6>()?);
    let (gate, mut markers) = (rig.hold(&source)?, Vec::new());
    for index in 0..6 {
        if index == 3 { source.enqueue(boom("midway")) } else { source.enqueue(|| ()) }?;
        markers.push(source.mark()?);
    }
    [2, 4, 0, 5, 1, 3].into_iter().try_for_each(|index| waiters[index].wait(&markers[index]))?;
    gate.open();
    assert_eq!(
        waiters.map(|waiter| waiter.synchronize().is_ok()),
        [true, true, true, false, false, false]
    );
    Ok(())
}

fn the_earliest_failure_in_stream_order_is_reported(rig: &Rig) -> Outcome {
    let [failed, stream] = rig.streams()?;
    failed.enqueue(boom("inherited"))?;
    assert_panicked(failed.synchronize(), "inherited");
    let gate = rig.hold(&stream)?;
    stream.enqueue(boom("own"))?;
    stream.wait_stream(&failed)?;
    gate.open();
    assert_panicked(stream.synchronize(), "own");
    Ok(())
}

fn clear_error_revives_a_drained_stream_only(rig: &Rig) -> Outcome {
    let [stream] = rig.streams()?;
    stream.clear_error()?;
    for message in ["once", "twice"] {
        stream.enqueue(boom(message))?;
        let (seen, unseen) = (stream.mark()?, stream.mark()?);
        assert_panicked(seen.wait(), message);
        let gate = rig.hold(&stream)?;
        assert_err!(stream.clear_error(), Error::StreamBusy { .. });
        gate.open();
        assert_panicked(stream.synchronize(), message);
        stream.clear_error()?;

        let (sender, ran) = mpsc::channel();
        stream.enqueue(move || sender.send(()).unwrap_or_default())?;
        stream.mark()?.wait()?;
        assert_eq!(ran.try_recv(), Ok(()));
        assert_panicked(seen.query(), message);
        assert_panicked(unseen.query(), message);
    }
    Ok(())
}

fn re_recording_on_a_healthy_stream_heals_an_event(rig: &Rig) -> Outcome {
    let [bad, good] = rig.streams()?;
    bad.enqueue(boom("bad"))?;
    let mut event = rig.recorded(&bad)?;
    assert_panicked(event.synchronize(), "bad");
    event.record(&good)?;
    event.synchronize()?;
    Ok(())
}

fn panics_in_drops_do_not_reach_the_driver(rig: &Rig) -> Outcome {
    struct Bomb(#[expect(dead_code, reason = "counts the drops")] Arc<()>);
    impl Drop for Bomb {
        fn drop(&mut self) {
            boom("drop")();
        }
    }
    let ([stream, other], alive) = (rig.streams()?, Arc::new(()));
    let (payload, captured) = (Bomb(Arc::clone(&alive)), Bomb(Arc::clone(&alive)));
    stream.enqueue(move || std::panic::resume_unwind(Box::new(payload)))?;
    stream.enqueue(move || drop(captured))?;
    assert_err!(stream.synchronize(), Error::Panicked { .. });
    assert_eq!(Arc::strong_count(&alive), 1);
    other.enqueue(|| ())?;
    other.synchronize()?;
    Ok(())
}
