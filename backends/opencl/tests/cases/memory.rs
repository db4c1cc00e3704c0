//! Buffers on OpenCL, through the public API.

use std::ffi::c_void;
use std::ptr;
use std::time::Duration;

use device_sync_core::backend::MemoryKind;
use device_sync_core::{Device, DeviceGuardImpl, Error, Stream};
use device_sync_data::{DeviceBuffer, DeviceMemoryExt, HostBuffer, StreamDataExt};
use device_sync_opencl::cl3::command_queue::{
    enqueue_barrier_with_wait_list, enqueue_nd_range_kernel,
};
use device_sync_opencl::cl3::device::{CL_DEVICE_MAX_MEM_ALLOC_SIZE, get_device_info};
use device_sync_opencl::cl3::event::{CL_COMPLETE, create_user_event, set_user_event_status};
use device_sync_opencl::cl3::kernel::{create_kernel, set_kernel_arg};
use device_sync_opencl::cl3::program::{build_program, create_program_with_source};
use device_sync_opencl::{OpenCl, OpenClStreamExt, context};

use super::Outcome;

/// How long work that must not end is given to do so.
const A_WHILE: Duration = Duration::from_millis(30);

cases![
    copies_and_fills_reach_the_right_bytes,
    a_pattern_that_the_driver_lacks_is_doubled_within_one_buffer,
    copies_take_their_turn_between_host_work,
    a_copy_makes_the_waits_that_the_default_stream_implies,
    a_kernel_is_ordered_by_its_buffers,
    commands_on_the_native_handle_are_seen,
    new_memory_is_zero_and_waits_for_no_stream,
    more_than_the_largest_allocation_is_out_of_memory,
    safe_methods_refuse_what_the_backend_lacks,
];

fn copies_and_fills_reach_the_right_bytes(device: Device) -> Outcome {
    let (a, b) = (Stream::new(device)?, Stream::new(device)?);
    let mut x = DeviceBuffer::from_slice(&a, &[1_u8, 2, 3, 4, 5, 6, 7, 8, 9])?;
    b.fill(x.slice_mut(1..4)?, 0xee)?;
    let mut y = DeviceBuffer::<u8>::zeroed(&a, 7)?;
    a.copy(x.slice(2..7)?, y.slice_mut(1..6)?)?;
    assert_eq!(y.to_vec(&b)?, [0, 0xee, 0xee, 5, 6, 7, 0]);

    let mut words = DeviceBuffer::<u32>::zeroed(&a, 4)?;
    b.fill(words.slice_mut(1..3)?, 0x0102_0304)?;
    assert_eq!(words.to_vec(&a)?, [0, 0x0102_0304, 0x0102_0304, 0]);
    Ok(())
}

fn a_pattern_that_the_driver_lacks_is_doubled_within_one_buffer(device: Device) -> Outcome {
    let stream = Stream::new(device)?;
    let mut x = DeviceBuffer::<[u8; 3]>::zeroed(&stream, 100_001)?;
    stream.fill(x.slice_mut(1..)?, [1, 2, 3])?;
    let found = x.to_vec(&stream)?;
    assert!(found[0] == [0; 3] && found[1..].iter().all(|it| *it == [1, 2, 3]));
    Ok(())
}

fn copies_take_their_turn_between_host_work(device: Device) -> Outcome {
    let (stream, (sender, heard)) = (Stream::new(device)?, std::sync::mpsc::channel());
    let (mut from, mut to) = (HostBuffer::zeroed(device, 64)?, HostBuffer::zeroed(device, 64)?);
    let (mut x, gate) = (DeviceBuffer::<u32>::new(&stream, 64)?, stream.hold()?);
    for round in 1..=20 {
        let sender = sender.clone();
        stream.access(&mut from).run(move |from| from.fill(round))?;
        stream.copy(&from, &mut x)?;
        stream.copy(&x, &mut to)?;
        stream.access(&to).run(move |to| sender.send(to.iter().sum::<u32>()).unwrap())?;
    }
    assert!(!stream.query()?);
    gate.open();
    stream.synchronize()?;
    assert!(heard.try_iter().eq((1..=20).map(|round| round * 64)));
    Ok(())
}

fn a_copy_makes_the_waits_that_the_default_stream_implies(device: Device) -> Outcome {
    let (from, default) = (HostBuffer::from_slice(device, &[7_u32])?, device.default_stream()?);
    let blocking = Stream::builder(device).blocking(true).build()?;
    for is_fill in [false, true] {
        let mut x = DeviceBuffer::from_slice(&blocking, &[1_u32])?;
        let handle = blocking.access(&x).launch(|x| x.handle())?;
        blocking.synchronize()?;
        let (watcher, gate) = (Stream::new(device)?, default.hold()?);
        if is_fill { blocking.fill(&mut x, 7) } else { blocking.copy(&from, &mut x) }?;
        std::thread::sleep(A_WHILE);
        // A wait would be held up by the marker after the command, so this looks at the memory.
        let mut found = 0_u32;
        // SAFETY: a live queue and buffer, and the read blocks.
        unsafe {
            device_sync_opencl::cl3::command_queue::enqueue_read_buffer(
                watcher.opencl_queue()?,
                handle,
                1,
                0,
                4,
                (&raw mut found).cast(),
                0,
                ptr::null(),
            )
        }
        .unwrap();
        gate.open();
        assert_eq!((found, x.to_vec(&blocking)?), (1, vec![7]));
    }
    Ok(())
}

fn a_kernel_is_ordered_by_its_buffers(device: Device) -> Outcome {
    const SOURCE: &str =
        "kernel void twice(global uint *x, ulong start) { x[start + get_global_id(0)] *= 2; }";
    let (context, id) = context(device)?;
    let program = create_program_with_source(context, &[SOURCE]).unwrap();
    build_program(program, &[id], c"", None, ptr::null_mut()).unwrap();
    let kernel = create_kernel(program, c"twice").unwrap();

    let [upload, compute, download] = [(); 3].map(|()| Stream::new(device).unwrap());
    let (mut out, gate) = (HostBuffer::zeroed(device, 4)?, upload.hold()?);
    let mut x = DeviceBuffer::from_slice(&upload, &[1_u32, 2, 3, 4])?;
    let queued = compute.access(x.slice_mut(1..3)?).launch(|x| {
        assert!(matches!(x.as_ptr(), Err(Error::InvalidHandle { .. })));
        let (buffer, start, count) = (x.handle(), x.byte_offset() as u64 / 4, x.len());
        let (queue, none) = (compute.native_handle().unwrap(), ptr::null());
        // SAFETY: the arguments are the kernel's, which stays within the slice.
        unsafe {
            set_kernel_arg(kernel, 0, size_of::<*mut c_void>(), (&raw const buffer).cast())?;
            set_kernel_arg(kernel, 1, 8, (&raw const start).cast())?;
            enqueue_nd_range_kernel(queue, kernel, 1, none, &count, none, 0, ptr::null())
        }
    });
    queued?.unwrap();
    download.copy(&x, &mut out)?;
    assert!(matches!(out.read_timeout(A_WHILE), Err(Error::Timeout { .. })));
    gate.open();
    assert_eq!(*out.read()?, [1, 4, 6, 4]);
    Ok(())
}

fn commands_on_the_native_handle_are_seen(device: Device) -> Outcome {
    let (stream, slow) = (Stream::new(device)?, create_user_event(context(device)?.0).unwrap());
    // SAFETY: a live queue and event.
    unsafe { enqueue_barrier_with_wait_list(stream.native_handle()?, 1, &slow) }.unwrap();
    assert!(!stream.query()?);
    set_user_event_status(slow, CL_COMPLETE).unwrap();
    Ok(stream.synchronize()?)
}

fn new_memory_is_zero_and_waits_for_no_stream(device: Device) -> Outcome {
    let stream = Stream::new(device)?;
    drop(DeviceBuffer::from_slice(&stream, &[0xab_u8; 5000])?);
    device.empty_cache()?;
    let gates = (stream.hold()?, device.default_stream()?.hold()?);
    let x = DeviceBuffer::<u8>::new(&stream, 5000)?;
    drop(gates);
    assert_eq!(x.to_vec(&stream)?, [0; 5000]);
    Ok(())
}

fn more_than_the_largest_allocation_is_out_of_memory(device: Device) -> Outcome {
    let (stream, info) = (Stream::new(device)?, device.memory_info()?);
    let most =
        get_device_info(context(device)?.1, CL_DEVICE_MAX_MEM_ALLOC_SIZE).unwrap().to_ulong();
    assert!(most as usize <= info.total && info.free <= info.total);
    for bytes in [most as usize + 1, 1 << 60] {
        assert!(matches!(DeviceBuffer::<u8>::new(&stream, bytes), Err(Error::OutOfMemory(_))));
    }
    assert_eq!(DeviceBuffer::from_slice(&stream, &[3])?.to_vec(&stream)?, [3]);
    Ok(())
}

fn safe_methods_refuse_what_the_backend_lacks(_: Device) -> Outcome {
    let backend = OpenCl::new();
    assert_eq!(backend.allocate_memory(0, MemoryKind::Pinned, 1), Err(Error::NoDeviceMemory));
    assert_eq!(backend.allocate_memory(0, MemoryKind::Device, usize::MAX), Ok(None));
    assert!(backend.allocate_memory(99, MemoryKind::Device, 1).is_err());
    assert!(backend.memory_info(99).is_err());
    Ok(())
}
