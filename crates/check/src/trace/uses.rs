//! Uses of tracked data, each of which is one slice.

use std::thread::{self, ThreadId};

use device_sync_core::observe::TaskId;
use device_sync_core::{Stream, StreamId};

use super::{Log, Moment, Shape, Site, micros};

/// A use that is still queueing its work.
pub(super) struct OpenUse {
    /// Its entry's index, start and end, unless the trace was full or host work has taken it over.
    entry: Option<(usize, Moment, Moment)>,
    /// The time of the call, on a device without timing.
    called_at: Option<f64>,
    /// Where host work would be the use's own. A launch has none: its closure is the user's.
    queues_from: Option<(ThreadId, StreamId)>,
}

impl Log {
    pub(super) fn begin_use(&self, stream: &Stream, id: TaskId, name: &'static str, site: Site) {
        let end = Moment::default();
        let shape = Shape::Span { name: name.into(), category: "use", end: end.clone() };
        let entry = self.add(stream, shape, site).map(|(index, start)| (index, start, end));
        let called_at = self.origin(stream).is_none().then(|| micros(self.start));
        if let (Some((_, start, _)), None) = (&entry, called_at) {
            self.stamp(stream, start.clone());
        }
        let queues_from = (name != "launch").then(|| (thread::current().id(), stream.id()));
        self.state.get().lock().uses.insert(id, OpenUse { entry, called_at, queues_from });
    }

    /// Whether this host work is what an open use queues, and so needs no slice of its own. On a
    /// device without timing, the use then gets the times at which it runs.
    pub(super) fn adopt(&self, stream: &Stream, task: TaskId) -> bool {
        let (state, here) = (&mut *self.state.get().lock(), (thread::current().id(), stream.id()));
        let Some(open) = state.uses.values_mut().find(|it| it.queues_from == Some(here)) else {
            return false;
        };
        let entry = open.entry.take_if(|_| open.called_at.is_some());
        state.tasks.extend(entry.map(|(index, ..)| (task, index)));
        true
    }

    pub(super) fn end_use(&self, stream: &Stream, id: TaskId) {
        let open = self.state.get().lock().uses.remove(&id);
        if let Some(OpenUse { entry: Some((_, start, end)), called_at, .. }) = open {
            called_at.into_iter().for_each(|at| start.set(at));
            self.stamp(stream, end);
        }
    }
}
