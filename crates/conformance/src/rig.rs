//! What a case is given to work with.

use std::panic::resume_unwind;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::task::{Context, Poll, Wake};
use std::time::Duration;
use std::{process, thread};

use device_sync_core::{
    Capabilities, Device, DeviceType, Error, Event, EventFlags, Gate, Stream, registry,
};
use device_sync_cpu::Cpu;

use crate::stamps::{HostStamps, Stamps};
use crate::subject::Subject;
pub(crate) use crate::verdict::{Outcome, fail, ignore};

/// How long something that must not happen is given to happen.
const GRACE: Duration = Duration::from_millis(5);

pub(crate) struct Rig {
    pub(crate) subject: Subject,
    pub(crate) ty: DeviceType,
    pub(crate) device: Device,
    native: bool,
    hint: mpsc::Sender<String>,
}

impl Rig {
    pub(crate) fn new(
        subject: Subject,
        device: Device,
        native: bool,
        hint: mpsc::Sender<String>,
    ) -> Self {
        Self { subject, ty: device.device_type(), device, native, hint }
    }

    /// Sets what the verdict adds if the case hangs from here on.
    pub(crate) fn if_stuck(&self, hint: String) {
        self.hint.send(hint).unwrap_or_default();
    }

    pub(crate) fn need(&self, abilities: Capabilities) -> Outcome {
        if self.subject.gates_stall && abilities.contains(Capabilities::GATES) {
            return ignore("needs a held stream to leave the others running, which has failed");
        }
        match abilities - self.device.capabilities() {
            missing if missing.is_empty() => Ok(()),
            missing => ignore(format!("the device does not offer {missing}")),
        }
    }

    pub(crate) fn second_device(&self) -> Outcome<Device> {
        if self.ty.device_count()? < 2 {
            return ignore("needs two devices");
        }
        Ok(self.ty.device(1)?)
    }

    /// A device of another backend than the subject.
    pub(crate) fn foreign_device(&self) -> Outcome<Device> {
        static FOREIGN: OnceLock<Result<DeviceType, Error>> = OnceLock::new();
        let name = format!("kit-foreign-{}", process::id());
        Ok(FOREIGN.get_or_init(|| registry::register(&name, Cpu::new())).clone()?.device(0)?)
    }

    /// Make all of a case's streams before its first gate: creating one can stall behind a gate.
    pub(crate) fn streams<const N: usize>(&self) -> Outcome<[Stream; N]> {
        let streams = (0..N).map(|_| Stream::new(self.device)).collect::<Result<Vec<_>, _>>()?;
        Ok(std::array::from_fn(|index| streams[index].clone()))
    }

    pub(crate) fn blocking_stream(&self) -> Outcome<Stream> {
        Ok(Stream::builder(self.device).blocking(true).build()?)
    }

    #[track_caller]
    pub(crate) fn hold(&self, stream: &Stream) -> Outcome<Gate> {
        self.need(Capabilities::GATES)?;
        Ok(stream.hold()?)
    }

    pub(crate) fn event(&self) -> Event {
        Event::new(self.ty)
    }

    #[track_caller]
    pub(crate) fn recorded(&self, stream: &Stream) -> Outcome<Event> {
        let mut event = Event::new(stream.device().device_type());
        event.record(stream)?;
        Ok(event)
    }

    pub(crate) fn timed(&self) -> Outcome<Event> {
        self.need(Capabilities::TIMING)?;
        Ok(Event::with_flags(self.ty, EventFlags::TIMING))
    }

    /// Host work, or in a `native` case the device's own kernels and copies.
    pub(crate) fn stamps(&self) -> Outcome<Box<dyn Stamps>> {
        match (self.native, self.subject.native_work) {
            (false, _) => Ok(Box::new(HostStamps::new())),
            (true, Some(make)) => Ok(make(self.device)?),
            (true, None) => ignore("the backend gives the kit no native work"),
        }
    }
}

/// Host work that does not return until this is dropped.
pub(crate) struct BlockedWork {
    began: mpsc::Receiver<()>,
    _release: mpsc::Sender<()>,
}

impl BlockedWork {
    pub(crate) fn on(stream: &Stream) -> Outcome<Self> {
        let ((begin, began), (release, released)) = (mpsc::channel(), mpsc::channel());
        stream.enqueue(move || {
            begin.send(()).unwrap_or_default();
            released.recv().unwrap_or_default();
        })?;
        Ok(Self { began, _release: release })
    }

    pub(crate) fn wait_until_it_runs(&self) -> Outcome {
        Ok(self.began.recv()?)
    }
}

/// Asserts that `holds` is true now and for a moment longer. A slow machine can only make this
/// miss a fault, never report one.
#[track_caller]
pub(crate) fn stays(what: &str, mut holds: impl FnMut() -> Result<bool, Error>) -> Outcome {
    // The sleeps are counted, since on a busy machine one can take all the time, and a fault may
    // need several threads to run in turn before it shows.
    const SLEEPS: u32 = 5;
    for _ in 0..SLEEPS {
        assert!(holds()?, "expected that {what}");
        thread::sleep(GRACE / SLEEPS);
    }
    assert!(holds()?, "expected that {what}");
    Ok(())
}

#[track_caller]
pub(crate) fn stays_busy(stream: &Stream) -> Outcome {
    stays(&format!("{stream} stays busy"), || Ok(!stream.query()?))
}

/// Opens the gate from another thread in a moment, for a caller that is about to block.
pub(crate) fn open_soon(gate: Gate) {
    thread::spawn(move || {
        thread::sleep(GRACE);
        gate.open();
    });
}

/// Polls until `holds`. The case's deadline ends a wait that never does.
pub(crate) fn eventually(mut holds: impl FnMut() -> Result<bool, Error>) -> Outcome {
    while !holds()? {
        thread::sleep(Duration::from_micros(100));
    }
    Ok(())
}

/// Panics with `message`, without the panic hook's output.
pub(crate) fn boom(message: &'static str) -> impl FnOnce() + Send + 'static {
    move || resume_unwind(Box::new(message))
}

/// A callback that sends what it is given.
pub(crate) fn report<T: Send + 'static>(to: &mpsc::Sender<T>) -> impl FnOnce(T) + Send + use<T> {
    let to = to.clone();
    move |value| to.send(value).unwrap_or_default()
}

/// A waker that counts, for polling futures by hand.
pub(crate) struct Wakes(AtomicUsize);

impl Wakes {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self(AtomicUsize::new(0)))
    }

    pub(crate) fn poll<F: Future + Unpin>(self: &Arc<Self>, future: &mut F) -> Poll<F::Output> {
        Pin::new(future).poll(&mut Context::from_waker(&Arc::clone(self).into()))
    }

    pub(crate) fn count(&self) -> usize {
        self.0.load(Ordering::SeqCst)
    }

    pub(crate) fn wait(&self) -> Outcome {
        eventually(|| Ok(self.count() > 0))
    }
}

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Ordering::SeqCst);
    }
}

/// Runs `body` on a new thread, which has no current device.
pub(crate) fn on_new_thread<T: Send>(body: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| scope.spawn(body).join()).unwrap_or_else(|panic| resume_unwind(panic))
}

/// Asserts that a call failed with the error that the pattern gives.
macro_rules! assert_err {
    ($call:expr, $($pattern:tt)+) => {
        match $call {
            Err($($pattern)+) => {}
            other => panic!("{} gave {other:?}, not {}", stringify!($call), stringify!($($pattern)+)),
        }
    };
}
pub(crate) use assert_err;
