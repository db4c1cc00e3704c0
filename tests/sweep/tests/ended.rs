//! When values and streams are let go after a failure, and when not.

#![cfg(target_os = "linux")]

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use device_sync::observe::{self, Observation};
use device_sync::{Device, DriverError, Error, Result, Status, Stream};
use device_sync_process_tests::in_own_process;
use device_sync_sweep::model::{self, Model, Style};
use device_sync_sweep::{Buffer, Latch, Way, arm, eventually, heal};

fn on_models(body: impl FnOnce([Device; 2], [Device; 2]) -> Result<()>) {
    in_own_process(|| {
        let (polled, notifying) =
            (model::register("a", Style::Polled), model::register("b", Style::Notifying));
        body(polled.unwrap(), notifying.unwrap()).unwrap();
    });
}

/// Gives the stream a buffer, and says whether that is freed by the time that `wait_callbacks` returns.
fn frees_at_once(stream: &Stream, buffer: &Buffer) -> Result<bool> {
    stream.keep_alive(buffer.owner())?;
    stream.wait_callbacks()?;
    Ok(buffer.is_freed())
}

#[test]
fn a_fault_that_nobody_has_seen_delays_only_the_releases_behind_it() {
    on_models(|[healthy, doomed], _| {
        let [user, last, bystander] = [(); 3].map(|()| Stream::new(healthy).unwrap());
        let (middle, buffer, gate) = (Stream::new(doomed)?, Buffer::default(), user.hold()?);
        model::launch(&user, &buffer)?;
        middle.wait_stream(&user)?;
        last.wait_stream(&middle)?;
        model::fault(doomed);
        assert!(!frees_at_once(&last, &buffer)?);
        assert!(frees_at_once(&bystander, &Buffer::default())?);
        gate.open();
        eventually("the buffer was freed", || buffer.is_freed());
        assert!(frees_at_once(&last, &Buffer::default())?);
        Ok(())
    });
}

#[test]
fn a_gate_that_was_let_go_delays_releases_until_its_source_has_ended() {
    on_models(|[source, _], [target, _]| {
        let (user, last, buffer) = (Stream::new(source)?, Stream::new(target)?, Buffer::default());
        let gate = user.hold()?;
        model::launch(&user, &buffer)?;
        last.wait_gated(&user.mark()?)?;
        arm(Way::ErrorFromThenOn, 1);
        // A repeated poll is no failure point, but fails once this call has.
        user.query().unwrap_err();
        thread::sleep(Duration::from_millis(200));
        heal();
        assert!(matches!(last.synchronize(), Err(Error::Driver(_))));
        last.clear_error()?;
        assert!(!frees_at_once(&last, &buffer)?);
        gate.open();
        eventually("the buffer was freed", || buffer.is_freed());
        assert!(frees_at_once(&last, &Buffer::default())?);
        Ok(())
    });
}

#[test]
fn work_whose_end_core_may_never_see_leaks_what_a_fault_cut_off_from_it() {
    on_models(|[healthy, doomed], _| {
        let (unowned, waiter, buffer) =
            (model::import(healthy, None)?, Stream::new(doomed)?, Buffer::default());
        waiter.wait_stream(&unowned)?;
        model::fault(doomed);
        assert!(!frees_at_once(&waiter, &buffer)?);
        // SAFETY: this process has no other user of the backend.
        unsafe { healthy.device_type().release_all() }?;
        assert!(!buffer.is_freed());
        Ok(())
    });
}

#[test]
fn a_stream_outlives_the_host_function_that_a_fault_finds_running() {
    on_models(|[device, _], _| {
        let (stream, latch, (sender, began)) =
            (Stream::new(device)?, Latch::default(), mpsc::channel());
        let theirs = latch.clone();
        stream.enqueue(move || {
            sender.send(()).unwrap();
            theirs.wait();
        })?;
        began.recv().unwrap();
        model::fault(device);
        drop(stream);
        thread::sleep(Duration::from_millis(50));
        assert_eq!(model::live_streams(device.device_type()), 1);
        latch.open();
        eventually("the stream was destroyed", || model::live_streams(device.device_type()) == 0);
        Ok(())
    });
}

#[test]
fn release_all_destroys_nothing_while_a_dropped_stream_cannot_be_asked_about() {
    on_models(|[device, _], _| {
        let (ty, stream) = (device.device_type(), Stream::new(device)?);
        let kernel = model::stall(&stream)?;
        arm(Way::ErrorFromThenOn, 1);
        drop(stream);
        // SAFETY: this process has no other user of the backend.
        assert!(matches!(unsafe { ty.release_all() }, Err(Error::Driver(_))));
        heal();
        kernel.open();
        eventually("the stream was destroyed", || model::live_streams(ty) == 0);
        Ok(())
    });
}

#[test]
fn start_over_keeps_a_drivers_fault_and_what_any_fault_has_failed() {
    on_models(|[with_driver, _], [simulated, _]| {
        for device in [with_driver, simulated] {
            let stream = Stream::new(device)?;
            let marker = stream.mark()?;
            model::fault(device);
            stream.synchronize().unwrap_err();
            device.device_type().downcast::<Model>()?.start_over()?;
            model::repair(device);
            assert!(matches!(marker.status()?, Status::Failed(Error::DeviceFault(_))));
            assert_eq!(Stream::new(device).is_ok(), device == simulated);
        }
        Ok(())
    });
}

#[test]
fn a_backends_panic_is_an_error_for_that_call_alone() {
    let is_panic = |outcome: Result<()>| match outcome {
        Err(Error::Driver(error)) => {
            error.code == DriverError::PANICKED
                && error.to_string().ends_with("gave a panic: an injected panic")
        }
        _ => false,
    };
    in_own_process(|| {
        arm(Way::Panic, 1);
        assert!(is_panic(model::register("a", Style::Polled).map(drop)));
        let stream = Stream::new(device_sync::select("a").unwrap()).unwrap();
        let (marker, (sender, heard)) = (stream.mark().unwrap(), mpsc::channel());
        arm(Way::Panic, 1);
        for sender in [sender.clone(), sender] {
            marker.on_complete(move |status| sender.send(status).unwrap()).unwrap();
        }
        assert!(is_panic(heard.recv().unwrap()));
        assert_eq!(heard.recv(), Ok(Ok(())));
    });
}

#[test]
fn a_panic_leaves_the_threads_capture_mode_as_it_was() {
    let mode = std::cell::Cell::new("global");
    let swap = |other: &mut &'static str| (*other = mode.replace(*other), true).1;
    let relaxed = || {
        device_sync::backend::in_capture_mode("relaxed", swap, || {
            std::panic::resume_unwind(Box::new(()))
        })
    };
    assert!(std::panic::catch_unwind::<_, ()>(std::panic::AssertUnwindSafe(relaxed)).is_err());
    assert_eq!(mode.get(), "global");
}

#[test]
fn an_observer_may_wait_for_the_poller_whatever_it_is_told() {
    on_models(|[device, _], _| {
        let (watched, other, (sender, waited)) =
            (Stream::new(device)?, Stream::new(device)?, mpsc::channel());
        let gate = watched.hold()?;
        watched.mark()?.on_complete(|_| ())?;
        let is_first = AtomicBool::new(true);
        let _subscription = observe::subscribe(Arc::new(move |observation: &Observation<'_>| {
            if matches!(observation, Observation::Forgotten { .. }) && is_first.swap(false, SeqCst)
            {
                let called = other.mark().and_then(|mark| mark.on_complete(|_| ()));
                sender.send(called.and_then(|()| other.wait_callbacks())).unwrap();
            }
        }));
        gate.open();
        assert_eq!(waited.recv(), Ok(Ok(())));
        Ok(())
    });
}

#[test]
fn release_all_of_a_backend_in_the_middle_waits_for_what_its_streams_skipped() {
    on_models(|[source, _], [target, _]| {
        let (user, middle, buffer) =
            (Stream::new(source)?, Stream::new(target)?, Buffer::default());
        let (last, gate) = (Stream::new(device_sync::select("cpu")?)?, user.hold()?);
        model::launch(&user, &buffer)?;
        middle.wait_gated(&user.mark()?)?;
        arm(Way::ErrorFromThenOn, 1);
        thread::sleep(Duration::from_millis(200));
        heal();
        last.wait_stream(&middle)?;
        // SAFETY: no other thread uses the backend.
        let release_all = || unsafe { target.device_type().release_all() };
        assert!(matches!(release_all(), Err(Error::WouldDeadlock { .. })));
        assert!(!frees_at_once(&last, &buffer)?);
        gate.open();
        eventually("the buffer was freed", || buffer.is_freed());
        release_all()
    });
}

#[test]
fn waits_from_before_release_all_hide_none_from_after_it() {
    on_models(|[healthy, doomed], [near, far]| {
        let (last, side) = (Stream::new(near)?, Stream::new(far)?);
        let old = Stream::new(doomed)?;
        old.wait_stream(&Stream::new(healthy)?)?;
        side.wait_stream(&old)?;
        drop(old);
        // SAFETY: no other thread uses the backend.
        unsafe { healthy.device_type().release_all() }?;
        last.wait_stream(&side)?;

        let (user, middle, buffer) =
            (Stream::new(healthy)?, Stream::new(doomed)?, Buffer::default());
        let gate = user.hold()?;
        model::launch(&user, &buffer)?;
        middle.wait_stream(&user)?;
        let marker = middle.mark()?;
        model::fault(doomed);
        last.wait(&marker)?;
        assert!(!frees_at_once(&last, &buffer)?);
        gate.open();
        eventually("the buffer was freed", || buffer.is_freed());
        Ok(())
    });
}

#[test]
fn a_fence_holds_up_no_other_fence_and_no_other_backend() {
    on_models(|[busy, idle], _| {
        let [other, _] = model::register("c", Style::Polled)?;
        let (stream, elsewhere) = (Stream::new(busy)?, Stream::new(other)?);
        let kernel = model::stall(&stream)?;
        let waiter = thread::spawn(move || busy.synchronize());
        thread::sleep(Duration::from_millis(100));
        idle.synchronize().and(other.synchronize())?;
        elsewhere.hold()?.open();
        assert!(!waiter.is_finished());
        kernel.open();
        waiter.join().unwrap()
    });
}

#[test]
fn a_wait_for_the_device_does_not_stall_whoever_its_host_work_waits_for() {
    on_models(|[device, _], _| {
        let (stream, other, (sender, heard)) =
            (Stream::new(device)?, Stream::new(device)?, mpsc::channel::<()>());
        stream.enqueue(move || _ = heard.recv())?;
        let waiter = thread::spawn(move || device.synchronize());
        thread::sleep(Duration::from_millis(100));
        let later = other.hold()?;
        drop(sender);
        let outcome = waiter.join().unwrap();
        later.open();
        outcome
    });
}
