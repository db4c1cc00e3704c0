//! Graph capture survives us.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{hint, thread};

use device_sync_core::{
    Capabilities, Completion, Device, Error, Event, EventFlags, Stream, pending,
};

use crate::raw::{self, made};
use crate::{Outcome, kernels, need};

cases![
    a_bare_query_does_ruin_a_capture,
    polling_older_work_leaves_a_capture_valid,
    a_long_wait_for_a_blocking_stream_leaves_a_capture_valid,
    records_and_waits_work_inside_a_capture,
    a_shared_event_can_be_waited_for_from_either_side,
    a_buffer_may_be_freed_during_a_capture,
    idle_events_may_be_destroyed_during_a_capture,
    a_stream_can_be_imported_inside_its_capture,
    a_stream_dropped_inside_a_capture_is_let_go_later,
    waits_for_the_device_ruin_none_of_2000_captures,
    host_work_and_questions_are_refused_inside_a_capture,
];

/// Runs `body` while `stream` is captured in the strictest mode, and fails if that is ruined.
pub(crate) fn capture(stream: &Stream, body: impl FnOnce() -> Outcome) -> Outcome {
    const GLOBAL: u32 = 0;
    let (device, stream) = (stream.device(), raw::stream(stream)?);
    need(device, Capabilities::CAPTURE | Capabilities::GATES)?;
    // SAFETY: a live stream.
    unsafe { raw::begin_capture(device, stream, GLOBAL) }?;
    let outcome = body();
    // SAFETY: as above. The graph is left to the end of the process.
    let ended = unsafe { made(|graph| raw::end_capture(device, stream, graph)) };
    outcome.and(ended.map(drop).map_err(|error| format!("the capture was ruined: {error}").into()))
}

/// The control: without this, the other cases would show nothing.
///
/// Through version 6.2, AMD's runtime lets anyone ask about an unrelated event, so there the question
/// is about a stream. Before 6.2 it refuses that question, and leaves the capture whole.
fn a_bare_query_does_ruin_a_capture(device: Device) -> Outcome {
    let (captured, other) = (Stream::new(device)?, Stream::new(device)?);
    need(device, Capabilities::CAPTURE)?;
    let mut older = Event::new(device.device_type());
    older.record(&other)?;
    let is_amd = raw::is_hip(device) && !raw::hip_runs_on_cuda();
    // SAFETY: live handles.
    let ask = || unsafe {
        match is_amd {
            true => raw::synchronize(device, raw::stream(&other)?),
            false => raw::query(device, raw::event(&older)?),
        }
    };
    let mut is_refused = false;
    let ruined = capture(&captured, || {
        is_refused = thread::scope(|scope| scope.spawn(ask).join().is_ok_and(|it| it.is_err()));
        Ok(())
    });
    let version = device.device_type().driver_version()?.unwrap_or_default();
    let only_refuses = is_amd && ["5.", "6.0", "6.1"].iter().any(|old| version.starts_with(old));
    assert!(is_refused);
    assert_eq!(ruined.is_err(), !only_refuses);
    Ok(())
}

fn polling_older_work_leaves_a_capture_valid(device: Device) -> Outcome {
    let (captured, other) = (Stream::new(device)?, Stream::new(device)?);
    let blocking = Stream::builder(device).blocking(true).build()?;
    let mut timed = Event::on(device, EventFlags::TIMING)?;
    timed.record(&other)?;
    let (gate, older, (sender, heard)) = (other.hold()?, other.mark()?, mpsc::channel());
    older.on_complete(move |status| sender.send(status).unwrap_or_default())?;
    capture(&captured, || {
        let ask =
            || older.wait_timeout(Duration::from_millis(10)).is_err() && other.query() == Ok(false);
        assert!(ask() && thread::scope(|scope| scope.spawn(ask).join().is_ok_and(|held| held)));
        assert!(!pending()?.is_empty());
        gate.open();
        heard.recv()??;
        timed.elapsed_ms(&timed)?;
        other.hold()?.open();
        other.enqueue(|| ())?;
        other.synchronize()?;
        blocking.synchronize()?;
        drop((Stream::new(device)?, Event::on(device, EventFlags::BLOCKING)?));
        Ok(())
    })
}

fn a_long_wait_for_a_blocking_stream_leaves_a_capture_valid(device: Device) -> Outcome {
    let stream = |blocking| Stream::builder(device).blocking(blocking).build();
    let awaited = stream(true)?;
    for captured in [stream(true)?, stream(false)?] {
        capture(&captured, || {
            raw::unseen_work(&awaited, || thread::sleep(Duration::from_millis(10)))?;
            Ok(awaited.synchronize()?)
        })?;
    }
    Ok(())
}

fn records_and_waits_work_inside_a_capture(device: Device) -> Outcome {
    let stamps = kernels::stamps(device)?;
    let (origin, side, outside) =
        (Stream::new(device)?, Stream::new(device)?, Stream::new(device)?);
    let (mut event, unseen) = (Event::new(device.device_type()), outside.mark()?);
    capture(&origin, || {
        origin.wait(&unseen)?;
        origin.wait_stream(&outside)?;
        stamps.stamp(&origin, 0)?;
        event.record(&origin)?;
        event.block(&side)?;
        stamps.stamp(&side, 1)?;
        Ok(origin.wait_stream(&side)?)
    })?;
    origin.synchronize()?;
    assert_eq!((stamps.read(0), stamps.read(1)), (0, 0), "captured work does not run");
    assert_eq!(event.query(), Err(Error::Capturing));
    event.record(&origin)?;
    Ok(event.synchronize()?)
}

fn host_work_and_questions_are_refused_inside_a_capture(device: Device) -> Outcome {
    let (stream, buffer, done) = (Stream::new(device)?, Arc::new(()), Completion::new());
    let default = device.default_stream()?;
    capture(&stream, || {
        assert!(stream.is_capturing()? && !default.is_capturing()?);
        let marker = stream.mark()?;
        let refused = [
            stream.enqueue(|| ()),
            stream.add_callback(|_| ()),
            stream.keep_alive(Arc::clone(&buffer)),
            stream.hold().map(drop),
            stream.query().map(drop),
            stream.synchronize(),
            stream.clear_error(),
            stream.wait_gated(&marker),
            marker.status().map(drop),
            marker.wait(),
            marker.on_complete(|_| ()),
            default.wait(&marker),
            default.wait_stream(&stream),
            done.record(&stream),
            device.synchronize(),
        ];
        assert!(refused.iter().all(|outcome| *outcome == Err(Error::Capturing)), "{refused:?}");
        Ok(())
    })?;
    assert_eq!(Arc::strong_count(&buffer), 2, "a graph may still use the value");
    stream.wait_callbacks()?;
    done.record(&stream)?;
    Ok(done.finish()?)
}

fn a_shared_event_can_be_waited_for_from_either_side(device: Device) -> Outcome {
    let stamps = kernels::stamps(device)?;
    let (origin, side, outside) =
        (Stream::new(device)?, Stream::new(device)?, Stream::new(device)?);
    let mut event = Event::on(device, EventFlags::empty())?;
    let handle = raw::event(&event)?;
    let others_record = |on: &Stream| -> Outcome {
        // SAFETY: live handles.
        Ok(unsafe { raw::record(device, handle, raw::stream(on)?) }?)
    };
    others_record(&outside)?;
    capture(&origin, || {
        event.block(&origin)?;
        side.wait_stream(&origin)?;
        stamps.stamp(&side, 0)?;
        // This wait is all that joins the side stream back, and the capture cannot end without it.
        others_record(&side)?;
        event.block(&origin)?;
        event.record(&origin)?;
        assert_eq!(event.query(), Err(Error::Capturing));
        Ok(())
    })?;
    others_record(&outside)?;
    Ok(event.synchronize()?)
}

fn a_buffer_may_be_freed_during_a_capture(device: Device) -> Outcome {
    struct Buffer(Device, usize, mpsc::Sender<bool>);
    impl Drop for Buffer {
        fn drop(&mut self) {
            // SAFETY: it was allocated below, and no kernel uses it.
            self.2
                .send(unsafe { raw::free(self.0, self.1 as raw::Handle) }.is_ok())
                .unwrap_or_default();
        }
    }
    let (captured, other, (sender, freed)) =
        (Stream::new(device)?, Stream::new(device)?, mpsc::channel());
    // SAFETY: the memory is never read.
    let buffer =
        Buffer(device, unsafe { made(|out| raw::allocate(device, out, 1024)) }? as usize, sender);
    let gate = other.hold()?;
    other.keep_alive(buffer)?;
    capture(&captured, || {
        gate.open();
        assert!(freed.recv()?);
        Ok(())
    })
}

fn idle_events_may_be_destroyed_during_a_capture(device: Device) -> Outcome {
    let (origin, side) = (Stream::new(device)?, Stream::new(device)?);
    let stamps = kernels::stamps(device)?;
    let burst = (0..8).map(|_| side.mark()).collect::<Result<Vec<_>, _>>()?;
    side.keep_alive(burst)?;
    side.wait_callbacks()?;
    capture(&origin, || {
        // One native event serves both markers, and is then idle with the rest.
        side.wait(&origin.mark()?)?;
        stamps.stamp(&side, 0)?;
        origin.wait(&side.mark()?)?;
        // The poller leaves after a second, and destroys idle events if the backend lets it.
        thread::sleep(Duration::from_millis(1500));
        Ok(stamps.stamp(&origin, 1)?)
    })
}

fn a_stream_can_be_imported_inside_its_capture(device: Device) -> Outcome {
    for blocking in [false, true] {
        let theirs = Stream::builder(device).blocking(blocking).build()?;
        capture(&theirs, || {
            // SAFETY: `theirs` outlives it.
            let ours = unsafe { raw::import_stream(device, raw::stream(&theirs)?, ()) }?;
            assert_eq!((ours.is_blocking(), ours.is_capturing()?), (blocking, true));
            Ok(())
        })?;
    }
    Ok(())
}

fn a_stream_dropped_inside_a_capture_is_let_go_later(device: Device) -> Outcome {
    let (origin, base, (alive, dropped)) =
        (Stream::new(device)?, Stream::new(device)?, mpsc::channel::<()>());
    // SAFETY: the owner keeps the handle valid.
    let side = unsafe { raw::import_stream(device, raw::stream(&base)?, (base, alive)) }?;
    capture(&origin, || {
        side.wait_stream(&origin)?;
        origin.wait_stream(&side)?;
        drop(side);
        assert_eq!(
            dropped.recv_timeout(Duration::from_millis(20)),
            Err(mpsc::RecvTimeoutError::Timeout)
        );
        Ok(())
    })?;
    while dropped.recv_timeout(Duration::from_millis(1)) == Err(mpsc::RecvTimeoutError::Timeout) {
        drop(Stream::new(device)?);
    }
    Ok(())
}

fn waits_for_the_device_ruin_none_of_2000_captures(device: Device) -> Outcome {
    let (stamps, stop, waits) =
        (kernels::stamps(device)?, AtomicBool::new(false), AtomicUsize::new(0));
    let streams = [Stream::new(device)?, Stream::builder(device).blocking(true).build()?];
    let wait_again_and_again = || {
        while !stop.load(Relaxed) {
            match device.synchronize() {
                Ok(()) => _ = waits.fetch_add(1, Relaxed),
                Err(error) => assert_eq!(error, Error::Capturing),
            }
        }
    };
    let ruined = thread::scope(|scope| {
        let waiter = scope.spawn(wait_again_and_again);
        let is_ruined = |&round: &usize| {
            // Each capture begins a moment after a wait has, so that the two race.
            let (seen, stream) = (waits.load(Relaxed), &streams[round % 2]);
            while waits.load(Relaxed) == seen && !waiter.is_finished() {
                thread::yield_now();
            }
            (0..round % 64 * 16).for_each(|_| hint::spin_loop());
            capture(stream, || Ok(stamps.stamp(stream, 0)?)).is_err()
        };
        let ruined = (0..2000).filter(is_ruined).count();
        stop.store(true, Relaxed);
        ruined
    });
    assert_eq!(ruined, 0, "captures were ruined");
    Ok(())
}
