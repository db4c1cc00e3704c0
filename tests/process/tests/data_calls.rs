//! What tracked data costs, counted in driver calls and allocations.

#![cfg(target_os = "linux")]

use device_sync::*;
use device_sync_process_tests::{Counting, Fake, in_own_process};

#[global_allocator]
static ALLOCATOR: Counting = Counting;

const ROUNDS: u64 = 50;

fn with_streams(body: impl FnOnce(&Fake, [Stream; 3])) {
    in_own_process(|| {
        let (fake, device) = (Fake::install(), select("cuda").unwrap());
        body(&fake, [(); 3].map(|()| Stream::new(device).unwrap()));
        assert_eq!(fake.violations(), 0);
    });
}

fn buffers<const N: usize>(stream: &Stream) -> [DeviceBuffer<u8>; N] {
    [(); N].map(|()| DeviceBuffer::new(stream, 1024).unwrap())
}

/// The records and the waits that `body` makes.
fn cost(fake: &Fake, body: impl FnOnce()) -> (u64, u64) {
    let mut waits = 0;
    let records =
        fake.calls_in("cuEventRecord", || waits = fake.calls_in("cuStreamWaitEvent", body));
    (records, waits)
}

fn steady_cost(fake: &Fake, mut step: impl FnMut()) -> (u64, u64) {
    (0..10).for_each(|_| step());
    cost(fake, || (0..ROUNDS).for_each(|_| step()))
}

/// The allocations of one `step` in a steady loop, rounded down.
fn steady_allocations(mut step: impl FnMut()) -> u64 {
    (0..10).for_each(|_| step());
    let before = ALLOCATOR.allocations();
    (0..ROUNDS).for_each(|_| step());
    (ALLOCATOR.allocations() - before) / ROUNDS
}

#[test]
fn host_work_with_three_buffers_allocates_nothing() {
    let stream = Stream::new(select("cpu").unwrap()).unwrap();
    let [x, y, mut z] = buffers(&stream);
    let step = || stream.access((&x, &y, &mut z)).run(|(x, y, z)| z[0] = x[0] ^ y[0]).unwrap();
    assert_eq!(steady_allocations(step), 0);
}

#[test]
fn a_launch_allocates_nothing_and_a_crossing_only_its_record_and_one_list() {
    with_streams(|_, streams| {
        let [x, mut y] = buffers(&streams[0]);
        let mut launch = |stream: &Stream| stream.access((&x, &mut y)).launch(|_| ()).unwrap();
        assert_eq!(steady_allocations(|| launch(&streams[0])), 0);
        let mut turns = streams.iter().cycle();
        assert_eq!(steady_allocations(|| launch(turns.next().unwrap())), 3);
    });
}

#[test]
fn many_streams_that_take_turns_keep_their_own_blocks() {
    in_own_process(|| {
        let device = select("cpu").unwrap();
        let streams = Vec::from_iter((0..64).map(|_| Stream::new(device).unwrap()));
        let round = || streams.iter().for_each(|stream| drop(buffers::<2>(stream)));
        assert_eq!(steady_allocations(round), 0);
    });
}

#[test]
fn the_peak_stays_exact_among_many_streams_and_after_a_release() {
    with_streams(|_, [stream, ..]| {
        let (device, mut random) = (stream.device(), fastrand::Rng::with_seed(1));
        for (count, steps) in [(64, 2000), (3, 20_000), (64, 2000)] {
            let streams = Vec::from_iter((0..count).map(|_| Stream::new(device).unwrap()));
            let mut live = Vec::<DeviceBuffer<u8>>::new();
            let bytes = |live: &[DeviceBuffer<u8>]| live.iter().map(|it| it.len()).sum::<usize>();
            for most in [2, 12, 1, 30, 4] {
                live.truncate(1);
                device.reset_memory_peaks();
                let mut peak = bytes(&live);
                for _ in 0..steps {
                    while live.len() > random.usize(..=most).max(live.len().saturating_sub(2)) {
                        live.swap_remove(random.usize(..live.len()));
                    }
                    let stream = &streams[random.usize(..count)];
                    live.push(DeviceBuffer::new(stream, 1024 << random.u32(..2)).unwrap());
                    peak = peak.max(bytes(&live));
                }
                let stats = device.memory_stats();
                assert_eq!((stats.allocated, stats.peak_allocated), (bytes(&live), peak));
            }
            // SAFETY: no other thread uses the backend.
            unsafe { device.device_type().release_all() }.unwrap();
        }
    });
}

#[test]
fn the_figures_count_no_more_than_was_live_while_another_thread_goes_on() {
    with_streams(|_, [stream, ..]| {
        let device = stream.device();
        let streams = Vec::from_iter((0..4).map(|_| Stream::new(device).unwrap()));
        let round = || streams.iter().for_each(|stream| drop(buffers::<1>(stream)));
        (0..600).for_each(|_| round());
        std::thread::scope(|scope| {
            let rounds = scope.spawn(|| (0..30_000).for_each(|_| round()));
            while !rounds.is_finished() {
                device.reset_memory_peaks();
                let stats = device.memory_stats();
                assert!(stats.allocated <= stats.peak_allocated, "{stats:?}");
                assert!(stats.peak_allocated <= 1024, "{stats:?}");
            }
        });
    });
}

#[test]
fn data_that_stays_on_its_stream_makes_no_record_or_wait() {
    with_streams(|fake, [stream, other, _]| {
        let (weights, [mut x]) = (DeviceBuffer::<u8>::zeroed(&other, 9).unwrap(), buffers(&stream));
        let step = || {
            let [mut temporary] = buffers(&stream);
            stream.access((&weights, &x, &mut temporary)).launch(|_| ()).unwrap();
            stream.copy(&temporary, &mut x).unwrap();
        };
        assert_eq!(steady_cost(fake, step), (0, 0));
    });
}

#[test]
fn a_crossing_costs_one_record_and_one_wait_however_many_buffers_cross() {
    with_streams(|fake, [a, b, _]| {
        let (mut there, mut back) = (buffers::<20>(&a), buffers::<20>(&b));
        let step = || {
            a.access((&back, &mut there)).launch(|_| ()).unwrap();
            b.access((&there, &mut back)).launch(|_| ()).unwrap();
        };
        assert_eq!(steady_cost(fake, step), (2 * ROUNDS, 2 * ROUNDS));
    });
}

#[test]
fn an_upload_needs_no_record_if_the_host_has_waited_for_later_work() {
    with_streams(|fake, [stream, ..]| {
        let host = || HostBuffer::<u8>::zeroed(stream.device(), 1024).unwrap();
        let (mut input, mut output, [mut x]) = (host(), host(), buffers(&stream));
        let request = || {
            input.write().unwrap()[0] += 1;
            stream.copy(&input, &mut x).unwrap();
            stream.copy(&x, &mut output).unwrap();
            assert_eq!(output.read().unwrap()[0], input.read().unwrap()[0]);
        };
        assert_eq!(steady_cost(fake, request), (ROUNDS, 0));
    });
}

#[test]
fn a_steady_loop_records_at_the_use_and_not_behind_later_work() {
    with_streams(|fake, [upload, compute, _]| {
        let mut batches = std::collections::VecDeque::new();
        let mut consumers_records = 0;
        for round in 0..ROUNDS {
            let [mut batch] = buffers(&upload);
            upload.fill(&mut batch, 1).unwrap();
            batches.push_back(batch);
            if batches.len() > 3 {
                let batch = batches.pop_front().unwrap();
                // A record made now would be behind the three later uploads. The consumer's own is one.
                let (records, _) = cost(fake, || compute.access(&batch).launch(|_| ()).unwrap());
                consumers_records = if round > 10 { records.max(consumers_records) } else { 0 };
            }
        }
        assert!(consumers_records <= 1, "{consumers_records}");
    });
}

#[test]
fn what_is_implied_or_seen_finished_is_not_waited_for() {
    with_streams(|fake, [a, b, c]| {
        let [mut x, mut y] = buffers(&a);
        a.access(&mut x).launch(|_| ()).unwrap();
        b.access((&x, &mut y)).launch(|_| ()).unwrap();
        assert_eq!(cost(fake, || c.access((&x, &y)).launch(|_| ()).unwrap()).1, 1);

        let [mut z] = buffers(&a);
        a.fill(&mut z, 1).unwrap();
        a.synchronize().unwrap();
        assert_eq!(cost(fake, || b.access(&z).launch(|_| ()).unwrap()), (0, 0));
    });
}

#[test]
fn a_drop_and_a_cached_allocation_make_no_driver_call() {
    with_streams(|fake, [a, b, _]| {
        let ([x], mut host) = (buffers(&a), HostBuffer::zeroed(a.device(), 1024).unwrap());
        b.copy(&x, &mut host).unwrap();
        drop(b.mark().unwrap());
        assert_eq!(fake.calls_in("cu", || drop((x, host))), 0);
        drop(buffers::<4>(&a));
        assert_eq!(fake.calls_in("cu", || drop(buffers::<4>(&a))), 0);
    });
}

#[test]
fn the_drivers_refusal_empties_the_cache_and_is_then_a_typed_error() {
    with_streams(|fake, [stream, ..]| {
        const OUT_OF_MEMORY: u32 = 2;
        drop(DeviceBuffer::<u8>::zeroed(&stream, 2 << 20).unwrap());
        fake.fail_next("cuMemAlloc", OUT_OF_MEMORY);
        let _kept = DeviceBuffer::<u8>::new(&stream, 4 << 20).unwrap();
        assert_eq!(
            (fake.calls("cuMemFree"), stream.device().memory_stats().reserved),
            (1, 4 << 20)
        );
        let error = DeviceBuffer::<u8>::new(&stream, 8 << 30).unwrap_err();
        assert!(matches!(&error, Error::OutOfMemory(it) if it.holders.len() == 1), "{error}");
    });
}

#[test]
fn a_driver_without_the_calls_for_memory_keeps_the_rest() {
    in_own_process(|| {
        let _fake = Fake::install_without(&["cuMemsetD32Async"]);
        let stream = Stream::new(select("cuda").unwrap()).unwrap();
        assert_eq!(DeviceBuffer::<u8>::new(&stream, 1).unwrap_err(), Error::NoDeviceMemory);
        let mut host = HostBuffer::zeroed(stream.device(), 2).unwrap();
        stream.fill(&mut host, 3_u8).unwrap();
        assert_eq!(*host.read().unwrap(), [3, 3]);
    });
}
