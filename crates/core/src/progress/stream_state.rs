//! The part of a stream that its versions keep alive: its identity, its positions and its waiters.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use super::{CallbackQueue, StreamProbe, Version, WaitLog, Watches};
use crate::device::Device;
use crate::threading::sync::{AtomicU64, Mutex, Ordering, load_seq_cst, thread};
use crate::values::{Position, Priority, Site, StreamId, StreamKind, StreamOptions};

pub(crate) struct StreamState {
    pub(crate) id: StreamId,
    pub(crate) device: Device,
    pub(crate) kind: StreamKind,
    /// It has been imported, so others may control it, even if core created it. A use that races
    /// with the import counts as before it, so this is relaxed.
    pub(crate) was_imported: std::sync::atomic::AtomicBool,
    pub(crate) priority: Priority,
    last_position: AtomicU64,
    /// The devices at which a wait between devices leads to this stream. See `stream/release`.
    pub(crate) upstream: std::sync::atomic::AtomicU64,
    /// `None` for an imported stream that its owner may destroy at any time.
    pub(super) probe: Option<Weak<dyn StreamProbe>>,
    pub(crate) wait_log: WaitLog,
    lazy: OnceLock<Box<LazyState>>,
}

/// The state that most streams never need, which is allocated on first use.
#[derive(Default)]
struct LazyState {
    name: Option<Box<str>>,
    /// The only thread that may use a per-thread stream.
    owner_thread: Option<thread::ThreadId>,
    /// What the data crate keeps for the stream. Its type is in `stream/uses.rs`.
    extension: OnceLock<Box<dyn Any + Send + Sync>>,
    watches: Watches,
    callbacks: OnceLock<Arc<CallbackQueue>>,
    /// The last await was over so soon that the next should spin.
    last_await_was_short: std::sync::atomic::AtomicBool,
    /// How many microseconds the last host wait took. It is only a hint, so it is relaxed.
    last_wait: std::sync::atomic::AtomicU32,
    /// A report found the stream idle after this position was taken. Nothing is ordered by a report,
    /// so it is relaxed.
    idle_at: std::sync::atomic::AtomicU64,
    /// It is locked while that record is made.
    last_record: Mutex<LastRecord>,
    /// The users' gates that are shut, and where each was made.
    gates: Mutex<BTreeMap<Position, Site>>,
}

/// The record after all the work of a stream that was dropped while busy.
#[derive(Default)]
pub(crate) enum LastRecord {
    #[default]
    ToBeMade,
    /// A later import of the same native stream has made it.
    ByImport(Arc<Version>),
    Made,
}

impl StreamState {
    pub(crate) fn new(
        device: Device,
        options: StreamOptions,
        probe: Option<Weak<dyn StreamProbe>>,
    ) -> Self {
        let name = options.name.map(Into::into);
        let owner_thread = (options.kind == StreamKind::PerThread).then(|| thread::current().id());
        let lazy = (name.is_some() || owner_thread.is_some())
            .then(|| Box::new(LazyState { name, owner_thread, ..LazyState::default() }));
        Self {
            id: StreamId::next(),
            device,
            kind: options.kind,
            was_imported: Default::default(),
            priority: options.priority,
            last_position: AtomicU64::new(0),
            upstream: Default::default(),
            probe,
            wait_log: WaitLog::default(),
            lazy: lazy.map_or_else(OnceLock::new, OnceLock::from),
        }
    }

    /// Whether core keeps the native stream, and its entry in the table, until it has seen its work
    /// end.
    pub(crate) fn outlives_its_work(&self) -> bool {
        self.probe.is_some() && self.kind != StreamKind::PerThread
    }

    pub(crate) fn name(&self) -> Option<&str> {
        self.lazy.get()?.name.as_deref()
    }

    pub(crate) fn owner_thread(&self) -> Option<thread::ThreadId> {
        self.lazy.get()?.owner_thread
    }

    fn lazy(&self) -> &LazyState {
        self.lazy.get_or_init(Box::default)
    }

    #[inline]
    pub(crate) fn extension(&self) -> Option<&(dyn Any + Send + Sync)> {
        self.lazy.get()?.extension.get().map(|extension| &**extension)
    }

    pub(crate) fn set_extension(&self, extension: Box<dyn Any + Send + Sync>) {
        let _ = self.lazy().extension.set(extension);
    }

    pub(crate) fn watches(&self) -> &Watches {
        &self.lazy().watches
    }

    /// Returns the old value. It is only a hint, so it is relaxed.
    pub(crate) fn set_last_await_was_short(&self, short: bool) -> bool {
        self.lazy().last_await_was_short.swap(short, Ordering::Relaxed)
    }

    pub(super) fn last_wait(&self) -> Duration {
        Duration::from_micros(self.lazy().last_wait.load(Ordering::Relaxed).into())
    }

    pub(super) fn set_last_wait(&self, length: Duration) {
        let micros = length.as_micros().try_into().unwrap_or(u32::MAX);
        self.lazy().last_wait.store(micros, Ordering::Relaxed);
    }

    /// Notes that a report has found the stream idle after `position` was taken.
    pub(crate) fn set_idle_at(&self, position: Position) {
        self.lazy().idle_at.fetch_max(position, Ordering::Relaxed);
    }

    /// How far a report has found the stream to have got.
    pub(crate) fn idle_at(&self) -> Position {
        self.lazy.get().map_or(0, |lazy| lazy.idle_at.load(Ordering::Relaxed))
    }

    pub(crate) fn last_record(&self) -> &Mutex<LastRecord> {
        &self.lazy().last_record
    }

    pub(crate) fn gates(&self) -> &Mutex<BTreeMap<Position, Site>> {
        &self.lazy().gates
    }

    /// Where the first shut gate before `position` was made.
    pub(crate) fn gate_before(&self, position: Position) -> Option<Site> {
        self.lazy.get()?.gates.lock().range(..position).next().map(|(_, &site)| site)
    }

    pub(crate) fn callbacks(&self) -> &Arc<CallbackQueue> {
        self.lazy().callbacks.get_or_init(|| CallbackQueue::new(self.device.device_type(), self.id))
    }

    /// Takes the next position.
    #[inline]
    pub(crate) fn take_position(&self) -> Position {
        // Work that a thread queued before this comes before any driver call that follows a later
        // position. The reason for SeqCst is in `TimelineOwner::host_fn`.
        self.last_position.fetch_add(1, Ordering::SeqCst) + 1
    }

    /// The position after all those taken so far. It is not taken, so it must never be marked as
    /// reached.
    #[inline]
    pub(crate) fn next_position(&self) -> Position {
        load_seq_cst(&self.last_position) + 1
    }
}

impl Drop for StreamState {
    fn drop(&mut self) {
        let ty = self.device.device_type();
        if !ty.is_forked_or_exiting() {
            ty.streams().remove(self.id);
            if self.kind != StreamKind::NonBlocking {
                self.device.attached().active_blocking.lock().remove(&self.id);
            }
        }
    }
}

impl fmt::Display for StreamState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { id, device, kind, .. } = self;
        match (self.name(), kind) {
            (Some(name), _) => write!(f, "stream {id} {name:?} of {device}"),
            (None, StreamKind::Default) => write!(f, "the default stream of {device}"),
            (None, _) => write!(f, "stream {id} of {device}"),
        }
    }
}
