//! Captures and drops leave the heap and the pool flat, beside threads that allocate, launch and
//! synchronize.

#![cfg(target_os = "linux")]

use std::ops::RangeInclusive;
use std::sync::mpsc;
use std::thread;

use device_sync::*;
use device_sync_process_tests::{Counting, Fake, in_own_process, until};

const WARM_UP: u32 = 300;
const CAPTURES: u32 = 10_000;
/// What caches and queues may gain. A leak of 8 bytes in each capture is more.
const HEAP_SLACK: isize = 64 << 10;
const MOST_RESERVED: usize = 8 << 20;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn request(stream: &Stream) -> Result<()> {
    let x = DeviceBuffer::<u8>::zeroed(stream, 1024)?;
    stream.access(&x).launch(|_| ())?;
    stream.mark().and_then(|_| stream.synchronize())
}

fn unless_capturing(outcome: Result<()>) -> Result<()> {
    if outcome == Err(Error::Capturing) { Ok(()) } else { outcome }
}

/// Captures, replays and drops a graph in each round. It leaves the device idle and its pool empty.
fn churn(streams: &[Stream; 3], sum: &mut HostBuffer<u32>, rounds: RangeInclusive<u32>) {
    let ([origin, side, outside], device) = (streams, streams[0].device());
    let neighbours: [&(dyn Fn() -> Result<()> + Sync); 4] = [
        &|| request(outside),
        &|| unless_capturing(request(origin)),
        &|| unless_capturing(request(side)),
        &|| unless_capturing(device.synchronize()),
    ];
    thread::scope(|scope| {
        let wakers = neighbours.map(|turn| {
            let (wake, turns) = mpsc::sync_channel(1);
            scope.spawn(move || turns.iter().try_for_each(|()| turn()).unwrap());
            wake
        });
        for round in rounds {
            // The neighbours take turns to race the captures.
            wakers[round as usize % wakers.len()].try_send(()).unwrap_or_default();
            let mut graph = Graph::capture(origin, || {
                let x = DeviceBuffer::<u32>::zeroed(origin, 256 + round as usize % 7 * 64)?;
                side.copy(x.slice(..1)?, sum.slice_mut(1..)?)?;
                side.access(&mut *sum).run(|sum| sum[0] += 1)
            })
            .unwrap();
            graph.keep(vec![round]);
            graph.launch(origin).unwrap();
            drop(graph);
            assert_eq!(*sum.read().unwrap(), [round, 0]);
        }
    });
    let stats = device.memory_stats();
    assert_eq!((stats.allocated, stats.host_allocated), (0, 256));
    assert!(stats.peak_reserved.max(stats.host_peak_reserved) <= MOST_RESERVED, "{stats:?}");
    device.synchronize().and(device.empty_cache()).unwrap();
    assert_eq!(device.memory_stats().reserved, 0);
}

/// Runs all the captures on the same streams and buffer, so that what those hold on to counts.
/// `handles` gives how many of the driver's objects are live.
fn assert_flat(device: Device, handles: impl Fn() -> u64) {
    let streams = [(); 3].map(|()| Stream::new(device).unwrap());
    let mut sum = HostBuffer::zeroed(device, 2).unwrap();
    churn(&streams, &mut sum, 1..=WARM_UP);
    let (heap, warm_handles) = (ALLOCATOR.bytes(), handles());
    churn(&streams, &mut sum, WARM_UP + 1..=WARM_UP + CAPTURES);
    // A worker drops the last few graphs.
    until(|| ALLOCATOR.bytes() <= heap + HEAP_SLACK);
    until(|| handles() <= warm_handles + 64);
}

#[test]
fn ten_thousand_captures_leave_memory_flat_on_the_cpu() {
    in_own_process(|| assert_flat(select("cpu").unwrap(), || 0));
}

#[test]
fn ten_thousand_captures_leave_memory_flat_on_the_fake_cuda_driver() {
    in_own_process(|| {
        let fake = Fake::install();
        let graphs = || fake.calls("cuStreamEndCapture") + fake.calls("cuGraphInstantiate");
        let destroyed = || fake.calls("cuGraphDestroy") + fake.calls("cuGraphExecDestroy");
        let handles = || fake.live_streams() + fake.live_events() + graphs() - destroyed();
        assert_flat(select("cuda").unwrap(), handles);
        assert_eq!(fake.violations(), 0);
    });
}
