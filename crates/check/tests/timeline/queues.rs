//! Watching a program does not change whether it ends.

use std::sync::mpsc;

use device_sync_check::{Checker, Trace};
use device_sync_core::{Result, Stream};
use device_sync_data::{HostBuffer, StreamDataExt};
use device_sync_sim::Sim;

use crate::{cpu, events, read};

/// Each queues two operations, on a stream that is full at 1,020.
const ROUNDS: usize = 500;

fn fill_queue(trace: &Trace, stream: &Stream) -> Result<()> {
    (0..ROUNDS).try_for_each(|_| {
        let _span = trace.span(stream, "round");
        stream.enqueue(|| ()).and(stream.mark()).map(drop)
    })
}

fn assert_whole(trace: &Trace) {
    let file = read(trace);
    assert_eq!(file["otherData"]["leftOut"], 0);
    let rounds = events(&file, "name", "round");
    assert_eq!(rounds.len(), ROUNDS);
    assert!(
        rounds[0]["args"]["estimated"].is_null() && rounds[ROUNDS - 1]["args"]["estimated"] == true
    );
    assert!(rounds.is_sorted_by_key(|round| round["ts"].as_f64()));
}

pub(crate) fn a_queue_that_is_nearly_full_behind_a_gate_does_not_block() -> Result<()> {
    Sim::new().gpu_limits().seeds(1).run(|ty| {
        let (trace, stream) = (Trace::start(), Stream::new(ty.device(0)?)?);
        let gate = stream.hold()?;
        fill_queue(&trace, &stream)?;
        assert_eq!(read(&trace)["otherData"]["leftOut"], 3 * ROUNDS);
        gate.open();
        stream.synchronize().map(|()| assert_whole(&trace))
    });
    Ok(())
}

pub(crate) fn a_queue_that_is_nearly_full_behind_host_work_does_not_block() -> Result<()> {
    let (trace, device, (go, told)) = (Trace::start(), cpu("waiting"), mpsc::channel());
    let (source, stream) = (Stream::new(device)?, Stream::new(device)?);
    source.enqueue(move || told.recv().unwrap()).and(stream.wait_stream(&source))?;
    fill_queue(&trace, &stream)?;
    let room = device_sync_cpu::Cpu::QUEUE_DEPTH - 2 * ROUNDS - 20;
    device_sync_core::observe::unobserved(|| (0..room).try_for_each(|_| stream.enqueue(|| ())))?;
    go.send(()).unwrap();
    stream.synchronize().map(|()| assert_whole(&trace))
}

pub(crate) fn a_span_on_the_default_stream_orders_no_other_streams() -> Result<()> {
    let (trace, device) = (Trace::start(), cpu("legacy"));
    let [held, free] = [(); 2].map(|()| Stream::builder(device).blocking(true).build().unwrap());
    let _gate = held.hold()?;
    drop(trace.span(&device.default_stream()?, "nothing"));
    free.enqueue(|| ()).and(free.synchronize())
}

pub(crate) fn uses_behind_a_gate_do_not_block_and_raise_no_alarm() -> Result<()> {
    Sim::new().gpu_limits().seeds(2).run(|ty| {
        let (checker, _trace, device) = (Checker::new(), Trace::start(), ty.device(0)?);
        let (a, b, declared) = (Stream::new(device)?, Stream::new(device)?, checker.buffer("own"));
        let (mut x, mut y) =
            (HostBuffer::<u32>::zeroed(device, 1)?, HostBuffer::<u32>::zeroed(device, 1)?);
        let gate = a.hold()?;
        (0..950).try_for_each(|_| a.access(&mut x).run(|x| x[0] += 1))?;
        a.access(&mut y).launch(|_| declared.write(&a))?;
        gate.open();
        // The library then knows that the uses have ended, and the checker has not been told.
        device_sync_core::observe::unobserved(|| a.synchronize())?;
        b.access(&y).launch(|_| declared.read(&b))?;
        assert_eq!(*x.read()?, [950]);
        b.synchronize().map(|()| checker.finish().unwrap())
    });
    Ok(())
}
