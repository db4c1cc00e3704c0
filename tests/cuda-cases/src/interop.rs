//! Raw handles, cudarc and other libraries' contexts.

use std::collections::HashSet;
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{ptr, thread};

use cudarc::driver::{CudaContext, result, sys};
use device_sync_core::{Device, DeviceGuard, Error, Event, EventFlags, Priority, Stream};
use device_sync_cuda::{CudaEventExt, CudaStreamExt, from_cudarc, import_event, import_stream};

use crate::{Outcome, kernels};

cases![
    a_guard_enables_raw_calls_and_leaves_no_context,
    a_guard_restores_another_librarys_context,
    a_guard_undoes_a_switch_made_under_it,
    a_hundred_streams_have_a_hundred_handles,
    options_reach_the_driver,
    cudarc_works_on_our_stream_and_may_outlive_it,
    a_cudarc_stream_orders_with_ours,
    an_imported_stream_is_never_destroyed,
    an_owner_is_dropped_once_its_stream_is_idle,
    null_and_legacy_handles_are_the_default_stream,
    the_per_thread_stream_works_on_its_thread_only,
    an_imported_event_follows_its_owners_records,
    an_exported_event_keeps_its_handle,
    waiting_leaves_the_shared_contexts_flags_alone,
];

fn context() -> Outcome<sys::CUcontext> {
    Ok(result::ctx::get_current()?.unwrap_or(ptr::null_mut()))
}

/// A context that is not the primary one, made current. cudarc's constructor is not in every version.
fn own_context(device: Device) -> Outcome<Arc<CudaContext>> {
    type Create = unsafe extern "C" fn(*mut sys::CUcontext, u32, sys::CUdevice) -> u32;
    let (handle, mut raw) = (result::device::get(device.index() as i32)?, ptr::null_mut());
    // SAFETY: the driver's declared type; the new context has no other owner.
    unsafe {
        let driver = libloading::Library::new("libcuda.so")
            .or_else(|_| libloading::Library::new("libcuda.so.1"))?;
        assert_eq!(driver.get::<Create>("cuCtxCreate_v2")?(&mut raw, 0, handle), 0);
        Ok(CudaContext::from_raw_context(device.index(), handle, raw)?)
    }
}

fn a_guard_enables_raw_calls_and_leaves_no_context(device: Device) -> Outcome {
    let create = || result::event::create(sys::CUevent_flags::CU_EVENT_DEFAULT);
    assert!(context()?.is_null() && create().is_err());
    let guard = DeviceGuard::new(device)?;
    // SAFETY: the event was just made.
    unsafe { result::event::destroy(create()?) }?;
    drop(guard);
    assert!(context()?.is_null());
    Ok(())
}

fn a_guard_restores_another_librarys_context(device: Device) -> Outcome {
    let theirs = own_context(device)?;
    let guard = DeviceGuard::new(device)?;
    assert_ne!(context()?, theirs.cu_ctx());
    assert_eq!(guard.original_device(), Some(device));
    drop(guard);
    assert_eq!(context()?, theirs.cu_ctx());

    device.default_stream()?.mark()?.wait()?;
    assert_eq!(context()?, theirs.cu_ctx());

    let foreign = theirs.new_stream()?;
    assert!(matches!(from_cudarc(&foreign), Err(Error::InvalidHandle { .. })));
    // SAFETY: `foreign` outlives the attempt.
    let imported = unsafe { import_stream(device, foreign.cu_stream(), ()) };
    assert!(matches!(imported, Err(Error::InvalidHandle { .. })));
    Ok(())
}

fn a_guard_undoes_a_switch_made_under_it(device: Device) -> Outcome {
    let _outer = DeviceGuard::new(device)?;
    let primary = context()?;
    let inner = DeviceGuard::new(device)?;
    // SAFETY: null unbinds.
    unsafe { result::ctx::set_current(ptr::null_mut()) }?;
    drop(inner);
    assert_eq!(context()?, primary);
    Ok(())
}

fn a_hundred_streams_have_a_hundred_handles(device: Device) -> Outcome {
    let streams = (0..100).map(|_| Stream::new(device)).collect::<Result<Vec<_>, _>>()?;
    let handles = streams.iter().map(Stream::cuda_stream).collect::<Result<HashSet<_>, _>>()?;
    assert_eq!(handles.len(), 100);
    Ok(())
}

fn options_reach_the_driver(device: Device) -> Outcome {
    let level = |priority, blocking| -> Outcome<i32> {
        let ours = Stream::builder(device).priority(priority).blocking(blocking).build()?;
        // SAFETY: the clone keeps the handle valid. An import reads its options from the driver.
        let read_back = unsafe { import_stream(device, ours.cuda_stream()?, ours.clone()) }?;
        assert_eq!(read_back.is_blocking(), blocking);
        Ok(read_back.priority().level())
    };
    assert_eq!((level(Priority::Normal, true)?, level(Priority::Low, false)?), (0, 0));
    assert_eq!(level(Priority::Level(-1), true)?, -1);
    assert!(level(Priority::High, false)? <= -1);
    assert_eq!(level(Priority::High, false)?, level(Priority::Level(-999), false)?);
    Ok(())
}

fn cudarc_works_on_our_stream_and_may_outlive_it(device: Device) -> Outcome {
    let ours = Stream::new(device)?;
    let view = ours.to_cudarc()?;
    assert!(context()?.is_null());
    assert_eq!(view.cu_stream(), ours.cuda_stream()?);
    drop(ours);
    // Would be given the same address if the first had been destroyed.
    assert_ne!(Stream::new(device)?.cuda_stream()?, view.cu_stream());
    let on_device = view.clone_htod(&[1_u32, 2, 3])?;
    let back = view.clone_dtoh(&on_device)?;
    view.synchronize()?;
    assert_eq!(back, [1, 2, 3]);
    Ok(())
}

fn a_cudarc_stream_orders_with_ours(device: Device) -> Outcome {
    let stamps = kernels::stamps(device)?;
    let theirs = CudaContext::new(device.index())?.new_stream()?;
    let (imported, ours) = (from_cudarc(&theirs)?, Stream::new(device)?);
    assert_eq!((imported.device(), imported.cuda_stream()?), (device, theirs.cu_stream()));
    let gate = ours.hold()?;
    stamps.stamp(&ours, 0)?;
    imported.wait_stream(&ours)?;
    stamps.stamp(&imported, 1)?;
    assert!(!theirs.record_event(None)?.is_complete());
    gate.open();
    theirs.synchronize()?;
    assert_eq!((stamps.read(0), stamps.read(1)), (1, 2));
    Ok(())
}

fn an_imported_stream_is_never_destroyed(device: Device) -> Outcome {
    let theirs = CudaContext::new(device.index())?.new_stream()?;
    // SAFETY: `theirs` outlives the import.
    unsafe { import_stream(device, theirs.cu_stream(), ()) }?.mark()?.wait()?;
    assert_ne!(Stream::new(device)?.cuda_stream()?, theirs.cu_stream());
    Ok(theirs.record_event(None)?.synchronize()?)
}

fn an_owner_is_dropped_once_its_stream_is_idle(device: Device) -> Outcome {
    let (real, (alive, dropped)) = (Stream::new(device)?, mpsc::channel::<()>());
    // SAFETY: the owner keeps the handle valid.
    let imported = unsafe { import_stream(device, real.cuda_stream()?, (real, alive)) }?;
    let gate = imported.hold()?;
    drop(imported);
    let early = dropped.recv_timeout(Duration::from_millis(20));
    assert_eq!(early, Err(mpsc::RecvTimeoutError::Timeout));
    gate.open();
    assert!(dropped.recv().is_err());
    Ok(())
}

fn null_and_legacy_handles_are_the_default_stream(device: Device) -> Outcome {
    assert!(device.default_stream()?.cuda_stream()?.is_null());
    for handle in [0, 1] {
        // SAFETY: both are always valid.
        let imported = unsafe { import_stream(device, ptr::without_provenance_mut(handle), ()) }?;
        assert_eq!(imported, device.default_stream()?);
    }
    Ok(())
}

fn the_per_thread_stream_works_on_its_thread_only(device: Device) -> Outcome {
    // SAFETY: always valid.
    let stream = unsafe { import_stream(device, ptr::without_provenance_mut(2), ()) }?;
    let gate = stream.hold()?;
    let marker = stream.mark()?;
    assert!(!stream.query()?);
    let elsewhere = thread::spawn(move || {
        for refused in
            [stream.query().map(drop), stream.enqueue(|| ()), stream.cuda_stream().map(drop)]
        {
            assert!(matches!(refused, Err(Error::WrongThread { .. })), "{refused:?}");
        }
        gate.open();
        marker.wait()
    });
    Ok(elsewhere.join().expect("the other thread's checks hold")?)
}

fn an_imported_event_follows_its_owners_records(device: Device) -> Outcome {
    let (stream, other) = (Stream::new(device)?, Stream::new(device)?);
    let view = stream.to_cudarc()?;
    let theirs = Arc::new(view.context().new_event(None)?);
    let flags = EventFlags::empty();
    // SAFETY: the clone keeps the handle valid; null is refused before it is used.
    let (imported, null) = unsafe {
        let imported = import_event(device, theirs.cu_event(), flags, Arc::clone(&theirs))?;
        (imported, import_event(device, ptr::null_mut(), flags, ()))
    };
    assert!(matches!(null, Err(Error::InvalidHandle { .. })));
    assert!(imported.query()?);
    let gate = stream.hold()?;
    theirs.record(&view)?;
    imported.block(&other)?;
    assert!(!imported.query()? && !other.query()?);
    assert_eq!(imported.marker(), Err(Error::SharedEvent));
    gate.open();
    imported.synchronize()?;
    drop(imported);
    assert_eq!(Arc::strong_count(&theirs), 1);
    Ok(theirs.synchronize()?)
}

fn an_exported_event_keeps_its_handle(device: Device) -> Outcome {
    let stream = Stream::new(device)?;
    let mut event = Event::on(device, EventFlags::empty())?;
    let raw = event.cuda_event()?;
    let _gate = stream.hold()?;
    event.record(&stream)?;
    assert_eq!(event.cuda_event()?, raw);
    // SAFETY: `event` keeps the handle valid.
    assert_eq!(unsafe { sys::cuEventQuery(raw) }, sys::CUresult::CUDA_ERROR_NOT_READY);
    Ok(())
}

fn waiting_leaves_the_shared_contexts_flags_alone(device: Device) -> Outcome {
    let flags = || -> Outcome<u32> {
        let (_current, mut flags) = (DeviceGuard::new(device)?, 0);
        // SAFETY: `flags` is valid to write.
        unsafe { sys::cuCtxGetFlags(&mut flags) }.result()?;
        Ok(flags)
    };
    let mut event = Event::on(device, EventFlags::BLOCKING)?;
    event.record(&Stream::new(device)?)?;
    event.synchronize()?;
    // The low three bits choose how the driver waits; zero leaves it to the driver.
    assert_eq!(flags()? & 7, 0);
    Ok(())
}
