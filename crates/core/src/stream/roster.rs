//! A backend's list of its streams, for whatever must look at all of them.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use super::Stream;
use super::retire::Retiring;
use crate::backend::Progress;
use crate::sync::Mutex;
use crate::timeline::Timeline;
use crate::{Error, StreamId};

/// A stream is listed for as long as a handle, a version or queued work names it.
#[derive(Default)]
pub(crate) struct Roster(Mutex<BTreeMap<StreamId, Entry>>);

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
        let handle = if stream.0.is_kept_alive() { Arc::downgrade(&stream.0) } else { Weak::new() };
        self.0.lock().insert(stream.id(), Entry { life: Arc::downgrade(life), handle });
    }

    pub(crate) fn unlist(&self, id: StreamId) {
        self.0.lock().remove(&id);
    }

    // Entries are upgraded outside the lock, since dropping the result may unlist the stream.
    pub(crate) fn get(&self, id: StreamId) -> Option<Listed> {
        let entry = self.0.lock().get(&id).cloned();
        entry?.upgrade()
    }

    pub(crate) fn all(&self) -> Vec<Listed> {
        let entries: Vec<Entry> = self.0.lock().values().cloned().collect();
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

    /// The driver's answer where it can be had, and otherwise what core knows.
    pub(crate) fn is_busy(&self) -> bool {
        match self.stream().map(|stream| stream.enter().and_then(|()| stream.0.query())) {
            Some(Ok(progress)) => progress == Progress::Pending,
            Some(Err(Error::DeviceFault(_) | Error::Released { .. })) => false,
            _ => {
                let (notes, now) = (self.life.track().notes(), self.life.track().peek());
                notes.gate_before(now).is_some()
                    || self.life.has_risk_before(now)
                    || notes.last_record().is_some_and(|(at, _)| !self.life.has_ended(at))
            }
        }
    }
}
