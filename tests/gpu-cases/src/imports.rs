//! One native stream is one `Stream`, on any GPU backend.

use std::sync::{Arc, Barrier, mpsc};
use std::time::Duration;
use std::{panic, ptr, thread};

use device_sync_core::{Capabilities, Device, Error, Stream};
use device_sync_data::{DeviceBuffer, StreamDataExt};

use crate::raw::{self, Handle, made};
use crate::{Outcome, need};

cases![
    a_stream_imported_twice_is_one_stream,
    our_own_stream_comes_back_as_itself,
    racing_imports_get_one_stream,
    each_owner_lasts_as_long_as_its_own_import_and_its_work,
    an_import_dropped_while_busy_is_found_again,
    each_thread_has_one_per_thread_stream,
    an_import_inside_a_capture_is_the_same_stream,
];

/// A non-blocking stream of another library's, which is left to the end of the process.
fn foreign(device: Device) -> Outcome<Handle> {
    // SAFETY: `out` is valid to write.
    Ok(made(|out| unsafe { raw::create_stream(device, out, 1) })?)
}

fn fail(stream: &Stream) -> Outcome {
    Ok(stream.enqueue(|| panic::resume_unwind(Box::new("on purpose")))?)
}

fn a_stream_imported_twice_is_one_stream(device: Device) -> Outcome {
    let theirs = foreign(device)?;
    // SAFETY: the stream is never destroyed.
    let (first, second) = unsafe {
        (raw::import_stream(device, theirs, ())?, raw::import_stream(device, theirs, Box::new(0))?)
    };
    assert_eq!((&first, first.id()), (&second, second.id()));
    assert_eq!(DeviceBuffer::from_slice(&first, &[1, 2])?.to_vec(&second)?, [1, 2]);
    fail(&first)?;
    assert!(matches!(second.synchronize(), Err(Error::Panicked { .. })));
    second.clear_error()?;
    Ok(first.synchronize()?)
}

fn our_own_stream_comes_back_as_itself(device: Device) -> Outcome {
    let ours = Stream::builder(device).name("upload").blocking(true).build()?;
    let mut x = DeviceBuffer::<u32>::zeroed(&ours, 2)?;
    // SAFETY: the clone keeps the handle valid.
    let imported = unsafe { raw::import_stream(device, raw::stream(&ours)?, ours.clone()) }?;
    assert_eq!((&imported, imported.name()), (&ours, Some("upload")));
    drop(ours);
    imported.fill(&mut x, 7)?;
    assert_eq!(x.to_vec(&Stream::new(device)?)?, [7, 7]);
    Ok(())
}

fn racing_imports_get_one_stream(device: Device) -> Outcome {
    let (theirs, start) = (foreign(device)?.expose_provenance(), Barrier::new(4));
    let import = || {
        start.wait();
        // SAFETY: the stream is never destroyed.
        unsafe { raw::import_stream(device, ptr::with_exposed_provenance_mut(theirs), Box::new(0)) }
    };
    for _ in 0..100 {
        let all = thread::scope(|scope| {
            [(); 4].map(|()| scope.spawn(import)).map(|thread| thread.join().expect("no panic"))
        });
        assert!(all.iter().all(|stream| stream.is_ok() && *stream == all[0]), "{all:?}");
    }
    Ok(())
}

fn each_owner_lasts_as_long_as_its_own_import_and_its_work(device: Device) -> Outcome {
    need(device, Capabilities::GATES)?;
    let (theirs, token, (alive, dropped)) = (foreign(device)?, Arc::new(()), mpsc::channel::<()>());
    // SAFETY: the stream is never destroyed.
    let (unowned, owned) = unsafe {
        (raw::import_stream(device, theirs, ())?, raw::import_stream(device, theirs, alive)?)
    };
    for _ in 0..100 {
        // SAFETY: as above.
        let again = unsafe { raw::import_stream(device, theirs, (token.clone(), owned.clone())) }?;
        assert_eq!((again == owned, Arc::strong_count(&token)), (true, 2));
    }
    let (clone, gate) = (owned.clone(), unowned.hold()?);
    for handle in [owned, unowned, clone] {
        drop(handle);
        let early = dropped.recv_timeout(Duration::from_millis(20));
        assert_eq!(early, Err(mpsc::RecvTimeoutError::Timeout));
    }
    gate.open();
    assert!(dropped.recv().is_err());
    Ok(())
}

fn an_import_dropped_while_busy_is_found_again(device: Device) -> Outcome {
    need(device, Capabilities::GATES)?;
    let theirs = foreign(device)?;
    // SAFETY: the stream is never destroyed.
    let import = || unsafe { raw::import_stream(device, theirs, Box::new(0)) };
    let first = import()?;
    let (id, gate) = (first.id(), first.hold()?);
    fail(&first)?;
    drop(first);
    let second = import()?;
    gate.open();
    assert_eq!(second.id(), id);
    assert!(matches!(second.synchronize(), Err(Error::Panicked { .. })));
    Ok(())
}

fn each_thread_has_one_per_thread_stream(device: Device) -> Outcome {
    // SAFETY: always valid.
    let import = move || unsafe { raw::import_stream(device, ptr::without_provenance_mut(2), ()) };
    let here = import()?;
    assert_ne!(thread::spawn(import).join().expect("no panic")?, here);
    assert_eq!(import()?, here);
    Ok(())
}

fn an_import_inside_a_capture_is_the_same_stream(device: Device) -> Outcome {
    let (theirs, blocking) = (foreign(device)?, Stream::builder(device).blocking(true).build()?);
    // SAFETY: the stream is never destroyed.
    let import = || unsafe { raw::import_stream(device, theirs, ()) };
    let (first, mut x) = (import()?, DeviceBuffer::<u32>::new(&blocking, 1)?);
    device_sync_data::Graph::capture(&first, || {
        // With a blocking stream in the capture, the kind of any other is guessed wrongly.
        blocking.fill(&mut x, 1)?;
        assert_eq!(import()?, first);
        Ok(())
    })?;
    assert_eq!(import()?, first);
    Ok(())
}
