//! Other libraries' queues and commands.

use std::ptr;

use device_sync_core::{Device, DeviceGuardImpl, Stream};
use device_sync_opencl::cl3::command_queue::*;
use device_sync_opencl::cl3::event::{CL_COMPLETE, create_user_event, set_user_event_status};
use device_sync_opencl::{OpenCl, OpenClStreamExt, context, import_stream};

use super::Outcome;

cases![
    raw_commands_are_ordered_and_seen,
    a_queue_imported_twice_is_one_stream,
    our_own_queue_is_imported_as_its_stream,
    unfit_queues_are_refused,
    a_failed_raw_command_lets_nothing_overtake_host_work,
    safe_methods_refuse_an_event_of_another_context,
];

fn raw_commands_are_ordered_and_seen(device: Device) -> Outcome {
    let (context, id) = context(device)?;
    // SAFETY: a live context and device, and the import keeps its own reference.
    let theirs = unsafe {
        let raw = create_command_queue(context, id, 0).unwrap();
        (import_stream(device, raw)?, release_command_queue(raw)).0
    };
    for source in [theirs, Stream::new(device)?] {
        let (waiter, slow) = (Stream::new(device)?, create_user_event(context).unwrap());
        // SAFETY: a live queue and event.
        unsafe { enqueue_barrier_with_wait_list(source.opencl_queue()?, 1, &slow) }.unwrap();
        assert!(!source.query()?);
        waiter.wait_stream(&source)?;
        assert!(!waiter.query()?);
        set_user_event_status(slow, CL_COMPLETE).unwrap();
        waiter.synchronize()?;
        while !source.query()? {}
    }
    Ok(())
}

fn a_failed_raw_command_lets_nothing_overtake_host_work(device: Device) -> Outcome {
    let (stream, failing) = (Stream::new(device)?, create_user_event(context(device)?.0).unwrap());
    let (release, released) = std::sync::mpsc::channel::<()>();
    stream.enqueue(move || released.recv().unwrap_or_default())?;
    // SAFETY: a live queue and event.
    unsafe { enqueue_barrier_with_wait_list(stream.opencl_queue()?, 1, &failing) }.unwrap();
    set_user_event_status(failing, -5).unwrap();
    assert!(stream.mark()?.wait_timeout(std::time::Duration::from_millis(50)).is_err());
    drop(release);
    Ok(())
}

fn a_queue_imported_twice_is_one_stream(device: Device) -> Outcome {
    let (context, id) = context(device)?;
    // SAFETY: a live context and device, and each import keeps its own reference.
    let (first, second, other) = unsafe {
        let queues = [(); 2].map(|()| create_command_queue(context, id, 0).unwrap());
        let [first, second, other] = [0, 0, 1].map(|at| import_stream(device, queues[at]));
        queues.into_iter().for_each(|raw| release_command_queue(raw).unwrap());
        (first?, second?, other?)
    };
    assert!(first == second && first != other);
    first.enqueue(|| std::panic::resume_unwind(Box::new("on purpose")))?;
    drop(first);
    assert!(second.synchronize().is_err());
    second.clear_error()?;
    Ok(second.mark()?.wait()?)
}

fn our_own_queue_is_imported_as_its_stream(device: Device) -> Outcome {
    let blocking = Stream::builder(device).blocking(true).build()?;
    for ours in [Stream::new(device)?, blocking, device.default_stream()?] {
        // SAFETY: the queue lives as long as `ours`.
        let imported = unsafe { import_stream(device, ours.opencl_queue()?) }?;
        assert!(imported == ours && imported.is_blocking() == ours.is_blocking());
    }
    Ok(())
}

fn unfit_queues_are_refused(device: Device) -> Outcome {
    let (ours, id) = context(device)?;
    let other =
        device_sync_opencl::cl3::context::create_context(&[id], ptr::null(), None, ptr::null_mut())
            .unwrap();
    // SAFETY: live contexts and queues.
    unsafe {
        let unordered = create_command_queue(ours, id, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
        for raw in [ptr::null_mut(), create_command_queue(other, id, 0).unwrap()]
            .into_iter()
            .chain(unordered)
        {
            assert!(matches!(
                import_stream(device, raw),
                Err(device_sync_core::Error::InvalidHandle { .. })
            ));
        }
    }
    let absent = device_sync_core::registry::register("absent", OpenCl::on_platform(99))?;
    assert!(matches!(absent.device_count(), Err(device_sync_core::Error::NoDevice { .. })));
    Ok(())
}

fn safe_methods_refuse_an_event_of_another_context(_: Device) -> Outcome {
    let (ours, theirs) = (OpenCl::new(), OpenCl::new());
    let [waiter, source] = [&ours, &theirs].map(|it| it.create_stream(0, &Default::default()));
    let event = theirs.create_event(0, &Default::default())?;
    theirs.record_event(&event, &source?)?;
    let refused = ours.block_event(&event, &waiter?);
    assert!(matches!(refused, Err(device_sync_core::Error::InvalidHandle { .. })), "{refused:?}");
    Ok(())
}
