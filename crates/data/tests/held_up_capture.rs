//! A capture that another thread holds up gives an error in the end, and leaves nothing behind.
//!
//! A gate is shut in each case, since a capture then gives up after two seconds and not ten.

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use device_sync_core::{Error, Result, Stream, registry};
use device_sync_cpu::Cpu;
use device_sync_data::{DeviceBuffer, Graph, StreamDataExt, Tracked};

/// Its drop says that it has begun, and then blocks until it is let go.
struct SlowDrop(Sender<()>, Receiver<()>);

impl Drop for SlowDrop {
    fn drop(&mut self) {
        self.0.send(()).unwrap();
        let _ = self.1.recv();
    }
}

/// `hold_up` runs on another thread, and has the value dropped where a capture must wait for it.
fn check(backend: &str, cause: &str, hold_up: fn(&Stream, SlowDrop) -> Result<()>) -> Result<()> {
    let device = registry::register(backend, Cpu::new())?.device(0)?;
    let (stream, gated) = (Stream::new(device)?, Stream::new(device)?);
    let (mut x, gate) = (DeviceBuffer::from_slice(&stream, &[1_u8])?, gated.hold()?);
    let ((begun, has_begun), (let_go, held)) = (mpsc::channel(), mpsc::channel());
    let outcome = thread::scope(|scope| {
        let other = scope.spawn(|| hold_up(&stream, SlowDrop(begun, held)));
        has_begun.recv().unwrap();
        let outcome = Graph::capture(&stream, || stream.fill(&mut x, 2));
        drop(let_go);
        other.join().unwrap().map(|()| outcome)
    })?;
    let error = outcome.unwrap_err();
    assert!(matches!(error, Error::WouldDeadlock { .. }), "{error}");
    assert!([cause, "a gate is shut"].iter().all(|it| error.to_string().contains(it)), "{error}");

    gate.open();
    device.synchronize()?;
    assert_eq!(x.to_vec(&stream)?, [1]);
    Graph::capture(&stream, || stream.fill(&mut x, 3))?.launch(&stream)?;
    assert_eq!(x.to_vec(&stream)?, [3]);
    Ok(())
}

#[test]
fn by_an_open_launch() -> Result<()> {
    check("launch", "another thread's call", |stream, value| {
        stream.access(&Tracked::new(())).launch(|_| drop(value))
    })
}

#[test]
fn by_the_drop_of_a_tracked_value() -> Result<()> {
    check("drop", "the drop of a tracked value", |stream, value| {
        stream.access(&Tracked::new(value)).launch(|_| ())
    })
}
