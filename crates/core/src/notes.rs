//! What a stream remembers in order to explain a long wait. Always on, so it is small and bounded.

use std::panic::Location;
use std::ptr;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering};

use crate::backend::Progress;
use crate::sync::BriefMutex;
use crate::timeline::Point;
use crate::track::Position;
use crate::{DeviceType, StreamId};

/// This many of a stream's latest waits are kept as they are. Older ones for one source are merged.
const EXACT_WAITS: usize = 8;
/// Past this many sources, the oldest wait is forgotten.
const OLDER_SOURCES: usize = 256;

pub(crate) type Site = &'static Location<'static>;

/// Which of an event's versions a record made, and where in the source.
#[derive(Clone, Copy)]
pub(crate) struct Origin {
    pub(crate) number: u64,
    pub(crate) site: Site,
}

impl Origin {
    /// The caller's record of an event that is recorded only once.
    #[inline]
    #[track_caller]
    pub(crate) fn first() -> Self {
        Self { number: 1, site: Location::caller() }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct WaitNote {
    /// On the stream that waits.
    pub(crate) position: Position,
    pub(crate) backend: DeviceType,
    pub(crate) source: StreamId,
    pub(crate) awaited: Point,
    pub(crate) origin: Origin,
}

#[derive(Default)]
pub(crate) struct Notes {
    blockers: BriefMutex<Blockers>,
    /// The newest record. Racing records can mix their fields, which only blurs a report.
    last_position: AtomicU64,
    last_number: AtomicU64,
    last_site: AtomicPtr<Location<'static>>,
    /// A report found the stream idle after this position was taken.
    idle_at: AtomicU64,
}

#[derive(Default)]
struct Blockers {
    /// A ring of the latest waits, and after it the older ones.
    waits: Vec<WaitNote>,
    /// In the ring.
    oldest: usize,
}

impl Blockers {
    #[cold]
    fn add(&mut self, note: WaitNote) {
        self.waits.reserve_exact(1);
        self.waits.push(note);
    }

    /// Keeps what matters of the wait in `slot`, which is about to be overwritten.
    #[inline(never)]
    fn merge(&mut self, slot: usize, ended: Position) {
        let mut old = self.waits[slot];
        let mut later = (1..EXACT_WAITS).map(|step| (slot + step) % EXACT_WAITS);
        if let Some(index) = later.find(|&index| self.waits[index].source == old.source) {
            self.waits[index].position = self.waits[index].position.min(old.position);
            return;
        }
        let replaced = |wait: &mut WaitNote| wait.position <= ended || wait.source == old.source;
        let earliest = self.waits.extract_if(EXACT_WAITS.., replaced).map(|wait| wait.position);
        old.position = earliest.filter(|&at| at > ended).fold(old.position, Position::min);
        if self.waits.len() == EXACT_WAITS + OLDER_SOURCES {
            self.waits.remove(EXACT_WAITS);
        }
        self.waits.push(old);
    }
}

// Relaxed throughout: nothing is ordered by a report.
impl Notes {
    #[inline]
    pub(crate) fn recorded(&self, position: Position, origin: Origin) {
        self.last_position.store(position, Ordering::Relaxed);
        self.last_number.store(origin.number, Ordering::Relaxed);
        self.last_site.store(ptr::from_ref(origin.site).cast_mut(), Ordering::Relaxed);
    }

    pub(crate) fn last_record(&self) -> Option<(Position, Origin)> {
        // SAFETY: null, or a `&'static Location`.
        let site = unsafe { self.last_site.load(Ordering::Relaxed).as_ref() }?;
        let origin = Origin { number: self.last_number.load(Ordering::Relaxed), site };
        Some((self.last_position.load(Ordering::Relaxed), origin))
    }

    pub(crate) fn found(&self, progress: Progress, position: Position) {
        if progress == Progress::Done {
            self.idle_at.fetch_max(position, Ordering::Relaxed);
        }
    }

    pub(crate) fn was_idle_at(&self, position: Position) -> bool {
        position <= self.idle_at.load(Ordering::Relaxed)
    }

    /// `ended` is how far this stream is known to have got.
    #[inline(always)]
    pub(crate) fn waited(&self, note: WaitNote, ended: Position) {
        let blockers = &mut *self.blockers.lock();
        let Some(recent) = blockers.waits.first_chunk_mut::<EXACT_WAITS>() else {
            return blockers.add(note);
        };
        let slot = blockers.oldest % EXACT_WAITS;
        blockers.oldest = slot + 1;
        let (source, position) = (recent[slot].source, recent[slot].position);
        let next = &mut recent[(slot + 1) % EXACT_WAITS];
        if position <= ended {
            // It is over.
        } else if next.source == source {
            next.position = next.position.min(position);
        } else {
            blockers.merge(slot, ended);
        }
        blockers.waits[slot] = note;
    }

    /// The waits that come before `position`, earliest first.
    pub(crate) fn waits_before(&self, position: Position) -> Vec<WaitNote> {
        let mut waits = self.blockers.lock().waits.clone();
        waits.retain(|wait| wait.position < position);
        waits.sort_by_key(|wait| wait.position);
        waits
    }
}
