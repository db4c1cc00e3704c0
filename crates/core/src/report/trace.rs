//! Following streams' notes from a pending point to what holds it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::{Cause, Link, PendingWork};
use crate::backend::StreamKind;
use crate::notes::Origin;
use crate::stream::Listed;
use crate::timeline::{Point, Timeline};
use crate::{DeviceType, Result, registry};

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
    let mut all = Vec::new();
    for ty in registry::all().filter(|ty| !ty.is_gone()) {
        all.extend(ty.pending()?);
    }
    Ok(all)
}

impl DeviceType {
    /// As [`pending`], for this backend's streams alone.
    pub fn pending(self) -> Result<Vec<PendingWork>> {
        self.enter()?;
        let report = |Listed { life, .. }| {
            let last = life.track().notes().last_record().filter(|(at, _)| !life.has_ended(*at));
            explain(&life, life.end(), last.map(|(_, origin)| origin))
        };
        Ok(self.roster().all().into_iter().filter(Listed::is_busy).map(report).collect())
    }
}

struct Node {
    life: Arc<Timeline>,
    point: Point,
    origin: Option<Origin>,
    /// The index of the node that waits for this one.
    waiter: Option<usize>,
}

/// Why `point` has not been reached.
pub(crate) fn explain(life: &Arc<Timeline>, point: Point, origin: Option<Origin>) -> PendingWork {
    let start = || Node { life: Arc::clone(life), point, origin, waiter: None };
    // The default stream's waits have no positions, so they are tried only if nothing else explains.
    let noted = conclude(&reachable(start(), false));
    if noted.cause == Cause::NativeWork { conclude(&reachable(start(), true)) } else { noted }
}

/// All pending points that `start` waits for, nearest first.
fn reachable(start: Node, with_implied: bool) -> Vec<Node> {
    let mut furthest = HashMap::from([(start.life.track().id(), start.point.position)]);
    let mut nodes = vec![start];
    let (mut next, mut implied) = (0, HashSet::new());
    while let Some(node) = nodes.get(next) {
        let mut sources = noted_sources(node);
        if with_implied {
            // Each stream once: to ask about it moves its end on, so it would always look new.
            let is_new = |(other, ..): &Source| implied.insert(other.life.track().id());
            sources.extend(implied_sources(node).into_iter().filter(is_new));
        }
        for (source, point, origin) in sources {
            let seen = furthest.entry(source.life.track().id()).or_default();
            if *seen < point.position && source.is_pending(point) {
                *seen = point.position;
                nodes.push(Node { life: source.life, point, origin, waiter: Some(next) });
            }
        }
        next += 1;
    }
    nodes
}

type Source = (Listed, Point, Option<Origin>);

fn noted_sources(node: &Node) -> Vec<Source> {
    let waits = node.life.track().notes().waits_before(node.point.position).into_iter();
    let open = waits.filter(|wait| !node.life.has_ended(wait.position));
    let find = |ty: DeviceType, id| (!ty.is_gone()).then(|| ty.roster().get(id)).flatten();
    open.filter_map(|wait| {
        Some((find(wait.backend, wait.source)?, wait.awaited, Some(wait.origin)))
    })
    .collect()
}

fn implied_sources(node: &Node) -> Vec<Source> {
    let this = node.life.track();
    if this.options().kind == StreamKind::NonBlocking {
        return Vec::new();
    }
    let coupled = |other: &Listed| {
        let (other, kinds) =
            (other.life.track(), [this, other.life.track()].map(|t| t.options().kind));
        other.device() == this.device()
            && !kinds.contains(&StreamKind::NonBlocking)
            && (kinds[0] == StreamKind::Default) != (kinds[1] == StreamKind::Default)
    };
    let others = this.device().device_type().roster().all().into_iter().filter(coupled);
    others.map(|other| (other.life.end(), other)).map(|(now, other)| (other, now, None)).collect()
}

/// The chain to the nearest gate, or else to the furthest host work, or else the longest.
fn conclude(nodes: &[Node]) -> PendingWork {
    let gate = nodes.iter().enumerate().find_map(|(index, node)| {
        Some((index, Cause::Gate(node.life.track().gate_before(node.point.position)?)))
    });
    let host_work = || nodes.iter().rposition(|node| node.life.has_risk_before(node.point));
    let (last, cause) = gate
        .or_else(|| Some((host_work()?, Cause::HostWork)))
        .unwrap_or((nodes.len() - 1, Cause::NativeWork));
    let path = std::iter::successors(Some(&nodes[last]), |node| Some(&nodes[node.waiter?]));
    let mut chain: Vec<Link> = path.map(link).collect();
    chain.reverse();
    PendingWork { chain, cause }
}

fn link(node: &Node) -> Link {
    let track = node.life.track();
    Link {
        stream: track.id(),
        name: track.options().name.clone(),
        device: track.device(),
        version: node.origin.map(|origin| origin.number),
        recorded_at: node.origin.map(|origin| origin.site),
        label: track.to_string(),
    }
}
