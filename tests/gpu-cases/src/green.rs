//! Streams of green contexts, which run on a share of a GPU's processors.

use std::ffi::c_int;
use std::sync::mpsc;
use std::time::Duration;
use std::{ptr, thread};

use device_sync_conformance::ignored;
use device_sync_core::{Device, DeviceGuard, Error, Event, EventFlags, Stream};
use device_sync_cuda::{CudaStreamExt, from_cudarc};
use device_sync_data::{DeviceBuffer, Graph, HostBuffer, StreamDataExt};

use crate::capture::capture;
use crate::raw::{self, Handle};
use crate::{Outcome, kernels};

cases![
    a_green_stream_is_imported_as_what_it_is,
    gates_events_and_host_work_order_green_streams_with_ours,
    a_wait_for_the_device_takes_in_a_green_stream,
    buffers_pass_between_green_streams_and_ours,
    a_graph_is_captured_and_replayed_on_either_kind_of_stream,
    a_green_stream_can_be_imported_inside_its_capture,
    cudarc_works_on_a_green_stream,
    a_trap_on_a_green_stream_faults_the_whole_device,
];

/// Room for a `CUdevResource` of any version.
type Resource = [u64; 128];

/// A stream of a new green context, at this level of priority. Both are left to the end of the
/// process.
fn raw_green_stream(device: Device, level: c_int) -> Outcome<Handle> {
    const PROCESSORS: u32 = 1;
    const DEFAULT_STREAM: u32 = 1;
    const NON_BLOCKING: u32 = 1;
    let _current = DeviceGuard::new(device)?;
    if !raw::has_cuda_symbol("cuGreenCtxStreamCreate") {
        return Err(ignored("the driver has no green contexts"));
    }
    macro_rules! call {
        ($name:ident($($argument:expr => $ty:ty),*)) => {
            let call = raw::cuda_symbol::<unsafe extern "C" fn($($ty),*) -> u32>(stringify!($name));
            assert_eq!(call($($argument),*), 0, stringify!($name));
        };
    }
    let (index, null) = (device.index() as c_int, ptr::null_mut());
    let (mut whole, mut part, mut groups) = ([0; 128], [0; 128], 1);
    let (mut share, mut green, mut stream) = (null, null, null);
    // SAFETY: the driver's declared types, and each result is valid to write.
    unsafe {
        call!(cuDeviceGetDevResource(index => c_int, &mut whole => &mut Resource, PROCESSORS => u32));
        call!(cuDevSmResourceSplitByCount(
            &mut part => &mut Resource, &mut groups => &mut u32, &whole => &Resource,
            null => Handle, 0 => u32, 16 => u32
        ));
        call!(cuDevResourceGenerateDesc(&mut share => &mut Handle, &part => &Resource, 1 => u32));
        call!(cuGreenCtxCreate(
            &mut green => &mut Handle, share => Handle, index => c_int, DEFAULT_STREAM => u32
        ));
        call!(cuGreenCtxStreamCreate(
            &mut stream => &mut Handle, green => Handle, NON_BLOCKING => u32, level => c_int
        ));
    }
    Ok(stream)
}

fn green_stream(device: Device) -> Outcome<Stream> {
    // SAFETY: the stream is never destroyed.
    Ok(unsafe { raw::import_stream(device, raw_green_stream(device, 0)?, ()) }?)
}

fn a_green_stream_is_imported_as_what_it_is(device: Device) -> Outcome {
    let theirs = raw_green_stream(device, -1)?;
    // SAFETY: the stream is never destroyed.
    let import = |device| unsafe { raw::import_stream(device, theirs, ()) };
    let green = import(device)?;
    assert_eq!((green.is_blocking(), green.priority_level()?), (false, Some(-1)));
    assert_eq!(import(device)?, green);
    assert_eq!(device.device_type().current_device()?, None);
    for other in device.device_type().devices()?.into_iter().filter(|&other| other != device) {
        assert!(matches!(import(other), Err(Error::InvalidHandle { .. })));
    }
    Ok(())
}

fn gates_events_and_host_work_order_green_streams_with_ours(device: Device) -> Outcome {
    let (stamps, (sender, ran)) = (kernels::stamps(device)?, mpsc::channel());
    let chain = [green_stream(device)?, Stream::new(device)?, green_stream(device)?];
    // The first launch in a context may not be made behind a gate.
    for stream in &chain {
        stamps.stamp(stream, 3)?;
        stream.synchronize()?;
    }
    let (mut start, mut end) =
        (Event::on(device, EventFlags::TIMING)?, Event::on(device, EventFlags::TIMING)?);
    start.record(&chain[0])?;
    let gate = chain[0].hold()?;
    for (slot, stream) in chain.iter().enumerate() {
        stream.wait_stream(&chain[slot.saturating_sub(1)])?;
        stamps.stamp(stream, slot)?;
    }
    chain[2].enqueue(move || sender.send(()).unwrap_or_default())?;
    end.record(&chain[2])?;
    assert!(ran.recv_timeout(Duration::from_millis(20)).is_err() && !end.query()?);
    gate.open();
    end.synchronize()?;
    assert_eq!(([0, 1, 2].map(|slot| stamps.read(slot)), ran.try_recv()), ([4, 5, 6], Ok(())));
    assert!(start.elapsed_ms(&end)? > 0.0);
    Ok(())
}

fn a_wait_for_the_device_takes_in_a_green_stream(device: Device) -> Outcome {
    let (stamps, theirs) = (kernels::stamps(device)?, raw_green_stream(device, 0)?);
    // SAFETY: the stream is never destroyed.
    let import = || unsafe { raw::import_stream(device, theirs, ()) };
    // Core waits in one way while host work is pending, and in another when only kernels are.
    let green = import()?;
    green.enqueue(|| thread::sleep(Duration::from_millis(100)))?;
    stamps.stamp(&green, 0)?;
    drop(green);
    device.synchronize()?;
    assert_eq!(stamps.read(0), 1);
    extern "C" fn pause(_: Handle, _: u32, _: Handle) {
        thread::sleep(Duration::from_millis(200));
    }
    type Add = unsafe extern "C" fn(Handle, extern "C" fn(Handle, u32, Handle), Handle, u32) -> u32;
    // SAFETY: the driver's declared type, and a live stream. Core takes the pause for a kernel.
    let code = unsafe { raw::cuda_symbol::<Add>("cuStreamAddCallback")(theirs, pause, theirs, 0) };
    let green = import()?;
    stamps.stamp(&green, 1)?;
    drop(green);
    device.synchronize()?;
    assert_eq!((code, stamps.read(1)), (0, 2));
    Ok(())
}

fn buffers_pass_between_green_streams_and_ours(device: Device) -> Outcome {
    const LEN: usize = 1 << 20;
    let (first, ours, second) =
        (green_stream(device)?, Stream::new(device)?, green_stream(device)?);
    let mut x = DeviceBuffer::from_slice(&first, &vec![1_u32; LEN])?;
    let (mut y, mut out) = (DeviceBuffer::new(&ours, LEN)?, HostBuffer::zeroed(device, LEN)?);
    first.fill(x.slice_mut(1..)?, 0x0102_0304)?;
    ours.copy(&x, &mut y)?;
    second.copy(&y, &mut x)?;
    second.copy(&x, &mut out)?;
    let out = out.read()?;
    assert!(out[0] == 1 && out[1..].iter().all(|&word| word == 0x0102_0304));
    Ok(())
}

fn a_graph_is_captured_and_replayed_on_either_kind_of_stream(device: Device) -> Outcome {
    kernels::stamps(device)?;
    let streams = [green_stream(device)?, Stream::new(device)?];
    for (origin, side) in [(&streams[0], &streams[1]), (&streams[1], &streams[0])] {
        let mut counter = DeviceBuffer::<u32>::zeroed(origin, 1)?;
        let (mut slot, mut out) = (DeviceBuffer::new(origin, 1)?, HostBuffer::zeroed(device, 1)?);
        let mut graph = Graph::capture(origin, || {
            for stream in [origin, side] {
                stream.access((&mut counter, &mut slot)).launch(|(counter, slot)| {
                    // SAFETY: each is one word, which this use may write.
                    unsafe { kernels::stamp(stream, counter.as_mut_ptr()?, slot.as_mut_ptr()?) }
                })??;
            }
            origin.copy(&slot, &mut out)?;
            origin.access(&mut out).run(|out| out[0] *= 10)
        })?;
        for (stream, expected) in streams.iter().zip([20, 40]) {
            graph.launch(stream)?;
            assert_eq!(*out.read()?, [expected]);
        }
    }
    Ok(())
}

fn a_green_stream_can_be_imported_inside_its_capture(device: Device) -> Outcome {
    let green = green_stream(device)?;
    capture(&green, || {
        // SAFETY: the stream is never destroyed.
        let again = unsafe { raw::import_stream(device, raw::stream(&green)?, ()) }?;
        assert_eq!((&again, again.is_capturing()?), (&green, true));
        Ok(())
    })
}

fn cudarc_works_on_a_green_stream(device: Device) -> Outcome {
    let green = green_stream(device)?;
    let view = green.to_cudarc()?;
    let back = view.clone_dtoh(&view.clone_htod(&[1_u32, 2, 3])?)?;
    view.synchronize()?;
    assert_eq!((back, from_cudarc(&view)?), (vec![1, 2, 3], green));
    Ok(())
}

/// Core keeps one fault for a device, which is right only if the driver ends all of its work.
fn a_trap_on_a_green_stream_faults_the_whole_device(device: Device) -> Outcome {
    let (green, ours) = (green_stream(device)?, Stream::new(device)?);
    kernels::trap(&green)?;
    for stream in [raw::stream(&green)?, raw::stream(&ours)?] {
        // SAFETY: a live stream.
        let answer = unsafe { raw::synchronize(device, stream) };
        assert!(matches!(&answer, Err(Error::Driver(error)) if error.code == 719), "{answer:?}");
    }
    assert!(matches!(green.synchronize(), Err(Error::DeviceFault(_))));
    Ok(())
}
