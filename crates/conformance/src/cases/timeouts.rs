//! Waits with a limit, and what they say is stuck.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use device_sync_core::{Cause, Completion, Error, Marker, PendingWork, Stream, StreamId, pending};
use pollster::block_on;

use super::failure::assert_panicked;
use crate::rig::{Outcome, Rig, assert_err, boom, on_new_thread, open_soon};

cases![
    a_timeout_names_the_streams_the_version_and_the_gate,
    a_report_passes_over_waits_that_are_not_the_cause,
    a_report_finds_host_work_on_a_dropped_stream,
    a_report_follows_the_default_streams_implied_wait,
    a_report_ends_when_implied_waits_go_both_ways,
    a_report_finds_the_gate_that_keeps_host_work_from_beginning,
    a_report_never_blames_a_later_gate,
    a_report_says_so_when_it_has_forgotten_the_wait,
    a_report_does_not_blame_work_from_after_clear_error,
    a_report_on_many_streams_shortens_long_chains,
    an_await_with_a_deadline_says_what_wait_timeout_does,
    an_await_with_a_deadline_gives_the_outcome_if_that_comes_first,
    a_watchdog_sees_everything_pending,
    wait_any_gives_the_first_to_end,
    a_failure_is_not_a_timeout,
];

/// What a wait with no time at all reports.
#[track_caller]
pub(super) fn stuck(marker: &Marker) -> PendingWork {
    match marker.wait_timeout(Duration::ZERO) {
        Err(Error::Timeout { pending, .. }) => pending[0].clone(),
        other => panic!("expected a timeout, got {other:?}"),
    }
}

pub(super) fn streams_of(work: &PendingWork) -> Vec<StreamId> {
    work.chain.iter().map(|link| link.stream).collect()
}

fn a_timeout_names_the_streams_the_version_and_the_gate(rig: &Rig) -> Outcome {
    let named = |name| Stream::builder(rig.device).name(name).build();
    let (copy, compute) = (named("copy")?, named("compute")?);
    rig.need(device_sync_core::Capabilities::GATES)?;
    let mut event = rig.recorded(&copy)?;
    let (gate, held_on) = (copy.hold()?, line!());
    let ((), recorded_on) = (event.record(&copy)?, line!());
    event.block(&compute)?;
    let (marker, marked_on) = (compute.mark()?, line!());

    let (start, limit) = (Instant::now(), Duration::from_millis(50));
    let message = marker.wait_timeout(limit).expect_err("it is held").to_string();
    assert!(start.elapsed() >= limit);
    let parts = [
        "\"compute\"".into(),
        format!("{}:{marked_on}:", file!()),
        "\"copy\"".into(),
        format!("version 2, recorded at {}:{recorded_on}:", file!()),
        format!("the gate made at {}:{held_on}:", file!()),
    ];
    assert!(parts.map(|part| message.find(&part).expect(&message)).is_sorted(), "{message}");
    gate.open();
    Ok(marker.wait_timeout(Duration::MAX)?)
}

fn a_report_passes_over_waits_that_are_not_the_cause(rig: &Rig) -> Outcome {
    let [idle, held, later, middle, last] = rig.streams()?;
    let _gates = (rig.hold(&held)?, rig.hold(&later)?);
    middle.wait_stream(&held)?;
    // More waits than a stream keeps exactly, on either side of the one that matters.
    (0..20).try_for_each(|_| last.wait_stream(&idle))?;
    last.wait_stream(&middle)?;
    (0..20).try_for_each(|_| last.wait_stream(&idle))?;
    let marker = last.mark()?;
    last.wait_stream(&later)?;
    let work = stuck(&marker);
    assert_eq!(streams_of(&work), [last.id(), middle.id(), held.id()]);
    assert!(matches!(work.cause, Cause::Gate(_)));
    Ok(())
}

fn a_report_finds_host_work_on_a_dropped_stream(rig: &Rig) -> Outcome {
    let ([consumer], producer) = (rig.streams()?, Stream::new(rig.device)?);
    let (_release, released) = mpsc::channel::<()>();
    producer.enqueue(move || released.recv().unwrap_or_default())?;
    consumer.wait_stream(&producer)?;
    let expected = [consumer.id(), producer.id()];
    drop(producer);
    let work = stuck(&consumer.mark()?);
    assert_eq!((streams_of(&work), work.cause), (expected.into(), Cause::HostWork));
    Ok(())
}

fn a_report_follows_the_default_streams_implied_wait(rig: &Rig) -> Outcome {
    let (blocking, default) = (rig.blocking_stream()?, rig.device.default_stream()?);
    let _gate = rig.hold(&default)?;
    assert_eq!(streams_of(&stuck(&blocking.mark()?)), [blocking.id(), default.id()]);
    Ok(())
}

fn a_report_ends_when_implied_waits_go_both_ways(rig: &Rig) -> Outcome {
    let (held, behind, default) =
        (rig.blocking_stream()?, rig.blocking_stream()?, rig.device.default_stream()?);
    let _gate = rig.hold(&held)?;
    default.mark()?;
    assert_eq!(streams_of(&stuck(&behind.mark()?)), [behind.id(), default.id(), held.id()]);
    Ok(())
}

fn a_report_finds_the_gate_that_keeps_host_work_from_beginning(rig: &Rig) -> Outcome {
    let (blocking, default) = (rig.blocking_stream()?, rig.device.default_stream()?);
    let _gate = rig.hold(&blocking)?;
    default.enqueue(|| ())?;
    let work = stuck(&default.mark()?);
    assert_eq!(streams_of(&work), [default.id(), blocking.id()]);
    assert!(matches!(work.cause, Cause::Gate(_)));
    Ok(())
}

fn a_report_never_blames_a_later_gate(rig: &Rig) -> Outcome {
    let ([copy, compute], (release, released)) = (rig.streams()?, mpsc::channel::<()>());
    copy.enqueue(move || released.recv().unwrap_or_default())?;
    compute.wait_stream(&copy)?;
    let (marker, _later) = (compute.mark()?, rig.hold(&copy)?);
    for _ in 0..20 {
        compute.wait_stream(&copy)?;
        let work = stuck(&marker);
        assert_eq!(
            (streams_of(&work), work.cause),
            (vec![compute.id(), copy.id()], Cause::HostWork)
        );
    }
    drop(release);
    Ok(marker.wait()?)
}

fn a_report_says_so_when_it_has_forgotten_the_wait(rig: &Rig) -> Outcome {
    let [copy, compute] = rig.streams()?;
    compute.wait_stream(&copy)?;
    let _gate = rig.hold(&copy)?;
    compute.wait_stream(&copy)?;
    let marker = compute.mark()?;
    // The wait that matters is now neither among the latest, nor the first or last of the older ones.
    (0..20).try_for_each(|_| compute.wait_stream(&copy))?;
    assert_eq!(stuck(&marker).cause, Cause::Unknown);
    assert!(matches!(stuck(&compute.mark()?).cause, Cause::Gate(_)));
    Ok(())
}

fn a_report_does_not_blame_work_from_after_clear_error(rig: &Rig) -> Outcome {
    let ([copy, compute], (_release, released)) = (rig.streams()?, mpsc::channel::<()>());
    copy.enqueue(|| ())?;
    compute.wait_stream(&copy)?;
    copy.enqueue(boom("cleared"))?;
    assert_panicked(copy.synchronize(), "cleared");
    copy.clear_error()?;
    let (finish, finished) = mpsc::channel::<()>();
    compute.enqueue(move || finished.recv().unwrap_or_default())?;
    copy.enqueue(move || released.recv().unwrap_or_default())?;
    assert_eq!(streams_of(&stuck(&compute.mark()?)), [compute.id()]);
    drop(finish);
    Ok(())
}

fn a_report_on_many_streams_shortens_long_chains(rig: &Rig) -> Outcome {
    const LENGTH: usize = PendingWork::MAX_LINKS + 3;
    let chain = rig.streams::<LENGTH>()?;
    let _gate = rig.hold(&chain[0])?;
    chain.windows(2).try_for_each(|pair| pair[1].wait_stream(&pair[0]))?;
    let mut ids: Vec<_> = chain.iter().rev().map(Stream::id).collect();
    assert_eq!(streams_of(&stuck(&chain[LENGTH - 1].mark()?)), ids);
    let all = pending()?;
    let longest = all.iter().find(|work| work.chain[0].stream == ids[0]).expect("it is pending");
    ids.drain(LENGTH - 4..LENGTH - 1);
    assert_eq!((streams_of(longest), longest.omitted), (ids, 3));
    assert!(
        longest.to_string().contains("waits for a chain of 3 more that waits for"),
        "{longest}"
    );
    Ok(())
}

fn an_await_with_a_deadline_says_what_wait_timeout_does(rig: &Rig) -> Outcome {
    let ([copy, compute], done, limit) =
        (rig.streams()?, Completion::new(), Duration::from_millis(20));
    let unrecorded = block_on(done.timeout(limit)).expect_err("nobody finishes it").to_string();
    assert_eq!(
        unrecorded,
        "timed out after 20ms: the completion has been neither recorded nor finished"
    );
    done.reset()?;
    let _gate = rig.hold(&copy)?;
    compute.wait_stream(&copy)?;
    let (marker, start) = (compute.mark()?, Instant::now());
    let awaited = block_on(marker.timeout(limit));
    assert!(start.elapsed() >= limit);
    assert_eq!(awaited, marker.wait_timeout(limit));
    done.record(&compute)?;
    let late = block_on(done.timeout(limit));
    assert!(
        matches!(late, Err(Error::Timeout { pending, .. }) if streams_of(&pending[0]) == [compute.id(), copy.id()])
    );
    Ok(())
}

fn an_await_with_a_deadline_gives_the_outcome_if_that_comes_first(rig: &Rig) -> Outcome {
    let [stream] = rig.streams()?;
    for limit in [Duration::from_secs(3600), Duration::MAX] {
        open_soon(rig.hold(&stream)?);
        block_on(stream.mark()?.timeout(limit))?;
    }
    stream.enqueue(boom("failed"))?;
    let marker = stream.mark()?;
    assert_panicked(marker.wait(), "failed");
    assert_panicked(block_on(marker.timeout(Duration::ZERO)), "failed");
    Ok(())
}

fn a_watchdog_sees_everything_pending(rig: &Rig) -> Outcome {
    let [held, waiting, idle] = rig.streams()?;
    let ours = || -> Outcome<Vec<Vec<StreamId>>> {
        let chains = on_new_thread(pending)?.iter().map(streams_of).collect::<Vec<_>>().into_iter();
        Ok(chains
            .filter(|chain| [held.id(), waiting.id(), idle.id()].contains(&chain[0]))
            .collect())
    };
    let gate = rig.hold(&held)?;
    waiting.wait_stream(&held)?;
    assert_eq!(ours()?, [vec![held.id()], vec![waiting.id(), held.id()]]);
    gate.open();
    [&held, &waiting].into_iter().try_for_each(Stream::synchronize)?;
    assert!(ours()?.is_empty());
    Ok(())
}

fn wait_any_gives_the_first_to_end(rig: &Rig) -> Outcome {
    let ([a, b], foreign) = (rig.streams()?, Stream::new(rig.foreign_device()?)?);
    let (_gate_a, gate_b, gate_foreign) = (rig.hold(&a)?, rig.hold(&b)?, rig.hold(&foreign)?);
    let (early, _later_gate) = (b.mark()?, rig.hold(&b)?);
    let markers = [a.mark()?, b.mark()?, early, foreign.mark()?];
    let timed_out = Marker::wait_any(&markers, Duration::from_millis(5));
    assert!(matches!(&timed_out, Err(Error::Timeout { pending, .. }) if pending.len() == 3));
    open_soon(gate_foreign);
    assert_eq!(Marker::wait_any(&markers, None)?, 3);
    open_soon(gate_b);
    assert_eq!(Marker::wait_any(&markers[..3], Duration::MAX)?, 2);
    assert_err!(Marker::wait_any(&[], None), Error::NoMarkers);
    Ok(())
}

fn a_failure_is_not_a_timeout(rig: &Rig) -> Outcome {
    let [stream] = rig.streams()?;
    stream.enqueue(boom("failed"))?;
    let marker = stream.mark()?;
    assert_panicked(marker.wait_timeout(Duration::from_secs(3600)), "failed");
    assert_panicked(Marker::wait_any(&[marker], Duration::ZERO), "failed");
    Ok(())
}
