//! The host's hold on a stream.

use std::fmt;
use std::panic::Location;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use super::Stream;
use crate::device::{FenceBlocker, NativeGate, Result};
use crate::observe::{self, Observation, SignalSpan};
use crate::progress::StreamState;
use crate::threading::catch_panic;
use crate::values::{Capabilities, Position, Site};

/// Keeps a stream from going on, from [`Stream::hold`](crate::Stream::hold). Dropping it opens it.
///
/// It can be opened from any thread, and from host work.
///
/// # Calls that stall behind a gate
///
/// While any gate on a CUDA device is shut, these block until it opens: the first launch of each
/// kernel, `cuMemFree`, `cuMemFreeHost`, creating many streams, and about the 1,020th operation
/// queued behind it. While a `cuMemFree` waits, other threads' launches wait too. Whoever opens the
/// gate must need none of these first, so declare it *after* any buffer: unwinding then opens it
/// before it frees them. A GPU's streams also share a few hardware queues, so a held stream can
/// hold an unrelated one.
#[must_use = "dropping a gate opens it"]
pub struct Gate {
    /// `None` only while being dropped.
    native: Option<Box<dyn NativeGate>>,
    stream: Arc<StreamState>,
    position: Position,
    signal: Option<SignalSpan>,
    _blocker: FenceBlocker,
}

impl Stream {
    /// Holds all later work until the returned gate is opened or dropped. Returns at once, unless
    /// another thread [waits for a GPU](crate::Device::synchronize) or begins to wait for a
    /// blocking stream.
    ///
    /// Needs [`Capabilities::GATES`]. See [`Gate`] for the driver calls that stall behind one.
    #[track_caller]
    pub fn hold(&self) -> Result<Gate> {
        self.check_usable()?;
        self.0.refuse_capture()?;
        self.shut_gate(Some(Location::caller()))
    }

    /// A gate with no `site` is the library's own, and is left out of reports.
    pub(super) fn shut_gate(&self, site: Option<Site>) -> Result<Gate> {
        let device = self.device();
        device.require(Capabilities::GATES)?;
        self.0.record_uses()?;
        let (blocker, _operation) =
            (FenceBlocker::gate(device.device_type()), self.0.begin_operation());
        let _call = self.0.begin_call()?;
        let native = device.with_device_current(|table| table.hold(&self.0.native))?;
        let (stream, position) = (Arc::clone(&self.0.state), self.0.state.take_position());
        let signal = site.and_then(|site| {
            stream.gates().lock().insert(position, site);
            let signal = SignalSpan::new()?;
            observe::report(|| {
                Some(Observation::Held { stream: self, point: signal.point(), site })
            });
            Some(signal)
        });
        Ok(Gate { native: Some(native), stream, position, signal, _blocker: blocker })
    }
}

impl Gate {
    /// Lets the stream go on. Never blocks.
    pub fn open(self) {}
}

impl Drop for Gate {
    fn drop(&mut self) {
        let native = self.native.take();
        if self.stream.device.device_type().is_forked_or_exiting() {
            // After a fork the gate is the parent's to open, and at exit the driver may be gone.
            return std::mem::forget(native);
        }
        if let Some(signal) = &self.signal {
            signal.raise();
        }
        self.stream.gates().lock().remove(&self.position);
        // The panic hook has reported a backend's panic, and there is nobody else to tell.
        let _ = catch_panic(|| native.map(NativeGate::open));
        self.stream.device.run_stranded_callbacks();
    }
}

impl UnwindSafe for Gate {}
impl RefUnwindSafe for Gate {}

impl fmt::Debug for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Gate({})", self.stream)
    }
}
