//! What a stream remembers in order to explain a long wait. Always on, so it is small and bounded.

use std::collections::VecDeque;
use std::panic::Location;
use std::ptr;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering};

use crate::backend::Progress;
use crate::sync::Mutex;
use crate::track::Position;
use crate::{DeviceType, StreamId};

/// This many of a stream's latest waits are kept as they are. Older ones for one source are merged.
const EXACT_WAITS: usize = 8;
/// Past this many sources, the oldest wait is forgotten.
const MAX_WAITS: usize = 256;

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
    pub(crate) awaited: Position,
    pub(crate) origin: Origin,
}

#[derive(Default)]
pub(crate) struct Notes {
    blockers: Mutex<Blockers>,
    /// The newest record. Racing records can mix their fields, which only blurs a report.
    last_position: AtomicU64,
    last_number: AtomicU64,
    last_site: AtomicPtr<Location<'static>>,
    /// A report found the stream idle after this position was taken.
    idle_at: AtomicU64,
}

#[derive(Default)]
struct Blockers {
    waits: VecDeque<WaitNote>,
    shut_gates: Vec<(Position, Site)>,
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
    pub(crate) fn waited(&self, note: WaitNote, ended: Position) {
        let waits = &mut self.blockers.lock().waits;
        if waits.capacity() == 0 {
            waits.reserve_exact(EXACT_WAITS);
        }
        while waits.pop_front_if(|oldest| oldest.position <= ended).is_some() {}
        if waits.len() >= EXACT_WAITS
            && let Some(oldest) = waits.pop_front()
        {
            match waits.iter().position(|later| later.source == oldest.source) {
                Some(index) => waits[index].position = waits[index].position.min(oldest.position),
                None if waits.len() + 2 <= MAX_WAITS => waits.push_back(oldest),
                None => {}
            }
        }
        waits.push_back(note);
    }

    /// The waits that come before `position`, earliest first.
    pub(crate) fn waits_before(&self, position: Position) -> Vec<WaitNote> {
        let mut waits = Vec::from(self.blockers.lock().waits.clone());
        waits.retain(|wait| wait.position < position);
        waits.sort_by_key(|wait| wait.position);
        waits
    }

    pub(crate) fn gate_shut(&self, position: Position, site: Site) {
        self.blockers.lock().shut_gates.push((position, site));
    }

    pub(crate) fn gate_opened(&self, position: Position) {
        self.blockers.lock().shut_gates.retain(|&(at, _)| at != position);
    }

    /// Where the first shut gate before `position` was made.
    pub(crate) fn gate_before(&self, position: Position) -> Option<Site> {
        let blockers = self.blockers.lock();
        blockers.shut_gates.iter().find(|(at, _)| *at < position).map(|&(_, site)| site)
    }
}
