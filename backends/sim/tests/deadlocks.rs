//! Every kind of wait that can never end fails the run, on whichever thread it is.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use device_sync_core::{Completion, DeviceType, Marker, Result, Stream};
use device_sync_data::{Graph, HostBuffer, StreamDataExt};
use device_sync_sim::{Sim, queue_fault};
use pollster::block_on;

type Wait = fn(&Stream) -> Result<()>;

/// Runs `test` on a thread of its own, and gives a way to wait for the cause of its deadlock.
fn deadlock(
    sim: Sim,
    test: impl FnMut(DeviceType) -> Result<()> + Send + 'static,
) -> impl FnOnce() -> String {
    let (sender, outcome) = mpsc::channel();
    thread::spawn(move || sender.send(sim.patience(Duration::from_millis(10)).try_run(test)));
    move || {
        let outcome = outcome.recv_timeout(Duration::from_secs(60)).expect("the run has hung");
        let cause = outcome.unwrap_err().cause;
        assert!(cause.contains("wait for ever"), "{cause}");
        cause
    }
}

fn stream(ty: DeviceType) -> Result<Stream> {
    Stream::builder(ty.device(0)?).name("stuck").build()
}

fn written_buffer(stream: &Stream) -> Result<HostBuffer<u8>> {
    let mut buffer = HostBuffer::zeroed(stream.device(), 1)?;
    stream.fill(&mut buffer, 1).map(|()| buffer)
}

const WAITS: [Wait; 10] = [
    Stream::synchronize,
    |stream| block_on(stream.mark()?),
    |stream| stream.keep_alive(()).and_then(|()| stream.wait_callbacks()),
    |stream| {
        let done = Completion::new();
        done.record(stream).and_then(|()| block_on(done))
    },
    |stream| {
        let done = Completion::new();
        let theirs = done.clone();
        stream.enqueue(move || _ = theirs.set_finished()).and_then(|()| done.finish())
    },
    |stream| written_buffer(stream)?.read().map(drop),
    |stream| block_on(written_buffer(stream)?.ready()),
    |stream| {
        let mut buffer = HostBuffer::<u8>::zeroed(stream.device(), 1)?;
        Graph::capture(stream, || stream.fill(&mut buffer, 1))?.launch(stream)?;
        buffer.read().map(drop)
    },
    |stream| {
        let (sender, heard) = mpsc::channel();
        stream.mark()?.on_complete(move |outcome| _ = sender.send(outcome))?;
        heard.recv().unwrap()
    },
    |stream| {
        while !stream.query()? {}
        Ok(())
    },
];

/// The ways to have `wait` made: by the host, by a thread that it joins, and by a callback.
const PLACES: [fn(Stream, Wait) -> Result<()>; 3] = [
    |stream, wait| wait(&stream),
    |stream, wait| thread::spawn(move || wait(&stream)).join().unwrap(),
    |stream, wait| {
        let other = Stream::new(stream.device())?;
        other.mark()?.on_complete(move |_| _ = wait(&stream)).and_then(|()| other.wait_callbacks())
    },
];

#[test]
fn every_wait_on_every_thread_fails_behind_a_gate_or_blocked_work() {
    for (place, is_gate) in PLACES.into_iter().flat_map(|place| [(place, false), (place, true)]) {
        let runs = WAITS.map(|wait| {
            deadlock(Sim::new().seed(0), move |ty| {
                let (stream, (_sender, never)) = (stream(ty)?, mpsc::channel::<()>());
                let _gate = is_gate.then(|| stream.hold());
                stream.enqueue(move || _ = never.recv())?;
                place(stream, wait)
            })
        });
        for cause in runs.map(|cause| cause()) {
            assert!(cause.contains("\"stuck\""), "{cause}");
        }
    }
}

#[test]
fn a_completion_that_nobody_finishes_is_a_deadlock() {
    let waits: [fn(Completion) -> Result<()>; 3] = [
        |done| done.finish(),
        |done| block_on(&done),
        |done| thread::spawn(move || done.finish()).join().unwrap(),
    ];
    for cause in waits.map(|wait| deadlock(Sim::new(), move |_| wait(Completion::new()))) {
        assert!(cause().contains("nobody finishes the completion"));
    }
}

#[test]
fn a_completion_that_the_busy_host_finishes_late_is_no_deadlock() {
    Sim::new().seeds(1).patience(Duration::from_millis(10)).run(|_| {
        let done = Completion::new();
        let theirs = done.clone();
        let waiter = thread::spawn(move || theirs.finish());
        // A sleep stands for a long computation: the simulator sees neither as a wait.
        thread::sleep(Duration::from_millis(200));
        done.set_finished().and_then(|()| waiter.join().unwrap())
    });
}

#[test]
fn callbacks_that_never_return_are_a_deadlock() {
    let each_other = deadlock(Sim::new(), |ty| {
        let (a, b) = (stream(ty)?, stream(ty)?);
        let (_gates, their_a, their_b) = ((a.hold()?, b.hold()?), a.clone(), b.clone());
        a.mark()?.on_complete(move |_| _ = their_b.wait_callbacks())?;
        b.mark()?.on_complete(move |_| _ = their_a.wait_callbacks())
    });
    let mut senders = Vec::new();
    let blocked = deadlock(Sim::new(), move |ty| {
        let (sender, never) = mpsc::channel::<()>();
        senders.push(sender);
        stream(ty)?.mark()?.on_complete(move |_| _ = never.recv())
    });
    assert!(each_other().contains("2 callbacks have not returned"));
    assert!(blocked().contains("a callback has not returned"));
}

#[test]
fn a_channel_that_only_held_work_would_send_on_is_closed() {
    deadlock(Sim::new(), |ty| {
        let (stream, (sender, heard)) = (stream(ty)?, mpsc::channel());
        let _gate = stream.hold()?;
        stream.enqueue(move || sender.send(()).unwrap())?;
        heard.recv().unwrap_err();
        Ok(())
    })();
}

/// Runs `wait` for host work that stays blocked after its device has faulted.
fn after_a_fault(wait: fn(&Stream, &Marker) -> Result<()>) -> impl FnOnce() -> String {
    deadlock(Sim::new().seed(1), move |ty| {
        let (stream, (_sender, never)) = (stream(ty)?, mpsc::channel::<()>());
        stream.enqueue(move || _ = never.recv())?;
        let marker = stream.mark()?;
        queue_fault(&Stream::new(stream.device())?)?;
        wait(&stream, &marker)
    })
}

#[test]
fn blocked_work_that_a_fault_leaves_running_is_a_deadlock() {
    let runs = [
        after_a_fault(|_, marker| marker.wait()),
        after_a_fault(|_, marker| block_on(marker)),
        after_a_fault(|stream, _| stream.synchronize()),
        after_a_fault(|stream, _| stream.device().synchronize()),
    ];
    let read = deadlock(Sim::new().seed(1), |ty| {
        let (stream, (_sender, never)) = (stream(ty)?, mpsc::channel::<()>());
        let mut data = device_sync_data::HostBuffer::<u8>::zeroed(stream.device(), 1)?;
        device_sync_data::StreamDataExt::access(&stream, &mut data)
            .run(move |_| _ = never.recv())?;
        queue_fault(&Stream::new(stream.device())?)?;
        data.read().map(drop)
    });
    runs.into_iter().for_each(|cause| _ = cause());
    read();
}
