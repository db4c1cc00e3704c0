//! What a program is given, and the checks after it.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::thread;
use std::time::{Duration, Instant};

use device_sync::backend::NativeGate;
use device_sync::{Device, Error, Gate, Marker, Result, Stream};
use parking_lot::Mutex;

use crate::ledger::{self, OnDrop, exactly_once, violation};
use crate::model::{self, Style};
use crate::{Buffer, Latch, Way, eventually, failure, memory};

/// Two backends of two devices each, one polled and one notifying, and the CPU backend.
///
/// A program may end at any `?`. So its gates, latches and streams are kept here, where they stay
/// until the library has had its chance to free something too early.
pub(crate) struct World {
    pub(crate) a: [Device; 2],
    pub(crate) b: [Device; 2],
    pub(crate) cpu: Device,
    way: Way,
    gates: Mutex<Vec<Gate>>,
    stalls: Mutex<Vec<Box<dyn NativeGate>>>,
    latches: Mutex<Vec<Latch>>,
    streams: Mutex<Vec<Stream>>,
}

impl World {
    /// `style` is that of the backend `a`.
    pub(crate) fn new(style: Style, way: Way) -> Result<Self> {
        let other = if style == Style::Polled { Style::Notifying } else { Style::Polled };
        let (a, b) = (model::register("a", style)?, model::register("b", other)?);
        let (gates, stalls, latches, streams) = Default::default();
        Ok(Self { a, b, cpu: device_sync::select("cpu")?, way, gates, stalls, latches, streams })
    }

    /// A stream that must work again once the failure has passed.
    pub(crate) fn stream(&self, device: Device) -> Result<Stream> {
        Stream::new(device).map(|stream| self.keep(stream))
    }

    /// Keeps a stream until the run has ended.
    pub(crate) fn keep(&self, stream: Stream) -> Stream {
        self.streams.lock().push_mut(stream).clone()
    }

    /// Holds the stream until `let_go`.
    pub(crate) fn hold(&self, stream: &Stream) -> Result<()> {
        stream.hold().map(|gate| self.gates.lock().push(gate))
    }

    /// Keeps the stream busy behind core's back until `let_go` or `let_go_soon`.
    pub(crate) fn stall(&self, stream: &Stream) -> Result<()> {
        model::stall(stream).map(|stall| self.stalls.lock().push(stall))
    }

    /// Ends the stalls so far from another thread, once this one has had time to block on them.
    pub(crate) fn let_go_soon(&self) {
        let stalls = std::mem::take(&mut *self.stalls.lock());
        failure::spawn(move || {
            thread::sleep(Duration::from_millis(8));
            end_stalls(stalls);
        });
    }

    /// A latch that `let_go` opens.
    pub(crate) fn latch(&self) -> Latch {
        self.latches.lock().push_mut(Latch::default()).clone()
    }

    /// A new stream with a kernel that uses a new buffer, and is held until `let_go`.
    pub(crate) fn held_user(&self, device: Device) -> Result<(Stream, Buffer)> {
        let (stream, buffer) = (self.stream(device)?, Buffer::default());
        self.hold(&stream)?;
        model::launch(&stream, &buffer)?;
        Ok((stream, buffer))
    }

    /// Gives helper threads time to do all that they are going to, rightly or not.
    pub(crate) fn settle(&self) {
        let (start, mut seen) = (Instant::now(), u64::MAX);
        while seen != failure::activity() && start.elapsed() < Duration::from_millis(40) {
            seen = failure::activity();
            thread::sleep(Duration::from_millis(4));
        }
    }

    /// Where threads are to be refused, waits until idle helpers have exited and must be started again.
    pub(crate) fn let_helpers_exit(&self) {
        if self.way.is_about_threads() {
            thread::sleep(Duration::from_millis(1500));
        }
    }

    /// Settles, and then ends every gate, stall and latch.
    pub(crate) fn let_go(&self) {
        self.settle();
        drop(std::mem::take(&mut *self.gates.lock()));
        end_stalls(std::mem::take(&mut *self.stalls.lock()));
        self.latches.lock().drain(..).for_each(|latch| latch.open());
    }

    /// Ends the run, and says whether the failure struck.
    pub(crate) fn check(self) -> Result<bool> {
        self.let_go();
        self.settle();
        let has_struck = failure::heal();
        ledger::balance();

        let is_healthy = |device: Device| device == self.cpu || !model::is_faulted(device);
        let devices = self.a.into_iter().chain(self.b).chain([self.cpu]);
        let fresh = devices.filter(|&device| is_healthy(device)).map(Stream::new);
        let old = std::mem::take(&mut *self.streams.lock());
        for stream in
            old.into_iter().filter(|stream| is_healthy(stream.device())).map(Ok).chain(fresh)
        {
            match stream.and_then(|stream| work_on(&stream)) {
                Ok(()) | Err(Error::Released { .. }) => {}
                Err(error) => violation(format_args!("after the failure had passed: {error}")),
            }
        }
        ledger::balance();

        for ty in [self.a[0], self.b[0]].map(Device::device_type) {
            // Pooled streams go only now.
            eventually("release_all succeeded", || release_all(ty).is_ok());
            eventually("every stream was destroyed", || model::live_streams(ty) == 0);
            // A graph whose last launch cannot be shown to have ended is leaked.
            eventually("every graph was destroyed", || has_struck || model::live_graphs(ty) == 0);
        }
        ledger::audit();
        // What the driver has once refused to free is leaked.
        if !has_struck && memory::in_use(|_| true) > 0 {
            violation("memory was leaked although nothing had failed");
        }
        Ok(has_struck)
    }
}

fn end_stalls(stalls: Vec<Box<dyn NativeGate>>) {
    for stall in stalls {
        // The backend may be set to panic, once the gate is open.
        drop(catch_unwind(AssertUnwindSafe(|| stall.open())));
    }
}

/// Uses the stream in every way that needs a helper thread.
fn work_on(stream: &Stream) -> Result<()> {
    // It may be failed, and must be idle to be revived.
    let _ = stream.synchronize();
    stream.clear_error()?;
    exactly_once(|ticket| stream.enqueue(move || ticket.run()))?;
    keep_alive(stream, &Buffer::default())?;
    on_complete(&stream.mark()?)?;
    pollster::block_on(stream.mark()?.into_future())
}

pub(crate) fn release_all(ty: device_sync::DeviceType) -> Result<()> {
    // SAFETY: programs make their calls from one thread and its callbacks, and keep no native handle.
    unsafe { ty.release_all() }
}

/// The buffer must be freed in the end, if the call succeeds, and never before its work has ended.
#[track_caller]
pub(crate) fn keep_alive(stream: &Stream, buffer: &Buffer) -> Result<()> {
    exactly_once(|ticket| stream.keep_alive((buffer.owner(), OnDrop(ticket))))
}

#[track_caller]
pub(crate) fn on_complete(marker: &Marker) -> Result<()> {
    exactly_once(|ticket| marker.on_complete(move |_| ticket.run()))
}

/// Runs `future` on a thread of its own, which polls only when it is woken. It must end.
#[track_caller]
pub(crate) fn in_task(future: impl IntoFuture<IntoFuture: Send + 'static>) -> Result<()> {
    let future = future.into_future();
    exactly_once(|ticket| {
        failure::spawn(move || {
            drop(pollster::block_on(future));
            ticket.run();
        });
        Ok(())
    })
}

/// Host work that panics, without the panic hook's output.
pub(crate) fn boom() {
    resume_unwind(Box::new("a program's own panic"));
}
