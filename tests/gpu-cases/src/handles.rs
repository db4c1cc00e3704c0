//! Raw handles, out and in, on any GPU backend.

use std::collections::HashSet;
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{ptr, thread};

use device_sync_core::{Capabilities, Device, Error, Event, EventFlags, Priority, Stream};

use crate::raw::{self, made};
use crate::{Outcome, need};

/// `CU_EVENT_DISABLE_TIMING` and `CU_STREAM_NON_BLOCKING`, and HIP's twins.
const UNTIMED: u32 = 2;
const NON_BLOCKING: u32 = 1;

cases![
    a_hundred_streams_have_a_hundred_handles,
    options_reach_the_driver,
    an_imported_stream_is_never_destroyed,
    a_wait_for_the_device_takes_in_another_librarys_stream,
    an_owner_is_dropped_once_its_stream_is_idle,
    null_and_legacy_handles_are_the_default_stream,
    the_per_thread_stream_works_on_its_thread_only,
    an_imported_event_follows_its_owners_records,
    an_exported_event_keeps_its_handle
];

fn a_hundred_streams_have_a_hundred_handles(device: Device) -> Outcome {
    let streams = (0..100).map(|_| Stream::new(device)).collect::<Result<Vec<_>, _>>()?;
    let handles = streams.iter().map(raw::stream).collect::<Result<HashSet<_>, _>>()?;
    assert_eq!(handles.len(), 100);
    Ok(())
}

fn options_reach_the_driver(device: Device) -> Outcome {
    need(device, Capabilities::PRIORITIES)?;
    let level = |priority, blocking| -> Outcome<i32> {
        let ours = Stream::builder(device).priority(priority).blocking(blocking).build()?;
        let (mut flags, mut level) = (0, 0);
        // SAFETY: a live handle. The second stream is left to the end of the process.
        let twin = unsafe {
            raw::stream_flags(device, raw::stream(&ours)?, &mut flags)?;
            raw::stream_priority(device, raw::stream(&ours)?, &mut level)?;
            let twin = made(|out| raw::create_stream_at(device, out, flags, level))?;
            raw::import_stream(device, twin, ())?
        };
        // An import reads its options from the driver.
        assert_eq!((twin.is_blocking(), twin.priority().level()), (blocking, level));
        assert_eq!((ours.priority(), ours.priority_level()?), (priority, Some(level)));
        Ok(level)
    };
    // Only AMD's runtime has a level below normal.
    let lowest = i32::from(raw::is_hip(device) && !raw::hip_runs_on_cuda());
    assert_eq!((level(Priority::Normal, true)?, level(Priority::Low, false)?), (0, lowest));
    assert_eq!(level(Priority::Level(-1), true)?, -1);
    assert!(level(Priority::High, false)? <= -1);
    assert_eq!(level(Priority::High, false)?, level(Priority::Level(-999), false)?);
    Ok(())
}

fn an_imported_stream_is_never_destroyed(device: Device) -> Outcome {
    // SAFETY: the stream is left to the end of the process.
    unsafe {
        let theirs = made(|out| raw::create_stream(device, out, NON_BLOCKING))?;
        raw::import_stream(device, theirs, ())?.mark()?.wait()?;
        assert_ne!(raw::stream(&Stream::new(device)?)?, theirs);
        Ok(raw::synchronize(device, theirs)?)
    }
}

fn a_wait_for_the_device_takes_in_another_librarys_stream(device: Device) -> Outcome {
    let (stamps, (sender, ran)) = (crate::kernels::stamps(device)?, mpsc::channel());
    // SAFETY: the stream is left to the end of the process.
    let theirs = unsafe {
        raw::import_stream(device, made(|out| raw::create_stream(device, out, NON_BLOCKING))?, ())
    }?;
    theirs.enqueue(move || {
        thread::sleep(Duration::from_millis(100));
        sender.send(()).unwrap_or_default();
    })?;
    stamps.stamp(&theirs, 0)?;
    // With its last handle gone, core can no longer ask about the stream.
    drop(theirs);
    device.synchronize()?;
    assert_eq!((ran.try_recv(), stamps.read(0)), (Ok(()), 1));
    Ok(())
}

fn an_owner_is_dropped_once_its_stream_is_idle(device: Device) -> Outcome {
    need(device, Capabilities::GATES)?;
    let (real, (alive, dropped)) = (Stream::new(device)?, mpsc::channel::<()>());
    // SAFETY: the owner keeps the handle valid.
    let imported = unsafe { raw::import_stream(device, raw::stream(&real)?, (real, alive)) }?;
    let gate = imported.hold()?;
    drop(imported);
    let early = dropped.recv_timeout(Duration::from_millis(20));
    assert_eq!(early, Err(mpsc::RecvTimeoutError::Timeout));
    gate.open();
    assert!(dropped.recv().is_err());
    Ok(())
}

fn null_and_legacy_handles_are_the_default_stream(device: Device) -> Outcome {
    assert!(raw::stream(&device.default_stream()?)?.is_null());
    for handle in [0, 1] {
        // SAFETY: both are always valid.
        let imported =
            unsafe { raw::import_stream(device, ptr::without_provenance_mut(handle), ()) }?;
        assert_eq!(imported, device.default_stream()?);
    }
    Ok(())
}

fn the_per_thread_stream_works_on_its_thread_only(device: Device) -> Outcome {
    need(device, Capabilities::GATES)?;
    // SAFETY: always valid.
    let stream = unsafe { raw::import_stream(device, ptr::without_provenance_mut(2), ()) }?;
    let gate = stream.hold()?;
    let marker = stream.mark()?;
    assert!(!stream.query()?);
    let elsewhere = thread::spawn(move || {
        for refused in
            [stream.query().map(drop), stream.enqueue(|| ()), raw::stream(&stream).map(drop)]
        {
            assert!(matches!(refused, Err(Error::WrongThread { .. })), "{refused:?}");
        }
        gate.open();
        marker.wait()
    });
    Ok(elsewhere.join().expect("the other thread's checks hold")?)
}

fn an_imported_event_follows_its_owners_records(device: Device) -> Outcome {
    need(device, Capabilities::GATES)?;
    let (stream, other) = (Stream::new(device)?, Stream::new(device)?);
    let owner = Arc::new(());
    // SAFETY: the event is left to the end of the process; null is refused before it is used.
    let (theirs, imported, null) = unsafe {
        let theirs = made(|out| raw::create_event(device, out, UNTIMED))?;
        let imported = raw::import_event(device, theirs, Arc::clone(&owner))?;
        (theirs, imported, raw::import_event(device, ptr::null_mut(), ()))
    };
    assert!(matches!(null, Err(Error::InvalidHandle { .. })));
    assert!(imported.query()?);
    let gate = stream.hold()?;
    // SAFETY: live handles.
    unsafe { raw::record(device, theirs, raw::stream(&stream)?) }?;
    imported.block(&other)?;
    assert!(!imported.query()? && !other.query()?);
    assert_eq!(imported.marker(), Err(Error::SharedEvent));
    gate.open();
    imported.synchronize()?;
    drop(imported);
    assert_eq!(Arc::strong_count(&owner), 1);
    // SAFETY: it was not destroyed.
    Ok(unsafe { raw::query(device, theirs) }?)
}

fn an_exported_event_keeps_its_handle(device: Device) -> Outcome {
    need(device, Capabilities::GATES)?;
    let stream = Stream::new(device)?;
    let mut event = Event::on(device, EventFlags::empty())?;
    let handle = raw::event(&event)?;
    let _gate = stream.hold()?;
    event.record(&stream)?;
    assert_eq!(raw::event(&event)?, handle);
    // SAFETY: `event` keeps the handle valid.
    let answer = unsafe { raw::query(device, handle) };
    assert!(matches!(answer, Err(Error::Driver(error)) if error.code == raw::NOT_READY));
    Ok(())
}
