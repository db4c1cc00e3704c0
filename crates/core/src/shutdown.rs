//! Destroying all of a backend's streams and events at once.

use std::mem::ManuallyDrop;
use std::sync::atomic::{Ordering, fence};

use crate::device::{Device, DeviceType, Error, Result};
use crate::progress::callback_backend;
use crate::stream::{ReleasePoint, scratch_event};
use crate::threading::Backoff;
use crate::threading::sync::thread;
use crate::values::Progress;

impl DeviceType {
    /// Waits for this backend's work and callbacks, and then destroys every native stream and event
    /// that the library holds for it, as Paddle's `ReleaseAll` does before a runtime is unloaded.
    /// On AMD's runtime, streams are left to the runtime and never used again.
    ///
    /// Handles made before then give [`Error::Released`]. Imported ones are not destroyed, but
    /// their owners are dropped. Buffers give that error too, and their memory is freed or leaked.
    /// Default streams stay, and new handles work as ever. If a gate is shut, or this is called
    /// from a callback, it is [`Error::WouldDeadlock`] and nothing is destroyed. Nor is anything if
    /// some work cannot be shown to have ended, and the error then says why.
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
        let mut extensions = self.started_devices().filter_map(|it| it.attached().extension.get());
        extensions.try_for_each(|extension| extension.release())?;
        self.advance_epoch()?;
        // Another backend's worker may have begun to ask about this one. It counts its job, and
        // then reads the epoch after a fence of its own, so either it sees the new epoch or the
        // loop below sees it.
        fence(Ordering::SeqCst);
        while self.background().idle_epoch().is_none() {
            thread::yield_now();
        }
        // SAFETY: no background job is running, and the caller answers for other threads.
        unsafe { self.0.handles.destroy_all() };
        self.table().finish_release();
        Ok(())
    }

    /// Waits for all work and callbacks, and lets go of pooled streams and events.
    pub(crate) fn quiesce(self) -> Result<()> {
        self.check_usable()?;
        if callback_backend() == Some(self) {
            return Err(Error::would_deadlock("a callback cannot wait for itself"));
        }
        if self.drain()?.is_some() {
            self.retry_all_now();
            self.drain()?.map_or(Ok(()), Err)?;
        }
        scratch_event::give_back();
        for device in self.started_devices() {
            device.attached().streams.empty_pool();
            device.attached().cross_waits.forget_awaited();
            device.trim_events();
        }
        self.drain()?.map_or(Ok(()), Err)
    }

    /// Fails if an idle stream has gone on before other work that it waited for, and that work has
    /// not ended.
    fn refuse_dropped_waits(self) -> Result<()> {
        for timeline in self.streams().all().iter().filter(|it| it.stream().has_upstream()) {
            let point = ReleasePoint::new(timeline.stream(), None);
            self.spawn_cleanup(move || point.free(ManuallyDrop::new(()), |()| true, drop));
        }
        self.drain()?.map_or(Ok(()), Err)
    }

    /// Waits until all streams are idle and no background job runs during a whole pass, since a
    /// callback can queue more work. Returns the reason why a release is still being retried, if
    /// one is.
    fn drain(self) -> Result<Option<Error>> {
        let backoff = Backoff::spinning();
        loop {
            let before = self.background().idle_epoch();
            let (idle, postponed) = (self.streams_are_idle()?, self.oldest_retry_error());
            if idle && before.is_some() && before == self.background().idle_epoch() {
                return Ok(postponed);
            }
            self.background().workers.require_thread().map_err(Error::no_thread)?;
            thread::yield_now();
            backoff.pause(None);
        }
    }

    fn streams_are_idle(self) -> Result<bool> {
        let mut idle = true;
        for timeline in self.streams().all() {
            let stream = timeline.stream();
            if stream.gate_before(u64::MAX).is_some() {
                return Err(Error::would_deadlock("a gate of this backend is still shut"));
            }
            idle &= stream.watches().is_idle() && !timeline.has_unresolved_before(timeline.end());
            // A stream that cannot be queried is either not ours to destroy, or already has a job
            // that will destroy it.
            idle &= stream.query_driver()? != Some(Progress::Pending);
        }
        Ok(idle)
    }
}

impl Device {
    /// Forgets the default stream's failure and a simulated fault, for a device that is known to be
    /// idle. A real driver's fault stays, and so do the failures that any fault has given to
    /// versions.
    pub(crate) fn start_over(self) {
        if let Some(extension) = self.attached().extension.get() {
            extension.start_over();
        }
        if !self.device_type().has_driver() {
            if let Some(fault) = self.fault() {
                for timeline in self.timelines() {
                    timeline.fail_unfinished(fault.clone());
                }
                self.faults().clear();
            }
            self.attached().cross_waits.start_over();
        }
        if let Some(default) = self.started_default_stream() {
            default.start_over();
        }
    }
}
