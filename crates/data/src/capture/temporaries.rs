//! The device buffers that a body makes.
//!
//! Each starts in the arena, since nothing says yet whether it will outlive the body. One that does
//! is *settled* when the capture ends: it gets memory of its own, and is then an ordinary buffer.

use std::collections::BTreeMap;
use std::mem;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock, Weak};

use device_sync_core::sync::Mutex;
use device_sync_core::{Error, Result, StreamId, extension};

use super::placement::Placement;
use super::{Arena, CapturedHistory, Dag, Frontier};
use crate::order::{Mode, Site};
use crate::pool::{ALIGNMENT, Block, Lease, Place, Pool, SharedLease};

/// The numbers of the temporaries that have been dropped. Any thread may drop one.
type Dropped = Arc<Mutex<Vec<usize>>>;

/// The memory of a buffer that a body has made.
pub(crate) struct Temporary {
    pub(crate) number: usize,
    in_arena: Lease,
    settled: OnceLock<Arc<SharedLease>>,
    pool: &'static Pool,
    dropped: Weak<Mutex<Vec<usize>>>,
}

impl Temporary {
    #[inline]
    pub(crate) fn lease(&self) -> &Lease {
        self.settled.get().map_or(&self.in_arena, |it| it)
    }

    pub(crate) fn settled(&self) -> Option<&Arc<SharedLease>> {
        self.settled.get()
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        let is_forked = extension::is_forked_or_exiting(self.pool.device.device_type());
        if let Some(dropped) = self.dropped.upgrade().filter(|_| !is_forked) {
            dropped.lock().push(self.number);
        }
    }
}

pub(super) struct Temporaries {
    pub(super) pool: &'static Pool,
    generation: u32,
    placement: Placement,
    /// The chunks that this capture has added. No other graph knows of them yet.
    new_chunks: BTreeMap<Place, Box<Lease>>,
    live: BTreeMap<usize, Live>,
    made: usize,
    live_bytes: usize,
    peak_bytes: usize,
    dropped: Dropped,
}

struct Live {
    temporary: Weak<Temporary>,
    block: Block,
    owner: StreamId,
    history: CapturedHistory,
    is_used: bool,
}

/// A temporary that has outlived the body, and that captured work uses.
pub(super) struct Survivor {
    pub(super) number: usize,
    pub(super) lease: Arc<SharedLease>,
    /// Where the captured work has it, if that is not its own memory.
    pub(super) moved_from: Option<Block>,
}

impl Temporaries {
    pub(super) fn new(arena: &Arena) -> Result<Self> {
        let (pool, chunks) = arena.blocks()?;
        Ok(Self {
            pool,
            generation: pool.generation(),
            placement: Placement::new(chunks, pool.source.can_split()),
            new_chunks: BTreeMap::new(),
            live: BTreeMap::new(),
            made: 0,
            live_bytes: 0,
            peak_bytes: 0,
            dropped: Dropped::default(),
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.made == 0
    }

    pub(super) fn owns(&self, temporary: &Temporary) -> bool {
        Weak::as_ptr(&temporary.dropped) == Arc::as_ptr(&self.dropped)
    }

    /// Memory for at least one byte.
    pub(super) fn allocate(
        &mut self,
        bytes: usize,
        owner: StreamId,
        dag: &Dag,
        site: Site,
    ) -> Result<Arc<Temporary>> {
        for number in mem::take(&mut *self.dropped.lock()) {
            if let Some(Live { block, owner, history, .. }) = self.live.remove(&number) {
                self.live_bytes -= block.size;
                let mut uses = Frontier::default();
                history.collect_needs(Mode::Write, &mut uses);
                self.placement.put(block, Some(owner), uses);
            }
        }
        let size = bytes.next_multiple_of(ALIGNMENT);
        let (block, uses) = match self.placement.take(size, owner, dag, false) {
            Some(found) => found,
            None => match self.grow(bytes, owner, site) {
                Ok(chunk) => (chunk, Frontier::default()),
                Err(error) => self.placement.take(size, owner, dag, true).ok_or(error)?,
            },
        };
        let temporary = Arc::new(Temporary {
            number: self.made,
            in_arena: Lease::in_arena(block, site),
            settled: OnceLock::new(),
            pool: self.pool,
            dropped: Arc::downgrade(&self.dropped),
        });
        let history = CapturedHistory::inheriting(uses);
        let live =
            Live { temporary: Arc::downgrade(&temporary), block, owner, history, is_used: false };
        self.live.insert(self.made, live);
        self.made += 1;
        self.live_bytes += block.size;
        self.peak_bytes = self.peak_bytes.max(self.live_bytes);
        Ok(temporary)
    }

    fn grow(&mut self, bytes: usize, owner: StreamId, site: Site) -> Result<Block> {
        let chunk = self.pool.allocate(bytes, Some(owner), site)?;
        let block = chunk.block;
        self.new_chunks.insert(block.place(), chunk);
        Ok(block)
    }

    /// The history of one that a use names.
    pub(super) fn history(&mut self, number: usize) -> Result<&mut CapturedHistory> {
        let live = self.live.get_mut(&number).ok_or(Error::Capturing)?;
        live.is_used = true;
        Ok(&mut live.history)
    }

    /// Gives each live temporary memory of its own. One that fills a new chunk keeps that. If there
    /// is no memory for another, that one can never be used.
    pub(super) fn settle(&mut self) -> Result<Vec<Survivor>> {
        let (mut survivors, mut outcome) = (Vec::new(), Ok(()));
        for (&number, live) in &self.live {
            let Some(temporary) = live.temporary.upgrade() else { continue };
            let (block, site) = (live.block, temporary.in_arena.history.made_at);
            let fills_chunk =
                self.new_chunks.get(&block.place()).is_some_and(|it| it.block == block);
            // An unused one is no part of the graph, so it cannot stay where others have been.
            let chunk =
                (fills_chunk && live.is_used).then(|| self.new_chunks.remove(&block.place()));
            let (chunk, allocate) =
                (chunk.flatten(), || self.pool.allocate(block.size, Some(live.owner), site));
            let moved_from = chunk.is_none().then_some(block);
            match chunk.map_or_else(allocate, Ok) {
                Ok(lease) => {
                    let lease = Arc::new(SharedLease::new(self.pool, lease, self.generation));
                    let _ = temporary.settled.set(Arc::clone(&lease));
                    survivors.extend(live.is_used.then(|| Survivor { number, lease, moved_from }));
                }
                Err(error) => outcome = Err(error),
            }
        }
        outcome.map(|()| survivors)
    }

    /// Hands the new chunks to `arena`.
    pub(super) fn keep_in(mut self, arena: &Arena) {
        arena.peak.fetch_max(self.peak_bytes, Ordering::Relaxed);
        mem::take(&mut self.new_chunks).into_values().for_each(|it| arena.grow(self.pool, it));
    }
}

impl Drop for Temporaries {
    fn drop(&mut self) {
        mem::take(&mut self.new_chunks)
            .into_values()
            .for_each(|it| self.pool.free(it, self.generation));
    }
}
