//! What a report says when native work, which core cannot see, is in the way.

#![cfg(target_os = "linux")]

use std::time::Duration;

use device_sync::{Cause, Error, Event, EventFlags, Marker, PendingWork, Result, Stream, StreamId};
use device_sync_process_tests::in_own_process;
use device_sync_sweep::model::{self, Style};

fn with_streams(body: impl FnOnce([Stream; 2], Stream) -> Result<()>) {
    in_own_process(|| {
        let [a, b] = [("a", Style::Polled), ("b", Style::Notifying)]
            .map(|(name, style)| model::register(name, style).unwrap()[0]);
        body([(); 2].map(|()| Stream::new(a).unwrap()), Stream::new(b).unwrap()).unwrap();
    });
}

fn stuck(marker: &Marker) -> PendingWork {
    match marker.wait_timeout(Duration::ZERO) {
        Err(Error::Timeout { pending, .. }) => pending[0].clone(),
        other => panic!("expected a timeout, got {other:?}"),
    }
}

fn verdict(marker: &Marker) -> (Vec<StreamId>, Cause) {
    let work = stuck(marker);
    (work.chain.iter().map(|link| link.stream).collect(), work.cause)
}

#[test]
fn a_kernel_on_the_source_is_found_and_an_idle_source_is_passed_over() {
    with_streams(|[copy, compute], _| {
        let (on_copy, _on_compute) = (model::stall(&copy)?, model::stall(&compute)?);
        compute.wait_stream(&copy)?;
        let marker = compute.mark()?;
        assert_eq!(verdict(&marker), (vec![compute.id(), copy.id()], Cause::NativeWork));
        on_copy.open();
        assert_eq!(verdict(&marker), (vec![compute.id()], Cause::NativeWork));
        Ok(())
    });
}

#[test]
fn a_source_that_may_be_busy_only_with_later_work_is_a_suspect_and_no_more() {
    with_streams(|[copy, compute], _| {
        compute.wait_stream(&copy)?;
        let (_kernel, marker, _later) = (model::stall(&compute)?, compute.mark()?, copy.hold()?);
        assert_eq!(verdict(&marker), (vec![compute.id()], Cause::Unknown));
        let work = stuck(&marker);
        assert_eq!(work.suspect.as_ref().map(|link| link.stream), Some(copy.id()));
        assert!(
            work.to_string().contains("it is not known which; it may still wait for stream"),
            "{work}"
        );
        Ok(())
    });
}

#[test]
fn a_later_gate_on_a_blocking_stream_is_not_blamed_for_the_default_streams_kernel() {
    with_streams(|[other, _], _| {
        let (default, blocking) = (
            other.device().default_stream()?,
            Stream::builder(other.device()).blocking(true).build()?,
        );
        let (_kernel, marker, _later) =
            (model::stall(&default)?, default.mark()?, blocking.hold()?);
        assert_eq!(verdict(&marker), (vec![default.id()], Cause::NativeWork));
        Ok(())
    });
}

#[test]
fn a_gated_wait_for_a_kernel_is_not_host_work() {
    with_streams(|[source, _], target| {
        let _kernel = model::stall(&source)?;
        target.wait_gated(&source.mark()?)?;
        assert_eq!(verdict(&target.mark()?), (vec![target.id(), source.id()], Cause::NativeWork));
        Ok(())
    });
}

#[test]
fn a_shared_event_is_not_taken_to_be_where_we_last_recorded_it() {
    with_streams(|[held, waiter], _| {
        let (_gate, mut event) =
            (held.hold()?, Event::on(held.device(), EventFlags::INTERPROCESS)?);
        event.record(&held)?;
        event.block(&waiter)?;
        assert_eq!(verdict(&waiter.mark()?), (vec![waiter.id()], Cause::Unknown));
        Ok(())
    });
}
