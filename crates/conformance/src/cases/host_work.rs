//! What host work in stream order may and may not do.

use std::sync::mpsc;

use device_sync_core::{DeviceGuard, Error, Event, EventFlags, Priority, Stream, StreamGuard};

use crate::rig::{Outcome, Rig};

cases![every_call_is_refused_at_once, it_may_open_a_gate, it_may_drop_the_last_handles,];

fn every_call_is_refused_at_once(rig: &Rig) -> Outcome {
    let [stream, other] = rig.streams()?;
    let (device, ty, own) = (rig.device, rig.ty, stream.clone());
    let foreign = Stream::new(rig.foreign_device()?)?;
    let (mut event, finished) = (rig.recorded(&other)?, other.mark()?);
    finished.wait()?;
    let (sender, outcomes) = mpsc::channel();
    stream.enqueue(move || {
        let all = [
            own.synchronize(),
            own.query().map(drop),
            own.enqueue(|| ()),
            own.mark().map(drop),
            own.hold().map(drop),
            own.clear_error(),
            own.add_callback(|_| ()),
            own.wait_callbacks(),
            own.wait_gated(&finished),
            finished.on_complete(|_| ()),
            finished.wait_timeout(std::time::Duration::ZERO),
            pollster::block_on((&finished).into_future()),
            device_sync_core::pending().map(drop),
            own.wait(&finished),
            own.wait_stream(&other),
            foreign.synchronize(),
            finished.query().map(drop),
            finished.wait(),
            event.record(&other),
            event.block(&other),
            event.synchronize(),
            event.marker().map(drop),
            Event::new(ty).query().map(drop),
            Event::on(device, EventFlags::empty()).map(drop),
            Stream::new(device).map(drop),
            DeviceGuard::new(device).map(drop),
            StreamGuard::new(&other).map(drop),
            device.synchronize(),
            device.default_stream().map(drop),
            device.pool_stream(Priority::Normal).map(drop),
            ty.current_device().map(drop),
        ];
        sender.send(all).unwrap_or_default();
    })?;
    stream.synchronize()?;
    for (index, outcome) in outcomes.recv().expect("the work ran").into_iter().enumerate() {
        assert_eq!(outcome, Err(Error::InsideHostFunction), "call {index}");
    }
    Ok(())
}

fn it_may_open_a_gate(rig: &Rig) -> Outcome {
    let [opener, held] = rig.streams()?;
    let gate = rig.hold(&held)?;
    opener.enqueue(move || gate.open())?;
    held.synchronize()?;
    Ok(())
}

fn it_may_drop_the_last_handles(rig: &Rig) -> Outcome {
    let stream = Stream::new(rig.device)?;
    let shared = rig.recorded(&stream)?;
    (rig.subject.export)(&shared, None)?;
    let handles = (stream.clone(), Stream::new(rig.device)?, shared, stream.mark()?);
    let gate = rig.hold(&stream)?;
    stream.enqueue(move || drop(handles))?;
    let (sender, ran) = mpsc::channel();
    stream.enqueue(move || sender.send(()).unwrap_or_default())?;
    let end = stream.mark()?;
    drop(stream);
    gate.open();
    end.wait()?;
    assert_eq!(ran.try_recv(), Ok(()));
    Ok(())
}
