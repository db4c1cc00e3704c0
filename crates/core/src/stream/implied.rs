//! The waits between a default stream and its device's blocking streams, noted for reports.
//!
//! The driver makes these waits by itself. Core notes each as if the user had made it, at the
//! operation that implies it, and only if the other stream has had an operation since the last such
//! note. So an operation costs a constant on average, however many blocking streams there are.

use std::collections::BTreeSet;

use super::{Inner, Listed, wait};
use crate::backend::StreamKind;
use crate::sync::Mutex;
use crate::track::Track;
use crate::{Device, StreamId};

/// One device's blocking streams that have had an operation since its default stream's last.
#[derive(Default)]
pub(crate) struct ActiveBlocking(Mutex<BTreeSet<StreamId>>);

impl ActiveBlocking {
    pub(crate) fn remove(&self, stream: StreamId) {
        self.0.lock().remove(&stream);
    }
}

impl Device {
    /// The streams that the default stream's next operation will wait for, beyond its earlier ones.
    pub(crate) fn active_blocking_streams(self) -> Vec<Listed> {
        let ids = self.active_blocking().0.lock().clone();
        ids.into_iter().filter_map(|id| self.device_type().roster().get(id)).collect()
    }
}

/// An operation on a blocking stream. Dropping it says that the operation has its position.
pub(super) struct Operation<'a>(&'a Track);

impl Drop for Operation<'_> {
    #[cold]
    fn drop(&mut self) {
        self.0.device().active_blocking().0.lock().insert(self.0.id());
    }
}

impl Inner {
    /// Notes the waits that the operation which is about to be queued implies.
    #[inline(always)]
    pub(super) fn begin_operation(&self) -> Option<Operation<'_>> {
        if self.kind == StreamKind::NonBlocking { None } else { self.note_implied_waits() }
    }

    #[inline(never)]
    fn note_implied_waits(&self) -> Option<Operation<'_>> {
        let (device, life) = (self.track.device(), self.life());
        let active = &device.active_blocking().0;
        if self.kind == StreamKind::Default {
            let ids = std::mem::take(&mut *active.lock());
            for source in ids.into_iter().filter_map(|id| device.device_type().roster().get(id)) {
                wait::note_implied_wait(&life, &source.life);
            }
            return None;
        }
        let waits_already = active.lock().contains(&self.track.id());
        if let Some(default) = device.started_default_stream().filter(|_| !waits_already) {
            wait::note_implied_wait(&life, &default.0.life());
        }
        Some(Operation(&self.track))
    }
}
