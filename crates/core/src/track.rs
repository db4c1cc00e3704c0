//! The part of a stream that its versions keep alive: its identity, its clock, and who waits on it.

use std::fmt;
use std::sync::{Arc, OnceLock};

use crate::backend::{StreamKind, StreamOptions};
use crate::callbacks::Callbacks;
use crate::notes::Notes;
use crate::poller::Watches;
use crate::sync::{AtomicU64, Ordering};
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
    watches: Watches,
    notes: Notes,
    callbacks: OnceLock<Arc<Callbacks>>,
}

impl Track {
    pub(crate) fn new(device: Device, options: StreamOptions) -> Self {
        let (id, clock) = (StreamId::next(), AtomicU64::new(0));
        Self {
            id,
            device,
            options,
            clock,
            watches: Watches::default(),
            notes: Notes::default(),
            callbacks: OnceLock::new(),
        }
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

    pub(crate) fn watches(&self) -> &Watches {
        &self.watches
    }

    #[inline]
    pub(crate) fn notes(&self) -> &Notes {
        &self.notes
    }

    pub(crate) fn callbacks(&self) -> &Arc<Callbacks> {
        self.callbacks.get_or_init(|| Callbacks::new(self.device.device_type(), self.id))
    }

    /// Waits for the callbacks promised so far.
    pub(crate) fn wait_callbacks(&self) -> Result<()> {
        self.callbacks.get().map_or(Ok(()), |callbacks| callbacks.wait())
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
        // SeqCst: as for `tick`.
        self.clock.load(Ordering::SeqCst) + 1
    }
}

impl Drop for Track {
    fn drop(&mut self) {
        let ty = self.device.device_type();
        if !ty.is_forked() {
            ty.roster().unlist(self.id);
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
