//! Destroying all of a backend's streams and events at once.

use crate::backoff::Backoff;
use crate::stream::scratch;
use crate::sync::thread;
use crate::{DeviceType, Error, Result, callbacks};

impl DeviceType {
    /// Waits for this backend's work and callbacks, and then destroys every native stream and event
    /// that the library holds for it, as Paddle's `ReleaseAll` does before a runtime is unloaded.
    ///
    /// Handles made before then give [`Error::Released`]. Imported ones are not destroyed, but their
    /// owners are dropped. Default streams stay, and new handles work as ever. If a gate is shut,
    /// or this is called from a callback, it is [`Error::WouldDeadlock`] and nothing is destroyed.
    ///
    /// # Safety
    ///
    /// No other thread may use this backend or drop one of its handles during the call, but for
    /// its own streams' callbacks. Native handles that were taken from its streams and events may
    /// not be used again.
    #[doc(alias = "ReleaseAll")]
    pub unsafe fn release_all(self) -> Result<()> {
        self.quiesce()?;
        self.next_generation()?;
        // SAFETY: the helpers are idle, and the caller answers for other threads.
        unsafe { self.ledger().destroy_all() };
        Ok(())
    }

    /// Waits for all work and callbacks, and lets go of pooled streams and events.
    pub(crate) fn quiesce(self) -> Result<()> {
        self.enter()?;
        if callbacks::running_backend() == Some(self) {
            return Err(Error::would_deadlock("a callback cannot wait for itself"));
        }
        self.drain()?;
        scratch::give_back();
        self.started_devices().for_each(|device| device.empty_pools());
        self.drain()
    }

    /// A callback can queue more work, so this goes on until nothing stirs during a whole pass.
    fn drain(self) -> Result<()> {
        let backoff = Backoff::spinning();
        loop {
            let before = self.helpers().settled();
            if self.streams_are_idle()? && before.is_some() && before == self.helpers().settled() {
                return Ok(());
            }
            thread::yield_now();
            backoff.pause(None);
        }
    }

    fn streams_are_idle(self) -> Result<bool> {
        let mut idle = true;
        for listed in self.roster().all() {
            let track = listed.life.track();
            if track.gate_before(u64::MAX).is_some() {
                return Err(Error::would_deadlock("a gate of this backend is still shut"));
            }
            idle &= track.watches().is_idle() && !listed.life.has_risk_before(listed.life.end());
            idle &= match listed.stream().map(|stream| stream.query()) {
                Some(Ok(done)) => done,
                Some(Err(error @ (Error::Capturing | Error::Driver(_)))) => return Err(error),
                // It has failed, is stale, or is not ours to destroy.
                _ => true,
            };
        }
        Ok(idle)
    }
}
