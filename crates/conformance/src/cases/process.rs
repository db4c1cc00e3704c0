//! Forks, exit, `release_all`, and what waiting costs. Each case has a process of its own.

use std::cell::OnceCell;
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;
use std::{process, thread};

use device_sync_core::{DeviceGuard, Error, Event, EventFlags, Priority, Stream, StreamGuard};

use crate::rig::{Outcome, Rig, assert_err, report, stays_busy};
use crate::system;

cases![
    a_forked_child_is_refused_and_its_drops_do_nothing,
    exit_with_live_handles_is_silent,
    a_long_wait_takes_under_five_percent_of_a_core: ENDED,
    a_wait_holds_after_its_idle_event_is_destroyed: DROPS,
    release_all_drains_and_then_leaves_handles_stale: ENDED,
    release_all_does_not_wait_behind_a_gate: ENDED,
    release_all_waits_for_a_dropped_streams_callback: ENDED,
];

fn a_forked_child_is_refused_and_its_drops_do_nothing(rig: &Rig) -> Outcome {
    let ([stream], (sender, heard)) = (rig.streams()?, mpsc::channel());
    let finished = stream.mark()?;
    finished.wait()?;
    let (guard, gate) = (StreamGuard::new(&stream)?, rig.hold(&stream)?);
    let (event, marker) = (rig.recorded(&stream)?, stream.mark()?);
    marker.on_complete(report(&sender))?;
    let mut inherited = Some((guard, gate, event, stream));
    let child_passed = system::in_forked_child(|| {
        let Some((_guard, _gate, event, stream)) = inherited.take() else { return false };
        let outcomes = [
            event.synchronize(),
            event.query().map(drop),
            finished.wait(),
            pollster::block_on((&marker).into_future()),
            marker.on_complete(|_| ()),
            stream.synchronize(),
            stream.enqueue(|| ()),
            stream.keep_alive(()),
            Stream::new(rig.device).map(drop),
            DeviceGuard::new(rig.device).map(drop),
            rig.device.default_stream().map(drop),
            rig.ty.device_count().map(drop),
        ];
        outcomes.iter().all(|outcome| matches!(outcome, Err(Error::Forked { .. })))
    })?;
    assert!(child_passed);
    assert!(!marker.query()?, "the child opened the parent's gate");
    drop(inherited);
    assert_eq!(heard.recv(), Ok(Ok(())));
    Ok(())
}

fn exit_with_live_handles_is_silent(rig: &Rig) -> Outcome {
    static IN_A_STATIC: OnceLock<(Stream, Event)> = OnceLock::new();
    thread_local!(static IN_A_LOCAL: OnceCell<(StreamGuard, Event)> = const { OnceCell::new() });
    let [a, b, c] = rig.streams()?;
    let (shared, local) =
        ((a.clone(), rig.recorded(&a)?), (StreamGuard::new(&b)?, rig.recorded(&b)?));
    assert!(IN_A_STATIC.set(shared).is_ok() && IN_A_LOCAL.with(|cell| cell.set(local).is_ok()));
    drop(b);
    // Keeps a thread of ours polling, and the library's helpers busy, right through the exit.
    let (sender, rounds) = mpsc::channel();
    thread::spawn(move || -> Result<(), Error> {
        loop {
            c.enqueue(|| thread::sleep(Duration::from_millis(1)))?;
            let marker = c.mark()?;
            marker.on_complete(report(&sender))?;
            marker.wait()?;
        }
    });
    assert_eq!(rounds.iter().take(5).count(), 5);
    process::exit(0)
}

/// A driver may take in queued commands on a thread of its own: NVIDIA's OpenCL spins there for
/// 40 ms for each, whether or not anyone waits. That is no part of a wait. A process that does not
/// go quiet within a second is measured as it is.
fn cpu_time_once_quiet() -> Outcome<Duration> {
    const STEP: Duration = Duration::from_millis(50);
    let mut now = system::cpu_time()?;
    for _ in 0..20 {
        thread::sleep(STEP);
        let before = std::mem::replace(&mut now, system::cpu_time()?);
        if now - before < STEP / 20 {
            break;
        }
    }
    Ok(now)
}

fn a_long_wait_takes_under_five_percent_of_a_core(rig: &Rig) -> Outcome {
    const WAIT: Duration = Duration::from_secs(1);
    let [stream] = rig.streams()?;
    for awaited in [false, true] {
        let (gate, marker) = (rig.hold(&stream)?, stream.mark()?);
        let before = cpu_time_once_quiet()?;
        thread::spawn(move || {
            thread::sleep(WAIT);
            gate.open();
        });
        if awaited { pollster::block_on(marker.into_future()) } else { stream.synchronize() }?;
        let used = system::cpu_time()? - before;
        assert!(used < WAIT / 20, "the wait used {used:?}");
    }
    Ok(())
}

fn a_wait_holds_after_its_idle_event_is_destroyed(rig: &Rig) -> Outcome {
    /// The poller leaves after a second, and destroys the pooled events as it goes.
    const QUIET: Duration = Duration::from_millis(1500);
    let [held, waiting] = rig.streams()?;
    held.keep_alive(())?;
    held.wait_callbacks()?;
    let gate = rig.hold(&held)?;
    waiting.wait(&held.mark()?)?;
    thread::sleep(QUIET);
    stays_busy(&waiting)?;
    gate.open();
    Ok(waiting.mark()?.wait()?)
}

fn release_all_drains_and_then_leaves_handles_stale(rig: &Rig) -> Outcome {
    let ([stream], buffer, (sender, heard)) = (rig.streams()?, Arc::new(()), mpsc::channel());
    let (pooled, default) =
        (rig.device.pool_stream(Priority::Normal)?, rig.device.default_stream()?);
    let (mut event, marker) = (rig.recorded(&stream)?, stream.mark()?);
    let unrecorded = Event::on(rig.device, EventFlags::empty())?;
    stream.wait_stream(&default)?;
    stream.enqueue(|| thread::sleep(Duration::from_millis(20)))?;
    stream.keep_alive(Arc::clone(&buffer))?;
    stream.mark()?.on_complete(report(&sender))?;
    // SAFETY: this process has no other user of the backend, and takes no native handle.
    unsafe { rig.ty.release_all() }?;
    assert_eq!((heard.try_recv(), Arc::strong_count(&buffer)), (Ok(Ok(())), 1));

    let [fresh] = rig.streams()?;
    let stale = [
        stream.synchronize(),
        pooled.enqueue(|| ()),
        marker.wait(),
        fresh.wait(&marker),
        fresh.wait_stream(&stream),
        event.query().map(drop),
        event.record(&fresh),
        unrecorded.query().map(drop),
    ];
    assert!(
        stale.iter().all(|outcome| matches!(outcome, Err(Error::Released { .. }))),
        "{stale:?}"
    );
    drop((stream, event, marker));
    fresh.wait_stream(&default)?;
    rig.recorded(&rig.device.pool_stream(Priority::Normal)?)?.block(&fresh)?;
    Ok(fresh.synchronize()?)
}

fn release_all_does_not_wait_behind_a_gate(rig: &Rig) -> Outcome {
    let [stream] = rig.streams()?;
    let gate = rig.hold(&stream)?;
    // SAFETY: as above.
    assert_err!(unsafe { rig.ty.release_all() }, Error::WouldDeadlock { .. });
    gate.open();
    Ok(stream.synchronize()?)
}

fn release_all_waits_for_a_dropped_streams_callback(rig: &Rig) -> Outcome {
    let ([dropped, other], (sender, heard), ty) = (rig.streams()?, mpsc::channel(), rig.ty);
    let (started, ended) = (report(&sender), report(&sender));
    dropped.mark()?.on_complete(move |_| {
        // SAFETY: it is refused before it does anything.
        started(unsafe { ty.release_all() });
        thread::sleep(Duration::from_millis(50));
        ended(other.synchronize());
    })?;
    drop(dropped);
    assert_err!(heard.recv()?, Error::WouldDeadlock { .. });
    // SAFETY: only a callback uses the backend meanwhile.
    unsafe { rig.ty.release_all() }?;
    assert_eq!(heard.try_recv(), Ok(Ok(())));
    Ok(())
}
