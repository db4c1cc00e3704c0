//! One schedule's streams and what they have queued. It runs nothing itself, and has no thread.
//!
//! Only host work is ever chosen. Waits and records are passed as soon as they can be, so that those
//! which core skips, or makes on a helper thread, change no choice.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, OnceLock};
use std::task::Waker;
use std::time::Instant;

use device_sync_core::backend::{HostFn, StreamKind};
use device_sync_core::{Error, Result};

use crate::schedule::{Behaviour, Schedule};

/// Something to wait for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Point {
    /// This many of a queue's operations are done.
    Done(usize, u64),
    Gate(u64),
}

pub(crate) enum Operation {
    /// `None` stands for a kernel that faults.
    Work(Option<HostFn>, u64),
    Wait(Point),
    /// A record, with a place for its time if it is timed.
    Stamp(Option<Arc<OnceLock<Instant>>>),
}

struct Queue {
    device: usize,
    kind: StreamKind,
    operations: VecDeque<Operation>,
    pushed: u64,
    done: u64,
    /// How far it waits for each queue that the default stream couples it to.
    implied: BTreeMap<usize, u64>,
    running: bool,
    /// Set with its first work.
    behaviour: Option<Behaviour>,
}

/// How far work is to go.
#[derive(Clone)]
pub(crate) enum Goal {
    /// As far as the schedule likes.
    Free,
    /// Until these are reached.
    Reach(Vec<Point>),
    /// One step: for these if they can use one, or else any.
    OneStep(Vec<Point>),
}

/// A piece of host work whose turn has come.
pub(crate) struct Step {
    pub(crate) queue: usize,
    pub(crate) work: Option<HostFn>,
    pub(crate) status: Result<()>,
}

pub(crate) struct World {
    pub(crate) schedule: Schedule,
    /// A device's default stream has the device's index.
    queues: Vec<Queue>,
    /// The queues that have operations or are running one, in the order of their making.
    busy: BTreeSet<usize>,
    shut: BTreeSet<u64>,
    faulted: BTreeSet<usize>,
    subscriptions: Vec<(Point, Waker)>,
    serials: u64,
    /// Pieces of host work that are yet to run before a fault.
    until_fault: Option<u64>,
    /// Rises with every change.
    pub(crate) changes: u64,
}

fn fault() -> Error {
    Error::fault("a simulated kernel", 1, "an injected fault")
}

impl World {
    pub(crate) fn new(devices: usize, seed: u64, until_fault: Option<u64>) -> Self {
        let (queues, busy, shut, faulted, subscriptions) = Default::default();
        let schedule = Schedule::new(seed);
        let mut world = Self {
            schedule,
            queues,
            busy,
            shut,
            faulted,
            subscriptions,
            serials: 0,
            until_fault,
            changes: 0,
        };
        (0..devices).for_each(|device| _ = world.add_queue(device, StreamKind::Default));
        world
    }

    pub(crate) fn add_queue(&mut self, device: usize, kind: StreamKind) -> usize {
        let operations = VecDeque::new();
        self.queues.push(Queue {
            device,
            kind,
            operations,
            pushed: 0,
            done: 0,
            implied: BTreeMap::new(),
            running: false,
            behaviour: None,
        });
        self.queues.len() - 1
    }

    pub(crate) fn health(&self, device: usize) -> Result<()> {
        if self.faulted.contains(&device) { Err(fault()) } else { Ok(()) }
    }

    pub(crate) fn fault_all(&mut self) {
        self.faulted.extend(self.busy.iter().map(|&index| self.queues[index].device));
        self.pass_waits();
    }

    pub(crate) fn tail(&self, queue: usize) -> Point {
        Point::Done(queue, self.queues[queue].pushed)
    }

    /// The ends of the busy queues that pass the filter, which is given a device and a kind.
    pub(crate) fn tails(&self, filter: impl Fn(usize, StreamKind) -> bool) -> Vec<Point> {
        let chosen = |&&index: &&usize| filter(self.queues[index].device, self.queues[index].kind);
        self.busy.iter().filter(chosen).map(|&index| self.tail(index)).collect()
    }

    /// What must be reached for the queue to count as idle.
    pub(crate) fn backlog(&self, queue: usize) -> Vec<Point> {
        match self.queues[queue] {
            Queue { kind: StreamKind::Default, device: own, .. } => {
                self.tails(|device, kind| device == own && kind != StreamKind::NonBlocking)
            }
            _ => vec![self.tail(queue)],
        }
    }

    /// What must be reached for the queue to hold fewer than `depth` operations.
    pub(crate) fn room(&self, queue: usize, depth: u64) -> Point {
        Point::Done(queue, (self.queues[queue].pushed + 1).saturating_sub(depth))
    }

    pub(crate) fn has_full_queue(&self, depth: u64) -> bool {
        self.busy.iter().any(|&queue| !self.is_reached(self.room(queue, depth)))
    }

    pub(crate) fn is_reached(&self, point: Point) -> bool {
        match point {
            Point::Done(queue, count) => self.queues[queue].done >= count,
            Point::Gate(gate) => !self.shut.contains(&gate),
        }
    }

    pub(crate) fn are_reached(&self, points: &[Point]) -> bool {
        points.iter().all(|&point| self.is_reached(point))
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.busy.is_empty()
    }

    /// Queues `operation` after the waits that the default stream implies.
    pub(crate) fn push(&mut self, index: usize, operation: Operation) {
        let Queue { device: own, kind: this, .. } = self.queues[index];
        let coupled = |device, kind| {
            let mut kinds = [this, kind];
            kinds.sort_by_key(|&kind| kind == StreamKind::Default);
            device == own && kinds == [StreamKind::Blocking, StreamKind::Default]
        };
        let mut implied =
            if this == StreamKind::NonBlocking { Vec::new() } else { self.tails(coupled) };
        let queue = &mut self.queues[index];
        // A wait that is already queued would only take up room.
        implied.retain(|tail| match *tail {
            Point::Done(other, count) => queue.implied.insert(other, count) != Some(count),
            Point::Gate(_) => true,
        });
        queue.pushed += implied.len() as u64 + 1;
        queue.operations.extend(implied.into_iter().map(Operation::Wait).chain([operation]));
        self.busy.insert(index);
        self.pass_waits();
    }

    pub(crate) fn push_work(&mut self, queue: usize, work: Option<HostFn>) {
        self.queues[queue].behaviour = Some(self.schedule.behaviour(self.queues[queue].behaviour));
        self.serials += 1;
        self.push(queue, Operation::Work(work, self.serials));
    }

    pub(crate) fn shut_gate(&mut self, queue: usize) -> u64 {
        self.serials += 1;
        self.shut.insert(self.serials);
        self.push(queue, Operation::Wait(Point::Gate(self.serials)));
        self.serials
    }

    pub(crate) fn open_gate(&mut self, gate: u64) {
        self.shut.remove(&gate);
        self.pass_waits();
    }

    /// Takes every queue past the waits and records that nothing holds.
    fn pass_waits(&mut self) {
        self.changes += 1;
        while let Some(index) = self.busy.iter().copied().find(|&index| self.can_pass(index)) {
            match self.queues[index].operations.pop_front() {
                None => _ = self.busy.remove(&index),
                Some(passed) => {
                    if let Operation::Stamp(Some(time)) = passed {
                        time.get_or_init(Instant::now);
                    }
                    self.queues[index].done += 1;
                }
            }
        }
    }

    fn can_pass(&self, index: usize) -> bool {
        let queue = &self.queues[index];
        !queue.running
            && match queue.operations.front() {
                Some(Operation::Work(..)) => false,
                Some(&Operation::Wait(point)) => {
                    self.is_reached(point) || self.faulted.contains(&queue.device)
                }
                Some(Operation::Stamp(_)) | None => true,
            }
    }

    /// The queue as a choice, if its next operation is work.
    fn choice(&self, index: usize) -> Option<(usize, Behaviour, u64)> {
        match self.queues[index] {
            Queue { running: false, behaviour: Some(behaviour), ref operations, .. } => {
                match operations.front()? {
                    &Operation::Work(_, serial) => Some((index, behaviour, serial)),
                    _ => None,
                }
            }
            _ => None,
        }
    }

    fn choices(&self) -> impl Iterator<Item = (usize, Behaviour, u64)> {
        self.busy.iter().filter_map(|&index| self.choice(index))
    }

    /// The queues whose next operation stands in the way of `points`.
    fn blockers(&self, points: &[Point]) -> BTreeSet<usize> {
        let (mut found, mut open) = (BTreeSet::new(), points.to_vec());
        while let Some(point) = open.pop() {
            if let Point::Done(index, _) = point
                && !self.is_reached(point)
                && found.insert(index)
                && let Some(&Operation::Wait(next)) = self.queues[index].operations.front()
            {
                open.push(next);
            }
        }
        found
    }

    pub(crate) fn has_choice(&self) -> bool {
        self.choices().next().is_some()
    }

    pub(crate) fn running(&self) -> usize {
        self.busy.iter().filter(|&&index| self.queues[index].running).count()
    }

    /// Starts the next piece of host work on the way to `goal`.
    pub(crate) fn next(&mut self, goal: &Goal) -> Option<Step> {
        let (points, anything) = match goal {
            Goal::Free => (&[][..], false),
            Goal::Reach(points) if self.are_reached(points) => return None,
            Goal::Reach(points) | Goal::OneStep(points) => (&points[..], true),
        };
        let needed = self.blockers(points);
        let wanted = |(index, behaviour, _): &(usize, Behaviour, u64)| {
            behaviour.eager || needed.contains(index)
        };
        let mut choices: Vec<_> = self.choices().filter(wanted).collect();
        if choices.is_empty() && anything {
            // Other work may yet open the gate that is in the way.
            choices.extend(self.choices());
        }
        if choices.is_empty() || !(anything || self.schedule.takes_unforced_step()) {
            return None;
        }
        let index = self.schedule.pick(&choices)?;
        let queue = &mut self.queues[index];
        let Some(Operation::Work(work, _)) = queue.operations.pop_front() else { return None };
        let device = queue.device;
        queue.running = true;
        if work.is_none() || self.until_fault.take_if(|left| *left == 0).is_some() {
            self.faulted.insert(device);
        }
        Some(Step { queue: index, work, status: self.health(device) })
    }

    pub(crate) fn end(&mut self, index: usize) {
        let queue = &mut self.queues[index];
        (queue.running, queue.done) = (false, queue.done + 1);
        self.until_fault = self.until_fault.map(|left| left.saturating_sub(1));
        if self.until_fault.take_if(|left| *left == 0).is_some() {
            self.faulted.insert(queue.device);
        }
        self.pass_waits();
    }

    pub(crate) fn subscribe(&mut self, point: Point, waker: Waker) {
        self.subscriptions.push((point, waker));
    }

    pub(crate) fn subscribed(&self) -> Vec<Point> {
        self.subscriptions.iter().map(|(point, _)| *point).collect()
    }

    /// The wakers whose points have been reached, or all of them.
    pub(crate) fn due(&mut self, all: bool) -> Vec<Waker> {
        let mut subscriptions = std::mem::take(&mut self.subscriptions);
        let is_due = |(point, _): &mut (Point, Waker)| all || self.is_reached(*point);
        let due = subscriptions.extract_if(.., is_due).map(|(_, waker)| waker).collect();
        self.subscriptions = subscriptions;
        due
    }
}
