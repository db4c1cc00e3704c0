//! Replaying a graph by ordinary calls, on a device with no graphs of its own.

use std::collections::BTreeMap;
use std::sync::Arc;

use device_sync_core::extension::{self, graph::Replay};
use device_sync_core::{Result, Stream};

use super::{HostNode, Node, Queued, Work};
use crate::order::Site;

/// How many streams a replay uses at most. Further branches share them.
const LANES: usize = 32;

pub(super) struct Steps {
    /// Each has its lane. Lane 0 is the stream of the replay, and the others are `side_streams`.
    /// The order is that of the capture, so no wait comes before its record.
    steps: Vec<(usize, Step)>,
    /// They never fail, since their host nodes report to the replay.
    side_streams: Vec<Stream>,
}

enum Step {
    /// Host nodes that follow each other, as one piece of host work.
    Host(Arc<Vec<Arc<HostNode>>>),
    Other(Work),
    Record,
    /// A wait for the record with this number.
    Wait(usize),
}

impl Steps {
    pub(super) fn compile(nodes: &[Node], streams: &[Stream]) -> Result<Self> {
        let lane_of = |node: &Node| node.stream % LANES;
        let source_of = |node: &Node| match node.work {
            Work::Wait(source) if lane_of(&nodes[source]) != lane_of(node) => Some(source),
            _ => None,
        };
        let mut records: BTreeMap<_, _> =
            nodes.iter().filter_map(source_of).map(|it| (it, 0)).collect();
        records.values_mut().enumerate().for_each(|(number, slot)| *slot = number);

        let mut steps = Vec::new();
        for (index, node) in nodes.iter().enumerate() {
            let lane = lane_of(node);
            match (&node.work, steps.last_mut()) {
                (Work::Host(node), Some((last, Step::Host(run)))) if *last == lane => {
                    Arc::make_mut(run).push(Arc::clone(node));
                }
                (Work::Host(node), _) => {
                    steps.push((lane, Step::Host(vec![Arc::clone(node)].into())))
                }
                (Work::Wait(_), _) => {
                    steps
                        .extend(source_of(node).map(|source| (lane, Step::Wait(records[&source]))));
                }
                (work, _) => steps.push((lane, Step::Other(work.clone()))),
            }
            if records.contains_key(&index) {
                steps.push((lane, Step::Record));
            }
        }
        let twin = |stream: &Stream| {
            let builder = Stream::builder(stream.device()).priority(stream.priority());
            builder.name(format!("{} (graph)", stream.name().unwrap_or("branch"))).build()
        };
        let side_streams = streams.iter().take(LANES).skip(1).map(twin).collect::<Result<_>>()?;
        Ok(Self { steps, side_streams })
    }

    /// # Safety
    ///
    /// As for `Program::queue`.
    pub(super) unsafe fn queue(
        &self,
        stream: &Stream,
        replay: Option<&Arc<Replay>>,
        site: Site,
        queued: &mut Queued,
    ) -> Result<()> {
        let wait = |waiter, marker: &_| extension::wait_for_order(waiter, marker, site);
        if !self.side_streams.is_empty() {
            let start = extension::mark(stream, site)?;
            self.side_streams.iter().try_for_each(|side| wait(side, &start))?;
        }
        let mut records = Vec::new();
        let mut outcome = self.steps.iter().try_for_each(|(lane, step)| {
            let lane = lane.checked_sub(1).map_or(stream, |side| &self.side_streams[side]);
            // SAFETY: the caller's promise.
            unsafe {
                match step {
                    Step::Host(nodes) => {
                        let (nodes, replay) = (Arc::clone(nodes), replay.cloned());
                        let run = move |it: Arc<Replay>| {
                            nodes.iter().for_each(|node| it.run(|| node.run()))
                        };
                        lane.enqueue(move || replay.map_or((), run))
                    }
                    Step::Other(Work::Command(command)) => command.queue(lane),
                    Step::Other(Work::Timestamp(timestamp)) => timestamp.record(lane),
                    Step::Other(Work::Graph(inner)) => inner.queue(lane, replay, site, queued),
                    Step::Other(_) => Ok(()),
                    Step::Record => extension::mark(lane, site).map(|marker| records.push(marker)),
                    Step::Wait(number) => wait(lane, &records[*number]),
                }
            }?;
            queued.has_work = true;
            Ok(())
        });
        for side in &self.side_streams {
            let joined = extension::mark(side, site).and_then(|end| wait(stream, &end));
            queued.unjoined.extend(joined.is_err().then(|| side.clone()));
            outcome = outcome.and(joined);
        }
        outcome
    }
}
