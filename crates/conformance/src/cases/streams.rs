//! Streams: identity, options, idleness and dropping.

use std::collections::HashSet;
use std::sync::{Arc, mpsc};
use std::thread;

use device_sync_core::{Capabilities, DeviceSpec, DeviceUuid, Error, Priority, Stream};
use parking_lot::Mutex;

use crate::rig::{Outcome, Rig, eventually, on_new_thread, stays, stays_busy};

cases![
    new_streams_are_distinct_and_ids_are_never_reused: STREAM_IDENTITY,
    a_stream_reports_how_it_was_built: STREAM_IDENTITY,
    every_priority_runs_work,
    a_streams_level_lies_in_its_devices_range: STREAM_IDENTITY,
    a_uuid_finds_its_device,
    the_pool_goes_round_32_streams_for_each_priority: STREAM_IDENTITY,
    a_stream_is_busy_until_its_last_task_returns,
    host_work_runs_on_another_thread,
    each_threads_work_stays_in_order_on_a_shared_stream,
    a_gate_opens_when_dropped_on_any_thread,
    a_later_gate_does_not_open_an_earlier_one,
    dropping_a_busy_stream_neither_waits_nor_cancels: DROPS,
    a_marker_outlives_its_stream: DROPS,
    dropping_an_idle_stream_does_not_wait_for_others: DROPS,
];

fn new_streams_are_distinct_and_ids_are_never_reused(rig: &Rig) -> Outcome {
    let live: [Stream; 100] = rig.streams()?;
    assert_eq!(live.iter().collect::<HashSet<_>>().len(), 100);
    let mut ids: HashSet<_> = live.iter().map(Stream::id).collect();
    drop(live);
    for _ in 0..100 {
        ids.insert(Stream::new(rig.device)?.id());
    }
    assert_eq!(ids.len(), 200);
    Ok(())
}

fn a_stream_reports_how_it_was_built(rig: &Rig) -> Outcome {
    let named = Stream::builder(rig.device).name("upload").blocking(true).build()?;
    assert_eq!(
        (named.name(), named.is_blocking(), named.is_default()),
        (Some("upload"), true, false)
    );
    assert!(named.to_string().contains("upload"));
    let [plain] = rig.streams()?;
    assert_eq!((plain.name(), plain.is_blocking(), plain.device()), (None, false, rig.device));
    assert!(rig.device.default_stream()?.is_default());
    assert_eq!(rig.device.default_stream()?, rig.device.default_stream()?);
    Ok(())
}

fn every_priority_runs_work(rig: &Rig) -> Outcome {
    rig.need(Capabilities::PRIORITIES)?;
    for priority in [Priority::Low, Priority::High, Priority::Level(-1), Priority::Level(-999)] {
        let stream = Stream::builder(rig.device).priority(priority).build()?;
        let (sender, ran) = mpsc::channel();
        stream.enqueue(move || sender.send(()).unwrap_or_default())?;
        stream.synchronize()?;
        assert_eq!((stream.priority(), ran.try_recv()), (priority, Ok(())));
    }
    Ok(())
}

fn a_streams_level_lies_in_its_devices_range(rig: &Rig) -> Outcome {
    let Some(range) = rig.device.priority_range()? else { return Ok(()) };
    assert!(range.contains(&0), "the range {range:?} lacks the normal level");
    assert_eq!(rig.device.default_stream()?.priority_level()?, Some(0));
    assert_eq!(Stream::new(rig.device)?.priority_level()?, Some(0));
    if !rig.device.capabilities().contains(Capabilities::PRIORITIES) {
        return Ok(());
    }
    let (most, least) = range.into_inner();
    let expected = [
        (Priority::High, most),
        (Priority::Level(most.saturating_sub(100)), most),
        (Priority::Level(most), most),
        (Priority::Low, least),
    ];
    for (priority, level) in expected {
        let stream = Stream::builder(rig.device).priority(priority).build()?;
        assert_eq!((stream.priority(), stream.priority_level()?), (priority, Some(level)));
    }
    Ok(())
}

fn a_uuid_finds_its_device(rig: &Rig) -> Outcome {
    let ty = rig.device.device_type();
    for device in ty.devices()? {
        let Some(uuid) = device.uuid()? else { continue };
        let spec: DeviceSpec = format!("{ty}:{uuid}").to_uppercase().parse()?;
        assert_eq!((spec.uuid(), ty.device_by_uuid(uuid)?), (Some(uuid), device));
    }
    let unknown = ty.device_by_uuid(DeviceUuid::from_bytes([0xee; 16]));
    assert!(matches!(unknown, Err(Error::NoSuchUuid { .. })), "{unknown:?}");
    Ok(())
}

fn the_pool_goes_round_32_streams_for_each_priority(rig: &Rig) -> Outcome {
    let take = |priority| (0..64).map(|_| Ok(rig.device.pool_stream(priority)?)).collect();
    let normal: Outcome<Vec<Stream>> = take(Priority::Normal);
    let normal = normal?;
    assert_eq!(normal.iter().collect::<HashSet<_>>().len(), 32);
    assert_eq!(normal[..32], normal[32..]);
    if rig.device.capabilities().contains(Capabilities::PRIORITIES) {
        let high = take(Priority::High)?;
        assert!(high.iter().all(|s| s.priority() == Priority::High && !normal.contains(s)));
    }
    Ok(())
}

fn a_stream_is_busy_until_its_last_task_returns(rig: &Rig) -> Outcome {
    let [stream] = rig.streams()?;
    let ((started, running), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    stream.enqueue(move || {
        started.send(()).unwrap_or_default();
        released.recv().unwrap_or_default();
    })?;
    let marker = stream.mark()?;
    assert_eq!(running.recv(), Ok(()));
    stays_busy(&stream)?;
    assert!(!marker.query()?);
    drop(release);
    eventually(|| stream.query())?;
    assert!(marker.query()?);
    Ok(())
}

fn host_work_runs_on_another_thread(rig: &Rig) -> Outcome {
    let [stream] = rig.streams()?;
    let (sender, ran_on) = mpsc::channel();
    stream.enqueue(move || sender.send(thread::current().id()).unwrap_or_default())?;
    assert!(ran_on.recv().is_ok_and(|id| id != thread::current().id()));
    Ok(())
}

fn each_threads_work_stays_in_order_on_a_shared_stream(rig: &Rig) -> Outcome {
    let [stream] = rig.streams()?;
    let log = Arc::new(Mutex::new([0; 4]));
    let produce = |lane: usize| -> Outcome {
        for step in 1..=100 {
            let shared = Arc::clone(&log);
            stream.enqueue(move || {
                let count = &mut shared.lock()[lane];
                *count += 1;
                assert_eq!(*count, step);
            })?;
            if step % 10 == 0 {
                stream.mark()?.wait()?;
                assert_eq!(log.lock()[lane], step);
            }
        }
        Ok(())
    };
    thread::scope(|scope| {
        let threads = [0, 1, 2, 3].map(|lane| scope.spawn(move || produce(lane)));
        threads.into_iter().try_for_each(|thread| thread.join().expect("a producer panicked"))
    })?;
    assert_eq!(*log.lock(), [100; 4]);
    Ok(())
}

fn a_gate_opens_when_dropped_on_any_thread(rig: &Rig) -> Outcome {
    let [stream] = rig.streams()?;
    let gate = rig.hold(&stream)?;
    stays_busy(&stream)?;
    on_new_thread(move || drop(gate));
    stream.synchronize()?;
    Ok(())
}

fn a_later_gate_does_not_open_an_earlier_one(rig: &Rig) -> Outcome {
    let [stream] = rig.streams()?;
    let first = rig.hold(&stream)?;
    for _ in 0..10 {
        rig.hold(&stream)?.open();
    }
    stays_busy(&stream)?;
    first.open();
    stream.synchronize()?;
    Ok(())
}

fn dropping_a_busy_stream_neither_waits_nor_cancels(rig: &Rig) -> Outcome {
    let [consumer] = rig.streams()?;
    let stream = Stream::new(rig.device)?;
    let gate = rig.hold(&stream)?;
    let (sender, ran) = mpsc::channel();
    stream.enqueue(move || sender.send(()).unwrap_or_default())?;
    let event = rig.recorded(&stream)?;
    drop(stream);
    stays("the dropped stream's event is pending", || Ok(!event.query()?))?;
    event.block(&consumer)?;
    drop(event);
    stays_busy(&consumer)?;
    gate.open();
    consumer.synchronize()?;
    assert_eq!(ran.try_recv(), Ok(()));
    Ok(())
}

fn a_marker_outlives_its_stream(rig: &Rig) -> Outcome {
    let [consumer] = rig.streams()?;
    let marker = Stream::new(rig.device)?.mark()?;
    consumer.wait(&marker)?;
    consumer.synchronize()?;
    assert!(marker.query()?);
    Ok(())
}

fn dropping_an_idle_stream_does_not_wait_for_others(rig: &Rig) -> Outcome {
    let [held, idle] = rig.streams()?;
    let _gate = rig.hold(&held)?;
    drop(idle);
    assert!(!held.query()?);
    Ok(())
}
