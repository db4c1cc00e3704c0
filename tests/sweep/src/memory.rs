//! The memory that the models have handed out, and the work that has yet to touch it.
//!
//! It is one record for the process, since one backend's host memory is used by the others too.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::ledger::violation;

/// Addresses, whose provenance is exposed.
pub(crate) type Bytes = Range<usize>;

/// Whose an allocation is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Home {
    Device {
        backend: usize,
        device: usize,
    },
    Pinned {
        backend: usize,
    },
    /// A program's own, which the library knows only through a `Tracked` value.
    Foreign,
}

/// What one piece of work reads and writes.
#[derive(Clone, Default)]
pub(crate) struct Footprint {
    pub(crate) reads: Vec<Bytes>,
    pub(crate) writes: Vec<Bytes>,
}

struct Memory {
    /// The end and the home of each allocation that has not been freed, by its start.
    live: BTreeMap<usize, (usize, Home)>,
    /// The work that has been queued and has not ended, by its turn.
    pending: BTreeMap<Turn, Footprint>,
    turns: u64,
}

static MEMORY: Mutex<Memory> =
    Mutex::new(Memory { live: BTreeMap::new(), pending: BTreeMap::new(), turns: 0 });

fn overlap(a: &Bytes, b: &Bytes) -> bool {
    a.start < b.end && b.start < a.end
}

impl Footprint {
    fn all(&self) -> impl Iterator<Item = &Bytes> {
        self.reads.iter().chain(&self.writes)
    }

    fn touches(&self, bytes: &Bytes) -> bool {
        self.all().any(|it| overlap(it, bytes))
    }

    pub(crate) fn conflicts_with(&self, other: &Self) -> bool {
        self.writes.iter().any(|it| other.touches(it))
            || other.writes.iter().any(|it| self.touches(it))
    }
}

/// Zeroed memory. It is never really freed, so no address comes twice and a late use is harmless.
pub(crate) fn allocate(home: Home, bytes: usize) -> usize {
    let start = vec![0_u8; bytes + 256].leak().as_mut_ptr().expose_provenance();
    let start = start.next_multiple_of(256);
    MEMORY.lock().live.insert(start, (start + bytes, home));
    start
}

/// Fails the process unless the allocation is live, is `home`'s, and has no pending work.
pub(crate) fn free(home: Home, start: usize) {
    let mut memory = MEMORY.lock();
    let Some((end, _)) = memory.live.remove(&start).filter(|(_, real)| *real == home) else {
        violation(format_args!("memory was freed twice, or was never that of {home:?}"));
    };
    if memory.pending.values().any(|work| work.touches(&(start..end))) {
        violation(format_args!("memory of {home:?} was freed under pending work"));
    }
}

/// How many bytes are allocated in the homes that are `wanted`.
pub(crate) fn in_use(wanted: impl Fn(Home) -> bool) -> usize {
    let memory = MEMORY.lock();
    memory.live.iter().filter(|(_, it)| wanted(it.1)).map(|(start, (end, _))| end - start).sum()
}

/// Fails the process unless `bytes` lie in one live allocation.
pub(crate) fn home_of(bytes: &Bytes) -> Home {
    match MEMORY.lock().live.range(..=bytes.start).next_back() {
        Some((_, &(end, home))) if bytes.end <= end => home,
        _ => violation("work used memory that had been freed, or went past its end"),
    }
}

/// A place in the order in which the program queued its work.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Turn(u64);

impl Turn {
    pub(crate) fn next() -> Self {
        let mut memory = MEMORY.lock();
        memory.turns += 1;
        Self(memory.turns)
    }

    /// Fails the process unless work of this turn may touch `footprint` now.
    pub(crate) fn touch(self, footprint: &Footprint) {
        footprint.all().for_each(|bytes| _ = home_of(bytes));
        if MEMORY.lock().pending.range(..self).any(|(_, it)| it.conflicts_with(footprint)) {
            violation("work ran before earlier work that it conflicts with had ended");
        }
    }
}

/// A kernel, copy or fill. It is pending until it has been run or dropped.
pub(crate) struct Work {
    turn: Turn,
    what: CapturedWork,
}

/// A kernel, copy or fill that is not pending, and can be queued any number of times.
#[derive(Clone)]
pub(crate) struct CapturedWork {
    footprint: Footprint,
    effect: Arc<dyn Fn() + Send + Sync>,
}

impl Work {
    /// `effect` is called only while `footprint` is live, and no earlier work conflicts with it.
    pub(crate) fn new(footprint: Footprint, effect: impl Fn() + Send + Sync + 'static) -> Self {
        CapturedWork { footprint, effect: Arc::new(effect) }.queue()
    }

    pub(crate) fn run(self) {
        self.turn.touch(&self.what.footprint);
        (self.what.effect)();
    }

    pub(crate) fn capture(self) -> CapturedWork {
        self.what.clone()
    }
}

impl CapturedWork {
    pub(crate) fn footprint(&self) -> &Footprint {
        &self.footprint
    }

    pub(crate) fn queue(&self) -> Work {
        let turn = Turn::next();
        MEMORY.lock().pending.insert(turn, self.footprint.clone());
        Work { turn, what: self.clone() }
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        MEMORY.lock().pending.remove(&self.turn);
    }
}
