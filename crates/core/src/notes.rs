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
/// Past this many sources, the oldest waits are forgotten.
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
    /// `None` for a wait that the default stream implies.
    pub(crate) origin: Option<Origin>,
}

/// The waits that lie between two positions of a stream.
pub(crate) struct Waits {
    /// Earliest first. Each was really made as it says.
    pub(crate) known: Vec<WaitNote>,
    /// There may be others, whose sources or targets are not known.
    pub(crate) is_incomplete: bool,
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
    /// A ring of the latest waits.
    recent: Vec<WaitNote>,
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

/// A row of waits for one source.
struct Merged {
    first: WaitNote,
    /// The one that awaits the furthest point, which covers all the others.
    furthest: WaitNote,
    /// The position of the earliest wait that is neither of those two.
    gap: Position,
    last: Position,
}

impl Merged {
    fn new(wait: WaitNote) -> Self {
        Self { first: wait, furthest: wait, gap: Position::MAX, last: wait.position }
    }

    #[inline]
    fn add(&mut self, wait: &WaitNote) {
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
    fn add(&mut self, wait: &WaitNote, ended: Position) {
        match self.merged.iter_mut().rfind(|row| row.first.source == wait.source) {
            Some(row) if row.last > ended => row.add(wait),
            Some(row) => *row = Merged::new(*wait),
            None => self.add_source(wait, ended),
        }
    }

    #[cold]
    fn add_source(&mut self, wait: &WaitNote, ended: Position) {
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

    /// How far a report has found the stream to have got.
    pub(crate) fn idle_at(&self) -> Position {
        self.idle_at.load(Ordering::Relaxed)
    }

    /// `ended` is how far this stream is known to have got.
    #[inline(always)]
    pub(crate) fn waited(&self, note: WaitNote, ended: Position) {
        let Blockers { recent, oldest, older } = &mut *self.blockers.lock();
        let Some(ring) = recent.first_chunk_mut::<EXACT_WAITS>() else {
            recent.reserve_exact(1);
            return recent.push(note);
        };
        let slot = &mut ring[*oldest % EXACT_WAITS];
        *oldest = oldest.wrapping_add(1);
        if slot.position > ended {
            older.get_or_insert_default().add(slot, ended);
        }
        *slot = note;
    }

    /// Notes a wait for a shared event, which may have been recorded anywhere.
    pub(crate) fn waited_for_unknown(&self, position: Position, ended: Position) {
        self.blockers.lock().older.get_or_insert_default().add_unknown(position, position, ended);
    }

    /// Turns the waits for `source` into unknown ones, since the stream has gone on without it.
    pub(crate) fn doubt_waits_for(&self, source: StreamId, now: Position, ended: Position) {
        let Blockers { recent, older, .. } = &mut *self.blockers.lock();
        // No report looks at position 0.
        recent.iter_mut().filter(|wait| wait.source == source).for_each(|wait| wait.position = 0);
        let older = older.get_or_insert_default();
        older.merged.retain(|row| row.first.source != source);
        older.add_unknown(ended + 1, now, ended);
    }

    /// The waits that come after `ended` and before `position`.
    pub(crate) fn waits_between(&self, ended: Position, position: Position) -> Waits {
        let blockers = self.blockers.lock();
        let (mut known, mut is_incomplete) = (blockers.recent.clone(), false);
        if let Some(older) = &blockers.older {
            for row in older.merged.iter().filter(|row| row.furthest.position > ended) {
                let is_covered = row.furthest.position < position;
                known.push(if is_covered { row.furthest } else { row.first });
                is_incomplete |= !is_covered && row.gap < position;
            }
            is_incomplete |=
                older.unknown.is_some_and(|(first, last)| first < position && last > ended);
        }
        drop(blockers);
        known.retain(|wait| ended < wait.position && wait.position < position);
        known.sort_by_key(|wait| wait.position);
        Waits { known, is_incomplete }
    }
}
