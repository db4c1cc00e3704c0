//! Destroying all of a backend's streams and events at once.

use std::mem::ManuallyDrop;
use std::sync::atomic::{Ordering, fence};

use crate::backend::Progress;
use crate::backoff::Backoff;
use crate::ended::ReleasePoint;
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
    /// Nor is anything if some work cannot be shown to have ended, and the error then says why.
    ///
    /// # Safety
    ///
    /// No other thread may use this backend or drop one of its handles during the call, but for
    /// its own streams' callbacks. Native handles that were taken from its streams and events may
    /// not be used again.
    #[doc(alias = "ReleaseAll")]
    pub unsafe fn release_all(self) -> Result<()> {
        self.quiesce()?;
        self.refuse_dropped_waits()?;
        self.next_generation()?;
        // Another backend's worker may have begun to ask about this one. It counts a chore, and then
        // reads the generation after a fence of its own.
        fence(Ordering::SeqCst);
        while self.helpers().settled().is_none() {
            thread::yield_now();
        }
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
        if self.drain()?.is_some() {
            self.retry_postponed();
            self.drain()?.map_or(Ok(()), Err)?;
        }
        scratch::give_back();
        self.started_devices().for_each(|device| device.empty_pools());
        self.drain()?.map_or(Ok(()), Err)
    }

    /// An idle stream may have gone on before another backend's work that it waited for.
    fn refuse_dropped_waits(self) -> Result<()> {
        for listed in self.roster().all().iter().filter(|it| it.life.track().has_upstream()) {
            let point = ReleasePoint::new(listed.life.track(), None);
            self.reap(move || point.free(ManuallyDrop::new(()), |()| true, drop));
        }
        self.drain()?.map_or(Ok(()), Err)
    }

    /// A callback can queue more work, so this goes on until nothing stirs during a whole pass.
    /// Gives the reason why a release is still postponed, if one is.
    fn drain(self) -> Result<Option<Error>> {
        let backoff = Backoff::spinning();
        loop {
            let before = self.helpers().settled();
            let (idle, postponed) = (self.streams_are_idle()?, self.why_postponed());
            if idle && before.is_some() && before == self.helpers().settled() {
                return Ok(postponed);
            }
            self.helpers().workers.require_thread()?;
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
            // A stream that cannot be asked about is not ours to destroy, or is being retired.
            idle &= listed.ask_driver()? != Some(Progress::Pending);
        }
        Ok(idle)
    }
}
