//! One device's faults, contexts and captures, seen from another.

#![cfg(target_os = "linux")]

use std::ptr;
use std::sync::Arc;

use device_sync::cuda::cudarc::driver::{CudaContext, sys};
use device_sync::cuda::{CudaStreamExt, from_cudarc};
use device_sync::{Error, Stream, select};
use device_sync_gpu_cases::trap;
use device_sync_process_tests::{Fake, in_own_process};

/// Gives `body` a way to make streams on device 0 and on device 1.
fn on_two(body: impl FnOnce(&dyn Fn(usize) -> Stream)) {
    in_own_process(|| {
        let fake = Fake::install();
        body(&|index| Stream::new(select(format!("cuda:{index}")).unwrap()).unwrap());
        assert_eq!(fake.violations(), 0);
    });
}

#[test]
fn a_fault_fails_the_stream_that_waits_for_it_and_not_its_device() {
    on_two(|stream_on| {
        let (bad, bystander) = (stream_on(1), stream_on(0));
        let marker = bad.mark().unwrap();
        trap(&bad).unwrap();
        // The first wait is how the fault is found; for the second it is known.
        for waiter in [stream_on(0), stream_on(0)] {
            waiter.wait(&marker).unwrap();
            assert!(matches!(waiter.synchronize(), Err(Error::DeviceFault(_))));
            waiter.clear_error().unwrap();
            waiter.synchronize().unwrap();
        }
        bystander.mark().unwrap().wait().unwrap();
    });
}

#[test]
fn wait_stream_does_the_same_whether_or_not_the_fault_is_known() {
    on_two(|stream_on| {
        let bad = stream_on(1);
        trap(&bad).unwrap();
        for waiter in [stream_on(0), stream_on(0)] {
            waiter.wait_stream(&bad).unwrap();
            assert!(matches!(waiter.synchronize(), Err(Error::DeviceFault(_))));
        }
    });
}

#[test]
fn a_fault_frees_nothing_that_awaited_work_elsewhere_may_use() {
    on_two(|stream_on| {
        let (source, waiter, buffer) = (stream_on(0), stream_on(1), Arc::new(()));
        let _gate = source.hold().unwrap();
        waiter.wait_stream(&source).unwrap();
        waiter.keep_alive(buffer.clone()).unwrap();
        trap(&stream_on(1)).unwrap();
        waiter.wait_callbacks().unwrap();
        assert_eq!(Arc::strong_count(&buffer), 2);
    });
}

#[test]
fn a_late_owners_drop_does_not_move_a_new_stream_to_its_device() {
    on_two(|stream_on| {
        let imported = from_cudarc(&CudaContext::new(1).unwrap().new_stream().unwrap()).unwrap();
        let view = imported.to_cudarc().unwrap();
        drop(imported);
        drop(view);
        stream_on(0).mark().unwrap().wait().unwrap();
    });
}

#[test]
fn synchronizing_one_device_leaves_anothers_capture_valid() {
    on_two(|stream_on| {
        let (captured, other) = (stream_on(0), stream_on(1));
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
        let raw = captured.cuda_stream().unwrap();
        // SAFETY: a live stream.
        unsafe {
            sys::cuStreamBeginCapture_v2(raw, mode).result().unwrap();
            other.device().synchronize().unwrap();
            sys::cuStreamEndCapture(raw, &mut ptr::null_mut()).result().unwrap();
        }
    });
}
