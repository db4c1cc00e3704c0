//! cudarc, and other libraries' contexts.

use std::process::Command;
use std::sync::Arc;
use std::time::Duration;
use std::{ptr, thread};

use cudarc::driver::{CudaContext, result, sys};
use device_sync_conformance::ignored;
use device_sync_core::backend::{EventOptions, StreamOptions};
use device_sync_core::{Device, DeviceGuard, DeviceGuardImpl, Error, Event, EventFlags, Stream};
use device_sync_cuda::{Cuda, CudaStreamExt, from_cudarc, import_stream};

use crate::{Outcome, kernels, raw};

cases![
    a_guard_enables_raw_calls_and_leaves_no_context,
    a_guard_restores_another_librarys_context,
    a_guard_undoes_a_switch_made_under_it,
    cudarc_works_on_our_stream_and_may_outlive_it,
    a_cudarc_stream_orders_with_ours,
    cudarc_keeps_a_slice_for_a_copy_on_another_view,
    a_cudarc_stream_comes_back_as_itself,
    our_streams_come_back_from_cudarc_as_themselves,
    the_uuid_is_what_nvidia_smi_prints,
    the_backends_own_calls_make_nothing_in_another_context,
    waiting_leaves_the_shared_contexts_flags_alone,
];

fn context() -> Outcome<sys::CUcontext> {
    Ok(result::ctx::get_current()?.unwrap_or(ptr::null_mut()))
}

/// A context that is not the primary one, made current. cudarc's constructor is not in every version.
fn own_context(device: Device) -> Outcome<Arc<CudaContext>> {
    type Create = unsafe extern "C" fn(*mut sys::CUcontext, u32, sys::CUdevice) -> u32;
    let (handle, mut context) = (result::device::get(device.index() as i32)?, ptr::null_mut());
    // SAFETY: the driver's declared type; the new context has no other owner.
    unsafe {
        assert_eq!(raw::cuda_symbol::<Create>("cuCtxCreate_v2")(&mut context, 0, handle), 0);
        Ok(CudaContext::from_raw_context(device.index(), handle, context)?)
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
    assert!(matches!(from_cudarc(&theirs.default_stream()), Err(Error::InvalidHandle { .. })));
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

fn cudarc_keeps_a_slice_for_a_copy_on_another_view(device: Device) -> Outcome {
    const WORDS: usize = 1 << 16;
    let (ours, slow) = (Stream::new(device)?, Stream::new(device)?);
    let (a, b) = (ours.to_cudarc()?, slow.to_cudarc()?);
    for is_dropped in [true, false] {
        let (mut source, mut copy) =
            (a.clone_htod(&vec![7_u32; WORDS])?, b.alloc_zeros::<u32>(WORDS)?);
        // The first of each kind of work may not be queued behind a gate.
        b.memcpy_dtod(&source, &mut copy)?;
        b.memset_zeros(&mut copy)?;
        device.synchronize()?;

        let gate = slow.hold()?;
        let opener = thread::spawn(move || {
            thread::sleep(Duration::from_millis(300));
            gate.open();
        });
        b.memcpy_dtod(&source, &mut copy)?;
        let _zeros = match is_dropped {
            true => (drop(source), a.alloc_zeros::<u32>(WORDS)?).1,
            false => a.memset_zeros(&mut source).map(|()| source)?,
        };
        let words = b.clone_dtoh(&copy)?;
        b.synchronize()?;
        assert_eq!(words.iter().filter(|&&word| word != 7).count(), 0, "wrong words");
        opener.join().expect("the gate opens");
    }
    Ok(())
}

fn a_cudarc_stream_comes_back_as_itself(device: Device) -> Outcome {
    let theirs = CudaContext::new(device.index())?.new_stream()?;
    assert!(Arc::ptr_eq(&from_cudarc(&theirs)?.to_cudarc()?, &theirs));
    Ok(())
}

fn our_streams_come_back_from_cudarc_as_themselves(device: Device) -> Outcome {
    let context = CudaContext::new(device.index())?;
    let imported =
        [from_cudarc(&context.new_stream()?)?, from_cudarc(&context.per_thread_stream())?];
    for stream in [Stream::new(device)?, device.default_stream()?].into_iter().chain(imported) {
        assert_eq!(from_cudarc(&stream.to_cudarc()?)?, stream);
    }
    assert_eq!(from_cudarc(&context.default_stream())?, device.default_stream()?);
    Ok(())
}

fn the_uuid_is_what_nvidia_smi_prints(device: Device) -> Outcome {
    let listed = Command::new("nvidia-smi").arg("-L").output().ok();
    let listed = listed.filter(|output| output.status.success());
    let Some(listed) = listed.filter(|_| device.name().is_ok_and(|name| !name.starts_with("Fake")))
    else {
        return Err(ignored("nvidia-smi does not see this driver"));
    };
    let (listed, uuid) = (String::from_utf8(listed.stdout)?, device.uuid()?.ok_or("no UUID")?);
    assert!(listed.replace("MIG-", "GPU-").contains(&format!("{uuid})")), "{uuid} in {listed}");
    Ok(())
}

fn the_backends_own_calls_make_nothing_in_another_context(device: Device) -> Outcome {
    let (backend, ours) = (device.device_type().downcast::<Cuda>()?, Stream::new(device)?);
    let theirs = own_context(device)?;
    let event = backend.create_event(device.index(), &EventOptions::default())?;
    let stream = backend.create_stream(device.index(), &StreamOptions::default())?;
    assert_eq!(context()?, theirs.cu_ctx());
    drop(theirs);
    // A record is refused unless both are of one live context.
    backend.record_event(&event, backend.native_stream(&ours)?)?;
    backend.record_event(&event, &stream)?;
    assert!(backend.create_event(usize::MAX, &EventOptions::default()).is_err());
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
