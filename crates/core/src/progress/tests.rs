//! Timelines and wait logs on their own. Nothing is queued on a backend: each test runs the host
//! work and marks the positions itself, in the order that it wants.

use std::panic::resume_unwind;
use std::sync::Arc;

use super::*;
use crate::device::{Device, Error, HostFn, Status, idle_device};
use crate::values::{Position, StreamOptions};

fn timelines<const N: usize>() -> [TimelineOwner; N] {
    let device: Device = idle_device();
    let stream = || Arc::new(StreamState::new(device, StreamOptions::default(), None));
    std::array::from_fn(|_| TimelineOwner::new(stream(), 0))
}

fn record(timeline: &Timeline) -> Point {
    timeline.point(timeline.stream().take_position())
}

fn host_work(timeline: &TimelineOwner, panics: bool) -> HostFn {
    timeline.host_fn(timeline.stream(), move |status| {
        if panics && status.is_ok() {
            resume_unwind(Box::new("boom"));
        }
    })
}

fn has_failed(timeline: &Timeline, point: Point) -> bool {
    matches!(timeline.mark_reached(point.position), Status::Failed(_))
}

#[test]
fn a_reached_position_answers_for_earlier_ones_only() {
    let [timeline] = timelines();
    let positions = [(); 3].map(|()| record(&timeline).position);
    assert_eq!(timeline.mark_reached(positions[1]), Status::Finished);
    assert_eq!(positions.map(|at| timeline.has_finished(at)), [true, true, false]);
}

#[test]
fn a_panic_fails_later_points_and_is_told_to_later_work() {
    let [timeline] = timelines();
    let (before, work, after) = (record(&timeline), host_work(&timeline, true), record(&timeline));
    let later = timeline.host_fn(timeline.stream(), |status| assert!(status.is_err()));
    assert!(matches!(work.run(Ok(())), Some(Error::Panicked { .. })));
    assert_eq!(later.run(Ok(())), None);
    assert!(has_failed(&timeline, after) && !has_failed(&timeline, before));
}

#[test]
fn a_panic_reaches_the_end_of_a_chain_that_is_deeper_than_the_stack() {
    let chain: Vec<_> = (0..100).flat_map(|_| timelines::<500>()).collect();
    let work = host_work(&chain[0], true);
    chain.windows(2).for_each(|pair| pair[1].add_dependency(&pair[0], record(&pair[0])));
    let last = chain.last().unwrap();
    assert!(last.has_unresolved_before(last.end()));
    work.run(Ok(()));
    assert!(!last.has_unresolved_before(last.end()) && has_failed(last, record(last)));
}

#[test]
fn waits_in_any_order_fail_exactly_if_their_points_come_after_the_panic() {
    let [source, waiters @ ..] = timelines::<7>();
    let queue = |index| (host_work(&source, index == 3), record(&source));
    let (work, points): (Vec<_>, Vec<_>) = (0..6).map(queue).unzip();
    [4, 1, 5, 0, 3, 2]
        .into_iter()
        .for_each(|index| waiters[index].add_dependency(&source, points[index]));
    for (work, waiter) in work.into_iter().zip(&waiters) {
        work.run(Ok(()));
        assert!(!waiter.has_unresolved_before(waiter.end()));
    }
    assert_eq!(
        waiters.map(|it| has_failed(&it, record(&it))),
        [false, false, false, true, true, true]
    );
}

#[test]
fn withdrawn_work_does_not_stand_in_for_work_that_can_still_fail() {
    let [timeline] = timelines();
    let (work, point) = (host_work(&timeline, false), record(&timeline));
    drop(host_work(&timeline, false));
    assert!(timeline.may_fail_before(point) && timeline.has_host_work_before(point));
    work.run(Ok(()));
    assert!(!timeline.may_fail_before(timeline.end()));
}

#[test]
fn an_error_that_someone_was_given_stays_when_an_earlier_wait_fails_later() {
    let [timeline] = timelines();
    let (wait, between) = (timeline.unresolved_wait(), record(&timeline));
    timeline.fail(Error::NotTimed);
    let last = record(&timeline).position;
    assert_eq!(timeline.failure_before(between.position), None);
    wait.resolve(Some(Error::Abandoned));
    assert_eq!(timeline.mark_reached(last), Status::Failed(Error::Abandoned));

    let [timeline] = timelines();
    let wait = timeline.unresolved_wait();
    timeline.fail(Error::NotTimed);
    let last = record(&timeline).position;
    assert_eq!(timeline.mark_reached(last), Status::Failed(Error::NotTimed));
    wait.resolve(Some(Error::Abandoned));
    assert_eq!(timeline.mark_reached(last), Status::Failed(Error::NotTimed));
}

#[test]
fn a_timeline_outlives_its_owner_until_its_host_work_has_run() {
    let [owner] = timelines();
    let (work, timeline) = (host_work(&owner, false), Arc::downgrade(&owner));
    drop(owner);
    assert_eq!(timeline.strong_count(), 1);
    work.run(Ok(()));
    assert_eq!(timeline.strong_count(), 0);
}

fn log_wait(log: &WaitLog, position: Position, source: &Timeline) {
    let (device_type, awaited) = (source.device_type(), record(source));
    log.log_wait(
        LoggedWait { position, device_type, source: source.stream().id, awaited, origin: None },
        0,
    );
}

fn waits(log: &WaitLog, ended: Position, position: Position) -> (Vec<Position>, bool) {
    let waits = log.waits_between(ended, position);
    (waits.known.iter().map(|wait| wait.position).collect(), waits.is_incomplete)
}

#[test]
fn the_log_keeps_recent_waits_and_the_ends_of_an_older_run() {
    let (log, [source]) = (WaitLog::default(), timelines());
    (1..=20).for_each(|position| log_wait(&log, position, &source));
    assert_eq!(waits(&log, 14, 18), (vec![15, 16, 17], false));
    assert_eq!(waits(&log, 0, 14), (vec![12, 13], false), "the wait at 12 covers those before it");
    assert_eq!(waits(&log, 0, 2), (vec![1], false));
    assert_eq!(waits(&log, 0, 6), (vec![1], true), "those at 2 to 5 are forgotten");
}

#[test]
fn the_log_admits_to_what_it_has_forgotten_until_the_stream_is_past_it() {
    let (log, sources) = (WaitLog::default(), timelines::<300>());
    (1..).zip(&sources).for_each(|(position, source)| log_wait(&log, position, source));
    assert_eq!(waits(&log, 0, 301), ((37..=300).collect(), true));
    assert_eq!(waits(&log, 36, 301), ((37..=300).collect(), false));
    log.forget_waits_for(sources[299].stream().id, 301, 290);
    assert_eq!(waits(&log, 297, 302), (vec![298, 299], true));
}
