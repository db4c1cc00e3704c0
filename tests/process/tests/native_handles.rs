//! When devices are initialised and native handles destroyed, and what a failing call leaves behind.

#![cfg(target_os = "linux")]

use std::sync::{Arc, Barrier, mpsc};
use std::thread;

use device_sync::cuda::cudarc::driver::CudaContext;
use device_sync::cuda::{CudaEventExt, CudaStreamExt, from_cudarc, import_stream};
use device_sync::{
    Device, DeviceGuard, Error, Event, EventFlags, Priority, Status, Stream, pending, select,
};
use device_sync_process_tests::{Fake, in_own_process, thread_names, until};

fn on_fake(body: impl FnOnce(&Fake, Device)) {
    in_own_process(|| {
        let fake = Fake::install();
        body(&fake, select("cuda:1").unwrap());
        assert_eq!(fake.violations(), 0);
    });
}

#[test]
fn using_device_1_never_initialises_device_0() {
    on_fake(|fake, device| {
        let record = move || {
            let _guard = DeviceGuard::new(device).unwrap();
            let stream = device.current_stream().unwrap();
            [(); 2].map(|()| {
                let mut event = Event::with_flags(device.device_type(), EventFlags::TIMING);
                event.record(&stream).unwrap();
                event
            })
        };
        let [start, end] = thread::spawn(record).join().unwrap();
        let finish = move || {
            assert!(end.query().unwrap());
            start.elapsed_time(&end).unwrap();
            start.cuda_event().unwrap();
            // A busy stream is destroyed by helper threads.
            let stream = Stream::new(device).unwrap();
            let _gate = stream.hold().unwrap();
            drop(stream);
        };
        thread::spawn(finish).join().unwrap();
        until(|| fake.live_streams() == 0);
        assert_eq!(fake.initialised(), [1]);
    });
}

#[test]
fn an_idle_stream_is_destroyed_at_once_and_with_no_thread() {
    on_fake(|fake, device| {
        let stream = Stream::new(device).unwrap();
        let marker = stream.mark().unwrap();
        drop(stream);
        assert_eq!((fake.live_streams(), thread_names()), (0, vec![]));
        assert_eq!(fake.calls_in("cu", || assert!(marker.query().unwrap())), 0);
    });
}

#[test]
fn a_busy_stream_is_destroyed_once_idle_and_the_helpers_leave() {
    on_fake(|fake, device| {
        let stream = Stream::new(device).unwrap();
        let gate = stream.hold().unwrap();
        drop(stream);
        until(|| fake.calls("cuEventQuery") > 10);
        assert_eq!(fake.live_streams(), 1);
        gate.open();
        until(|| fake.live_streams() == 0);
        until(|| thread_names().is_empty());
    });
}

#[test]
fn handles_dropped_by_host_work_are_destroyed_elsewhere() {
    on_fake(|fake, device| {
        let (stream, doomed) = (Stream::new(device).unwrap(), Stream::new(device).unwrap());
        let mut event = Event::new(device.device_type());
        event.record(&stream).unwrap();
        event.cuda_event().unwrap();
        stream.enqueue(move || drop((doomed, event))).unwrap();
        until(|| (fake.live_streams(), fake.calls("cuEventDestroy")) == (1, 1));
    });
}

#[test]
fn a_stream_that_cudarc_outlived_is_destroyed_later() {
    on_fake(|fake, device| {
        let view = Stream::new(device).unwrap().to_cudarc().unwrap();
        assert_eq!(fake.live_streams(), 1);
        drop(view);
        drop(Stream::new(device).unwrap());
        assert_eq!(fake.live_streams(), 0);
    });
}

#[test]
fn a_reused_address_is_a_new_stream() {
    on_fake(|fake, device| {
        let old = Stream::new(device).unwrap();
        let (address, id) = (old.cuda_stream().unwrap(), old.id());
        let mut event = Event::new(device.device_type());
        event.record(&old).unwrap();
        event.cuda_event().unwrap();
        drop(old);
        let new = Stream::new(device).unwrap();
        assert_eq!(new.cuda_stream().unwrap(), address);
        assert_ne!(new.id(), id);
        assert_eq!(fake.calls_in("cuStreamWaitEvent", || event.block(&new).unwrap()), 1);
    });
}

#[test]
fn a_burst_of_markers_gives_its_events_back() {
    on_fake(|fake, device| {
        let stream = Stream::new(device).unwrap();
        let burst: Vec<_> = (0..1500).map(|_| stream.mark().unwrap()).collect();
        assert_eq!(fake.live_events(), 1500);
        drop(burst);
        assert_eq!(fake.live_events(), 1024);
        assert_eq!(thread_names(), [""; 0], "the pool starts no thread for its own sake");
    });
}

#[test]
fn idle_events_go_with_the_poller_after_every_burst() {
    on_fake(|fake, device| {
        let stream = Stream::new(device).unwrap();
        let kept = stream.mark().unwrap();
        for _ in 0..2 {
            let gate = stream.hold().unwrap();
            (0..500).for_each(|_| stream.keep_alive(()).unwrap());
            assert!(fake.live_events() > 500);
            gate.open();
            stream.wait_callbacks().unwrap();
            until(|| thread_names().is_empty());
            assert_eq!(fake.live_events(), 1);
        }
        assert_eq!(kept.query(), Ok(true));
        assert_eq!(fake.initialised(), [1]);
    });
}

#[test]
fn the_poller_leaves_without_a_call_after_release_all() {
    on_fake(|fake, device| {
        Stream::new(device).unwrap().keep_alive(()).unwrap();
        // SAFETY: no other thread uses the backend.
        unsafe { device.device_type().release_all() }.unwrap();
        let leave = || until(|| thread_names().is_empty());
        assert_eq!(fake.calls_in("cuThreadExchangeStreamCaptureMode", leave), 0);
    });
}

#[test]
fn a_failed_record_leaves_the_event_as_it_was() {
    on_fake(|fake, device| {
        let (held, idle) = (Stream::new(device).unwrap(), Stream::new(device).unwrap());
        let _gate = held.hold().unwrap();
        let mut event = Event::new(device.device_type());
        for call in ["cuEventCreate", "cuEventRecord"] {
            fake.fail_next(call, 2);
            assert!(matches!(event.record(&held), Err(Error::Driver(e)) if e.call == call));
            assert_eq!((event.version(), event.device()), (0, None));
        }
        event.record(&held).unwrap();
        for keep_marker in [false, true] {
            let _marker = keep_marker.then(|| event.marker().unwrap());
            fake.fail_next("cuEventRecord", 2);
            event.record(&idle).unwrap_err();
            idle.synchronize().unwrap();
            assert_eq!((event.version(), event.query()), (1, Ok(false)));
        }
    });
}

#[test]
fn not_being_able_to_ask_is_neither_pending_nor_failed() {
    on_fake(|fake, device| {
        let stream = Stream::new(device).unwrap();
        let marker = stream.mark().unwrap();
        fake.fail_next("cuEventQuery", 999);
        assert!(matches!(marker.status(), Err(Error::Driver(_))));
        assert_eq!(marker.status(), Ok(Status::Finished));
    });
}

#[test]
fn refused_host_work_is_dropped_and_fails_nothing() {
    on_fake(|fake, device| {
        let (stream, (sender, ran)) = (Stream::new(device).unwrap(), mpsc::channel());
        fake.fail_next("cuStreamAddCallback", 2);
        stream.enqueue(move || sender.send(()).unwrap()).unwrap_err();
        assert!(ran.recv().is_err());
        stream.synchronize().unwrap();
    });
}

#[test]
fn a_callback_hears_when_the_driver_cannot_be_asked_and_a_value_is_leaked() {
    on_fake(|fake, device| {
        let (stream, buffer, (sender, heard)) =
            (Stream::new(device).unwrap(), Arc::new(()), mpsc::channel());
        let _gate = stream.hold().unwrap();
        fake.fail_next("cuEventQuery", 999);
        stream.keep_alive(buffer.clone()).unwrap();
        stream.wait_callbacks().unwrap();
        assert_eq!(Arc::strong_count(&buffer), 2);
        fake.fail_next("cuEventQuery", 999);
        stream.mark().unwrap().on_complete(move |status| sender.send(status).unwrap()).unwrap();
        assert!(matches!(heard.iter().collect::<Vec<_>>()[..], [Err(Error::Driver(_))]));
    });
}

#[test]
fn a_blocked_owner_delays_no_other_streams_destruction() {
    struct Blocks(mpsc::Sender<()>, Arc<Barrier>);
    impl Drop for Blocks {
        fn drop(&mut self) {
            self.0.send(()).unwrap();
            self.1.wait();
        }
    }
    on_fake(|fake, device| {
        let (base, (sender, blocked), barrier) =
            (Stream::new(device).unwrap(), mpsc::channel(), Arc::new(Barrier::new(2)));
        let drop_while_busy = |stream: Stream| {
            let _gate = stream.hold().unwrap();
            drop(stream);
        };
        // SAFETY: `base` outlives the owner's drop.
        drop_while_busy(
            unsafe {
                import_stream(device, base.cuda_stream().unwrap(), Blocks(sender, barrier.clone()))
            }
            .unwrap(),
        );
        blocked.recv().unwrap();
        drop_while_busy(Stream::new(device).unwrap());
        until(|| fake.live_streams() == 1);
        barrier.wait();
    });
}

#[test]
fn release_all_destroys_what_is_ours_and_nothing_twice() {
    on_fake(|fake, device| {
        let theirs = CudaContext::new(1).unwrap().new_stream().unwrap();
        let (ours, imported) = (Stream::new(device).unwrap(), from_cudarc(&theirs).unwrap());
        let handles = (ours.mark().unwrap(), device.pool_stream(Priority::High).unwrap());
        drop(imported.mark().unwrap());
        // SAFETY: this process has no other user of the backend.
        unsafe { device.device_type().release_all() }.unwrap();
        assert_eq!(
            (fake.live_streams(), fake.live_events(), Arc::strong_count(&theirs)),
            (1, 0, 1)
        );
        assert_eq!(fake.calls_in("cu", || drop((ours, imported, handles))), 0);
    });
}

#[test]
fn a_watchdog_leaves_a_stream_alone_once_it_has_seen_it_idle() {
    on_fake(|fake, device| {
        let (_unused, used) = (Stream::new(device).unwrap(), Stream::new(device).unwrap());
        used.mark().unwrap();
        let look = || (0..10).for_each(|_| assert_eq!(pending(), Ok(vec![])));
        assert_eq!(fake.calls_in("cuStreamQuery", look), 1);
    });
}

#[test]
fn another_backends_handles_are_refused() {
    let cpu = select("cpu").unwrap();
    assert!(matches!(Stream::new(cpu).unwrap().cuda_stream(), Err(Error::WrongBackend { .. })));
    let event = Event::on(cpu, EventFlags::empty()).unwrap();
    assert!(matches!(event.cuda_event(), Err(Error::WrongBackend { .. })));
}

#[test]
fn a_code_that_no_binding_knows_is_an_ordinary_error_or_a_fault() {
    on_fake(|fake, device| {
        let stream = Stream::new(device).unwrap();
        for (call, code) in [("cuStreamQuery", 54_321), ("cuStreamIsCapturing", u32::MAX)] {
            fake.fail_next(call, code);
            assert!(
                matches!(stream.query(), Err(Error::Driver(error)) if error.code == code.into())
            );
        }
        fake.fail_next("cuStreamQuery", 721);
        assert!(matches!(stream.query(), Err(Error::DeviceFault(error)) if error.code == 721));
    });
}

#[test]
fn an_owner_outlives_the_work_that_cudarc_queued_after_we_let_go() {
    on_fake(|_, device| {
        let (base, owner) = (Stream::new(device).unwrap(), Arc::new(()));
        // SAFETY: `base` outlives the owner.
        let imported = unsafe { import_stream(device, base.cuda_stream().unwrap(), owner.clone()) };
        let view = imported.unwrap().to_cudarc().unwrap();
        let gate = base.hold().unwrap();
        drop((view, Stream::new(device)));
        assert_eq!(Arc::strong_count(&owner), 2);
        gate.open();
        drop(Stream::new(device));
        assert_eq!(Arc::strong_count(&owner), 1);
    });
}
