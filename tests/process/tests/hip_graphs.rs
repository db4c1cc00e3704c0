//! The native graphs of the HIP backend and of its CUDA twin, through the backend trait alone.

#![cfg(target_os = "linux")]

use std::ffi::c_void;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::{fs, ptr, thread};

use device_sync::backend::{
    Address, EventOptions, MemoryKind, NativeGraph, Progress, StreamKind, StreamOptions,
};
use device_sync::cuda::Cuda;
use device_sync::hip::{self, Hip};
use device_sync::{DeviceGuardImpl, Error, EventFlags, Result};
use device_sync_process_tests::{Fake, HIP_LIBRARY, in_own_process_with, until};

/// Calls a function of the fake driver. Its CUDA and HIP faces take each other's handles.
macro_rules! raw {
    ($name:ident($($argument:expr => $ty:ty),*) -> $out:ty) => {
        // SAFETY: the declared types, with live handles.
        unsafe { hip::symbol::<unsafe extern "C" fn($($ty),*) -> $out>(stringify!($name)).unwrap()($($argument),*) }
    };
}

/// Runs each case on both backends, each time in a process of its own. HIP acts as the given runtime.
macro_rules! on_both {
    ($release:literal: $($case:ident)*) => {$(
        mod $case {
            #[test]
            fn cuda() {
                super::with_rig(super::Cuda::new(), $release, super::$case);
            }

            #[test]
            fn hip() {
                super::with_rig(super::Hip::new(), $release, super::$case);
            }
        }
    )*};
}

on_both! {
    "7.0":
    every_kind_of_node_runs_at_each_launch_and_when_nested
    empty_graphs_launch_and_nest
    branches_may_wait_for_each_other_in_a_ring
    a_graph_that_allocates_launches_twice_and_is_refused_as_a_child
    a_launch_is_one_call_and_follows_its_stream
    graphs_come_and_go_beside_a_global_capture
    misuse_ruins_a_capture_and_frees_its_streams
    a_failed_call_leaks_nothing
    memory_is_flat_over_10000_graphs
}

// AMD's own runtime never reports the fault of one device.
on_both! {
    "layer":
    host_nodes_do_not_run_after_a_fault
}

struct Rig<B: DeviceGuardImpl> {
    fake: Fake,
    backend: B,
    main: B::Stream,
    side: B::Stream,
    scratch: B::Event,
    /// How often the host nodes have run.
    calls: AtomicU64,
}

fn with_fake(release: &str, body: impl FnOnce(Fake)) {
    let path = Fake::path();
    let variables = [(HIP_LIBRARY, path.as_os_str()), (Fake::HIP_RELEASE, release.as_ref())];
    in_own_process_with(&variables, || body(Fake::install()));
}

fn with_rig<B: DeviceGuardImpl>(backend: B, release: &str, case: fn(&Rig<B>)) {
    with_fake(release, |fake| {
        let _ = backend.exchange_device(0).unwrap();
        assert!(backend.has_native_graphs(0));
        let options = StreamOptions::new(StreamKind::NonBlocking, 0);
        let [main, side] = [(); 2].map(|()| backend.create_stream(0, &options).unwrap());
        let scratch = backend.create_event(0, &EventOptions::default()).unwrap();
        let rig = Rig { fake, backend, main, side, scratch, calls: AtomicU64::new(0) };
        case(&rig);
        assert_eq!(rig.fake.violations(), 0);
        assert_eq!((raw!(fake_live_graphs() -> u64), raw!(fake_live_captures() -> u64)), (0, 0));
    });
}

impl<B: DeviceGuardImpl> Rig<B> {
    fn try_capture(&self, body: impl FnOnce()) -> Result<NativeGraph> {
        // SAFETY: only this thread uses the streams.
        unsafe {
            self.backend.begin_capture(&self.main)?;
            body();
            self.backend.end_capture(&self.main)
        }
    }

    fn capture(&self, body: impl FnOnce()) -> NativeGraph {
        self.try_capture(body).unwrap()
    }

    fn count(&self, stream: &B::Stream) -> Result<()> {
        unsafe extern "C" fn count(calls: *mut c_void) {
            // SAFETY: it is the rig's counter.
            unsafe { &*calls.cast::<AtomicU64>() }.fetch_add(1, SeqCst);
        }
        // SAFETY: the rig outlives its graphs.
        unsafe { self.backend.capture_host_fn(stream, count, self.calls.as_ptr().cast()) }
    }

    fn record(&self, event: &B::Event) {
        // SAFETY: each case keeps its events for as long as it launches.
        unsafe { self.backend.capture_record(event, &self.main) }.unwrap();
    }

    fn nest(&self, graph: &NativeGraph) -> Result<()> {
        // SAFETY: each case keeps its graphs for as long as it launches.
        unsafe { self.backend.capture_graph(graph, &self.main) }
    }

    fn launch(&self, graph: &NativeGraph) -> Result<()> {
        // SAFETY: each case waits for its launches.
        unsafe { self.backend.launch_graph(graph, &self.main) }
    }

    /// Launches the graph to its end, and gives the number of host nodes that have run.
    fn replay(&self, graph: &NativeGraph) -> u64 {
        self.launch(graph).unwrap();
        self.backend.synchronize_stream(&self.main).unwrap();
        self.calls.swap(0, SeqCst)
    }

    fn join(&self, waiter: &B::Stream, source: &B::Stream) {
        self.backend.join_streams(waiter, source, &self.scratch).unwrap();
    }

    fn timed(&self) -> B::Event {
        let mut options = EventOptions::default();
        options.flags = EventFlags::TIMING;
        self.backend.create_event(0, &options).unwrap()
    }

    fn handle(&self, stream: &B::Stream) -> usize {
        self.backend.stream_handle(stream).unwrap().unwrap().addr()
    }
}

fn code<T>(outcome: Result<T>) -> i64 {
    match outcome.map(drop) {
        Err(Error::Driver(error)) => error.code,
        other => panic!("expected the driver's error, and got {other:?}"),
    }
}

fn every_kind_of_node_runs_at_each_launch_and_when_nested(rig: &Rig<impl DeviceGuardImpl>) {
    let (backend, start, stop, result) =
        (&rig.backend, rig.timed(), rig.timed(), AtomicU64::new(0));
    let allocation = backend.allocate_memory(0, MemoryKind::Device, 8).unwrap().unwrap();
    let device = Address::Device { allocation, offset: 0 };
    let inner = rig.capture(|| {
        rig.record(&start);
        rig.join(&rig.side, &rig.main);
        rig.count(&rig.side).unwrap();
        // SAFETY: both places outlive the launches.
        unsafe {
            backend.queue_fill(&rig.side, device, 8, [1; 4]).unwrap();
            rig.join(&rig.main, &rig.side);
            let host = Address::Host(result.as_ptr().expose_provenance());
            backend.queue_copy(&rig.main, device, host, 8).unwrap();
        }
        rig.record(&stop);
    });
    let twice = rig.capture(|| (0..2).for_each(|_| rig.nest(&inner).unwrap()));
    let outer = rig.capture(|| rig.nest(&twice).and(rig.count(&rig.main)).unwrap());
    assert_eq!((result.load(SeqCst), rig.calls.load(SeqCst)), (0, 0));
    for (graph, calls) in [(&outer, 3), (&inner, 1), (&twice, 2), (&outer, 3)] {
        assert_eq!(rig.replay(graph), calls);
        assert_eq!(result.swap(0, SeqCst), u64::from_ne_bytes([1; 8]));
        assert_eq!(backend.query_event(&stop), Ok(Progress::Done));
        assert!(backend.elapsed_ms(&start, &stop).unwrap() > 0.0);
    }
}

fn branches_may_wait_for_each_other_in_a_ring(rig: &Rig<impl DeviceGuardImpl>) {
    let options = StreamOptions::new(StreamKind::NonBlocking, 0);
    let [a, b, c] = [(); 3].map(|()| rig.backend.create_stream(0, &options).unwrap());
    let graph = rig.capture(|| {
        // The capture can end only if each wait has ordered its stream after all nodes so far.
        for pair in [&rig.main, &a, &b, &a, &a, &b, &c, &a, &rig.main].windows(2) {
            rig.join(pair[1], pair[0]);
            rig.count(pair[1]).unwrap();
        }
    });
    assert_eq!(rig.replay(&graph), 8);
}

fn empty_graphs_launch_and_nest(rig: &Rig<impl DeviceGuardImpl>) {
    let empty = rig.capture(|| ());
    let hollow = rig.capture(|| rig.nest(&empty).unwrap());
    let outer = rig.capture(|| {
        rig.count(&rig.main).and(rig.nest(&hollow)).and(rig.count(&rig.main)).unwrap();
    });
    assert_eq!([&empty, &hollow, &outer].map(|graph| rig.replay(graph)), [0, 0, 2]);
}

fn a_graph_that_allocates_launches_twice_and_is_refused_as_a_child(
    rig: &Rig<impl DeviceGuardImpl>,
) {
    let stream = rig.handle(&rig.main);
    let allocate =
        || raw!(hipMallocAsync(&mut 0 => &mut usize, 8 => usize, stream => usize) -> u32);
    let inner = rig.capture(|| assert_eq!(allocate(), 0));
    assert_eq!([rig.replay(&inner), rig.replay(&inner)], [0, 0]);
    let outer = rig.capture(|| {
        assert_eq!(code(rig.nest(&inner)), 801);
        rig.count(&rig.main).unwrap();
    });
    assert_eq!(rig.replay(&outer), 1);
}

fn a_launch_is_one_call_and_follows_its_stream(rig: &Rig<impl DeviceGuardImpl>) {
    let graph = rig.capture(|| {
        rig.join(&rig.side, &rig.main);
        rig.count(&rig.main).and(rig.count(&rig.side)).unwrap();
        rig.join(&rig.main, &rig.side);
    });
    let gate = rig.backend.hold(&rig.main).unwrap();
    assert_eq!(rig.fake.calls_in("cu", || rig.launch(&graph).unwrap()), 1);
    assert_eq!(rig.backend.query_stream(&rig.main), Ok(Progress::Pending));
    assert_eq!(rig.calls.load(SeqCst), 0);
    gate.open();
    assert_eq!(rig.replay(&graph), 4);
}

fn graphs_come_and_go_beside_a_global_capture(rig: &Rig<impl DeviceGuardImpl>) {
    let theirs = rig.handle(&rig.side);
    let survives = |body: &(dyn Fn() + Sync)| {
        let mut graph = 0;
        assert_eq!(raw!(hipStreamBeginCapture(theirs => usize, 0 => u32) -> u32), 0);
        thread::scope(|scope| drop(scope.spawn(|| rig.backend.exchange_device(0).map(|_| body()))));
        raw!(hipStreamEndCapture(theirs => usize, &mut graph => &mut usize) -> u32) == 0
            && raw!(hipGraphDestroy(graph => usize) -> u32) == 0
    };
    assert!(!survives(&|| assert_eq!(raw!(hipGraphExecDestroy(0 => usize) -> u32), 900)));
    assert!(survives(&|| assert_eq!(
        rig.replay(&rig.capture(|| rig.count(&rig.main).unwrap())),
        1
    )));
}

fn misuse_ruins_a_capture_and_frees_its_streams(rig: &Rig<impl DeviceGuardImpl>) {
    let (backend, graph, side) = (&rig.backend, rig.capture(|| ()), rig.handle(&rig.side));
    let ends_with = |expected, body: &dyn Fn()| {
        assert_eq!(code(rig.try_capture(body)), expected);
        assert!(![&rig.main, &rig.side].iter().any(|stream| backend.is_capturing(stream).unwrap()));
    };
    ends_with(901, &|| {
        assert_eq!(code(rig.launch(&graph)), 900);
        assert_eq!(code(rig.count(&rig.main)), 901);
    });
    ends_with(901, &|| assert_eq!(code(backend.hold(&rig.main)), 900));
    ends_with(904, &|| {
        rig.join(&rig.side, &rig.main);
        rig.count(&rig.side).unwrap();
    });
    ends_with(901, &|| {
        assert_eq!(raw!(hipStreamBeginCapture(side => usize, 2 => u32) -> u32), 0);
        assert_eq!(code(backend.join_streams(&rig.main, &rig.side, &rig.scratch)), 902);
        assert_eq!(raw!(hipStreamEndCapture(side => usize, &mut 0 => &mut usize) -> u32), 901);
        // AMD's runtime leaves the stream in that capture until its owner ends another one well.
        let mut empty = 0;
        assert_eq!(raw!(hipStreamBeginCapture(side => usize, 2 => u32) -> u32), 0);
        raw!(hipStreamEndCapture(side => usize, &mut empty => &mut usize) -> u32);
        assert_eq!(raw!(hipGraphDestroy(empty => usize) -> u32), 0);
    });
    rig.capture(|| assert_eq!(code(rig.try_capture(|| ())), 401));
    assert_eq!(raw!(hipStreamBeginCapture(0 => usize, 2 => u32) -> u32), 900);
    assert_eq!(code(rig.count(&rig.main)), 401);
    assert_eq!(code(rig.launch(&(Box::new(()) as NativeGraph))), 400);
}

fn a_failed_call_leaks_nothing(rig: &Rig<impl DeviceGuardImpl>) {
    for call in [
        "cuStreamBeginCapture",
        "cuStreamGetCaptureInfo",
        "cuGraphAddHostNode",
        "cuStreamUpdateCaptureDependencies",
        "cuStreamEndCapture",
        "cuGraphInstantiateWithFlags",
    ] {
        rig.fake.fail_next(call, 2);
        let mut added = Ok(());
        let graph = rig.try_capture(|| added = rig.count(&rig.main));
        assert_eq!(code(added.and(graph)), 2, "{call}");
        assert_eq!(rig.backend.is_capturing(&rig.main), Ok(false));
    }
}

fn host_nodes_do_not_run_after_a_fault(rig: &Rig<impl DeviceGuardImpl>) {
    let (stream, mut kernel) = (rig.handle(&rig.main), 0);
    let name = c"fault".as_ptr().cast();
    raw!(hipModuleGetFunction(&mut kernel => &mut usize, 0 => usize, name => *const u8) -> u32);
    let graph = rig.capture(|| {
        rig.count(&rig.main).unwrap();
        raw!(hipModuleLaunchKernel(
            kernel => usize, 1 => u32, 1 => u32, 1 => u32, 1 => u32, 1 => u32, 1 => u32, 0 => u32,
            stream => usize, ptr::null() => *const c_void, 0 => usize
        ) -> u32);
        rig.count(&rig.main).unwrap();
    });
    rig.launch(&graph).unwrap();
    until(|| rig.backend.query_stream(&rig.main).is_err());
    assert!(matches!(rig.launch(&graph), Err(Error::DeviceFault(_))));
    assert_eq!(rig.calls.load(SeqCst), 1);
}

fn memory_is_flat_over_10000_graphs(rig: &Rig<impl DeviceGuardImpl>) {
    let (event, mut pages) = (rig.timed(), Vec::new());
    for rounds in [500, 10_000] {
        for _ in 0..rounds {
            let graph = rig.capture(|| {
                rig.join(&rig.side, &rig.main);
                rig.count(&rig.side).unwrap();
                rig.record(&event);
                rig.join(&rig.main, &rig.side);
            });
            assert_eq!(rig.replay(&graph), 1);
        }
        let status = fs::read_to_string("/proc/self/statm").unwrap();
        pages.push(status.split(' ').nth(1).unwrap().parse::<u64>().unwrap());
    }
    assert!(pages[1] < pages[0] + 64, "resident pages: {pages:?}");
}

#[test]
fn a_runtime_that_loses_order_has_no_graphs() {
    with_fake("7.0", |_| {
        raw!(fake_set_hip_version(60_241_134 => i32) -> ());
        assert!(!Hip::new().has_native_graphs(0));
    });
}

#[test]
fn a_driver_that_lacks_a_call_has_no_graphs() {
    in_own_process_with(&[], || {
        let fake = Fake::install_without(&["cuStreamGetCaptureInfo_v2"]);
        assert!(!Cuda::new().has_native_graphs(0));
        assert_eq!(Cuda::new().device_count(), Ok(2));
        assert_eq!(fake.initialised(), []);
    });
}
