//! What goes on which track.

use std::collections::BTreeMap;

use device_sync_check::{Checker, Finding, Trace};
use device_sync_core::observe::unobserved;
use device_sync_core::{Device, Result, Stream};
use device_sync_data::{DeviceBuffer, DeviceMemoryExt, Graph, HostBuffer, StreamDataExt};
use fastrand::Rng;
use serde_json::Value;

use crate::{cpu, events, read};

pub(crate) fn nanos(event: &Value, key: &str) -> u64 {
    (event[key].as_f64().unwrap() * 1e3).round() as u64
}

/// Makes spans that cross and nest deeply, among host work, uses, gates and waits. Returns how many.
pub(crate) fn crowd(trace: &Trace, device: Device) -> Result<usize> {
    let (streams, mut rng) = ([Stream::new(device)?, Stream::new(device)?], Rng::with_seed(1));
    let (mut open, mut spans, mut gate) = (Vec::new(), 600, None);
    let deep = Vec::from_iter((0..spans).map(|_| trace.span(&streams[0], "deep")));
    deep.into_iter().rev().for_each(drop);
    let mut out = HostBuffer::<u8>::zeroed(device, 8)?;
    for _ in 0..1500 {
        let side = rng.usize(..2);
        let stream = &streams[side];
        match rng.u8(..12) {
            0..3 => {
                open.push(trace.span(stream, "crossing"));
                spans += 1;
            }
            3..6 if !open.is_empty() => drop(open.swap_remove(rng.usize(..open.len()))),
            6 => stream.wait_stream(&streams[1 - side])?,
            7 => stream.copy(&DeviceBuffer::zeroed(stream, 8)?, &mut out)?,
            8 if gate.take().is_none() => gate = Some(stream.hold()?),
            9 if gate.is_none() => stream.synchronize()?,
            _ => stream.enqueue(|| ())?,
        }
    }
    drop((open, gate));
    device.synchronize().map(|()| spans)
}

pub(crate) fn slices_on_one_track_never_cross() -> Result<()> {
    let trace = Trace::start();
    let spans = crowd(&trace, cpu("crowded"))?;
    let (file, mut tracks) = (read(&trace), BTreeMap::<_, Vec<_>>::new());
    assert_eq!(events(&file, "cat", "span").len(), spans);
    for slice in events(&file, "ph", "X") {
        let (start, length) = (nanos(slice, "ts"), nanos(slice, "dur"));
        tracks.entry(slice["tid"].as_u64()).or_default().push((start, start + length));
    }
    assert!(tracks.len() > 2 && tracks.len() == events(&file, "name", "thread_name").len());
    for slices in tracks.values() {
        let cross = |a: &(u64, u64), b: &(u64, u64)| a.0 < b.0 && b.0 < a.1 && a.1 < b.1;
        assert!(!slices.iter().any(|a| slices.iter().any(|b| cross(a, b))));
    }
    Ok(())
}

pub(crate) fn each_pool_has_counters_that_follow_its_statistics() -> Result<()> {
    let (device, last) = (cpu("pools"), |trace: &Trace, pool| {
        let file = read(trace);
        let bytes = &events(&file, "name", pool).pop().unwrap()["args"];
        ["allocated", "reserved"].map(|key| bytes[key].as_u64().unwrap() as usize)
    });
    let stream = Stream::new(device)?;
    let earlier = DeviceBuffer::<u8>::new(&stream, 1024)?;
    let trace = Trace::start();
    let _host = HostBuffer::<u8>::zeroed(device, 512)?;
    assert_eq!(last(&trace, "host pool"), [512, device.memory_stats().host_reserved]);
    for _ in 0..3 {
        let buffer = DeviceBuffer::<u8>::new(&stream, 4096)?;
        assert_eq!(last(&trace, "device pool")[0], 1024 + 4096);
        drop(buffer);
        assert_eq!(last(&trace, "device pool")[0], 1024);
    }
    drop(earlier);
    assert_eq!(last(&trace, "device pool"), [0, device.memory_stats().reserved]);
    device.empty_cache()?;
    assert_eq!(last(&trace, "device pool"), [0, 0]);
    Ok(())
}

pub(crate) fn both_tools_see_a_replay_as_one_use() -> Result<()> {
    let (checker, trace, device) = (Checker::new(), Trace::start(), cpu("graphs"));
    let [main, side, other] = [(); 3].map(|()| Stream::new(device).unwrap());
    let [mut input, mut left, mut right] =
        [(); 3].map(|()| HostBuffer::<u32>::zeroed(device, 1).unwrap());
    let mut graph = Graph::capture(&main, || {
        let mut x = DeviceBuffer::new(&main, 1)?;
        main.copy(&input, &mut x)?;
        side.access((&x, &mut right)).run(|(x, right)| right[0] += x[0])?;
        main.copy(&x, &mut left)
    })?;
    let line = line!() + 3;
    for round in 1..=10 {
        input.write()?[0] = round;
        graph.launch([&main, &other][round as usize % 2])?;
        side.fill(&mut left, 0)?;
    }
    assert_eq!(*right.read()?, [55]);
    device.synchronize()?;
    checker.check().unwrap();
    let file = read(&trace);
    let at = format!("{}:{line}:", file!());
    let replays = events(&file, "name", "graph");
    assert_eq!((replays.len(), events(&file, "cat", "use").len()), (10, 20));
    assert!(replays.iter().all(|it| it["args"]["at"].as_str().unwrap().starts_with(&at)));

    // With the wait hidden, the checker shows that it has taken the replay as a write.
    let (_, line) = (graph.launch(&main)?, line!());
    unobserved(|| right.write().map(drop))?;
    drop(right.read()?);
    let report = checker.finish().unwrap_err();
    assert!(
        matches!(&report.findings[..], [Finding::Race { first, .. }] if first.site.line() == line),
        "{report}"
    );
    Ok(())
}
