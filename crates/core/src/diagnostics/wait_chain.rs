//! Following streams' wait logs from a pending point to what holds it.
//!
//! Each point on the way is examined once, however many chains pass through it. So a report on many
//! streams costs time in proportion to their waits.

use std::collections::HashMap;
use std::sync::Arc;

use crate::device::{Cause, Link, PendingWork};
use crate::progress::{Point, StreamState, Timeline};
use crate::values::{Position, Progress, RecordSite, StreamId, StreamKind};

/// A point that is awaited.
#[derive(Clone)]
pub(super) struct Target {
    pub(super) timeline: Arc<Timeline>,
    pub(super) point: Point,
    pub(super) origin: Option<RecordSite>,
    /// The target is the end of the whole stream. For a default stream that includes the blocking
    /// streams.
    pub(super) is_tail: bool,
}

/// What holds a target.
#[derive(Clone)]
struct Finding {
    cause: Cause,
    /// The next target on the way to the cause, and the last one. It is `None` if the cause is on
    /// this target's own stream.
    way: Option<(Target, Target)>,
    /// How many waits lie between the target and the cause.
    hops: usize,
}

impl Finding {
    fn here(cause: Cause) -> Self {
        Self { cause, way: None, hops: 0 }
    }

    /// A higher rank makes a better explanation. The nearest gate is best, then the furthest host
    /// work, and then the longest chain.
    fn rank(&self) -> (u8, usize) {
        match self.cause {
            Cause::Gate(_) => (3, usize::MAX - self.hops),
            Cause::HostWork => (2, self.hops),
            Cause::Unknown => (1, 0),
            Cause::NativeWork => (0, self.hops),
        }
    }
}

/// Why each of `roots`, which are known to be pending, has not been reached.
pub(super) fn explain(roots: Vec<Target>) -> Vec<PendingWork> {
    let longest = if roots.len() > 1 { PendingWork::MAX_LINKS } else { usize::MAX };
    let mut search = Search::default();
    roots.iter().map(|root| search.explain(root, longest)).collect()
}

#[derive(Default)]
struct Search {
    /// `None` for a target that has been reached, or is still being looked at.
    findings: HashMap<Key, Option<Finding>>,
    /// What the driver has said of each stream; `None` if it could not be asked.
    answers: HashMap<StreamId, Option<Progress>>,
}

type Key = (StreamId, Point);

impl Search {
    fn explain(&mut self, root: &Target, longest: usize) -> PendingWork {
        let (sources, is_incomplete) = root.sources();
        sources.iter().for_each(|source| self.look_behind(source));
        let own = if is_incomplete { Cause::Unknown } else { Cause::NativeWork };
        let finding = self.best(root, &sources, is_incomplete).unwrap_or(Finding::here(own));
        let mut work = PendingWork {
            chain: vec![root.link()],
            cause: finding.cause,
            omitted: 0,
            suspect: None,
        };
        let Some((mut next, last)) = finding.way else { return work };
        if finding.cause == Cause::Unknown {
            work.suspect = Some(next.link());
            return work;
        }
        let between = (finding.hops - 1).min(longest - 2);
        for _ in 0..between {
            work.chain.push(next.link());
            if let Some(Some(Finding { way: Some((after, _)), .. })) =
                self.findings.get(&next.key())
            {
                next = after.clone();
            }
        }
        work.chain.push(last.link());
        work.omitted = finding.hops - 1 - between;
        work
    }

    /// Fills in `findings` for `start` and for all that it waits for. This is a loop and not a
    /// recursion, because chains can be long.
    fn look_behind(&mut self, start: &Target) {
        let mut stack = vec![(start.clone(), None)];
        while let Some((target, sources)) = stack.pop() {
            match sources {
                None if self.findings.contains_key(&target.key()) => {}
                None => {
                    self.findings.insert(target.key(), None);
                    if target.reached() < target.point.position {
                        let (sources, is_incomplete) = target.sources();
                        stack.push((target, Some((sources.clone(), is_incomplete))));
                        stack.extend(sources.into_iter().map(|source| (source, None)));
                    }
                }
                Some((sources, is_incomplete)) => {
                    let finding = match self.best(&target, &sources, is_incomplete) {
                        Some(certain @ Finding { cause: Cause::Gate(_) | Cause::HostWork, .. }) => {
                            Some(certain)
                        }
                        unseen => self.ask(&target, unseen),
                    };
                    self.findings.insert(target.key(), finding);
                }
            }
        }
    }

    /// The finding of the highest rank, among the target's own gate, its host work and what holds
    /// its sources.
    fn best(&self, target: &Target, sources: &[Target], is_incomplete: bool) -> Option<Finding> {
        let through = |source: &Target| {
            let Finding { cause, way, hops } = self.findings.get(&source.key())?.clone()?;
            let last = way.map_or_else(|| source.clone(), |(_, last)| last);
            Some(Finding { cause, way: Some((source.clone(), last)), hops: hops + 1 })
        };
        let (timeline, point) = (&target.timeline, target.point);
        let is_healthy = timeline.stream().device.fault().is_none();
        let own = [
            timeline.stream().gate_before(point.position).filter(|_| is_healthy).map(Cause::Gate),
            timeline.has_host_work_before(point).then_some(Cause::HostWork),
            is_incomplete.then_some(Cause::Unknown),
        ];
        // `max_by_key` takes the last of equal ranks, so the sources are reversed to prefer the
        // earliest wait.
        let findings = own.into_iter().flatten().map(Finding::here);
        findings.chain(sources.iter().rev().filter_map(through)).max_by_key(Finding::rank)
    }

    /// Asks the driver about a source that only native work can be holding. The driver says whether
    /// the stream is busy, but not whether that is before the target or after it.
    fn ask(&mut self, target: &Target, behind: Option<Finding>) -> Option<Finding> {
        let stream = target.timeline.stream();
        let answer = self.answers.entry(stream.id).or_insert_with(|| query_for_report(stream));
        match answer {
            Some(Progress::Done) => None,
            _ if behind.is_some() => behind,
            Some(Progress::Pending) if !target.may_be_held_later() => {
                Some(Finding::here(Cause::NativeWork))
            }
            _ => Some(Finding::here(Cause::Unknown)),
        }
    }
}

impl Target {
    fn key(&self) -> Key {
        (self.timeline.stream().id, self.point)
    }

    /// How far its stream is known to have got.
    fn reached(&self) -> Position {
        self.timeline.ended().max(self.timeline.stream().idle_at())
    }

    /// What it waits for, earliest first, and whether there may be more.
    fn sources(&self) -> (Vec<Self>, bool) {
        let stream = self.timeline.stream();
        if stream.device.fault().is_some() {
            return (Vec::new(), false);
        }
        let waits = stream.wait_log.waits_between(self.reached(), self.point.position);
        let known = waits
            .known
            .into_iter()
            .filter(|wait| !wait.device_type.is_forked_or_exiting())
            .filter_map(|wait| {
                let timeline = wait.device_type.streams().get(wait.source)?;
                Some(Self { timeline, point: wait.awaited, origin: wait.origin, is_tail: false })
            });
        let tail = |timeline: Arc<Timeline>| Self {
            point: timeline.end(),
            timeline,
            origin: None,
            is_tail: false,
        };
        let blocking = if self.is_tail { self.blocking_streams() } else { Vec::new() };
        (known.chain(blocking.into_iter().map(tail)).collect(), waits.is_incomplete)
    }

    /// The streams that keep a default stream busy, though it has not yet waited for them.
    fn blocking_streams(&self) -> Vec<Arc<Timeline>> {
        let StreamState { device, kind, .. } = &**self.timeline.stream();
        let active = (*kind == StreamKind::Default)
            .then(|| device.attached().active_blocking.lock().clone());
        active
            .into_iter()
            .flatten()
            .filter_map(|id| device.device_type().streams().get(id))
            .collect()
    }

    /// Whether its stream has a gate, a wait or host work after it, which may be all that keeps it
    /// busy.
    fn may_be_held_later(&self) -> bool {
        let (timeline, stream) = (&self.timeline, self.timeline.stream());
        let later = stream.wait_log.waits_between(self.point.position - 1, Position::MAX);
        later.is_incomplete
            || !later.known.is_empty()
            || stream.gate_before(Position::MAX).is_some()
            || timeline.has_unresolved_before(timeline.end())
            || !self.blocking_streams().is_empty()
    }

    fn link(&self) -> Link {
        let stream = self.timeline.stream();
        Link {
            stream: stream.id,
            name: stream.name().map(Into::into),
            device: stream.device,
            version: self.origin.map(|origin| origin.number),
            recorded_at: self.origin.map(|origin| origin.site),
            label: stream.to_string(),
        }
    }
}

/// As `query_driver`. Once that has said idle, reports do not ask again until there is more work.
pub(super) fn query_for_report(stream: &StreamState) -> Option<Progress> {
    let now = stream.take_position();
    let answer = stream.query_driver().ok().flatten();
    if answer == Some(Progress::Done) {
        stream.set_idle_at(now);
    }
    answer
}
