//! A backend's table of its streams, for whatever must look at all of them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use super::Timeline;
use crate::device::{Device, DeviceType, Error, Result};
use crate::threading::sync::Mutex;
use crate::values::{Position, Progress, StreamId};

/// The questions that this layer puts to a native stream. `Stream`'s inner value answers them.
pub(crate) trait StreamProbe: Send + Sync {
    fn is_capturing(&self) -> Result<bool>;
    /// The driver's own answer, whatever core knows of the stream.
    fn query_driver(&self) -> Result<Progress>;
}

/// A stream is in the table for as long as a handle, a version or queued host work refers to it.
#[derive(Default)]
pub(crate) struct StreamTable(Mutex<BTreeMap<StreamId, WeakEntry>>);

type WeakEntry = (Weak<Timeline>, Option<Weak<dyn StreamProbe>>);

pub(crate) struct StreamEntry {
    /// The stream's current timeline.
    pub(crate) timeline: Arc<Timeline>,
    /// `None` for an imported stream that its owner may destroy at any time.
    probe: Option<Weak<dyn StreamProbe>>,
}

/// One device's blocking streams that have had an operation since its default stream's last one.
pub(crate) type ActiveBlocking = Mutex<BTreeSet<StreamId>>;

impl DeviceType {
    pub(crate) fn streams(self) -> &'static StreamTable {
        &self.attached().streams
    }
}

impl Device {
    pub(crate) fn stream_entries(self) -> Vec<StreamEntry> {
        let mut entries = self.device_type().streams().all();
        entries.retain(|entry| entry.timeline.stream().device == self);
        entries
    }
}

// Entries are upgraded outside the lock, because dropping the result may remove the stream.
impl StreamTable {
    /// Adds the timeline's stream, or gives it this new timeline.
    pub(crate) fn insert(&self, timeline: &Arc<Timeline>, probe: Option<Weak<dyn StreamProbe>>) {
        self.0.lock().insert(timeline.stream().id, (Arc::downgrade(timeline), probe));
    }

    pub(super) fn remove(&self, id: StreamId) {
        self.0.lock().remove(&id);
    }

    pub(crate) fn contains(&self, id: StreamId) -> bool {
        self.0.lock().contains_key(&id)
    }

    pub(crate) fn get(&self, id: StreamId) -> Option<StreamEntry> {
        let entry = self.0.lock().get(&id).cloned();
        upgrade(entry?)
    }

    pub(crate) fn all(&self) -> Vec<StreamEntry> {
        let entries: Vec<WeakEntry> = self.0.lock().values().cloned().collect();
        entries.into_iter().filter_map(upgrade).collect()
    }
}

fn upgrade((timeline, probe): WeakEntry) -> Option<StreamEntry> {
    Some(StreamEntry { timeline: timeline.upgrade()?, probe })
}

impl StreamEntry {
    /// `None` if the driver cannot be asked, or its call fails.
    pub(crate) fn is_capturing(&self) -> Option<bool> {
        self.probe.as_ref()?.upgrade()?.is_capturing().ok()
    }

    /// Whether the stream is idle, whatever its failure. It is `None` if no handle keeps the native
    /// stream alive, or if the stream belongs to another thread.
    ///
    /// A query can ruin a capture that begins at that very moment, so ask only when core cannot tell.
    pub(crate) fn query_driver(&self) -> Result<Option<Progress>> {
        let Some(probe) = self.probe.as_ref().and_then(Weak::upgrade) else { return Ok(None) };
        let device = self.timeline.stream().device;
        match probe.query_driver() {
            Ok(progress) => Ok(Some(progress)),
            Err(Error::DeviceFault(_)) if !device.running_host_work_has_returned() => {
                Ok(Some(Progress::Pending))
            }
            Err(Error::DeviceFault(_) | Error::Released { .. }) => Ok(Some(Progress::Done)),
            Err(Error::WrongThread { .. }) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Whether the stream's own work before `position` is certain to have ended, by a fault or not.
    pub(crate) fn has_reached(&self, position: Position) -> Result<bool> {
        Ok(self.timeline.has_ended(position)
            || self.timeline.stream().device.fault().is_some()
            || self.query_driver()? == Some(Progress::Done))
    }
}
