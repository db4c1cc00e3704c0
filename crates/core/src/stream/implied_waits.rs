//! Logging the waits between a default stream and its device's blocking streams, for reports.
//!
//! The driver makes these waits by itself. Core logs each as if the user had made it, at the
//! operation that implies it, but only if the other stream has had an operation since the last such
//! entry. So an operation takes constant time on average, however many blocking streams there are.

use super::{StreamInner, log_implied_wait};
use crate::progress::StreamState;
use crate::values::StreamKind;

/// An operation on a blocking stream. Drop it once the operation has taken its position, which
/// marks the stream as one that the default stream must wait for.
pub(crate) struct Operation<'a>(&'a StreamState);

impl Drop for Operation<'_> {
    #[cold]
    fn drop(&mut self) {
        self.0.device.attached().active_blocking.lock().insert(self.0.id);
    }
}

impl StreamInner {
    /// Logs the waits that the next operation implies. Call it before queueing anything on the
    /// stream.
    #[inline(always)]
    pub(crate) fn begin_operation(&self) -> Option<Operation<'_>> {
        if self.kind == StreamKind::NonBlocking { None } else { self.log_implied_waits() }
    }

    #[inline(never)]
    fn log_implied_waits(&self) -> Option<Operation<'_>> {
        let (device, timeline) = (self.state.device, self.timeline());
        let active = &device.attached().active_blocking;
        if self.kind == StreamKind::Default {
            let ids = std::mem::take(&mut *active.lock());
            for source in ids.into_iter().filter_map(|id| device.device_type().streams().get(id)) {
                log_implied_wait(&timeline, &source);
            }
            return None;
        }
        let waits_already = active.lock().contains(&self.state.id);
        if let Some(default) = device.started_default_stream().filter(|_| !waits_already) {
            log_implied_wait(&timeline, &default.0.timeline());
        }
        Some(Operation(&self.state))
    }
}
