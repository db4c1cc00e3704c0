//! What happens when a stream's last handle goes.
//!
//! Some drivers wait for a stream's work when it is destroyed, or forget waits on its events. So a
//! busy stream is kept until it is idle.

use std::mem::{self, ManuallyDrop};
use std::ops::Deref;

use super::Inner;
use crate::backend::Progress;
use crate::ended::ReleasePoint;
use crate::notes::Origin;
use crate::observe::{self, Observation};
use crate::timer::Standby;
use crate::track::Position;
use crate::{Error, Result, host};

pub(super) struct Retiring {
    /// Taken only by `drop`.
    inner: ManuallyDrop<Inner>,
}

impl Retiring {
    pub(super) fn new(inner: Inner) -> Self {
        Self { inner: ManuallyDrop::new(inner) }
    }
}

impl Deref for Retiring {
    type Target = Inner;

    #[inline]
    fn deref(&self) -> &Inner {
        &self.inner
    }
}

impl Drop for Retiring {
    fn drop(&mut self) {
        // SAFETY: nothing uses the field after this.
        let inner = unsafe { ManuallyDrop::take(&mut self.inner) };
        let ty = inner.native.device().device_type();
        if ty.is_gone() {
            return mem::forget(inner);
        }
        observe::report(|| Some(Observation::StreamDropped { stream: inner.track.id() }));
        // Nobody destroys the other kinds, and a per-thread handle means nothing on a worker.
        let ours = inner.kept_alive && inner.is_explicit() && inner.native.is_live();
        let may_go_now =
            || !host::is_in_stream_order() && !inner.track.has_upstream() && is_idle(&inner);
        if ours && !may_go_now() {
            // Not from here: even a record can block, when the driver's queue is full.
            ty.reap(move || retire(inner));
        }
    }
}

fn is_idle(stream: &Inner) -> bool {
    let idle = matches!(stream.query(), Ok(Progress::Done));
    if idle {
        // With no handle left no record is under way, so this settles every version.
        stream.life().settle(stream.track.tick());
    }
    idle
}

/// Drops the stream once its work has ended. While it is being captured, or its driver fails, this
/// tries again from time to time.
fn retire(stream: Inner) {
    let ty = stream.native.device().device_type();
    let mut kept = Some(ManuallyDrop::new(stream));
    ty.try_until_done(move || {
        // With this the watch cannot be refused, which would leak the stream.
        let _standby = Standby::new().map_err(Error::no_thread)?;
        let point = kept.as_deref().map(last_point).transpose()?;
        let Some((point, stream)) = point.zip(kept.take()) else { return Ok(()) };
        point.watch(move |point| ty.reap(move || point.free(stream, holds_nothing, drop)))
    });
}

/// It asks about an event and not about the stream, which its owner may begin to capture, unless
/// no event is to be had.
fn last_point(stream: &Inner) -> Result<ReleasePoint> {
    let origin = stream.track.notes().last_record().map_or(Origin::first(), |(_, last)| last);
    let last = match stream.refuse_capture().and_then(|()| stream.mark(origin)) {
        Ok(last) if last.is_captured() => return Err(Error::Capturing),
        Ok(last) => Some(last),
        Err(Error::DeviceFault(_) | Error::Released { .. }) => None,
        Err(error) if error == Error::Capturing || !is_idle(stream) => return Err(error),
        Err(_) => None,
    };
    Ok(ReleasePoint::new(&stream.track, last))
}

/// After a fault the driver may still hold host work, to run it with the error, or a gate.
fn holds_nothing(stream: &Inner) -> bool {
    let life = stream.life();
    !life.has_risk_before(life.end()) && stream.track.gate_before(Position::MAX).is_none()
}
