//! What happens when a stream's last handle goes.
//!
//! Some drivers wait for a stream's work when it is destroyed, or forget waits on its events. So a
//! busy stream is kept until it is idle. An imported stream is kept by its claims instead.

use std::mem::{self, ManuallyDrop};
use std::ops::Deref;

use super::{ReleasePoint, StreamInner};
use crate::device::{Error, Result, in_host_fn, lease_timer};
use crate::observe::{self, Observation};
use crate::progress::{LastRecord, StreamProbe};
use crate::values::{Position, Progress, RecordSite};

/// What a `Stream` points to. Only `drop` takes the value out.
pub(crate) struct DeferredDrop(pub(super) ManuallyDrop<StreamInner>);

impl Deref for DeferredDrop {
    type Target = StreamInner;

    #[inline]
    fn deref(&self) -> &StreamInner {
        &self.0
    }
}

impl StreamProbe for DeferredDrop {
    fn is_capturing(&self) -> Result<bool> {
        self.check_usable().and_then(|()| self.0.is_capturing())
    }

    fn query_driver(&self) -> Result<Progress> {
        self.check_usable().and_then(|()| self.query())
    }
}

impl Drop for DeferredDrop {
    fn drop(&mut self) {
        // SAFETY: nothing uses the field after this.
        let inner = unsafe { ManuallyDrop::take(&mut self.0) };
        let ty = inner.native.device().device_type();
        if ty.is_forked_or_exiting() {
            return mem::forget(inner);
        }
        observe::report(|| Some(Observation::StreamDropped { stream: inner.state.id }));
        // Only these streams' destruction can be deferred. The others are not ours to keep alive,
        // or have a handle that means another stream on a worker, and are dropped at once.
        let ours = inner.state.outlives_its_work()
            && inner.has_explicit_handle()
            && inner.native.is_live();
        let may_go_now = || !in_host_fn() && !inner.state.has_upstream() && is_idle(&inner);
        if ours && inner.is_imported {
            // Each claim has seen its work end. The driver is not asked again, because the owner may
            // have begun a capture since.
            if inner.native.device().fault().is_none() {
                mark_all_ended(&inner);
            }
        } else if ours && !may_go_now() {
            // This is left to a worker, because even a record can block when the driver's queue is
            // full.
            return ty.spawn_cleanup(move || destroy_when_idle(inner));
        }
        destroy(inner);
    }
}

fn destroy(stream: StreamInner) {
    stream.native.device().identities().remove(stream.state.id);
}

/// For an idle stream. No handle is left, so no record is under way, and every version has ended.
fn mark_all_ended(stream: &StreamInner) {
    stream.timeline().mark_reached(stream.state.take_position());
    stream.cover_uses(None);
}

fn is_idle(stream: &StreamInner) -> bool {
    let idle = matches!(stream.query(), Ok(Progress::Done));
    if idle {
        mark_all_ended(stream);
    }
    idle
}

/// Drops the stream once its work has ended. While it is being captured, or its driver fails, this
/// tries again from time to time.
fn destroy_when_idle(stream: StreamInner) {
    let ty = stream.native.device().device_type();
    let mut kept = Some(ManuallyDrop::new(stream));
    ty.retry_until_ok(move || {
        // While this is held the watch cannot be refused. A refusal would leak the stream.
        let _lease = lease_timer()?;
        let point = kept.as_deref().map(last_point).transpose()?;
        let Some((point, stream)) = point.zip(kept.take()) else { return Ok(()) };
        point.watch(move |point| {
            ty.spawn_cleanup(move || point.free(stream, holds_nothing, destroy))
        })
    });
}

/// The point after all of the stream's work. This records an event in preference to querying the
/// stream, because another library may begin a capture, which a query would ruin.
fn last_point(stream: &StreamInner) -> Result<ReleasePoint> {
    let origin = stream.state.wait_log.last_record().map_or(RecordSite::first(), |(_, last)| last);
    let mut slot = stream.state.last_record().lock();
    let made = match mem::take(&mut *slot) {
        LastRecord::ByImport(last) => Ok(last),
        _ => stream.refuse_capture().and_then(|()| stream.mark(origin)),
    };
    if made.is_ok() {
        *slot = LastRecord::Made;
    }
    drop(slot);
    let last = match made {
        Ok(last) if last.is_captured() => return Err(Error::Capturing),
        Ok(last) => {
            stream.cover_uses(Some(&last));
            Some(last)
        }
        Err(Error::DeviceFault(_) | Error::Released { .. }) => None,
        Err(error) if error == Error::Capturing || !is_idle(stream) => return Err(error),
        Err(_) => None,
    };
    Ok(ReleasePoint::new(&stream.state, last))
}

/// Whether the stream has no host work and no gate left. After a fault the driver may still hold
/// either.
fn holds_nothing(stream: &StreamInner) -> bool {
    let timeline = stream.timeline();
    !timeline.has_unresolved_before(timeline.end())
        && stream.state.gate_before(Position::MAX).is_none()
}
