//! Device faults. A fault is for good, so each case has a process of its own.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{self, TryRecvError};
use std::task::Poll;
use std::thread;
use std::time::Duration;

use device_sync_core::{Completion, CompletionStatus, Error, Gate, Status, Stream, StreamGuard};

use crate::rig::{Outcome, Rig, Wakes, assert_err, boom, eventually, ignore, report, stays};

/// Queues a fault on `stream`, to happen when the gate opens.
pub(super) fn doom(rig: &Rig, stream: &Stream) -> Outcome<Gate> {
    let Some(queue_fault) = rig.subject.fault else {
        return ignore("the backend gives the kit no way to fault a device");
    };
    // Lets the backend load its kernels, which it cannot do behind a gate.
    rig.subject.native_work.map(|make| make(rig.device)).transpose()?;
    let gate = rig.hold(stream)?;
    queue_fault(stream)?;
    Ok(gate)
}

cases![
    a_fault_fails_every_version_not_seen_finished,
    a_fault_is_for_good,
    host_work_behind_a_fault_is_dropped_unrun,
    a_fault_reaches_another_backends_stream,
    unwinding_after_a_fault_does_not_abort,
    every_kind_of_waiter_hears_of_a_fault_once,
    host_work_that_a_fault_finds_running_has_not_ended,
    no_native_work_runs_once_a_fault_is_reported,
    host_work_is_told_of_a_fault_that_nobody_has_asked_about,
];

fn a_fault_fails_every_version_not_seen_finished(rig: &Rig) -> Outcome {
    let [stream, other] = rig.streams()?;
    let seen = other.mark()?;
    seen.wait()?;
    let unseen = other.mark()?;
    let gate = doom(rig, &stream)?;
    let (event, marker) = (rig.recorded(&stream)?, stream.mark()?);
    let waiter = thread::spawn({
        let marker = marker.clone();
        move || marker.wait()
    });
    gate.open();
    let fault = waiter.join().expect("the waiter returns").expect_err("the version fails");
    assert!(matches!(fault, Error::DeviceFault(_)), "{fault}");
    assert_eq!(marker.status()?, Status::Failed(fault.clone()));
    assert_eq!(unseen.status()?, Status::Failed(fault.clone()));
    assert_eq!(event.query(), Err(fault));
    assert_eq!(seen.status()?, Status::Finished);
    Ok(())
}

fn a_fault_is_for_good(rig: &Rig) -> Outcome {
    let [stream, other] = rig.streams()?;
    let mut event = rig.recorded(&other)?;
    doom(rig, &stream)?.open();
    assert_err!(stream.synchronize(), Error::DeviceFault(_));
    assert_err!(stream.clear_error(), Error::DeviceFault(_));
    assert_err!(other.query(), Error::DeviceFault(_));
    assert_err!(other.enqueue(|| ()), Error::DeviceFault(_));
    assert_err!(event.record(&other), Error::DeviceFault(_));
    assert_eq!(event.version(), 1);
    assert_err!(Stream::new(rig.device), Error::DeviceFault(_));
    assert_err!(rig.device.synchronize(), Error::DeviceFault(_));
    Ok(())
}

fn host_work_behind_a_fault_is_dropped_unrun(rig: &Rig) -> Outcome {
    let [stream] = rig.streams()?;
    let gate = doom(rig, &stream)?;
    let (sender, ran) = mpsc::channel();
    stream.enqueue(move || sender.send(()).unwrap_or_default())?;
    assert_eq!(ran.try_recv(), Err(TryRecvError::Empty));
    gate.open();
    assert_err!(stream.synchronize(), Error::DeviceFault(_));
    assert!(ran.recv().is_err());
    Ok(())
}

fn a_fault_reaches_another_backends_stream(rig: &Rig) -> Outcome {
    let ([stream], foreign) = (rig.streams()?, Stream::new(rig.foreign_device()?)?);
    let gate = doom(rig, &stream)?;
    let marker = stream.mark()?;
    gate.open();
    foreign.wait(&marker)?;
    assert_err!(foreign.synchronize(), Error::DeviceFault(_));
    Ok(())
}

fn unwinding_after_a_fault_does_not_abort(rig: &Rig) -> Outcome {
    let [stream] = rig.streams()?;
    let (guard, event) = (StreamGuard::new(&stream)?, rig.recorded(&stream)?);
    (rig.subject.export)(&event, None)?;
    doom(rig, &stream)?.open();
    assert_err!(stream.synchronize(), Error::DeviceFault(_));
    let unwound = catch_unwind(move || {
        let _held = (guard, stream, event);
        boom("after the fault")();
    });
    assert!(unwound.is_err());
    Ok(())
}

fn every_kind_of_waiter_hears_of_a_fault_once(rig: &Rig) -> Outcome {
    let ([stream], buffer, (sender, heard)) = (rig.streams()?, Arc::new(()), mpsc::channel());
    let gate = doom(rig, &stream)?;
    let (marker, done, wakes) = (stream.mark()?, Completion::new(), Wakes::new());
    let mut future = (&marker).into_future();
    assert!(wakes.poll(&mut future).is_pending());
    stream.add_callback(report(&sender))?;
    marker.on_complete(report(&sender))?;
    done.on_complete(report(&sender))?;
    done.record(&stream)?;
    stream.keep_alive(Arc::clone(&buffer))?;
    let tell = report(&sender);
    thread::spawn(move || tell(marker.wait()));
    gate.open();

    wakes.wait()?;
    assert!(matches!(wakes.poll(&mut future), Poll::Ready(Err(Error::DeviceFault(_)))));
    // These two come when the fault is already known.
    stream.add_callback(report(&sender))?;
    stream.keep_alive(Arc::clone(&buffer))?;
    drop(sender);
    let outcomes: Vec<_> = heard.iter().collect();
    assert_eq!(outcomes.len(), 5);
    assert!(
        outcomes.iter().all(|outcome| matches!(outcome, Err(Error::DeviceFault(_)))),
        "{outcomes:?}"
    );
    stream.wait_callbacks()?;
    assert_eq!((Arc::strong_count(&buffer), done.status()), (1, CompletionStatus::Failed));
    Ok(())
}

fn host_work_that_a_fault_finds_running_has_not_ended(rig: &Rig) -> Outcome {
    let ([stream, bad], buffer, (sender, order)) = (rig.streams()?, Arc::new(()), mpsc::channel());
    let (gate, (release, released)) = (doom(rig, &bad)?, mpsc::channel::<()>());
    let [started, first, second] = [(); 3].map(|()| report(&sender));
    stream.enqueue(move || {
        started(0);
        released.recv().unwrap_or_default();
    })?;
    stream.add_callback(move |_| first(1))?;
    stream.keep_alive(Arc::clone(&buffer))?;
    let marker = stream.mark()?;
    assert_eq!(order.recv(), Ok(0));
    gate.open();
    eventually(|| Ok(bad.query().is_err() || Stream::new(rig.device).is_err()))?;
    stream.add_callback(move |_| second(2))?;
    stays("the work goes on", || Ok(!marker.query()? && Arc::strong_count(&buffer) == 2))?;
    drop((release, sender));
    assert_err!(marker.wait(), Error::DeviceFault(_));
    assert_eq!(order.iter().collect::<Vec<_>>(), [1, 2]);
    stream.wait_callbacks()?;
    assert_eq!(Arc::strong_count(&buffer), 1);
    Ok(())
}

fn no_native_work_runs_once_a_fault_is_reported(rig: &Rig) -> Outcome {
    let (Some(make), Some(_)) = (rig.subject.native_work, rig.subject.fault) else {
        return ignore("needs native work, and a way to fault a device");
    };
    let (stamps, [stream, held]) = (make(rig.device)?, rig.streams()?);
    let (gate, late_gate) = (doom(rig, &stream)?, rig.hold(&held)?);
    stamps.stamp(&stream, 0)?;
    stamps.stamp(&held, 1)?;
    gate.open();
    assert_err!(stream.synchronize(), Error::DeviceFault(_));
    late_gate.open();
    let none_ran = || stamps.read(0) == 0 && stamps.read(1) == 0;
    if catch_unwind(AssertUnwindSafe(none_ran)).is_err() {
        return ignore("the stamps cannot be read after a fault");
    }
    stays("no kernel runs after its device's fault", || Ok(none_ran()))
}

/// Nothing asks the device before the host work's turn, so only the backend can say that it faulted.
fn host_work_is_told_of_a_fault_that_nobody_has_asked_about(rig: &Rig) -> Outcome {
    let ([stream], (sender, ran)) = (rig.streams()?, mpsc::channel());
    let gate = doom(rig, &stream)?;
    stream.enqueue(move || sender.send(()).unwrap_or_default())?;
    gate.open();
    // A driver may hold its callbacks back until it is asked, so the synchronize has the last word.
    let has_run = ran.recv_timeout(Duration::from_millis(50)).is_ok();
    assert_err!(stream.synchronize(), Error::DeviceFault(_));
    assert!(!has_run && ran.recv().is_err(), "host work ran behind a fault");
    Ok(())
}
