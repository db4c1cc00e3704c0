//! Buffers and `Tracked` values, whose accesses the library declares.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use device_sync_core::Stream;
use device_sync_core::observe::Data;

use super::{Clock, Identity, Operation, Order, Site, Touch};
use crate::race::AccessKind;

/// The live data that has been touched.
#[derive(Default)]
pub(super) struct TrackedData {
    live: HashMap<Data, Entry>,
    count: u64,
}

/// The host's accesses borrow the data. So each ends before any later one that conflicts with it
/// begins, even if a callback makes it and then passes the data on by a channel.
struct Entry {
    identity: Arc<Identity>,
    after_host_writes: Clock,
    after_host_reads: Clock,
}

impl TrackedData {
    fn take(&mut self, data: Data) -> Entry {
        self.live.remove(&data).unwrap_or_else(|| {
            // The numbers count down, so that they stay clear of those of declared buffers.
            self.count += 1;
            let name = format!("the {} made at {}", data.kind, data.made_at).into();
            let identity = Identity { number: u64::MAX - self.count, name, site: data.made_at };
            let (after_host_writes, after_host_reads) = Default::default();
            Entry { identity: Arc::new(identity), after_host_writes, after_host_reads }
        })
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
        if bytes.is_empty() {
            return;
        }
        let (mut entry, clock) = (self.tracked.take(data), self.clock_here());
        clock.join(&entry.after_host_writes);
        if writes {
            clock.join(&entry.after_host_reads);
        }
        let kind = if writes { AccessKind::Write } else { AccessKind::Read };
        let touch = Touch { buffer: Arc::clone(&entry.identity), bytes, kind, site };
        if let Some(stream) = stream {
            self.operate(stream, Operation::Touch(touch));
        } else {
            let (line, serial, slots, memory) = self.here();
            line.touch(&touch, serial, slots, memory);
            let after =
                if writes { &mut entry.after_host_writes } else { &mut entry.after_host_reads };
            after.join(&line.clock);
        }
        self.tracked.live.insert(data, entry);
    }
}
