//! The memory of graphs' temporaries.

use std::mem;
use std::sync::atomic::AtomicUsize;

use device_sync_core::sync::Mutex;
use device_sync_core::{Device, Result, extension};

use crate::device::DeviceData;
use crate::order::{Held, History, SharedHistory, Site};
use crate::pool::{Block, Lease, Pool};

/// Blocks from a device's pool, which are called chunks here. They have one history, and a replay
/// overwrites them all. So each capture may use every byte, whatever other graphs do with it.
pub(crate) struct Arena {
    pub(crate) device: Device,
    /// The most bytes that have been live at once in one capture. It is only a figure, so it is relaxed.
    pub(crate) peak: AtomicUsize,
    history: SharedHistory,
    chunks: Mutex<Chunks>,
}

#[derive(Default)]
struct Chunks {
    #[expect(clippy::vec_box, reason = "the pool takes them back boxed")]
    leases: Vec<Box<Lease>>,
    /// Their pool and its generation, once there are any.
    source: Option<(&'static Pool, u32)>,
}

impl Arena {
    pub(crate) fn new(device: Device, site: Site) -> Self {
        let history = SharedHistory::new(History::default(), "GraphArena", site);
        Self { device, peak: AtomicUsize::new(0), history, chunks: Mutex::default() }
    }

    /// The pool that it grows from, and its chunks.
    pub(crate) fn blocks(&self) -> Result<(&'static Pool, Vec<Block>)> {
        let pool = &DeviceData::of(self.device)?.device_pool;
        let chunks = self.chunks.lock();
        chunks.source.map_or(Ok(()), |(pool, generation)| pool.check_usable(generation))?;
        Ok((pool, chunks.leases.iter().map(|it| it.block).collect()))
    }

    pub(crate) fn grow(&self, pool: &'static Pool, mut chunk: Box<Lease>) {
        self.history.inherit(mem::take(chunk.history.get_mut()).into_uses(&mut Vec::new()));
        let mut chunks = self.chunks.lock();
        chunks.source = Some((pool, pool.generation()));
        chunks.leases.push(chunk);
    }
}

impl Held for Arena {
    fn history(&self) -> &SharedHistory {
        &self.history
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        let (history, chunks) =
            (mem::take(self.history.get_mut()), mem::take(self.chunks.get_mut()));
        if extension::is_forked_or_exiting(self.device.device_type()) {
            return mem::forget((history, chunks));
        }
        self.history.report_drop();
        let Some((pool, generation)) = chunks.source else { return };
        let uses = history.into_uses(&mut Vec::new());
        for mut chunk in chunks.leases {
            *chunk.history.get_mut() = History::inheriting(uses.clone());
            pool.free(chunk, generation);
        }
    }
}
