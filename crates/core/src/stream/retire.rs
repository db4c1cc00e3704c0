//! What happens when a stream's last handle goes.
//!
//! Some drivers wait for a stream's work when it is destroyed, or forget waits on its events. So a
//! busy stream is kept until it is idle.

use std::mem::{self, ManuallyDrop};
use std::ops::Deref;

use super::Inner;
use crate::backend::Progress;
use crate::notes::Origin;
use crate::observe::{self, Observation};
use crate::poller::{self, Action};
use crate::sync::Mutex;
use crate::{Error, host};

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
        ty.roster().parked.retry();
        // Nobody destroys the other kinds, and a per-thread handle means nothing on a worker.
        let ours = inner.kept_alive && inner.is_explicit() && inner.native.is_live();
        if ours && (host::is_in_stream_order() || !is_idle(&inner)) {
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

/// Drops the stream once its work has ended, and leaks it if that cannot be shown.
///
/// It asks about an event and never about the stream, which its owner may begin to capture.
fn retire(stream: Inner) {
    let ty = stream.native.device().device_type();
    let origin = stream.track.notes().last_record().map_or(Origin::first(), |(_, last)| last);
    let last = match stream.refuse_capture().and_then(|()| stream.mark(origin)) {
        Ok(last) if !last.is_captured() => last,
        Ok(_) | Err(Error::Capturing) => return ty.roster().parked.0.lock().push(stream),
        Err(Error::DeviceFault(_) | Error::Released { .. }) => return,
        Err(_) => return mem::forget(stream),
    };
    let stream = ManuallyDrop::new(stream);
    let destroy = move |ended: Result<_, _>| {
        if ended.is_ok() {
            ty.reap(move || drop(ManuallyDrop::into_inner(stream)));
        }
    };
    let _ = poller::watch(&last, Action::Call(Box::new(destroy)));
}

/// Streams that were dropped while being captured. Nothing tells us when a capture ends, so they
/// are tried again whenever another stream is dropped.
#[derive(Default)]
pub(super) struct Parked(Mutex<Vec<Inner>>);

impl Parked {
    fn retry(&self) {
        let streams = mem::take(&mut *self.0.lock());
        for stream in streams {
            stream.native.device().device_type().reap(move || retire(stream));
        }
    }
}
