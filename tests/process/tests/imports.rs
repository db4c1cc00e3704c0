//! One native stream is one `Stream`: its lifetime, reused handles, and what the checker sees.

#![cfg(target_os = "linux")]

use std::panic::resume_unwind;
use std::sync::Arc;

use device_sync::cuda::cudarc::driver::CudaContext;
use device_sync::cuda::{CudaStreamExt, from_cudarc, import_stream};
use device_sync::{Device, DeviceBuffer, Error, HostBuffer, Stream, StreamDataExt, select};
use device_sync_check::Checker;
use device_sync_process_tests::{Fake, in_own_process, thread_names, until};

fn on_fake(body: impl FnOnce(&Fake, Device)) {
    in_own_process(|| {
        let fake = Fake::install();
        body(&fake, select("cuda:1").unwrap());
        assert_eq!(fake.violations(), 0);
    });
}

fn fail(stream: &Stream) {
    stream.enqueue(|| resume_unwind(Box::new("on purpose"))).unwrap();
}

#[test]
fn an_owner_that_holds_the_stream_itself_makes_no_cycle() {
    on_fake(|fake, device| {
        for is_busy in [false, true] {
            let ours = Stream::new(device).unwrap();
            let gate = is_busy.then(|| ours.hold().unwrap());
            // SAFETY: the owner keeps the handle valid.
            drop(unsafe { import_stream(device, ours.cuda_stream().unwrap(), ours) }.unwrap());
            assert_eq!(fake.live_streams(), u64::from(is_busy));
            drop(gate);
            until(|| fake.live_streams() == 0);
        }
    });
}

#[test]
fn a_round_trip_through_cudarc_leaves_nothing_behind() {
    on_fake(|fake, device| {
        let ours = Stream::new(device).unwrap();
        let back = from_cudarc(&ours.to_cudarc().unwrap()).unwrap();
        assert_eq!(back, ours);
        drop(ours);
        drop(back);
        assert_eq!((fake.live_streams(), thread_names()), (0, vec![]));
    });
}

#[test]
fn a_loop_of_imports_keeps_only_the_owners_of_pending_work() {
    on_fake(|_, _| {
        let theirs = CudaContext::new(1).unwrap().new_stream().unwrap();
        let kept = from_cudarc(&theirs).unwrap();
        let gate = kept.hold().unwrap();
        (0..200).for_each(|_| assert_eq!(from_cudarc(&theirs).unwrap(), kept));
        assert_eq!(Arc::strong_count(&theirs), 202);
        gate.open();
        until(|| Arc::strong_count(&theirs) == 2);
    });
}

#[test]
fn a_view_of_a_later_import_keeps_that_imports_owner() {
    on_fake(|fake, device| {
        let theirs = CudaContext::new(1).unwrap().new_stream().unwrap();
        // SAFETY: `theirs` outlives it.
        let unowned = unsafe { import_stream(device, theirs.cu_stream(), ()) }.unwrap();
        let owned = from_cudarc(&theirs).unwrap();
        assert_eq!(owned, unowned);
        drop((unowned, theirs));
        let view = owned.to_cudarc().unwrap();
        drop(owned);
        assert_eq!(fake.live_streams(), 1);
        view.synchronize().unwrap();
    });
}

#[test]
fn a_handle_that_the_driver_uses_again_is_a_new_and_healthy_stream() {
    on_fake(|_, device| {
        let context = CudaContext::new(1).unwrap();
        let (mut ids, mut handles, mut markers) = (Vec::new(), Vec::new(), Vec::new());
        for round in 0..6 {
            let theirs = (round % 3 > 0).then(|| context.new_stream().unwrap());
            let stream = match &theirs {
                None => Stream::new(device),
                Some(theirs) if round % 3 == 1 => from_cudarc(theirs),
                // SAFETY: `theirs` outlives it.
                Some(theirs) => unsafe { import_stream(device, theirs.cu_stream(), ()) },
            };
            let stream = stream.unwrap();
            stream.synchronize().unwrap();
            fail(&stream);
            markers.push(stream.mark().unwrap());
            stream.synchronize().unwrap_err();
            ids.push(stream.id());
            handles.push(stream.cuda_stream().unwrap());
        }
        assert!(ids.is_sorted_by(|a, b| a < b) && handles.iter().all(|&it| it == handles[0]));
    });
}

#[test]
fn a_stream_whose_destruction_is_deferred_passes_its_failure_on() {
    on_fake(|fake, device| {
        let ours = Stream::new(device).unwrap();
        let (view, gate) = (ours.to_cudarc().unwrap(), ours.hold().unwrap());
        fail(&ours);
        drop(ours);
        let again = from_cudarc(&view).unwrap();
        gate.open();
        assert!(matches!(again.synchronize(), Err(Error::Panicked { .. })));
        until(|| thread_names().is_empty());
        assert_eq!((from_cudarc(&view), fake.live_streams()), (Ok(again), 1));
    });
}

#[test]
fn an_import_after_release_all_is_a_working_stream() {
    on_fake(|_, device| {
        let theirs = CudaContext::new(1).unwrap().new_stream().unwrap();
        let old = [(); 2].map(|()| from_cudarc(&theirs).unwrap());
        // SAFETY: this process has no other user of the backend.
        unsafe { device.device_type().release_all() }.unwrap();
        assert_eq!(Arc::strong_count(&theirs), 1);
        let new = from_cudarc(&theirs).unwrap();
        assert_ne!(new, old[0]);
        drop(old);
        new.synchronize().unwrap();
        assert_eq!(from_cudarc(&theirs), Ok(new));
    });
}

#[test]
fn an_import_of_our_stream_ends_its_late_records() {
    on_fake(|fake, device| {
        let ours = Stream::new(device).unwrap();
        let mut x = DeviceBuffer::<u32>::new(&ours, 1).unwrap();
        let mut records = || fake.calls_in("cuEventRecord", || ours.fill(&mut x, 1).unwrap());
        assert_eq!(records(), 0);
        // SAFETY: `ours` outlives it.
        let import = || drop(unsafe { import_stream(device, ours.cuda_stream().unwrap(), ()) });
        assert_eq!((fake.calls_in("cuEventRecord", import), records()), (1, 1));
    });
}

#[test]
fn the_checker_sees_no_race_between_imports_of_one_stream() {
    on_fake(|_, _| {
        let (checker, theirs) =
            (Checker::new(), CudaContext::new(1).unwrap().new_stream().unwrap());
        let (buffer, gate) = (checker.buffer("x"), from_cudarc(&theirs).unwrap().hold().unwrap());
        (0..3).for_each(|_| buffer.write(&from_cudarc(&theirs).unwrap()));
        gate.open();
        checker.check().unwrap();
    });
}

#[test]
fn a_dropped_streams_data_is_not_held_behind_a_gate_of_its_import() {
    on_fake(|_, device| {
        let [dropped, reader] = [(); 2].map(|()| Stream::new(device).unwrap());
        let (view, busy) = (dropped.to_cudarc().unwrap(), dropped.hold().unwrap());
        let mut x = DeviceBuffer::<u32>::new(&dropped, 1).unwrap();
        dropped.fill(&mut x, 7).unwrap();
        drop(dropped);
        let _later = from_cudarc(&view).unwrap().hold().unwrap();
        busy.open();
        let mut out = HostBuffer::zeroed(device, 1).unwrap();
        reader.copy(&x, &mut out).unwrap();
        assert_eq!(*out.read_timeout(std::time::Duration::from_secs(5)).unwrap(), [7]);
    });
}
