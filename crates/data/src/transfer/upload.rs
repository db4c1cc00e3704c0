//! Uploading a slice through staging buffers.
//!
//! One core copies memory several times slower than a GPU uploads it. So a large slice is shared
//! among a few threads, each with staging buffers of its own, which all queue on the one stream.

use std::iter::Enumerate;
use std::panic::resume_unwind;
use std::slice::Chunks;
use std::thread;

use device_sync_core::extension::{self, report};
use device_sync_core::sync::Mutex;
use device_sync_core::{DeviceGuard, Result, Stream};

use super::{CHUNK, copy, staging_for};
use crate::buffer::{HostBuffer, Region};
use crate::capture;
use crate::order::{Mode, Site};
use crate::pool::Source;

/// The most threads that stage one slice, with the caller's.
const MOST_THREADS: usize = 4;
/// Each thread must have this many bytes, to pay for its start and its pinned memory.
const BYTES_PER_THREAD: usize = 16 << 20;

struct Upload<'a> {
    stream: &'a Stream,
    chunks: Mutex<Enumerate<Chunks<'a, u8>>>,
    chunk_size: usize,
    /// Its lock stands for `&mut`, since two writes of one buffer must not be queued at once.
    to: Mutex<Region<'a>>,
    site: Site,
}

/// Queues an upload of `bytes` to `to`, which is as long and which nobody else can name yet.
#[track_caller]
pub(super) fn upload(stream: &Stream, bytes: &[u8], to: Region<'_>, site: Site) -> Result<()> {
    // Every replay uploads them again, so a graph keeps them all.
    let chunk_size = if capture::is_active() { bytes.len().max(1) } else { CHUNK };
    let staging = || staging_for(to, stream, chunk_size, site);
    let (own, threads) = (staging()?, threads_for(stream, to));
    let chunks = Mutex::new(bytes.chunks(chunk_size).enumerate());
    let upload = &Upload { stream, chunks, chunk_size, to: Mutex::new(to), site };
    if threads == 1 {
        return upload.stage(own);
    }
    thread::scope(|scope| {
        // If a helper can get no thread, or no memory even once the cache has given way, the others
        // take its share.
        let start = |_| {
            let (staging, builder) = (staging().ok()?, thread::Builder::new());
            builder.name("dsync-stage".into()).spawn_scoped(scope, || upload.help(staging)).ok()
        };
        let helpers = Vec::from_iter((1..threads).map_while(start));
        let outcome = upload.stage(own);
        let joined = helpers.into_iter().map(|it| it.join().unwrap_or_else(|it| resume_unwind(it)));
        joined.fold(outcome, Result::and)
    })
}

/// How many threads stage it. A capture takes only its own thread's uses, and observers would not
/// know how the helpers are ordered.
fn threads_for(stream: &Stream, to: Region<'_>) -> usize {
    let wanted = (to.bytes / BYTES_PER_THREAD).min(MOST_THREADS);
    let may_share = wanted > 1
        && to.buffer.pool.source == Source::Pointers
        && !(capture::is_active() || report::is_observed() || extension::is_per_thread(stream));
    if may_share { thread::available_parallelism().map_or(1, |it| wanted.min(it.get())) } else { 1 }
}

impl Upload<'_> {
    /// As `stage`, on a new thread. The guard spares each copy a switch of device.
    fn help(&self, staging: Vec<HostBuffer<u8>>) -> Result<()> {
        let _current = DeviceGuard::new(self.stream.device())?;
        self.stage(staging)
    }

    /// Takes chunks until none is left. After an error it leaves none for the other threads.
    #[track_caller]
    fn stage(&self, staging: Vec<HostBuffer<u8>>) -> Result<()> {
        self.send_chunks(staging).inspect_err(|_| self.chunks.lock().by_ref().for_each(drop))
    }

    /// Sends each chunk that it can take through the next of `staging`.
    #[track_caller]
    fn send_chunks(&self, mut staging: Vec<HostBuffer<u8>>) -> Result<()> {
        for turn in (0..staging.len()).cycle() {
            let Some((index, chunk)) = self.chunks.lock().next() else { break };
            staging[turn].write()?[..chunk.len()].copy_from_slice(chunk);
            let (from, to) = (staging[turn].raw.whole().part(0, chunk.len()), self.to.lock());
            let part = to.part(index * self.chunk_size, chunk.len());
            copy(self.stream, from, part, Mode::Write, self.site)?;
        }
        Ok(())
    }
}
