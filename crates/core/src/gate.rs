//! The host's hold on a stream.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use crate::backend::NativeGate;
use crate::fence::Blocker;
use crate::host;
use crate::notes::Site;
use crate::observe::Signal;
use crate::track::{Position, Track};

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
/// before it frees them. A GPU's streams also share a few hardware queues, so a held stream can hold
/// an unrelated one.
#[must_use = "dropping a gate opens it"]
pub struct Gate {
    /// `None` only while being dropped.
    native: Option<Box<dyn NativeGate>>,
    track: Arc<Track>,
    position: Position,
    signal: Option<Signal>,
    _blocker: Option<Blocker>,
}

impl Gate {
    /// A gate with no `site` is the library's own, and is left out of reports.
    pub(crate) fn new(
        native: Box<dyn NativeGate>,
        track: Arc<Track>,
        site: Option<Site>,
        signal: Option<Signal>,
        blocker: Option<Blocker>,
    ) -> Self {
        let position = track.tick();
        site.into_iter().for_each(|site| track.gate_shut(position, site));
        Self { native: Some(native), track, position, signal, _blocker: blocker }
    }

    /// Lets the stream go on. Never blocks.
    pub fn open(self) {}
}

impl Drop for Gate {
    fn drop(&mut self) {
        match self.native.take() {
            // The gate is the parent's to open.
            native if self.track.device().device_type().is_gone() => std::mem::forget(native),
            native => {
                self.signal.iter().for_each(Signal::raise);
                self.track.gate_opened(self.position);
                // The panic hook has reported a backend's panic, and there is nobody else to tell.
                let _ = host::contain(|| native.map(NativeGate::open));
                self.track.device().run_stranded_callbacks();
            }
        }
    }
}

impl UnwindSafe for Gate {}
impl RefUnwindSafe for Gate {}

impl fmt::Debug for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Gate({})", self.track)
    }
}
