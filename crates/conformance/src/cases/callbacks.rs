//! Callbacks in stream order and off it, `keep_alive` and `defer`.

use std::sync::Arc;
use std::sync::mpsc::{self, TryRecvError};
use std::thread;

use device_sync_core::{Error, Stream, defer};
use parking_lot::Mutex;

use super::failure::assert_panicked;
use crate::rig::{Outcome, Rig, assert_err, boom, open_soon, report, stays, stays_busy};

cases![
    add_callback_runs_in_stream_order_and_holds_the_stream: STREAM_ORDER,
    both_kinds_of_callback_hear_of_a_panic_once: PANICS,
    a_panic_in_add_callback_fails_the_stream: PANICS,
    a_panic_off_the_stream_fails_nothing_and_stops_no_worker: PANICS,
    on_complete_runs_once_the_version_ends_and_may_call_the_library,
    on_complete_of_a_finished_marker_still_runs_on_a_worker,
    callbacks_run_in_stream_order_however_they_were_added,
    a_blocked_callback_holds_neither_its_stream_nor_anothers_callbacks,
    recording_under_a_mutex_that_a_callback_wants_finishes,
    keep_alive_drops_its_value_at_its_point,
    keep_alive_outlasts_a_failed_and_dropped_stream,
    a_refused_keep_alive_leaks_its_value,
    wait_callbacks_waits_for_add_callback,
    a_callback_cannot_wait_for_itself,
    deferred_work_runs_in_order_where_the_library_may_be_called: HOST_WORK,
];

fn add_callback_runs_in_stream_order_and_holds_the_stream(rig: &Rig) -> Outcome {
    let ([stream], (sender, order)) = (rig.streams()?, mpsc::channel());
    let (release, released) = mpsc::channel::<()>();
    let (before, during) = (sender.clone(), sender.clone());
    stream.enqueue(move || report(&before)(("before", Ok(()))))?;
    stream.add_callback(move |status| {
        released.recv().unwrap_or_default();
        report(&during)(("callback", status));
    })?;
    stream.enqueue(move || report(&sender)(("after", Ok(()))))?;
    stays_busy(&stream)?;
    drop(release);
    let expected = ["before", "callback", "after"].map(|name| (name, Ok(())));
    assert_eq!(order.iter().collect::<Vec<_>>(), expected);
    Ok(())
}

fn both_kinds_of_callback_hear_of_a_panic_once(rig: &Rig) -> Outcome {
    let ([stream], (sender, heard)) = (rig.streams()?, mpsc::channel());
    stream.enqueue(boom("before"))?;
    stream.add_callback(report(&sender))?;
    stream.mark()?.on_complete(report(&sender))?;
    drop(sender);
    assert_eq!(heard.iter().map(|status| assert_panicked(status, "before")).count(), 2);
    Ok(())
}

fn a_panic_in_add_callback_fails_the_stream(rig: &Rig) -> Outcome {
    let [stream] = rig.streams()?;
    stream.add_callback(|_| boom("callback")())?;
    assert_panicked(stream.synchronize(), "callback");
    Ok(stream.wait_callbacks()?)
}

fn a_panic_off_the_stream_fails_nothing_and_stops_no_worker(rig: &Rig) -> Outcome {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            boom("release")();
        }
    }
    let ([stream], (sender, heard)) = (rig.streams()?, mpsc::channel());
    stream.mark()?.on_complete(|_| boom("callback")())?;
    stream.keep_alive(Bomb)?;
    stream.enqueue(|| defer(boom("deferred")))?;
    stream.mark()?.on_complete(report(&sender))?;
    stream.wait_callbacks()?;
    assert_eq!(heard.try_recv(), Ok(Ok(())));
    Ok(stream.synchronize()?)
}

fn on_complete_runs_once_the_version_ends_and_may_call_the_library(rig: &Rig) -> Outcome {
    let ([stream], (sender, heard)) = (rig.streams()?, mpsc::channel());
    let gate = rig.hold(&stream)?;
    let own = stream.clone();
    stream.mark()?.on_complete(move |status| report(&sender)(status.and(own.synchronize())))?;
    stays("the callback waits", || Ok(heard.try_recv() == Err(TryRecvError::Empty)))?;
    gate.open();
    assert_eq!(heard.iter().collect::<Vec<_>>(), [Ok(())]);
    Ok(())
}

fn on_complete_of_a_finished_marker_still_runs_on_a_worker(rig: &Rig) -> Outcome {
    let [stream] = rig.streams()?;
    for marker in [stream.mark()?, rig.event().marker()?] {
        marker.wait()?;
        let (sender, ran_on) = mpsc::channel();
        marker.on_complete(move |status| report(&sender)((status, thread::current().id())))?;
        assert!(
            ran_on.recv().is_ok_and(|(status, id)| status.is_ok() && id != thread::current().id())
        );
    }
    Ok(())
}

fn callbacks_run_in_stream_order_however_they_were_added(rig: &Rig) -> Outcome {
    let ([stream], (sender, order)) = (rig.streams()?, mpsc::channel());
    let gate = rig.hold(&stream)?;
    let markers = (0..300).map(|_| stream.mark()).collect::<Result<Vec<_>, _>>()?;
    for (index, marker) in markers.iter().enumerate().rev() {
        let tell = report(&sender);
        marker.on_complete(move |_| tell(index))?;
    }
    drop((sender, gate));
    assert!(order.iter().eq(0..300));
    Ok(())
}

fn a_blocked_callback_holds_neither_its_stream_nor_anothers_callbacks(rig: &Rig) -> Outcome {
    let [stream, other] = rig.streams()?;
    let ((sender, heard), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    let tell = report(&sender);
    stream.mark()?.on_complete(move |status| {
        tell(status);
        released.recv().unwrap_or_default();
    })?;
    assert_eq!(heard.recv(), Ok(Ok(())));
    stream.enqueue(|| ())?;
    stream.synchronize()?;
    other.mark()?.on_complete(report(&sender))?;
    assert_eq!(heard.recv(), Ok(Ok(())));
    drop(release);
    Ok(stream.wait_callbacks()?)
}

fn recording_under_a_mutex_that_a_callback_wants_finishes(rig: &Rig) -> Outcome {
    let ([stream], count) = (rig.streams()?, Arc::new(Mutex::new(0)));
    let (mut event, held) = (rig.event(), count.lock());
    for _ in 0..3000 {
        event.record(&stream)?;
        let count = Arc::clone(&count);
        event.marker()?.on_complete(move |_| *count.lock() += 1)?;
    }
    event.synchronize()?;
    drop(held);
    stream.wait_callbacks()?;
    assert_eq!(*count.lock(), 3000);
    Ok(())
}

fn keep_alive_drops_its_value_at_its_point(rig: &Rig) -> Outcome {
    let ([stream], buffer) = (rig.streams()?, Arc::new(()));
    let before = rig.hold(&stream)?;
    stream.keep_alive(Arc::clone(&buffer))?;
    let _after = rig.hold(&stream)?;
    stays("the value is kept", || Ok(Arc::strong_count(&buffer) == 2))?;
    open_soon(before);
    stream.wait_callbacks()?;
    assert_eq!(Arc::strong_count(&buffer), 1);
    Ok(())
}

fn keep_alive_outlasts_a_failed_and_dropped_stream(rig: &Rig) -> Outcome {
    let (stream, (value, dropped)) = (Stream::new(rig.device)?, mpsc::channel::<()>());
    stream.enqueue(boom("early"))?;
    let gate = rig.hold(&stream)?;
    stream.keep_alive(value)?;
    drop(stream);
    stays("the value is kept", || Ok(dropped.try_recv() == Err(TryRecvError::Empty)))?;
    gate.open();
    assert!(dropped.recv().is_err());
    Ok(())
}

fn a_refused_keep_alive_leaks_its_value(rig: &Rig) -> Outcome {
    let ([stream], buffer, (sender, heard)) = (rig.streams()?, Arc::new(()), mpsc::channel());
    let (own, value) = (stream.clone(), Arc::clone(&buffer));
    stream.enqueue(move || report(&sender)(own.keep_alive(value)))?;
    stream.synchronize()?;
    assert_eq!((heard.recv(), Arc::strong_count(&buffer)), (Ok(Err(Error::InsideHostFunction)), 2));
    Ok(())
}

fn wait_callbacks_waits_for_add_callback(rig: &Rig) -> Outcome {
    let ([stream], (sender, heard)) = (rig.streams()?, mpsc::channel());
    stream.wait_callbacks()?;
    let gate = rig.hold(&stream)?;
    stream.add_callback(report(&sender))?;
    open_soon(gate);
    stream.wait_callbacks()?;
    assert_eq!(heard.try_recv(), Ok(Ok(())));
    Ok(())
}

fn a_callback_cannot_wait_for_itself(rig: &Rig) -> Outcome {
    let ([stream], (sender, heard)) = (rig.streams()?, mpsc::channel());
    let own = stream.clone();
    stream.mark()?.on_complete(move |_| report(&sender)(own.wait_callbacks()))?;
    assert_err!(heard.recv().expect("the callback runs"), Error::WouldDeadlock { .. });
    Ok(())
}

fn deferred_work_runs_in_order_where_the_library_may_be_called(rig: &Rig) -> Outcome {
    let ([stream], (sender, heard)) = (rig.streams()?, mpsc::channel());
    for index in 0..10 {
        let (own, tell) = (stream.clone(), report(&sender));
        stream.enqueue(move || defer(move || tell(own.mark().map(|_| index))))?;
    }
    stream.synchronize()?;
    stream.wait_callbacks()?;
    assert!(heard.try_iter().eq((0..10).map(Ok)));
    defer(move || report(&sender)(stream.mark().map(|_| 10)));
    assert_eq!(heard.recv(), Ok(Ok(10)));
    Ok(())
}
