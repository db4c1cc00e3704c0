//! Uses of tracked data, each of which is one slice.

use std::thread::{self, ThreadId};

use device_sync_core::observe::TaskId;
use device_sync_core::{Stream, StreamId};

use super::Site;
use super::log::{Contents, Log};
use super::moments::Time;

/// A use that is still queueing its work.
pub(super) struct OpenUse {
    /// `None` if the trace was full.
    entry: Option<usize>,
    /// Where host work would be the use's own. A launch has none: its closure is the user's.
    queues_from: Option<(ThreadId, StreamId)>,
}

impl OpenUse {
    /// Whether host work that this thread queues on `stream` is part of it, and so needs no slice.
    pub(super) fn queues_on(&self, stream: &Stream) -> bool {
        self.queues_from == Some((thread::current().id(), stream.id()))
    }

    /// Its start, if the device gives that no time. Its first host work then does.
    pub(super) fn lend_start(&self, contents: &mut Contents) -> Option<usize> {
        let start = contents.entries[self.entry?].start;
        let time = &mut contents.moments[start].time;
        matches!(time, Time::Estimated).then(|| {
            *time = Time::Pending;
            start
        })
    }
}

impl Log {
    pub(super) fn begin_use(&self, stream: &Stream, id: TaskId, name: &'static str, site: Site) {
        let entry = self.begin_span(stream, name.into(), "use", site);
        let queues_from = (name != "launch").then(|| (thread::current().id(), stream.id()));
        self.lock().uses.insert(id, OpenUse { entry, queues_from });
    }

    pub(super) fn end_use(&self, stream: &Stream, id: TaskId) {
        let open = self.lock().uses.remove(&id);
        if let Some(entry) = open.and_then(|open| open.entry) {
            self.end_span(stream, entry);
        }
    }
}
