//! What one import keeps alive, and when it lets go.
//!
//! All imports of a native stream share one stream, but each has its own claim, which only the
//! clones of its result hold. So an owner that holds the stream itself makes no cycle, and a loop
//! of imports keeps only the owners whose work has yet to end.
//!
//! A claim holds the stream until the work queued before its last handle went has ended. So an
//! import in the meantime finds the same stream.

use std::mem::{self, ManuallyDrop};
use std::sync::Arc;

use super::{DeferredDrop, ReleasePoint};
use crate::device::{Error, NativeHandle, Result, in_host_fn, lease_timer};
use crate::values::{Progress, RecordSite};

/// One import's hold on its stream and its owner. Only `drop` takes the value out.
pub(crate) struct Claim(ManuallyDrop<Held>);

struct Held {
    stream: Arc<DeferredDrop>,
    /// The backend's value, with the owner in it. The first import's is in the stream itself.
    native: Option<NativeHandle>,
}

impl Claim {
    pub(super) fn new(stream: &Arc<DeferredDrop>, native: Option<NativeHandle>) -> Arc<Self> {
        Arc::new(Self(ManuallyDrop::new(Held { stream: Arc::clone(stream), native })))
    }

    #[inline]
    pub(super) fn native(&self) -> Option<&NativeHandle> {
        self.0.native.as_ref()
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        // SAFETY: nothing uses the field after this.
        let held = unsafe { ManuallyDrop::take(&mut self.0) };
        let ty = held.stream.native.ty;
        if ty.is_forked_or_exiting() {
            return mem::forget(held);
        }
        // A handle that is not explicit means another stream on a worker, and no owner destroys it.
        let can_wait = held.stream.has_explicit_handle() && held.stream.native.is_live();
        let may_go_now = || !in_host_fn() && !held.stream.state.has_upstream() && held.is_idle();
        if can_wait && !may_go_now() {
            // This is left to a worker, because even a record can block when the driver's queue is
            // full.
            ty.spawn_cleanup(move || held.release_when_ended());
        } else {
            held.release();
        }
    }
}

impl Held {
    fn is_idle(&self) -> bool {
        let (timeline, position) = (self.stream.timeline(), self.stream.state.take_position());
        let idle = matches!(self.stream.query(), Ok(Progress::Done));
        if idle {
            let _ = self.stream.mark_idle(&timeline, position);
        }
        idle
    }

    fn release(self) {
        let Self { stream, native } = self;
        if stream.state.outlives_its_work() {
            // The owner may be a view of the stream, which would delay the stream's destruction.
            drop((native, stream));
        } else {
            // The owner may destroy the native stream, which must have left the table by then.
            drop((stream, native));
        }
    }

    /// While the stream is being captured, or its driver fails, this tries again from time to time.
    fn release_when_ended(self) {
        let ty = self.stream.native.ty;
        let mut kept = Some(ManuallyDrop::new(self));
        ty.retry_until_ok(move || {
            // While this is held the watch cannot be refused. A refusal would leak the owner.
            let _lease = lease_timer()?;
            let Some(held) = kept.as_deref() else { return Ok(()) };
            let timeline = Arc::clone(&held.stream.timeline());
            let (end, point) = (timeline.end(), held.last_point()?);
            let Some(held) = kept.take() else { return Ok(()) };
            // After a fault the driver may still hold host work or a gate.
            let is_unused = move |_: &Self| {
                !timeline.has_unresolved_before(end)
                    && timeline.stream().gate_before(end.position).is_none()
            };
            point.watch(move |point| {
                ty.spawn_cleanup(move || point.free(held, is_unused, Self::release));
            })
        });
    }

    /// The point after the work queued so far. This records an event in preference to querying the
    /// stream, because the stream's owner may begin a capture, which a query would ruin.
    fn last_point(&self) -> Result<ReleasePoint> {
        let stream = &self.stream;
        let origin = stream.state.wait_log.last_record().map_or(RecordSite::first(), |it| it.1);
        let last = match stream.mark_outside_capture(origin) {
            Ok(marker) => marker.version().cloned(),
            Err(Error::DeviceFault(_) | Error::Released { .. }) => None,
            Err(error) if error == Error::Capturing || !self.is_idle() => return Err(error),
            Err(_) => None,
        };
        Ok(ReleasePoint::new(&stream.state, last))
    }
}
