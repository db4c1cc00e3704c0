//! When it is safe to free what a stream's work may use.
//!
//! That a version has ended is not enough. It vouches for the work that it waited for only if every
//! wait on the way was honoured, and two things let a stream go on early:
//!
//! - A faulted device drops its waits for other devices, whose work goes on.
//! - `wait_gated` opens its gate when the other backend cannot be asked.
//!
//! A [`ReleasePoint`] is reached once its version has ended *and* no wait that leads to it has been
//! dropped while its work is still pending. Everything that frees a value or destroys a stream asks
//! that question, except for an idle stream with nothing upstream. What cannot be freed yet is
//! kept, and tried again for as long as it takes.

mod cross_waits;

use std::mem::ManuallyDrop;
use std::sync::Arc;

use cross_waits::Upstream;
pub(crate) use cross_waits::{CrossWaits, GatedWait};

use crate::device::{Device, Error, Result, Status};
use crate::progress::{StreamState, Version, WatchAction};

/// Whether some work has ended. If the driver could not be asked, that is an `Err` in place of
/// this.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum WorkEnd {
    Reached,
    NotYet,
    /// Nothing will ever show it.
    Unknowable,
}

/// A point on a stream after which something may be freed.
pub(crate) struct ReleasePoint {
    device: Device,
    /// `None` if the stream was idle or its device had faulted.
    version: Option<Arc<Version>>,
    upstream: Upstream,
}

impl ReleasePoint {
    /// The point at `version`, which has just been recorded on the stream.
    pub(crate) fn new(stream: &StreamState, version: Option<Arc<Version>>) -> Self {
        Self { device: stream.device, version, upstream: Upstream::of(stream) }
    }

    /// Calls `then`, which must not block, once the version has ended or cannot be asked about.
    pub(crate) fn watch(self, then: impl FnOnce(Self) + Send + 'static) -> Result<()> {
        match self.version.clone() {
            Some(version) => version.watch(WatchAction::Call(Box::new(|_| then(self)))).map(drop),
            None => {
                then(self);
                Ok(())
            }
        }
    }

    /// Calls `free` with `value` once the point is reached and `is_unused` agrees. If that is not
    /// so now, it is retried from time to time. If it can never be shown, `value` is leaked. Call
    /// it on a worker.
    pub(crate) fn free<T: Send + 'static>(
        self,
        value: ManuallyDrop<T>,
        is_unused: impl Fn(&T) -> bool + Send + 'static,
        free: impl FnOnce(T) + Send + 'static,
    ) {
        let mut kept = Some((value, free));
        self.device.device_type().retry_until_ok(move || {
            match self.end()? {
                WorkEnd::Reached if kept.as_ref().is_none_or(|(value, _)| is_unused(value)) => {
                    if let Some((value, free)) = kept.take() {
                        free(ManuallyDrop::into_inner(value));
                    }
                }
                WorkEnd::Unknowable => {}
                WorkEnd::Reached | WorkEnd::NotYet => {
                    return Err(Error::would_deadlock(
                        "after a failure, a value or a stream is kept for work that has not ended",
                    ));
                }
            }
            Ok(())
        });
    }

    fn end(&self) -> Result<WorkEnd> {
        let status = |version: &Arc<Version>| match version.has_finished() {
            true => Ok(Status::Finished),
            false => self.device.device_type().background_call(|| version.status()),
        };
        match self.version.as_ref().map(status).transpose() {
            Ok(Some(Status::Pending)) => return Ok(WorkEnd::NotYet),
            Ok(Some(Status::Finished)) => {}
            Ok(Some(Status::Failed(_)) | None) => self.device.wait_until_host_work_has_stopped(),
            Err(Error::Released { .. }) => return Ok(WorkEnd::Reached),
            Err(error) => return Err(error),
        }
        self.upstream.dropped_waits()
    }
}
