//! A slice that is large enough for helper threads to stage a part of it.

#![cfg(target_os = "linux")]

use std::thread;

use device_sync::*;
use device_sync_check::Checker;
use device_sync_process_tests::{Fake, in_own_process, until};

const INVALID_VALUE: u32 = 1;
const CHUNKS: u64 = 34;

fn with_slice(body: impl FnOnce(&Fake, &Stream, &[u8])) {
    in_own_process(|| {
        let (fake, stream) = (Fake::install(), Stream::new(select("cuda").unwrap()).unwrap());
        body(&fake, &stream, &Vec::from_iter(0..251).repeat(140_000));
        assert_eq!(fake.violations(), 0);
    });
}

#[test]
fn a_helpers_error_is_the_calls_error_and_nothing_stays_allocated() {
    with_slice(|fake, stream, bytes| {
        let may_have_helpers = thread::available_parallelism().unwrap().get() > 1;
        fake.fail_next_elsewhere("cuMemcpy", INVALID_VALUE);
        // The caller may be done before its helper has started.
        until(|| {
            let error = DeviceBuffer::from_slice(stream, bytes).err();
            assert_eq!(error.is_some(), fake.failures_left() == 0);
            assert!(error.iter().all(|it| it.to_string().contains("cuMemcpyHtoD")), "{error:?}");
            error.is_some() == may_have_helpers
        });
        let stats = stream.device().memory_stats();
        assert_eq!((stats.allocated, stats.host_allocated), (0, 0));
    });
}

#[test]
fn an_error_stops_the_other_threads() {
    with_slice(|fake, stream, bytes| {
        // The thread that has failed may be held up before it can tell the other.
        until(|| {
            fake.fail_next("cuMemcpy", INVALID_VALUE);
            let upload = || drop(DeviceBuffer::from_slice(stream, bytes).unwrap_err());
            fake.calls_in("cuMemcpy", upload) < CHUNKS / 2
        });
    });
}

#[test]
fn the_caller_does_it_alone_if_a_helper_can_get_no_memory() {
    with_slice(|fake, stream, bytes| {
        // This leaves a segment in the cache, which holds one thread's staging buffers.
        drop(HostBuffer::<u8>::zeroed(stream.device(), 1 << 20));
        fake.fail_next("cuMemHostAlloc", INVALID_VALUE);
        let buffer = DeviceBuffer::from_slice(stream, bytes).unwrap();
        assert_eq!(stream.device().memory_stats().host_reserved, 2 << 20);
        assert!(buffer.to_vec(stream).unwrap() == bytes);
    });
}

#[test]
fn the_caller_does_it_alone_under_the_checker() {
    with_slice(|fake, stream, bytes| {
        let checker = Checker::new();
        fake.fail_next_elsewhere("cuMemcpy", INVALID_VALUE);
        let upload = || drop(DeviceBuffer::from_slice(stream, bytes).unwrap());
        assert_eq!(fake.calls_in("cuMemcpy", upload), CHUNKS);
        assert_eq!(stream.device().memory_stats().host_peak_allocated, 2 << 20);
        checker.finish().unwrap();
    });
}
