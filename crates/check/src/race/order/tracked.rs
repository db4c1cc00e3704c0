//! Buffers and `Tracked` values, whose accesses the library declares.

use std::ops::Range;
use std::sync::Arc;
use std::thread::{self, ThreadId};

use device_sync_core::observe::Data;
use device_sync_core::{Stream, StreamId};

use super::{Clock, Identity, Operation, Order, Point, SharedPoint, Site, Touch};
use crate::hash::HashMap;
use crate::race::AccessKind;

/// The live data that has been touched.
#[derive(Default)]
pub(super) struct TrackedData {
    live: HashMap<Data, Entry>,
    count: u64,
    /// Each thread's use, from its start until its record.
    uses: HashMap<ThreadId, OpenUse>,
    /// Once a use has been left unrecorded, the library's waits no longer all show. Its data then
    /// still orders declared accesses, but is not itself searched for races.
    is_trusted: bool,
}

#[derive(Default)]
struct OpenUse {
    /// A launch can make uses of its own.
    depth: usize,
    /// The data that it names, with the stream and whether it writes.
    items: Vec<(Data, StreamId, bool)>,
}

/// The host's accesses borrow the data. So each ends before any later one that conflicts with it
/// begins, even if a callback makes it and then passes the data on by a channel.
struct Entry {
    identity: Arc<Identity>,
    after_host_writes: Clock,
    after_host_reads: Clock,
    /// Each stream's last read and last write that the library has left unrecorded. It reports no
    /// wait for one that has ended, so its order is taken on trust.
    unrecorded: Vec<(StreamId, bool, SharedPoint)>,
}

impl TrackedData {
    fn take(&mut self, data: Data) -> Entry {
        self.live.remove(&data).unwrap_or_else(|| {
            // The numbers count down, so that they stay clear of those of declared buffers.
            self.count += 1;
            let name = format!("the {} made at {}", data.kind, data.made_at).into();
            let identity = Identity { number: u64::MAX - self.count, name, site: data.made_at };
            let (after_host_writes, after_host_reads, unrecorded) = Default::default();
            Entry { identity: Arc::new(identity), after_host_writes, after_host_reads, unrecorded }
        })
    }

    pub(super) fn begin_use(&mut self) {
        self.uses.entry(thread::current().id()).or_default().depth += 1;
    }

    pub(super) fn end_use(&mut self) {
        let open = self.uses.entry(thread::current().id()).or_default();
        open.depth = open.depth.saturating_sub(1);
    }

    /// Takes in that this thread's use, if it has just ended one, has its record.
    pub(super) fn note_record(&mut self) {
        if !self.uses.is_empty() {
            let thread = thread::current().id();
            if self.uses.get(&thread).is_some_and(|open| open.depth == 0) {
                self.uses.remove(&thread);
            }
        }
    }

    /// A drop is no access, since the library keeps the memory until its uses have ended. The
    /// history goes at the next pruning.
    pub(super) fn forget(&mut self, data: Data) {
        self.live.remove(&data);
    }
}

impl Order {
    /// Takes in an access on `stream`, or by the calling code. Unlike a declared one, it
    /// may be another test's, so it does not make the stream this check's business.
    pub(super) fn touch_data(
        &mut self,
        stream: Option<&Stream>,
        data: Data,
        bytes: Range<usize>,
        writes: bool,
        site: Site,
    ) {
        self.activity.has_access = true;
        if bytes.is_empty() {
            return;
        }
        let (mut entry, clock) = (self.tracked.take(data), self.clock_here());
        clock.join(&entry.after_host_writes);
        if writes {
            clock.join(&entry.after_host_reads);
        }
        for (_, _, end) in entry.unrecorded.iter().filter(|(_, wrote, _)| writes || *wrote) {
            match stream {
                Some(stream) => self.operate(stream, Operation::Wait(Arc::clone(end))),
                None => self.learn_point(end),
            }
        }
        if writes {
            entry.unrecorded.clear();
        }
        let kind = if writes { AccessKind::Write } else { AccessKind::Read };
        let touch = Touch { buffer: Arc::clone(&entry.identity), bytes, kind, site };
        if let Some(stream) = stream {
            if !self.tracked.is_trusted {
                self.operate(stream, Operation::Touch(touch));
            }
            let open = self.tracked.uses.get_mut(&thread::current().id());
            open.into_iter().for_each(|open| open.items.push((data, stream.id(), writes)));
        } else {
            let (is_trusted, (line, serial, memory)) = (self.tracked.is_trusted, self.here());
            if !is_trusted {
                line.touch(&touch, serial, memory);
            }
            let after =
                if writes { &mut entry.after_host_writes } else { &mut entry.after_host_reads };
            after.join(&line.clock);
        }
        self.tracked.live.insert(data, entry);
    }

    /// Puts later conflicting accesses after the use that this thread has just ended on `stream`.
    pub(super) fn trust_last_use(&mut self, stream: &Stream) {
        self.tracked.is_trusted = true;
        let end = Point::on(stream.id());
        self.operate(stream, Operation::Reach(Arc::clone(&end)));
        let items = self.tracked.uses.get(&thread::current().id()).map(|open| &open.items);
        for &(data, on, writes) in items.into_iter().flatten().filter(|it| it.1 == stream.id()) {
            if let Some(Entry { unrecorded, .. }) = self.tracked.live.get_mut(&data) {
                unrecorded.retain(|&(other, wrote, _)| (other, wrote) != (on, writes));
                unrecorded.push((on, writes, Arc::clone(&end)));
            }
        }
        self.tracked.note_record();
    }
}
