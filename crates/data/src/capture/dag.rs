//! The nodes of a capture, and which come after which.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::rc::Rc;

use device_sync_core::extension::graph::{Capture, Edge};
use device_sync_core::{Marker, Result, Stream, StreamId};

use crate::order::{Clock, Mode, Site};
use crate::program::{Node, Work};

/// A captured use, and a record just after it. In a capture a record adds no node.
#[derive(Clone)]
pub(super) struct CapturedUse {
    stream: StreamId,
    node: usize,
    marker: Rc<Marker>,
}

/// Some uses, of which only the latest on each stream is kept.
#[derive(Clone, Default)]
pub(super) struct Frontier(BTreeMap<StreamId, CapturedUse>);

impl Frontier {
    fn add(&mut self, new: &CapturedUse) {
        if self.0.get(&new.stream).is_none_or(|old| old.node < new.node) {
            self.0.insert(new.stream, new.clone());
        }
    }

    pub(super) fn absorb(&mut self, other: &Self) {
        other.0.values().for_each(|it| self.add(it));
    }

    /// Whether no other stream than `stream` has a use in it.
    pub(super) fn is_only_on(&self, stream: Option<StreamId>) -> bool {
        self.0.keys().all(|it| Some(*it) == stream)
    }

    /// The index of its newest node.
    pub(super) fn newest(&self) -> Option<usize> {
        self.0.values().map(|it| it.node).max()
    }
}

/// The uses of one piece of data within a capture.
#[derive(Default)]
pub(super) struct CapturedHistory {
    /// The last write, or the uses of the memory's previous owner.
    writes: Frontier,
    reads: Frontier,
}

impl CapturedHistory {
    pub(super) fn inheriting(writes: Frontier) -> Self {
        Self { writes, reads: Frontier::default() }
    }

    /// Adds to `needs` the uses that a new one in `mode` conflicts with.
    pub(super) fn collect_needs(&self, mode: Mode, needs: &mut Frontier) {
        needs.absorb(&self.writes);
        if mode != Mode::Read {
            needs.absorb(&self.reads);
        }
    }

    pub(super) fn add(&mut self, new: &CapturedUse, mode: Mode) {
        if mode == Mode::Read {
            return self.reads.add(new);
        }
        *self = Self::default();
        self.writes.add(new);
    }
}

#[derive(Default)]
pub(super) struct Dag {
    pub(super) nodes: Vec<Node>,
    /// The streams that have nodes, in the order of their first.
    pub(super) streams: Vec<Stream>,
    ends: BTreeMap<StreamId, End>,
    /// Where each record's stream ended at the time, if it had a node.
    records: Vec<Option<End>>,
}

/// The end of one stream.
#[derive(Clone)]
struct End {
    /// An index into `streams`.
    stream: usize,
    node: usize,
    after: Clock,
}

impl Dag {
    /// Takes in the records and waits that have been made since the last call.
    pub(super) fn catch_up(&mut self) {
        for edge in Capture::take_edges() {
            match edge {
                Edge::Record(stream) => self.records.push(self.ends.get(&stream).cloned()),
                Edge::Wait(stream, record) => {
                    let Some(source) = self.records.get(record).cloned().flatten() else {
                        continue;
                    };
                    let id = self.streams[source.stream].id();
                    if !self.is_after(stream.id(), id, source.node) {
                        let end = self.push(&stream, None, Work::Wait(source.node));
                        let implied = source.after.entries().iter().copied();
                        end.after.join(implied.chain([(id, source.node as u64)]));
                    }
                }
            }
        }
    }

    fn push(
        &mut self,
        stream: &Stream,
        label: Option<(&'static str, Site)>,
        work: Work,
    ) -> &mut End {
        let end = self.ends.entry(stream.id()).or_insert_with(|| {
            self.streams.push(stream.clone());
            End { stream: self.streams.len() - 1, node: 0, after: Clock::default() }
        });
        end.node = self.nodes.len();
        self.nodes.push(Node { stream: end.stream, label, work });
        end
    }

    fn is_after(&self, stream: StreamId, source: StreamId, node: usize) -> bool {
        stream == source
            || self.ends.get(&stream).is_some_and(|it| it.after.covers(source, node as u64))
    }

    /// Whether the next node on `stream` comes after all of `uses` already.
    pub(super) fn comes_after(&self, stream: StreamId, uses: &Frontier) -> bool {
        uses.0.values().all(|it| self.is_after(stream, it.stream, it.node))
    }

    /// Joins `stream` to the capture, and makes it wait for `needs`.
    pub(super) fn wait_for(&mut self, stream: &Stream, needs: Frontier) -> Result<()> {
        Capture::join(stream)?;
        let mut needs: Vec<_> = needs.0.into_values().collect();
        // The newest goes first, because a wait for it may imply the others.
        needs.sort_unstable_by_key(|it| Reverse(it.node));
        for need in needs {
            self.catch_up();
            if !self.is_after(stream.id(), need.stream, need.node) {
                stream.wait(&need.marker)?;
            }
        }
        Ok(())
    }

    pub(super) fn add_use(
        &mut self,
        stream: &Stream,
        label: (&'static str, Site),
        work: Work,
    ) -> Result<CapturedUse> {
        self.catch_up();
        let node = self.push(stream, Some(label), work).node;
        Ok(CapturedUse { stream: stream.id(), node, marker: Rc::new(stream.mark()?) })
    }
}
