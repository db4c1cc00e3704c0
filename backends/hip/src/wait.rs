//! A stream's wait for an event, outside a capture.

use std::thread;
use std::time::Duration;

use device_sync_core::backend::Progress;
use device_sync_core::{Error, Result};
use device_sync_driver_api::call;

use crate::abi;
use crate::event::HipEvent;
use crate::stream::HipStream;

/// The time between two questions of a thread that waits for an event.
pub(crate) const PAUSE: Duration = Duration::from_micros(50);

impl HipStream {
    #[inline]
    pub(crate) fn wait(&self, event: &HipEvent) -> Result<()> {
        let runtime = self.gpu.runtime;
        // The wait reads the event's last stream. If that is another library's, its owner is kept
        // meanwhile. If the owner has gone, so may the stream have, but not while the record is pending.
        let owner = event.owner_of_last_stream();
        let is_at_risk = matches!(owner, Some(None)) && runtime.release().waits_read_dead_streams();
        if is_at_risk && event.query()? == Progress::Done {
            return Ok(());
        }
        // SAFETY: live handles.
        match unsafe { call!(runtime, hipStreamWaitEvent(self.raw, event.raw, 0)) } {
            Err(Error::Driver(error))
                if error.code == abi::hipErrorStreamCaptureIsolation.into()
                    && runtime.release().is_amd()
                    && self.is_capturing() == Ok(false) =>
            {
                self.wait_beside_capture(event)
            }
            outcome => outcome,
        }
    }

    /// Waits for a record whose stream has begun a capture since. AMD's runtime refuses that as a
    /// call, and does the capture no harm. It accepts the same wait as a node of a graph.
    #[cold]
    fn wait_beside_capture(&self, event: &HipEvent) -> Result<()> {
        let runtime = self.gpu.runtime;
        if event.is_asked_by_time() && event.query()? == Progress::Done {
            return Ok(());
        }
        if runtime.has_graphs() && runtime.has_wait_nodes() {
            return self.gpu.beside_captures(|| self.wait_by_graph(event));
        }
        if !event.is_asked_by_time() && runtime.release().queries_ruin_later_captures() {
            return Err(Error::Capturing);
        }
        while event.query()? == Progress::Pending {
            thread::sleep(PAUSE);
        }
        Ok(())
    }
}
