//! Finding the `Stream` that a native stream already has.
//!
//! A stream leaves the table before its native stream is destroyed or its owner is dropped. So a
//! handle that the driver uses again is never taken for the stream that had it before.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use super::{DeferredDrop, Stream};
use crate::device::{Device, HandleEpoch, NativeHandle, Result};
use crate::threading::sync::{Mutex, thread};
use crate::values::{StreamId, StreamKind};

/// What tells a device's native streams apart.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Identity {
    number: u64,
    /// A per-thread handle names another stream on each thread.
    thread: Option<thread::ThreadId>,
}

impl Identity {
    /// It is `None` if the backend does not tell its streams apart.
    pub(super) fn of(native: &NativeHandle, kind: StreamKind) -> Result<Option<Self>> {
        let thread = (kind == StreamKind::PerThread).then(|| thread::current().id());
        Ok(native.device().table().stream_identity(native)?.map(|number| Self { number, thread }))
    }
}

/// One device's streams by their identities. The default stream is not among them.
#[derive(Default)]
pub(crate) struct Identities {
    /// A backend that gives no identities never takes the lock. Relaxed is enough, because a stream
    /// is entered before any other thread can have it.
    is_used: AtomicBool,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    entries: HashMap<Identity, Entry>,
    /// The way back to an entry, for a stream that is dropped where its backend cannot be asked.
    identities: BTreeMap<StreamId, Identity>,
}

struct Entry {
    stream: Weak<DeferredDrop>,
    id: StreamId,
    epoch: HandleEpoch,
    /// Core created the stream, and keeps it after its last handle until its work has ended.
    is_ours: bool,
    /// The kind of a stream that nothing keeps alive. An import of another kind shows that the
    /// stream has been destroyed and its handle used again.
    unowned_kind: Option<StreamKind>,
}

/// What [`Identities::find_or_insert`] came to.
pub(super) enum Found {
    Existing(Stream),
    /// `follows` is an earlier stream of the same native one. It has no handle left, and its
    /// destruction is deferred.
    New {
        stream: Stream,
        follows: Option<StreamId>,
    },
}

impl Device {
    pub(super) fn identities(self) -> &'static Identities {
        &self.attached().identities
    }
}

impl Identities {
    /// Enters a stream that the driver has just created, in place of any that had its handle.
    pub(super) fn insert(&self, identity: Identity, stream: &Stream) {
        self.is_used.store(true, Ordering::Relaxed);
        self.table.lock().insert(identity, stream, None);
    }

    /// The stream with this identity, or else the one that `make` gives. `make` is called under the
    /// lock, so that racing imports get one stream. `kind` is `None` if it could only be guessed.
    pub(super) fn find_or_insert(
        &self,
        identity: Identity,
        (epoch, kind): (HandleEpoch, Option<StreamKind>),
        make: impl FnOnce() -> Stream,
    ) -> Found {
        self.is_used.store(true, Ordering::Relaxed);
        let mut table = self.table.lock();
        let entry = table.entries.get(&identity).filter(|entry| {
            entry.epoch == epoch && entry.unowned_kind.zip(kind).is_none_or(|(old, new)| old == new)
        });
        if let Some(existing) = entry.and_then(|entry| entry.stream.upgrade()) {
            return Found::Existing(Stream::without_claim(existing));
        }
        let follows = entry.filter(|entry| entry.is_ours).map(|entry| entry.id);
        let stream = make();
        table.insert(identity, &stream, kind);
        Found::New { stream, follows }
    }

    pub(super) fn remove(&self, id: StreamId) {
        if !self.is_used.load(Ordering::Relaxed) {
            return;
        }
        let mut table = self.table.lock();
        let Some(identity) = table.identities.remove(&id) else { return };
        table.entries.remove(&identity);
        let left = table.entries.len();
        if left < table.entries.capacity() / 8 {
            table.entries.shrink_to(2 * left);
        }
    }
}

impl Table {
    fn insert(&mut self, identity: Identity, stream: &Stream, kind: Option<StreamKind>) {
        let entry = Entry {
            stream: Arc::downgrade(&stream.0),
            id: stream.id(),
            epoch: stream.0.native.epoch,
            is_ours: !stream.0.is_imported,
            unowned_kind: kind.filter(|_| !stream.0.state.outlives_its_work()),
        };
        if let Some(replaced) = self.entries.insert(identity, entry) {
            self.identities.remove(&replaced.id);
        }
        self.identities.insert(stream.id(), identity);
    }
}
