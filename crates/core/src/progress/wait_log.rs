//! What a stream remembers of its waits, so that `diagnostics` can explain a timeout.
//!
//! The log is always on, so it is small and bounded. It orders nothing: `failure` keeps its own
//! exact record of the waits that can carry a panic.

use std::panic::Location;
use std::sync::atomic::{AtomicU64, Ordering};

use super::Point;
use crate::device::DeviceType;
use crate::threading::AtomicStaticRef;
use crate::threading::sync::SpinMutex;
use crate::values::{Position, RecordSite, StreamId};

/// This many of a stream's latest waits are kept as they are. Older ones for one source are merged.
const EXACT_WAITS: usize = 8;
/// Past this many sources, the oldest waits are forgotten.
const OLDER_SOURCES: usize = 256;

#[derive(Clone, Copy)]
pub(crate) struct LoggedWait {
    /// The wait's position on the stream that waits.
    pub(crate) position: Position,
    pub(crate) device_type: DeviceType,
    pub(crate) source: StreamId,
    pub(crate) awaited: Point,
    /// `None` for a wait that the default stream implies.
    pub(crate) origin: Option<RecordSite>,
}

/// The waits that lie between two positions of a stream.
pub(crate) struct Waits {
    /// The waits that are known exactly, earliest first.
    pub(crate) known: Vec<LoggedWait>,
    /// There may be others, whose sources or targets are not known.
    pub(crate) is_incomplete: bool,
}

#[derive(Default)]
pub(crate) struct WaitLog {
    ring: SpinMutex<WaitRing>,
    /// The newest record. Racing records can mix their fields, which only blurs a report.
    last_position: AtomicU64,
    last_number: AtomicU64,
    last_site: AtomicStaticRef<Location<'static>>,
}

#[derive(Default)]
struct WaitRing {
    /// A ring of the latest waits.
    recent: Vec<LoggedWait>,
    /// The index of the ring's oldest wait.
    oldest: usize,
    older: Option<Box<Older>>,
}

#[derive(Default)]
struct Older {
    /// One for each source, in the order of their first waits.
    merged: Vec<Merged>,
    /// The first and last positions of the waits of which nothing else is known.
    unknown: Option<(Position, Position)>,
}

/// Several older waits for one source, merged.
struct Merged {
    first: LoggedWait,
    /// The wait that awaits the furthest point, and so covers all the others.
    furthest: LoggedWait,
    /// The position of the earliest wait that is neither `first` nor `furthest`.
    gap: Position,
    last: Position,
}

impl Merged {
    fn new(wait: LoggedWait) -> Self {
        Self { first: wait, furthest: wait, gap: Position::MAX, last: wait.position }
    }

    #[inline]
    fn add(&mut self, wait: &LoggedWait) {
        self.last = self.last.max(wait.position);
        if wait.awaited.position >= self.furthest.awaited.position {
            if self.furthest.position != self.first.position {
                self.gap = self.gap.min(self.furthest.position);
            }
            self.furthest = *wait;
        }
    }
}

impl Older {
    #[inline]
    fn add(&mut self, wait: &LoggedWait, ended: Position) {
        match self.merged.iter_mut().rfind(|row| row.first.source == wait.source) {
            Some(row) if row.last > ended => row.add(wait),
            Some(row) => *row = Merged::new(*wait),
            None => self.add_source(wait, ended),
        }
    }

    #[cold]
    fn add_source(&mut self, wait: &LoggedWait, ended: Position) {
        self.merged.retain(|row| row.last > ended);
        if self.merged.len() == OLDER_SOURCES {
            let Merged { first, last, .. } = self.merged.remove(0);
            self.add_unknown(first.position, last, ended);
        }
        self.merged.push(Merged::new(*wait));
    }

    fn add_unknown(&mut self, first: Position, last: Position, ended: Position) {
        let old = self.unknown.filter(|&(_, last)| last > ended).unwrap_or((first, last));
        self.unknown = Some((old.0.min(first), old.1.max(last)));
    }
}

// Relaxed throughout: nothing is ordered by a report.
impl WaitLog {
    #[inline]
    pub(crate) fn log_record(&self, position: Position, origin: RecordSite) {
        self.last_position.store(position, Ordering::Relaxed);
        self.last_number.store(origin.number, Ordering::Relaxed);
        self.last_site.store(origin.site);
    }

    pub(crate) fn last_record(&self) -> Option<(Position, RecordSite)> {
        let site = self.last_site.load()?;
        let origin = RecordSite { number: self.last_number.load(Ordering::Relaxed), site };
        Some((self.last_position.load(Ordering::Relaxed), origin))
    }

    /// `ended` is how far this stream is known to have got.
    #[inline(always)]
    pub(crate) fn log_wait(&self, wait: LoggedWait, ended: Position) {
        let WaitRing { recent, oldest, older } = &mut *self.ring.lock();
        let Some(ring) = recent.first_chunk_mut::<EXACT_WAITS>() else {
            recent.reserve_exact(1);
            return recent.push(wait);
        };
        let slot = &mut ring[*oldest % EXACT_WAITS];
        *oldest = oldest.wrapping_add(1);
        if slot.position > ended {
            older.get_or_insert_default().add(slot, ended);
        }
        *slot = wait;
    }

    /// Notes a wait for a shared event, which may have been recorded anywhere.
    pub(crate) fn log_unknown_wait(&self, position: Position, ended: Position) {
        self.ring.lock().older.get_or_insert_default().add_unknown(position, position, ended);
    }

    /// Turns the waits for `source` into unknown ones, since the stream has gone on without it.
    pub(crate) fn forget_waits_for(&self, source: StreamId, now: Position, ended: Position) {
        let WaitRing { recent, older, .. } = &mut *self.ring.lock();
        // No report looks at position 0.
        recent.iter_mut().filter(|wait| wait.source == source).for_each(|wait| wait.position = 0);
        let older = older.get_or_insert_default();
        older.merged.retain(|row| row.first.source != source);
        older.add_unknown(ended + 1, now, ended);
    }

    /// The waits that come after `ended` and before `position`.
    pub(crate) fn waits_between(&self, ended: Position, position: Position) -> Waits {
        let ring = self.ring.lock();
        let (mut known, mut is_incomplete) = (ring.recent.clone(), false);
        if let Some(older) = &ring.older {
            for row in older.merged.iter().filter(|row| row.furthest.position > ended) {
                let is_covered = row.furthest.position < position;
                known.push(if is_covered { row.furthest } else { row.first });
                is_incomplete |= !is_covered && row.gap < position;
            }
            is_incomplete |=
                older.unknown.is_some_and(|(first, last)| first < position && last > ended);
        }
        drop(ring);
        known.retain(|wait| ended < wait.position && wait.position < position);
        known.sort_by_key(|wait| wait.position);
        Waits { known, is_incomplete }
    }
}
