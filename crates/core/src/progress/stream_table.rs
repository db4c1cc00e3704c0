//! A backend's table of its streams, for whatever must look at all of them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use super::Timeline;
use crate::device::{Device, DeviceType};
use crate::threading::sync::Mutex;
use crate::values::StreamId;

/// Each stream's current timeline. A stream is in the table for as long as a handle, a version or
/// queued host work refers to it.
#[derive(Default)]
pub(crate) struct StreamTable(Mutex<BTreeMap<StreamId, Weak<Timeline>>>);

/// One device's blocking streams that have had an operation since its default stream's last one.
pub(crate) type ActiveBlocking = Mutex<BTreeSet<StreamId>>;

impl DeviceType {
    pub(crate) fn streams(self) -> &'static StreamTable {
        &self.attached().streams
    }
}

impl Device {
    pub(crate) fn timelines(self) -> Vec<Arc<Timeline>> {
        let mut timelines = self.device_type().streams().all();
        timelines.retain(|timeline| timeline.stream().device == self);
        timelines
    }
}

// Entries are upgraded outside the lock, because dropping the result may remove the stream.
impl StreamTable {
    /// Adds the timeline's stream, or gives it this new timeline.
    pub(crate) fn insert(&self, timeline: &Arc<Timeline>) {
        self.0.lock().insert(timeline.stream().id, Arc::downgrade(timeline));
    }

    pub(super) fn remove(&self, id: StreamId) {
        self.0.lock().remove(&id);
    }

    pub(crate) fn contains(&self, id: StreamId) -> bool {
        self.0.lock().contains_key(&id)
    }

    pub(crate) fn get(&self, id: StreamId) -> Option<Arc<Timeline>> {
        let entry = self.0.lock().get(&id).cloned();
        entry?.upgrade()
    }

    pub(crate) fn all(&self) -> Vec<Arc<Timeline>> {
        let entries: Vec<Weak<Timeline>> = self.0.lock().values().cloned().collect();
        entries.iter().filter_map(Weak::upgrade).collect()
    }
}
