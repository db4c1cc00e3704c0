//! A host wait covers what was queued when it began, and no more.

use std::sync::{Arc, Mutex, mpsc};
use std::thread;

use device_sync_check::Checker;
use device_sync_core::observe::{self, Observation};
use device_sync_core::{Result, Stream, registry};
use device_sync_cpu::Cpu;

fn stream(backend: &str) -> Result<Stream> {
    Stream::new(registry::register(backend, Cpu::new())?.device(0)?)
}

/// Runs `wait` behind a gate. Another thread calls `queue`, before the wait or once it has begun,
/// and then opens the gate.
fn queue_beside(
    stream: &Stream,
    during: bool,
    queue: impl FnOnce() + Send,
    wait: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let (gate, (begin, begun), me) = (stream.hold()?, mpsc::channel(), thread::current().id());
    let (queued, is_queued) = mpsc::channel();
    let is_queued = Mutex::new(is_queued);
    // It keeps the waiter back until the work is there, so that the wait does last beyond it.
    let _subscription = observe::subscribe(Arc::new(move |seen: &Observation<'_>| {
        use Observation::{CallbacksAsked, DeviceAsked, StreamAsked};
        if matches!(seen, StreamAsked { .. } | DeviceAsked { .. } | CallbacksAsked { .. })
            && thread::current().id() == me
            && during
        {
            begin.send(()).unwrap();
            is_queued.lock().unwrap().recv().unwrap();
        }
    }));
    thread::scope(|scope| {
        let other = scope.spawn(move || {
            during.then(|| begun.recv().unwrap());
            queue();
            gate.open();
            queued.send(()).unwrap();
        });
        if !during {
            other.join().unwrap();
        }
        wait()
    })
}

#[test]
fn a_wait_does_not_cover_what_another_thread_queues_while_it_lasts() -> Result<()> {
    let plain = stream("work")?;
    let (device, default) = (plain.device(), plain.device().default_stream()?);
    let blocking = Stream::builder(device).blocking(true).build()?;
    let waits: [(&Stream, &dyn Fn() -> Result<()>); 4] = [
        (&plain, &|| plain.synchronize()),
        (&plain, &|| plain.query().map(|done| assert!(done))),
        (&plain, &|| device.synchronize()),
        (&blocking, &|| default.synchronize()),
    ];
    for (index, (stream, wait)) in waits.into_iter().enumerate() {
        for during in [false, true] {
            let checker = Checker::new();
            let buffer = checker.buffer("late");
            queue_beside(stream, during, || buffer.write(stream), wait)?;
            buffer.read_here();
            assert_eq!(checker.finish().is_err(), during, "wait {index}");
        }
    }
    Ok(())
}

#[test]
fn a_wait_for_callbacks_does_not_cover_those_given_while_it_lasts() -> Result<()> {
    let stream = stream("callbacks")?;
    for (during, in_order) in [(false, false), (false, true), (true, false), (true, true)] {
        let checker = Checker::new();
        let buffer = checker.buffer("late");
        let theirs = buffer.clone();
        let write = move |_| theirs.write_here();
        let queue = || match in_order {
            true => stream.add_callback(write).unwrap(),
            false => stream.mark().unwrap().on_complete(write).unwrap(),
        };
        queue_beside(&stream, during, queue, || stream.wait_callbacks())?;
        buffer.read_here();
        assert_eq!(checker.finish().is_err(), during, "in order: {in_order}");
    }
    Ok(())
}
