//! The host's wait for a whole stream.
//!
//! A short wait polls the stream, which spares the device a record. A long wait sleeps on a mark,
//! because other threads may keep the stream busy for ever.

use std::sync::Arc;

use super::Stream;
use crate::device::{Device, Fence, Result};
use crate::observe::{self, Observation, QuerySpan};
use crate::progress::Version;
use crate::threading::Backoff;
use crate::values::{Capabilities, EventFlags, Progress, RecordSite};

impl Stream {
    /// Blocks until the work queued so far has ended, and returns the stream's error if it has one.
    ///
    /// Spins briefly, then sleeps. A [blocking](crate::StreamBuilder::blocking) stream uses the
    /// driver's own wait while the default stream has work, or the backend has a shut gate or
    /// pending host work. On CUDA that spins.
    #[track_caller]
    pub fn synchronize(&self) -> Result<()> {
        self.check_usable()?;
        QuerySpan::ask(|point| Observation::StreamAsked { stream: self, point })
            .answer(self.device().wait_for_host_work_after_fault(self.wait_until_idle()))
    }

    #[track_caller]
    fn wait_until_idle(&self) -> Result<()> {
        if self.device().capabilities().contains(Capabilities::SLEEPING_WAIT) {
            return self.wait_in_driver();
        }
        let backoff = Backoff::spinning();
        while !observe::unobserved(|| self.query())? {
            if !backoff.spin() {
                let Some(mark) = self.mark_own_work()? else { return self.wait_in_driver() };
                return mark.wait_slow(None, true)?.into_result().map(drop);
            }
        }
        Ok(())
    }

    fn wait_in_driver(&self) -> Result<()> {
        self.0.refuse_capture()?;
        let (timeline, position) = (self.0.timeline(), self.0.state.take_position());
        self.0.call(|table, stream| table.synchronize_stream(stream))?;
        self.0.mark_idle(&timeline, position)
    }

    /// A mark that ends with this stream's work, if one can be had. On a blocking stream a mark also
    /// waits for the default stream's work, which may have been queued later and may need the caller.
    #[track_caller]
    fn mark_own_work(&self) -> Result<Option<Arc<Version>>> {
        let origin = RecordSite::first();
        let mark = || self.0.mark(origin).map(Some);
        if !self.is_blocking() || self.is_default() {
            return mark();
        }
        // Making the default stream can call an observer, which must not run under the fence.
        self.device().kept_default_stream()?;
        // The fence keeps gates and host work from getting between the probe and the mark.
        match Fence::begin(self.device().device_type()) {
            Some(_running) if self.device().probe_default_stream() == Ok(Progress::Done) => mark(),
            _ => Ok(None),
        }
    }
}

impl Device {
    /// Whether the default stream's own work has ended, or does within a short spin.
    ///
    /// A query of that stream cannot tell, since it counts the blocking streams' work too. A record
    /// on an idle blocking stream waits for the default stream's work alone.
    fn probe_default_stream(self) -> Result<Progress> {
        let (idle, version) =
            (self.idle_blocking_stream()?, Version::pooled(self, EventFlags::empty())?);
        self.call(|table| table.record_event(version.native(), &idle))?;
        let backoff = Backoff::spinning();
        loop {
            let progress = self.call(|table| table.query_event(version.native()))?;
            if progress == Progress::Done || !backoff.spin() {
                return Ok(progress);
            }
        }
    }
}
