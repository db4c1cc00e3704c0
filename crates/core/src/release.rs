//! Destroying all of a backend's streams and events at once.

use crate::backoff::Backoff;
use crate::stream::Listed;
use crate::{DeviceType, Error, Result};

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
    /// No other thread may use this backend or drop one of its handles during the call, callbacks
    /// aside. Native handles that were taken from its streams and events may not be used again.
    #[doc(alias = "ReleaseAll")]
    pub unsafe fn release_all(self) -> Result<()> {
        self.enter()?;
        // A callback can queue more work, so this goes on until a pass finds nothing.
        while self.drain()? {}
        self.started_devices().for_each(|device| device.empty_pools());
        self.flush_reaper();
        self.next_generation();
        // SAFETY: the helpers are idle, and the caller answers for other threads.
        unsafe { self.ledger().destroy_all() };
        Ok(())
    }

    /// Waits for what is outstanding, and says whether anything was.
    fn drain(self) -> Result<bool> {
        self.flush_reaper();
        let (streams, mut any) = (self.roster().all(), false);
        let held =
            |Listed { life, .. }: &Listed| life.track().notes().gate_before(u64::MAX).is_some();
        if streams.iter().any(held) {
            return Err(Error::WouldDeadlock { problem: "a gate of this backend is still shut" });
        }
        for listed in &streams {
            let track = listed.life.track();
            any |= track.wait_callbacks()?;
            if let Some(stream) = listed.stream().filter(|_| listed.is_busy()) {
                // The stream's own failure is no reason to stop. Not being able to wait is.
                stream
                    .synchronize()
                    .or_else(|error| if listed.is_busy() { Err(error) } else { Ok(()) })?;
                any = true;
            }
            let backoff = Backoff::sleeping();
            while !track.watches().is_idle() {
                any = true;
                backoff.pause(None);
            }
        }
        Ok(any)
    }

    fn flush_reaper(self) {
        let backoff = Backoff::sleeping();
        while !self.reaper_is_idle() {
            backoff.pause(None);
        }
    }
}
