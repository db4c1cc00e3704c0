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
//! that question. What cannot be freed yet is postponed, and tried again for as long as it takes.

mod cross_waits;
mod postponed;

use std::mem::ManuallyDrop;
use std::sync::Arc;

pub(crate) use cross_waits::{CrossWaits, GatedWait, StreamUpstream, Upstream};
pub(crate) use postponed::Postponed;

use crate::poller::{self, Action};
use crate::track::Track;
use crate::version::Version;
use crate::{Device, Error, Result, Status, process};

/// Whether some work has ended. "Could not ask" is the `Err` around it.
#[derive(Clone, Copy, PartialEq)]
enum End {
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
    pub(crate) fn new(stream: &Track, version: Option<Arc<Version>>) -> Self {
        Self { device: stream.device(), version, upstream: Upstream::of(stream) }
    }

    /// Calls `then`, which must not block, once the version has ended or cannot be asked about.
    pub(crate) fn watch(self, then: impl FnOnce(Self) + Send + 'static) -> Result<()> {
        match self.version.clone() {
            Some(version) => {
                poller::watch(&version, Action::Call(Box::new(|_| then(self)))).map(drop)
            }
            None => {
                then(self);
                Ok(())
            }
        }
    }

    /// Calls `free` with `value` if the point is reached and `is_unused` agrees, and else postpones
    /// that. If the point can never be shown to be reached, `value` is leaked. Call it on a worker.
    pub(crate) fn free<T: Send + 'static>(
        self,
        value: ManuallyDrop<T>,
        is_unused: impl Fn(&T) -> bool + Send + 'static,
        free: impl FnOnce(T) + Send + 'static,
    ) {
        let mut kept = Some((value, free));
        self.device.device_type().try_until_done(move || {
            match self.end()? {
                End::Reached if kept.as_ref().is_none_or(|(value, _)| is_unused(value)) => {
                    if let Some((value, free)) = kept.take() {
                        free(ManuallyDrop::into_inner(value));
                    }
                }
                End::Unknowable => {}
                End::Reached | End::NotYet => {
                    return Err(Error::would_deadlock(
                        "after a failure, a value or a stream is kept for work that has not ended",
                    ));
                }
            }
            Ok(())
        });
    }

    fn end(&self) -> Result<End> {
        let status = |version: &Arc<Version>| match version.has_finished() {
            true => Ok(Status::Finished),
            false => process::helper_call(self.device.device_type(), || version.status()),
        };
        match self.version.as_ref().map(status).transpose() {
            Ok(Some(Status::Pending)) => return Ok(End::NotYet),
            Ok(Some(Status::Finished)) => {}
            Ok(Some(Status::Failed(_)) | None) => self.device.wait_until_host_work_has_stopped(),
            Err(Error::Released { .. }) => return Ok(End::Reached),
            Err(error) => return Err(error),
        }
        self.upstream.dropped_waits()
    }
}
