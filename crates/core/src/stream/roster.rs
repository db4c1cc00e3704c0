//! A backend's list of its streams, for whatever must look at all of them.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use super::Stream;
use super::retire::{Parked, Retiring};
use crate::backend::Progress;
use crate::sync::Mutex;
use crate::timeline::{Point, Timeline};
use crate::{Error, StreamId};

/// A stream is listed for as long as a handle, a version or queued work names it.
#[derive(Default)]
pub(crate) struct Roster {
    entries: Mutex<BTreeMap<StreamId, Entry>>,
    pub(super) parked: Parked,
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

impl Listed {
    /// A handle, if the stream can still be put to the driver.
    pub(crate) fn stream(&self) -> Option<Stream> {
        self.handle.upgrade().map(Stream)
    }

    /// Whether the work before `point` may still be pending.
    ///
    /// A question can ruin a capture that begins at that very moment. So the driver is asked only
    /// when core cannot tell, and once it has said idle, not again until there is more to ask about.
    pub(crate) fn is_pending(&self, point: Point) -> bool {
        let (life, notes, position) = (&self.life, self.life.track().notes(), point.position);
        // First, since host work takes no position.
        if life.has_risk_before(point) && !life.has_ended(position + 1) {
            return true;
        }
        if life.has_ended(position) || notes.was_idle_at(position) {
            return false;
        }
        if life.track().gate_before(position + 1).is_some() {
            return true;
        }
        let ask = |stream: Stream| {
            let now = life.track().tick();
            let progress = stream.enter().and_then(|()| stream.0.query());
            progress.inspect(|progress| notes.found(*progress, now))
        };
        match self.stream().map(ask) {
            Some(Ok(progress)) => progress == Progress::Pending,
            Some(Err(Error::DeviceFault(_) | Error::Released { .. })) => false,
            _ => notes.last_record().is_some_and(|(at, _)| !life.has_ended(at)),
        }
    }

    /// Whether anything that core knows of may still be pending.
    pub(crate) fn is_busy(&self) -> bool {
        self.is_pending(self.life.point(self.life.track().peek() - 1))
    }
}
