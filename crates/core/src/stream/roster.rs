//! A backend's list of its streams, for whatever must look at all of them.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use super::Stream;
use super::retire::Retiring;
use crate::backend::Progress;
use crate::sync::Mutex;
use crate::timeline::Timeline;
use crate::track::Position;
use crate::{Error, Result, StreamId};

/// A stream is listed for as long as a handle, a version or queued work names it.
#[derive(Default)]
pub(crate) struct Roster {
    entries: Mutex<BTreeMap<StreamId, Entry>>,
}

#[derive(Clone)]
struct Entry {
    life: Weak<Timeline>,
    /// Dangling for a stream that its owner may destroy as soon as the user's handles are gone.
    handle: Weak<Retiring>,
}

pub(crate) struct Listed {
    /// The stream's current life.
    pub(crate) life: Arc<Timeline>,
    handle: Weak<Retiring>,
}

impl Roster {
    pub(super) fn list(&self, stream: &Stream, life: &Arc<Timeline>) {
        let handle = if stream.0.kept_alive { Arc::downgrade(&stream.0) } else { Weak::new() };
        self.entries.lock().insert(stream.id(), Entry { life: Arc::downgrade(life), handle });
    }

    pub(crate) fn unlist(&self, id: StreamId) {
        self.entries.lock().remove(&id);
    }

    pub(crate) fn contains(&self, id: StreamId) -> bool {
        self.entries.lock().contains_key(&id)
    }

    // Entries are upgraded outside the lock, since dropping the result may unlist the stream.
    pub(crate) fn get(&self, id: StreamId) -> Option<Listed> {
        let entry = self.entries.lock().get(&id).cloned();
        entry?.upgrade()
    }

    pub(crate) fn all(&self) -> Vec<Listed> {
        let entries: Vec<Entry> = self.entries.lock().values().cloned().collect();
        entries.into_iter().filter_map(Entry::upgrade).collect()
    }
}

impl Entry {
    fn upgrade(self) -> Option<Listed> {
        Some(Listed { life: self.life.upgrade()?, handle: self.handle })
    }
}

impl Stream {
    /// The driver's own answer, whatever core knows of the stream.
    pub(crate) fn ask_driver(&self) -> Result<Progress> {
        self.enter().and_then(|()| self.0.query())
    }
}

impl Listed {
    /// A handle, if the stream can still be put to the driver.
    pub(crate) fn stream(&self) -> Option<Stream> {
        self.handle.upgrade().map(Stream)
    }

    /// Whether the stream is idle, whatever its failure. `None` if it cannot be put to the driver: it
    /// has no handle that keeps it alive, or belongs to another thread.
    ///
    /// A question can ruin a capture that begins at that very moment, so ask only when core cannot tell.
    pub(crate) fn ask_driver(&self) -> Result<Option<Progress>> {
        let Some(stream) = self.stream() else { return Ok(None) };
        match stream.ask_driver() {
            Ok(progress) => Ok(Some(progress)),
            Err(Error::DeviceFault(_)) if !stream.device().is_still() => {
                Ok(Some(Progress::Pending))
            }
            Err(Error::DeviceFault(_) | Error::Released { .. }) => Ok(Some(Progress::Done)),
            Err(Error::WrongThread { .. }) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// As `ask_driver`. Once that has said idle, reports do not ask again until there is more work.
    pub(crate) fn ask_for_report(&self) -> Option<Progress> {
        let (track, now) = (self.life.track(), self.life.track().tick());
        self.ask_driver().ok().flatten().inspect(|progress| track.notes().found(*progress, now))
    }

    /// Whether the stream's own work before `position` is certain to have ended, or its device has faulted.
    pub(crate) fn has_reached(&self, position: Position) -> Result<bool> {
        Ok(self.life.has_ended(position)
            || self.life.track().device().fault().is_some()
            || self.ask_driver()? == Some(Progress::Done))
    }

    /// Whether anything that core knows of may still be pending.
    pub(crate) fn is_busy(&self) -> bool {
        let (life, track) = (&self.life, self.life.track());
        let last = track.peek() - 1;
        // First, since host work takes no position.
        if life.has_risk_before(life.point(last)) && !life.has_ended(last + 1) {
            return true;
        }
        if last <= life.ended().max(track.notes().idle_at()) {
            return false;
        }
        if track.gate_before(last + 1).is_some() {
            return true;
        }
        match self.ask_for_report() {
            Some(progress) => progress == Progress::Pending,
            None => track.notes().last_record().is_some_and(|(at, _)| !life.has_ended(at)),
        }
    }
}
