//! No safe code can touch or free memory under running work.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;
use std::{mem, thread};

use device_sync_core::Error;
use device_sync_data::{DeviceBuffer, HostBuffer, StreamDataExt, Tracked};

use super::{LEN, assert_all, filled, on_host, streams};
use crate::rig::{
    Outcome, Rig, Wakes, assert_err, boom, eventually, on_new_thread, stays, stays_busy,
};

cases![
    nothing_overwrites_a_buffer_that_is_dropped_under_a_reader,
    a_host_buffer_that_is_dropped_under_a_copy_is_not_lent_again,
    a_launch_that_panics_still_counts_as_a_use,
    forgetting_a_guard_or_a_future_frees_nothing,
    a_tracked_value_is_dropped_by_a_worker_after_its_uses,
    a_replaced_value_outlives_its_readers,
    dropping_many_values_and_then_their_busy_stream_frees_them_all,
];

fn nothing_overwrites_a_buffer_that_is_dropped_under_a_reader(rig: &Rig) -> Outcome {
    for way in 0..3 {
        let [owner, reader, dropper] = streams(rig)?;
        let (x, mut out) = (filled(&owner, 1)?, on_host(rig, 0)?);
        let gate = rig.hold(&reader)?;
        reader.copy(&x, &mut out)?;
        match way {
            0 => drop(x),
            1 => on_new_thread(|| drop(x)),
            _ => dropper.enqueue(|| drop(x)).and_then(|()| dropper.synchronize())?,
        }
        let mut others = Vec::new();
        for stream in [&owner, &dropper].repeat(4) {
            others.push(DeviceBuffer::<u32>::zeroed(stream, LEN)?);
        }
        // While a gate is shut, the pool prefers new memory to a wait.
        owner.synchronize().and(dropper.synchronize())?;
        gate.open();
        assert_all(&out.read()?, 1);
    }
    Ok(())
}

fn a_host_buffer_that_is_dropped_under_a_copy_is_not_lent_again(rig: &Rig) -> Outcome {
    let ([stream], from, mut to) = (rig.streams()?, on_host(rig, 1)?, on_host(rig, 0)?);
    let gate = rig.hold(&stream)?;
    stream.copy(&from, &mut to)?;
    drop(from);
    let _others = (0..4).map(|_| on_host(rig, 2)).collect::<Outcome<Vec<_>>>()?;
    gate.open();
    assert_all(&to.read()?, 1);
    Ok(())
}

fn a_launch_that_panics_still_counts_as_a_use(rig: &Rig) -> Outcome {
    let ([first, second], mut buffer) = (rig.streams()?, on_host(rig, 0)?);
    let gate = rig.hold(&first)?;
    let launch = || first.access(&mut buffer).launch(|_| boom("in launch")());
    assert!(catch_unwind(AssertUnwindSafe(launch)).is_err());
    assert_err!(buffer.read_timeout(Duration::ZERO).map(drop), Error::Timeout { .. });
    second.fill(&mut buffer, 1)?;
    stays_busy(&second)?;
    gate.open();
    assert_all(&buffer.read()?, 1);
    Ok(())
}

fn forgetting_a_guard_or_a_future_frees_nothing(rig: &Rig) -> Outcome {
    let ([stream], mut buffer) = (rig.streams()?, HostBuffer::zeroed(rig.device, LEN)?);
    mem::forget(buffer.write()?);
    let gate = rig.hold(&stream)?;
    stream.fill(&mut buffer, 1)?;
    let (mut cancelled, mut forgotten) = (buffer.ready(), buffer.ready());
    assert!(Wakes::new().poll(&mut cancelled).is_pending());
    assert!(Wakes::new().poll(&mut forgotten).is_pending());
    drop(cancelled);
    mem::forget(forgotten);
    assert_err!(buffer.write_timeout(Duration::ZERO).map(drop), Error::Timeout { .. });
    gate.open();
    assert_all(&buffer.read()?, 1);
    Ok(())
}

fn a_tracked_value_is_dropped_by_a_worker_after_its_uses(rig: &Rig) -> Outcome {
    struct Reports(std::sync::mpsc::Sender<thread::ThreadId>);
    impl Drop for Reports {
        fn drop(&mut self) {
            self.0.send(thread::current().id()).unwrap_or_default();
        }
    }
    let ([slow, quick], (sender, dropped_on)) = (rig.streams()?, std::sync::mpsc::channel());
    let (value, gate) = (Tracked::new(Reports(sender)), rig.hold(&slow)?);
    slow.access(&value).launch(|_| ())?;
    quick.access(&value).launch(|_| ())?;
    drop(value);
    quick.synchronize()?;
    stays("the value is kept", || Ok(dropped_on.try_recv().is_err()))?;
    gate.open();
    assert_ne!(dropped_on.recv()?, thread::current().id());
    Ok(())
}

fn a_replaced_value_outlives_its_readers(rig: &Rig) -> Outcome {
    let ([reader, writer], old) = (rig.streams()?, Arc::new(1));
    let (mut value, gate) = (Tracked::new(Arc::clone(&old)), rig.hold(&reader)?);
    reader.access(&value).launch(|_| ())?;
    writer.access(&mut value).launch(|mut it| it.replace(Arc::new(2)))?;
    stays("the old value is kept", || Ok(Arc::strong_count(&old) == 2))?;
    gate.open();
    assert_eq!(*value.into_inner()?, 2);
    eventually(|| Ok(Arc::strong_count(&old) == 1))
}

fn dropping_many_values_and_then_their_busy_stream_frees_them_all(rig: &Rig) -> Outcome {
    let ([stream], value, mut out) = (rig.streams()?, Arc::new(()), on_host(rig, 0)?);
    let mut values: Vec<_> = (0..2000).map(|_| Tracked::new(Arc::clone(&value))).collect();
    let gate = rig.hold(&stream)?;
    stream.access(&mut values).launch(|_| ())?;
    stream.fill(&mut out, 1)?;
    drop((values, stream));
    assert_err!(out.read_timeout(Duration::from_millis(1)).map(drop), Error::Timeout { .. });
    gate.open();
    pollster::block_on(out.ready())?;
    eventually(|| Ok(Arc::strong_count(&value) == 1))
}
