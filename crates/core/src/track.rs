//! The part of a stream that its versions keep alive: its identity, its clock, and who waits on it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crate::backend::{StreamKind, StreamOptions};
use crate::callbacks::Callbacks;
use crate::ended::StreamUpstream;
use crate::notes::{Notes, Site};
use crate::poller::Watches;
use crate::sync::{AtomicU64, Mutex, Ordering, load_in_order};
use crate::{Device, Result};

/// A stream's number. No two streams of a process ever have the same, on any backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StreamId(u64);

impl StreamId {
    fn next() -> Self {
        static NEXT: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(1);
        // Relaxed: only uniqueness matters.
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }

    /// The number itself.
    pub fn get(self) -> u64 {
        self.0
    }
}

impl fmt::Display for StreamId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A place in a stream's order, counted from 1.
///
/// It stands for the work queued *before it was taken*, and is taken before the driver is called.
/// So when a later position is reached, this one's work has ended too, even if two threads' driver
/// calls landed the other way round. That is why no lock is needed around a record.
pub(crate) type Position = u64;

pub(crate) struct Track {
    id: StreamId,
    device: Device,
    options: StreamOptions,
    /// The last position taken.
    clock: AtomicU64,
    upstream: StreamUpstream,
    /// Core keeps the native stream, and so lists it, until it has seen its work end.
    outlives_its_work: bool,
    notes: Notes,
    extras: OnceLock<Box<Extras>>,
}

/// What most streams never need.
#[derive(Default)]
struct Extras {
    watches: Watches,
    callbacks: OnceLock<Arc<Callbacks>>,
    /// The length of the last long host wait that polled, in microseconds.
    last_long_wait: AtomicU64,
    /// The users' gates that are shut, and where each was made.
    gates: Mutex<BTreeMap<Position, Site>>,
}

impl Track {
    pub(crate) fn new(device: Device, options: StreamOptions, outlives_its_work: bool) -> Self {
        let (id, clock) = (StreamId::next(), AtomicU64::new(0));
        let (upstream, notes, extras) = Default::default();
        Self { id, device, options, clock, upstream, outlives_its_work, notes, extras }
    }

    #[inline]
    pub(crate) fn upstream(&self) -> &StreamUpstream {
        &self.upstream
    }

    pub(crate) fn outlives_its_work(&self) -> bool {
        self.outlives_its_work
    }

    #[inline]
    pub(crate) fn id(&self) -> StreamId {
        self.id
    }

    #[inline]
    pub(crate) fn device(&self) -> Device {
        self.device
    }

    #[inline]
    pub(crate) fn options(&self) -> &StreamOptions {
        &self.options
    }

    fn extras(&self) -> &Extras {
        self.extras.get_or_init(Box::default)
    }

    pub(crate) fn watches(&self) -> &Watches {
        &self.extras().watches
    }

    // Relaxed, here and below: it is only a hint.
    pub(crate) fn last_long_wait(&self) -> Duration {
        Duration::from_micros(
            self.extras.get().map_or(0, |extras| extras.last_long_wait.load(Ordering::Relaxed)),
        )
    }

    pub(crate) fn note_wait(&self, length: Duration) {
        if length >= Duration::from_millis(1) {
            self.extras().last_long_wait.store(length.as_micros() as u64, Ordering::Relaxed);
        }
    }

    pub(crate) fn gate_shut(&self, position: Position, site: Site) {
        self.extras().gates.lock().insert(position, site);
    }

    pub(crate) fn gate_opened(&self, position: Position) {
        self.extras().gates.lock().remove(&position);
    }

    /// Where the first shut gate before `position` was made.
    pub(crate) fn gate_before(&self, position: Position) -> Option<Site> {
        self.extras.get()?.gates.lock().range(..position).next().map(|(_, &site)| site)
    }

    #[inline]
    pub(crate) fn notes(&self) -> &Notes {
        &self.notes
    }

    pub(crate) fn callbacks(&self) -> &Arc<Callbacks> {
        self.extras().callbacks.get_or_init(|| Callbacks::new(self.device.device_type(), self.id))
    }

    /// Waits for the callbacks promised so far.
    pub(crate) fn wait_callbacks(&self) -> Result<()> {
        self.extras().callbacks.get().map_or(Ok(()), |callbacks| callbacks.wait())
    }

    /// Takes the next position.
    #[inline]
    pub(crate) fn tick(&self) -> Position {
        // What a thread queued before its tick precedes any driver call after a later tick. SeqCst is
        // for `Life::turn`.
        self.clock.fetch_add(1, Ordering::SeqCst) + 1
    }

    /// A position after all taken so far. It is not taken, so it must never be settled.
    #[inline]
    pub(crate) fn peek(&self) -> Position {
        load_in_order(&self.clock) + 1
    }
}

impl Drop for Track {
    fn drop(&mut self) {
        let ty = self.device.device_type();
        if !ty.is_gone() {
            ty.roster().unlist(self.id);
            if self.options.kind != StreamKind::NonBlocking {
                self.device.active_blocking().remove(self.id);
            }
        }
    }
}

impl fmt::Display for Track {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { id, device, options, .. } = self;
        match (&options.name, options.kind) {
            (Some(name), _) => write!(f, "stream {id} {name:?} of {device}"),
            (None, StreamKind::Default) => write!(f, "the default stream of {device}"),
            (None, _) => write!(f, "stream {id} of {device}"),
        }
    }
}
