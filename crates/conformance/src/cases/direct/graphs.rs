//! Captures and launches that the library does not know of.

use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering};

use device_sync_core::backend::{EventOptions, StreamOptions};
use device_sync_core::{DeviceGuard, DeviceGuardImpl, Error};

use crate::cases::graphs::need_native_graphs;
use crate::rig::{Outcome, Rig};

typed_cases![
    a_host_node_runs_once_in_each_launch_and_never_in_the_capture: REPLAY,
    the_backend_says_what_is_being_captured: SEEN_CAPTURES,
];

/// The library's own host nodes do nothing when they are called out of turn, which hides the fault.
fn a_host_node_runs_once_in_each_launch_and_never_in_the_capture<B: DeviceGuardImpl>(
    rig: &Rig,
) -> Outcome {
    unsafe extern "C" fn count(calls: *mut c_void) {
        // SAFETY: it is the counter below, which is never freed.
        unsafe { &*calls.cast::<AtomicUsize>() }.fetch_add(1, Ordering::SeqCst);
    }
    need_native_graphs(rig)?;
    let calls: &AtomicUsize = Box::leak(Box::default());
    let (backend, _current) = (rig.ty.downcast::<B>()?, DeviceGuard::new(rig.device)?);
    let stream = backend.create_stream(rig.device.index(), &StreamOptions::default())?;
    // SAFETY: no other thread knows the stream, and `count` may be called at any time.
    let graph = unsafe {
        backend.begin_capture(&stream)?;
        let added = backend.capture_host_fn(&stream, count, ptr::from_ref(calls).cast_mut().cast());
        added.and(backend.end_capture(&stream))?
    };
    for launches in 0..3 {
        backend.synchronize_stream(&stream)?;
        assert_eq!(calls.load(Ordering::SeqCst), launches, "calls after {launches} launches");
        // SAFETY: the graph is this device's and this thread's, and outlives the next wait.
        unsafe { backend.launch_graph(&graph, &stream) }?;
    }
    Ok(backend.synchronize_stream(&stream)?)
}

/// The library knows its own captures without asking, but not those of others.
fn the_backend_says_what_is_being_captured<B: DeviceGuardImpl>(rig: &Rig) -> Outcome {
    need_native_graphs(rig)?;
    let (backend, _current) = (rig.ty.downcast::<B>()?, DeviceGuard::new(rig.device)?);
    let stream = backend.create_stream(rig.device.index(), &StreamOptions::default())?;
    let event = backend.create_event(rig.device.index(), &EventOptions::default())?;
    let answers = || -> Result<_, Error> {
        Ok((backend.is_capturing(&stream)?, backend.record_event(&event, &stream)?.captured))
    };
    // SAFETY: no other thread knows the stream.
    let during = unsafe {
        backend.begin_capture(&stream)?;
        let during = answers();
        backend.end_capture(&stream).and(during)?
    };
    assert_eq!(during, (true, true), "`is_capturing` and `RecordOutcome::captured` in a capture");
    assert_eq!(answers()?, (false, false), "`is_capturing` and `RecordOutcome::captured` after it");
    Ok(backend.synchronize_stream(&stream)?)
}
