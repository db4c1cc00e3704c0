//! What each operation costs, counted in driver calls and allocations.

#![cfg(target_os = "linux")]

use std::thread;
use std::time::Duration;

use device_sync::{DeviceGuard, Event, EventFlags, Marker, Stream, StreamGuard, select};
use device_sync_gpu_cases::unseen_work;
use device_sync_process_tests::{Counting, Fake, in_own_process};

#[global_allocator]
static ALLOCATOR: Counting = Counting;

const ROUNDS: u64 = 100;

/// Asserts that in steady state `operation` makes exactly these calls and this many allocations.
#[track_caller]
fn assert_cost(fake: &Fake, calls: &[&str], allocations: u64, mut operation: impl FnMut()) {
    (0..10).for_each(|_| operation());
    let counts = || calls.iter().chain(&["cu"]).map(|call| fake.calls(call)).collect::<Vec<_>>();
    let (before, allocated) = (counts(), ALLOCATOR.allocations());
    (0..ROUNDS).for_each(|_| operation());
    assert_eq!(ALLOCATOR.allocations() - allocated, allocations * ROUNDS, "allocations");
    let made: Vec<_> = counts().iter().zip(before).map(|(after, before)| after - before).collect();
    let times = |call: &&str| calls.iter().filter(|other| *other == call).count();
    let expected = calls.iter().map(times).chain([calls.len()]).map(|count| count as u64 * ROUNDS);
    assert_eq!(made, expected.collect::<Vec<_>>(), "counts of {calls:?}, then of all calls");
}

fn with_streams(body: impl FnOnce(&Fake, Stream, Stream)) {
    in_own_process(|| {
        let (fake, device) = (Fake::install(), select("cuda").unwrap());
        body(&fake, Stream::new(device).unwrap(), Stream::new(device).unwrap());
    });
}

// Beside each real call stand the thread-local ones that keep a graph capture safe.
const RECORD: &[&str] = &["cuStreamIsCapturing", "cuEventRecord"];
const WAIT: &[&str] = &["cuStreamIsCapturing", "cuStreamWaitEvent"];
const JOIN: &[&str] = &["cuStreamIsCapturing", "cuEventRecord", "cuStreamWaitEvent"];
const QUERY: &[&str] = &["cuThreadExchange", "cuEventQuery", "cuThreadExchange"];

fn event_on(stream: &Stream) -> Event {
    let mut event = Event::new(stream.device().device_type());
    event.record(stream).unwrap();
    event
}

#[test]
fn wait_stream_creates_destroys_and_allocates_nothing() {
    with_streams(|fake, a, b| {
        assert_cost(fake, JOIN, 0, || b.wait_stream(&a).unwrap());
        // Also while it has host work to follow, once the lists for that have grown.
        let wait = || b.wait_stream(&a).unwrap();
        let gate = a.hold().unwrap();
        a.enqueue(|| ()).unwrap();
        (0..2 * ROUNDS).for_each(|_| wait());
        gate.open();
        b.synchronize().unwrap();
        let _gate = a.hold().unwrap();
        a.enqueue(|| ()).unwrap();
        assert_cost(fake, JOIN, 0, wait);
    });
}

#[test]
fn a_finished_version_costs_no_driver_call() {
    with_streams(|fake, a, b| {
        let event = event_on(&a);
        let marker = event.marker().unwrap();
        assert_cost(fake, &[], 0, || {
            assert!(event.query().unwrap() && marker.query().unwrap());
            event.synchronize().unwrap();
            marker.wait().unwrap();
            event.block(&b).unwrap();
            b.wait(&marker).unwrap();
        });
    });
}

#[test]
fn one_finished_version_answers_for_all_before_it() {
    with_streams(|fake, a, _| {
        let markers: Vec<Marker> = (0..ROUNDS).map(|_| a.mark().unwrap()).collect();
        let ask = || assert!(markers.iter().rev().all(|marker| marker.query().unwrap()));
        assert_eq!(fake.calls_in("cuEventQuery", ask), 1);
        let marker = a.mark().unwrap();
        a.synchronize().unwrap();
        assert_eq!(fake.calls_in("cu", || marker.wait().unwrap()), 0);
    });
}

#[test]
fn many_unseen_markers_cost_few_questions_in_any_order() {
    with_streams(|fake, a, _| {
        for order in [|_: &mut [Marker]| (), <[Marker]>::reverse, fastrand::shuffle] {
            let mut markers: Vec<Marker> = (0..3000).map(|_| a.mark().unwrap()).collect();
            order(&mut markers);
            let ask = || assert!(markers.iter().all(|marker| marker.query().unwrap()));
            assert!(fake.calls_in("cuEventQuery", ask) <= 80);
        }
    });
}

#[test]
fn a_burst_gives_its_events_back() {
    with_streams(|fake, a, _| {
        drop(Vec::from_iter((0..3000).map(|_| a.mark().unwrap())));
        assert_eq!(fake.live_events(), 1024);
    });
}

#[test]
fn a_callback_after_a_point_costs_a_record_and_no_host_function() {
    with_streams(|fake, a, _| {
        let queue = || (0..ROUNDS).for_each(|_| a.mark().unwrap().on_complete(|_| ()).unwrap());
        assert_eq!(fake.calls_in("cuEventRecord", queue), ROUNDS);
        a.wait_callbacks().unwrap();
        assert_eq!(fake.calls("cuStreamAddCallback"), 0);
    });
}

#[test]
fn a_small_task_on_the_cpu_allocates_nothing() {
    with_streams(|fake, _, _| {
        let stream = Stream::new(select("cpu").unwrap()).unwrap();
        let _gate = stream.hold().unwrap();
        let enqueue = |word: u64| stream.enqueue(move || _ = std::hint::black_box(word)).unwrap();
        // The queue has then just doubled, and has room for the rest.
        (0..260).for_each(enqueue);
        assert_cost(fake, &[], 0, || enqueue(1));
    });
}

#[test]
fn a_timed_event_asks_once_even_when_a_later_one_has_finished() {
    with_streams(|fake, a, _| {
        let mut timed = Event::on(a.device(), EventFlags::TIMING).unwrap();
        timed.record(&a).unwrap();
        a.mark().unwrap().wait().unwrap();
        let ask = || (0..3).for_each(|_| assert!(timed.query().unwrap()));
        assert_eq!(fake.calls_in("cuEventQuery", ask), 1);
    });
}

#[test]
fn records_reuse_their_native_events() {
    with_streams(|fake, a, _| {
        let mut event = event_on(&a);
        assert_cost(fake, RECORD, 0, || event.record(&a).unwrap());
        assert_cost(fake, RECORD, 1, || drop(a.mark().unwrap()));
        assert_cost(fake, RECORD, 1, || drop(event_on(&a)));
        assert_cost(fake, RECORD, 1, || {
            let _held = event.marker().unwrap();
            event.record(&a).unwrap();
        });
    });
}

#[test]
fn a_pending_version_costs_one_call_and_none_on_its_own_stream() {
    with_streams(|fake, a, b| {
        let _gate = a.hold().unwrap();
        let event = event_on(&a);
        assert_cost(fake, QUERY, 0, || assert!(!event.query().unwrap()));
        assert_cost(fake, WAIT, 0, || event.block(&b).unwrap());
        assert_cost(fake, &[], 0, || event.block(&a).and(a.wait_stream(&a)).unwrap());
    });
}

#[test]
fn a_wait_on_the_default_stream_is_never_skipped() {
    with_streams(|fake, a, _| {
        let (default, marker) = (a.device().default_stream().unwrap(), a.mark().unwrap());
        marker.wait().unwrap();
        assert_eq!(fake.calls_in("cuEventRecord", || default.wait(&marker).unwrap()), 1);
    });
}

#[test]
fn a_long_wait_for_a_blocking_stream_sleeps_unless_the_default_stream_has_work() {
    with_streams(|fake, a, _| {
        let (device, slow) = (a.device(), || thread::sleep(Duration::from_millis(20)));
        let blocking = Stream::builder(device).blocking(true).build().unwrap();
        let drivers_waits = |first: &Stream| {
            unseen_work(first, slow).and(unseen_work(&blocking, slow)).unwrap();
            fake.calls_in("cuStreamSynchronize", || blocking.synchronize().unwrap())
        };
        // A stalled thread can make either kind of wait look like the other, so each gets ten tries.
        assert!((0..10).any(|_| drivers_waits(&blocking) == 0));
        assert!((0..10).any(|_| drivers_waits(&device.default_stream().unwrap()) == 1));
        assert_eq!(fake.live_streams(), 4, "all those waits share one stream for their probes");
        // SAFETY: no other thread uses the backend.
        unsafe { device.device_type().release_all() }.unwrap();
        assert_eq!((fake.live_streams(), fake.live_events(), fake.violations()), (0, 0, 0));
    });
}

#[test]
fn a_guard_for_the_current_device_switches_nothing() {
    with_streams(|fake, a, _| {
        let _outer = DeviceGuard::new(a.device()).unwrap();
        let looks = &["cuCtxGetCurrent"; 2];
        assert_cost(fake, looks, 0, || drop(DeviceGuard::new(a.device()).unwrap()));
        assert_cost(fake, looks, 0, || drop(StreamGuard::new(&a).unwrap()));
    });
}

#[test]
fn a_report_on_a_chain_of_streams_allocates_in_proportion_to_it() {
    in_own_process(|| {
        let [short, long] = [200, 800].map(|length| {
            let chain: Vec<_> =
                (0..length).map(|_| Stream::new(select("cpu").unwrap()).unwrap()).collect();
            let _gate = chain[0].hold().unwrap();
            chain.windows(2).for_each(|pair| pair[1].wait_stream(&pair[0]).unwrap());
            let markers: Vec<_> = chain.iter().map(|stream| stream.mark().unwrap()).collect();
            let before = ALLOCATOR.allocations();
            assert_eq!(device_sync::pending().unwrap().len(), length);
            Marker::wait_any(&markers, Duration::ZERO).unwrap_err();
            ALLOCATOR.allocations() - before
        });
        assert!(long < 5 * short, "{short} and {long}");
    });
}
