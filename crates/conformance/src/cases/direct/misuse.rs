//! Calls that break core's promises to the backend. Each case has a process of its own.

use std::panic::{self, AssertUnwindSafe, catch_unwind};

use device_sync_core::backend::{EventOptions, MemoryKind, Progress, StreamOptions};
use device_sync_core::{DeviceGuardImpl, Stream};

use crate::rig::{Outcome, Rig, ignore, stays};

typed_cases![
    a_refused_record_queues_nothing_and_leaves_its_event_alone: FAILED_RECORD,
    a_device_that_does_not_exist_crashes_no_safe_method: SAFE_METHODS,
];

/// A record on another device's stream is the one call that the kit can make most drivers refuse.
fn a_refused_record_queues_nothing_and_leaves_its_event_alone<B: DeviceGuardImpl>(
    rig: &Rig,
) -> Outcome {
    if !rig.subject.refuses_far_records {
        return ignore("the backend gives the kit no call that it refuses");
    }
    let (backend, far) = (rig.ty.downcast::<B>()?, Stream::new(rig.second_device()?)?);
    let [held] = rig.streams()?;
    let gate = rig.hold(&held)?;
    let event = rig.recorded(&held)?;
    let (native, far_native) = (backend.export_event(&event)?, backend.native_stream(&far)?);
    let outcome = unless_it_panics(|| backend.record_event(native, far_native));
    assert!(!matches!(outcome, Some(Ok(_))), "a record on another device's stream was accepted");
    stays("a refused record leaves its event pending", || {
        Ok(backend.query_event(native)? == Progress::Pending)
    })?;
    rig.if_stuck("a refused record has queued something on its stream".into());
    far.synchronize()?;
    gate.open();
    Ok(event.synchronize()?)
}

/// Any answer will do, and so will a panic. The case fails if its process dies.
fn a_device_that_does_not_exist_crashes_no_safe_method<B: DeviceGuardImpl>(rig: &Rig) -> Outcome {
    let (backend, count) = (rig.ty.downcast::<B>()?, rig.ty.device_count()?);
    for device in [count, count + (1 << 20), usize::MAX / 4096, usize::MAX] {
        let calls: [&dyn Fn(); 12] = [
            &|| _ = backend.device_name(device),
            &|| _ = backend.device_uuid(device),
            &|| _ = backend.capabilities(device),
            &|| _ = backend.priority_range(device),
            &|| _ = (backend.memory_model(device), backend.has_native_graphs(device)),
            &|| _ = backend.memory_info(device),
            &|| _ = backend.allocate_memory(device, MemoryKind::Device, 1),
            &|| _ = backend.create_stream(device, &StreamOptions::default()),
            &|| _ = backend.create_event(device, &EventOptions::default()),
            &|| _ = backend.synchronize_device(device),
            &|| _ = backend.fence_device(device),
            &|| {
                if let Ok(saved) = backend.exchange_device(device) {
                    // SAFETY: it has just come from `exchange_device` on this thread.
                    _ = unsafe { backend.restore_device(saved) };
                }
            },
        ];
        calls.into_iter().for_each(|call| _ = unless_it_panics(call));
    }
    Ok(())
}

/// Makes a call that may panic, without the panic hook's output.
fn unless_it_panics<T>(call: impl FnOnce() -> T) -> Option<T> {
    let hook = panic::take_hook();
    panic::set_hook(Box::new(|_| ()));
    let outcome = catch_unwind(AssertUnwindSafe(call));
    panic::set_hook(hook);
    outcome.ok()
}
