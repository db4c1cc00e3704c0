//! Following streams' notes from a pending point to what holds it.
//!
//! A report names only what the point is certain to come after. Each point on the way is looked at
//! once, however many chains pass through it, so reports on many streams cost no more than the waits.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::{Cause, Link, PendingWork};
use crate::backend::{Progress, StreamKind};
use crate::notes::Origin;
use crate::stream::Listed;
use crate::timeline::{Point, Timeline};
use crate::track::Position;
use crate::{DeviceType, Error, Marker, Result, StreamId, registry};

/// Every stream with a pending version, wait, gate or piece of host work, and what holds it. For a
/// watchdog. It never waits for device work.
///
/// The driver is asked about a stream only if something has been queued through this library since
/// the stream was last seen idle. An imported stream with no owner is never asked about, and is
/// listed while it has a gate, host work or a version that nobody has seen end.
///
/// ```
/// # use device_sync_core::*;
/// # let device = registry::register("doc", device_sync_cpu::Cpu::new())?.device(0)?;
/// let copy = Stream::builder(device).name("copy").build()?;
/// let _gate = copy.hold()?;
/// let stuck = pending()?.into_iter().find(|work| work.chain[0].stream == copy.id()).unwrap();
/// assert!(matches!(stuck.cause, Cause::Gate(_)));
/// # Ok::<(), Error>(())
/// ```
pub fn pending() -> Result<Vec<PendingWork>> {
    let mut roots = Vec::new();
    for ty in registry::all().filter(|ty| !ty.is_gone()) {
        roots.extend(ty.busy_streams()?);
    }
    Ok(explain(roots))
}

impl DeviceType {
    /// As [`pending`], for this backend's streams alone.
    pub fn pending(self) -> Result<Vec<PendingWork>> {
        self.busy_streams().map(explain)
    }

    fn busy_streams(self) -> Result<Vec<Target>> {
        self.enter()?;
        let root = |Listed { life, .. }| {
            let last = life.track().notes().last_record().filter(|(at, _)| !life.has_ended(*at));
            Target {
                point: life.end(),
                origin: last.map(|(_, origin)| origin),
                life,
                is_tail: true,
            }
        };
        Ok(self.roster().all().into_iter().filter(Listed::is_busy).map(root).collect())
    }
}

/// The error for a wait for `markers` that has run out of time.
pub(crate) fn timed_out<'a>(
    after: Duration,
    markers: impl IntoIterator<Item = &'a Marker>,
) -> Error {
    let roots = markers.into_iter().filter_map(Marker::record).map(|record| Target {
        life: Arc::clone(&record.timeline),
        point: record.point,
        origin: Some(record.origin),
        is_tail: false,
    });
    Error::Timeout { after, pending: Arc::new(explain(roots.collect())) }
}

/// A point that is awaited.
#[derive(Clone)]
struct Target {
    life: Arc<Timeline>,
    point: Point,
    origin: Option<Origin>,
    /// It stands for the whole stream, which for a default stream takes in the blocking ones.
    is_tail: bool,
}

/// What holds a target.
#[derive(Clone)]
struct Finding {
    cause: Cause,
    /// The next target on the way to the cause, and the last. `None` if the cause lies here.
    way: Option<(Target, Target)>,
    /// How many waits lie between the target and the cause.
    hops: usize,
}

impl Finding {
    fn here(cause: Cause) -> Self {
        Self { cause, way: None, hops: 0 }
    }

    /// The nearest gate says most, then the furthest host work, and then the longest chain.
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
fn explain(roots: Vec<Target>) -> Vec<PendingWork> {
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

    /// Finds what holds `start`, and all that it waits for. A loop, since chains can be long.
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

    /// The most telling of the target's gate, its host work, and what holds its sources.
    fn best(&self, target: &Target, sources: &[Target], is_incomplete: bool) -> Option<Finding> {
        let through = |source: &Target| {
            let Finding { cause, way, hops } = self.findings.get(&source.key())?.clone()?;
            let last = way.map_or_else(|| source.clone(), |(_, last)| last);
            Some(Finding { cause, way: Some((source.clone(), last)), hops: hops + 1 })
        };
        let (life, point) = (&target.life, target.point);
        let is_healthy = life.track().device().fault().is_none();
        let own = [
            life.track().gate_before(point.position).filter(|_| is_healthy).map(Cause::Gate),
            life.has_host_work_before(point).then_some(Cause::HostWork),
            is_incomplete.then_some(Cause::Unknown),
        ];
        // Of equals the last is taken, so the earliest wait goes last.
        let findings = own.into_iter().flatten().map(Finding::here);
        findings.chain(sources.iter().rev().filter_map(through)).max_by_key(Finding::rank)
    }

    /// For a source that only native work can be holding. The driver tells whether its stream is
    /// busy, and not whether that is before the target or after it.
    fn ask(&mut self, target: &Target, behind: Option<Finding>) -> Option<Finding> {
        let track = target.life.track();
        let listed = track.device().device_type().roster().get(track.id());
        let answer = self.answers.entry(track.id()).or_insert_with(|| listed?.ask_for_report());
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
        (self.life.track().id(), self.point)
    }

    /// How far its stream is known to have got.
    fn reached(&self) -> Position {
        self.life.ended().max(self.life.track().notes().idle_at())
    }

    /// What it waits for, earliest first, and whether there may be more.
    fn sources(&self) -> (Vec<Self>, bool) {
        let track = self.life.track();
        if track.device().fault().is_some() {
            return (Vec::new(), false);
        }
        let waits = track.notes().waits_between(self.reached(), self.point.position);
        let known =
            waits.known.into_iter().filter(|wait| !wait.backend.is_gone()).filter_map(|wait| {
                let life = wait.backend.roster().get(wait.source)?.life;
                Some(Self { life, point: wait.awaited, origin: wait.origin, is_tail: false })
            });
        let tail =
            |Listed { life, .. }| Self { point: life.end(), life, origin: None, is_tail: false };
        let blocking = if self.is_tail { self.blocking_streams() } else { Vec::new() };
        (known.chain(blocking.into_iter().map(tail)).collect(), waits.is_incomplete)
    }

    /// The streams that keep a default stream busy, though it has not yet waited for them.
    fn blocking_streams(&self) -> Vec<Listed> {
        match self.life.track() {
            track if track.options().kind == StreamKind::Default => {
                track.device().active_blocking_streams()
            }
            _ => Vec::new(),
        }
    }

    /// Whether its stream has a gate, a wait or host work after it, which may be all that keeps it busy.
    fn may_be_held_later(&self) -> bool {
        let (life, track) = (&self.life, self.life.track());
        let later = track.notes().waits_between(self.point.position - 1, Position::MAX);
        later.is_incomplete
            || !later.known.is_empty()
            || track.gate_before(Position::MAX).is_some()
            || life.has_risk_before(life.end())
            || !self.blocking_streams().is_empty()
    }

    fn link(&self) -> Link {
        let track = self.life.track();
        Link {
            stream: track.id(),
            name: track.options().name.clone(),
            device: track.device(),
            version: self.origin.map(|origin| origin.number),
            recorded_at: self.origin.map(|origin| origin.site),
            label: track.to_string(),
        }
    }
}
