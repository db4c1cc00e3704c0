//! One schedule's streams and what they have queued. It runs nothing itself, and has no thread.
//!
//! Only host work is ever chosen. Waits and records are passed as soon as they can be, so that those
//! which core skips, or makes on a helper thread, change no choice.
//!
//! A change visits only the queues that it affects, so a step costs the same among many streams.

mod choices;
mod demand;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, VecDeque};
use std::sync::{Arc, OnceLock};
use std::task::Waker;
use std::time::Instant;

pub(crate) use choices::{Choice, Choices, Priority};
pub(crate) use demand::Demand;
use device_sync_core::backend::{HostFn, StreamKind};
use device_sync_core::{Error, Result};

use crate::plan::{Ran, Site};
use crate::schedule::{Behaviour, Schedule};

/// The moment at which `count` of a queue's operations are done.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Point {
    pub(crate) queue: usize,
    pub(crate) count: u64,
}

pub(crate) enum Operation {
    /// With no `work` it is a kernel that faults.
    Work {
        work: Option<HostFn>,
        serial: u64,
        site: Site,
    },
    Wait(Point),
    Gate(u64),
    /// A record, with a place for its time if it is timed.
    Stamp(Option<Arc<OnceLock<Instant>>>),
}

#[derive(Default)]
struct Queue {
    device: usize,
    kind: StreamKind,
    name: Option<Box<str>>,
    operations: VecDeque<Operation>,
    pushed: u64,
    done: u64,
    /// How far a blocking queue already waits for its device's default queue.
    implied: u64,
    running: bool,
    /// Set with its first work.
    behaviour: Option<Behaviour>,
    /// Its entry among the choices, while its next operation is work.
    choice: Option<Choice>,
    /// The queue that its next operation waits for.
    waits_for: Option<usize>,
    /// The queues that wait for this one, each after the count that it needs.
    waiters: BinaryHeap<Reverse<(u64, usize)>>,
    /// Wakers, by the count that they need and then by arrival.
    subscriptions: BTreeMap<(u64, u64), Waker>,
    /// The count that the goal needs of it, until that is reached.
    goal: Option<u64>,
    /// For each [`Demand`], how many points and waiting queues make it needed.
    demand: [u32; 2],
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
    /// Those of them that are blocking or default queues, after their device.
    busy_blocking: BTreeSet<(usize, usize)>,
    /// Each default queue's backlog, until it or a blocking queue grows. A loop that polls it thus
    /// keeps one goal, and does not visit every queue each time.
    backlogs: BTreeMap<usize, Arc<[Point]>>,
    /// The queues that may be able to pass their next operation.
    unsettled: Vec<usize>,
    /// The blocking queues that have grown since their default queue last did, after their device.
    grown: BTreeSet<(usize, usize)>,
    choices: Choices,
    /// The queue of each shut gate.
    shut: BTreeMap<u64, usize>,
    faulted: BTreeSet<usize>,
    /// The points of [`Demand::Goal`], and how many of them are not reached.
    goal: (Arc<[Point]>, usize),
    /// How many subscriptions are waiting.
    subscriptions: usize,
    /// The wakers whose points have been reached.
    due: Vec<Waker>,
    running: usize,
    /// The queue that the schedule starves, once it has work.
    starved: Option<usize>,
    /// Pieces of host work that are yet to run before a fault.
    until_fault: Option<u64>,
    /// How many pieces of host work and gates have been queued.
    pub(crate) serials: u64,
    /// How many pieces of host work have started.
    pub(crate) steps: u64,
    /// Some piece did not run as soon as it was queued.
    pub(crate) has_lagged: bool,
    /// The pieces in the order of their starts, if that is being recorded.
    pub(crate) trace: Option<Vec<Ran>>,
    /// Rises with every change.
    pub(crate) changes: u64,
}

impl World {
    pub(crate) fn new(devices: usize, schedule: Schedule, until_fault: Option<u64>) -> Self {
        let default = |device| Queue { device, kind: StreamKind::Default, ..Queue::default() };
        Self {
            schedule,
            queues: (0..devices).map(default).collect(),
            busy: BTreeSet::new(),
            busy_blocking: BTreeSet::new(),
            backlogs: BTreeMap::new(),
            unsettled: Vec::new(),
            grown: BTreeSet::new(),
            choices: Choices::default(),
            shut: BTreeMap::new(),
            faulted: BTreeSet::new(),
            goal: Default::default(),
            subscriptions: 0,
            due: Vec::new(),
            running: 0,
            starved: None,
            until_fault,
            serials: 0,
            steps: 0,
            has_lagged: false,
            trace: None,
            changes: 0,
        }
    }

    pub(crate) fn add_queue(
        &mut self,
        device: usize,
        kind: StreamKind,
        name: Option<&str>,
    ) -> usize {
        self.queues.push(Queue { device, kind, name: name.map(Into::into), ..Queue::default() });
        self.queues.len() - 1
    }

    /// What reports call the queue.
    pub(crate) fn label(&self, queue: usize) -> String {
        match &self.queues[queue] {
            Queue { name: Some(name), .. } => format!("{name:?}"),
            Queue { kind: StreamKind::Default, device, .. } => {
                format!("the default stream of device {device}")
            }
            _ => {
                let defaults = self.queues.partition_point(|it| it.kind == StreamKind::Default);
                format!("the test's stream number {}", queue + 1 - defaults)
            }
        }
    }

    /// The schedule, in words.
    pub(crate) fn describe_schedule(&self) -> String {
        self.schedule.describe(self.starved.map(|queue| self.label(queue)))
    }

    pub(crate) fn health(&self, device: usize) -> Result<()> {
        match self.faulted.contains(&device) {
            true => Err(Error::fault("a simulated kernel", 1, "an injected fault")),
            false => Ok(()),
        }
    }

    pub(crate) fn has_fault(&self) -> bool {
        !self.faulted.is_empty()
    }

    /// Faults the device. Its queues drop their waits at the next change.
    fn fault(&mut self, device: usize) {
        if self.faulted.insert(device) {
            let is_its = |&&index: &&usize| self.queues[index].device == device;
            self.unsettled.extend(self.busy.iter().filter(is_its));
        }
    }

    /// Whether a device that has not faulted has something queued.
    pub(crate) fn has_work_without_fault(&self) -> bool {
        self.busy.iter().any(|&index| !self.faulted.contains(&self.queues[index].device))
    }

    pub(crate) fn fault_all(&mut self) {
        self.faulted.extend(self.busy.iter().map(|&index| self.queues[index].device));
        self.unsettled.extend(&self.busy);
        self.pass_waits();
    }

    pub(crate) fn tail(&self, queue: usize) -> Point {
        Point { queue, count: self.queues[queue].pushed }
    }

    /// The ends of the busy queues that pass the filter, which is given a device.
    pub(crate) fn tails(&self, filter: impl Fn(usize) -> bool) -> Vec<Point> {
        let chosen = |&&index: &&usize| filter(self.queues[index].device);
        self.busy.iter().filter(chosen).map(|&index| self.tail(index)).collect()
    }

    /// What must be reached for the queue to count as idle.
    pub(crate) fn backlog(&mut self, queue: usize) -> Arc<[Point]> {
        let Queue { kind: StreamKind::Default, device, .. } = self.queues[queue] else {
            return [self.tail(queue)].into();
        };
        let busy = self.busy_blocking.range((device, 0)..(device + 1, 0));
        if busy.clone().next().is_none() {
            return Arc::default();
        }
        let tails = busy.map(|&(_, queue)| Point { queue, count: self.queues[queue].pushed });
        Arc::clone(self.backlogs.entry(device).or_insert_with(|| tails.collect()))
    }

    /// What must be reached for the queue to hold fewer than `depth` operations.
    pub(crate) fn room(&self, queue: usize, depth: u64) -> Point {
        Point { queue, count: (self.queues[queue].pushed + 1).saturating_sub(depth) }
    }

    pub(crate) fn has_full_queue(&self, depth: u64) -> bool {
        self.busy.iter().any(|&queue| !self.is_reached(self.room(queue, depth)))
    }

    fn is_reached(&self, point: Point) -> bool {
        self.queues[point.queue].done >= point.count
    }

    pub(crate) fn are_reached(&self, points: &[Point]) -> bool {
        let (goal, left) = &self.goal;
        if std::ptr::eq(points, &**goal) {
            return *left == 0;
        }
        points.iter().all(|&point| self.is_reached(point))
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.busy.is_empty()
    }

    pub(crate) fn has_shut_gate(&self) -> bool {
        !self.shut.is_empty()
    }

    /// Queues `operation` after the waits that the default stream implies.
    pub(crate) fn push(&mut self, index: usize, operation: Operation) {
        let implied = self.take_implied_waits(index);
        let queue = &mut self.queues[index];
        queue.pushed += implied.len() as u64 + 1;
        queue.operations.extend(implied.into_iter().map(Operation::Wait).chain([operation]));
        self.busy.insert(index);
        if queue.kind != StreamKind::NonBlocking {
            self.busy_blocking.insert((queue.device, index));
            self.backlogs.remove(&queue.device);
        }
        self.unsettled.push(index);
        self.pass_waits();
    }

    /// The waits that the queue's next operation implies, but for those that it already has.
    fn take_implied_waits(&mut self, index: usize) -> Vec<Point> {
        let Queue { device, kind, .. } = self.queues[index];
        let mut others = Vec::new();
        if kind == StreamKind::Default {
            let grown = self.grown.extract_if((device, 0)..(device + 1, 0), |_| true);
            others.extend(grown.map(|(_, queue)| queue));
        } else if kind == StreamKind::Blocking {
            self.grown.insert((device, index));
            let count = self.queues[device].pushed;
            if std::mem::replace(&mut self.queues[index].implied, count) != count {
                others.push(device);
            }
        }
        others.into_iter().filter(|it| self.busy.contains(it)).map(|it| self.tail(it)).collect()
    }

    pub(crate) fn push_work(&mut self, queue: usize, work: Option<HostFn>, site: Site) {
        let behaviour = self.schedule.behaviour(self.queues[queue].behaviour);
        self.queues[queue].behaviour = Some(behaviour);
        if self.schedule.starves(behaviour) {
            self.starved = Some(queue);
        }
        self.serials += 1;
        self.push(queue, Operation::Work { work, serial: self.serials, site });
    }

    pub(crate) fn shut_gate(&mut self, queue: usize) -> u64 {
        self.serials += 1;
        self.shut.insert(self.serials, queue);
        self.push(queue, Operation::Gate(self.serials));
        self.serials
    }

    pub(crate) fn open_gate(&mut self, gate: u64) {
        self.unsettled.extend(self.shut.remove(&gate));
        self.pass_waits();
    }

    /// Takes every queue past the waits and records that nothing holds.
    fn pass_waits(&mut self) {
        self.changes += 1;
        while let Some(index) = self.unsettled.pop() {
            while self.pass_one(index) {}
            self.update_choice(index);
        }
    }

    /// Passes the queue's next operation, if that is a record or a wait that is over.
    fn pass_one(&mut self, index: usize) -> bool {
        let queue = &self.queues[index];
        let honours_waits = !self.faulted.contains(&queue.device);
        match queue.operations.front() {
            _ if queue.running => return false,
            None => {
                self.busy.remove(&index);
                self.busy_blocking.remove(&(queue.device, index));
                self.queues[index].operations.shrink_to(16);
                return false;
            }
            Some(Operation::Work { .. }) => return false,
            Some(Operation::Gate(gate)) if honours_waits && self.shut.contains_key(gate) => {
                return false;
            }
            Some(&Operation::Wait(point)) if honours_waits && !self.is_reached(point) => {
                if queue.waits_for.is_none() {
                    self.queues[point.queue].waiters.push(Reverse((point.count, index)));
                    self.set_waits_for(index, Some(point.queue));
                }
                return false;
            }
            Some(Operation::Stamp(Some(time))) => _ = time.get_or_init(Instant::now),
            Some(_) => {}
        }
        self.set_waits_for(index, None);
        self.queues[index].operations.pop_front();
        self.count_done(index);
        true
    }

    /// Counts one of the queue's operations as done, and tells whoever waited for that.
    fn count_done(&mut self, index: usize) {
        let queue = &mut self.queues[index];
        queue.done += 1;
        while let Some(&Reverse((count, waiter))) = queue.waiters.peek()
            && count <= queue.done
        {
            queue.waiters.pop();
            self.unsettled.push(waiter);
        }
        self.end_demands(index);
    }

    /// How many pieces of host work have started and not ended.
    pub(crate) fn running(&self) -> usize {
        self.running
    }

    /// Starts the piece that the schedule picks. With no `demand`, nothing forces one to run.
    pub(crate) fn next(&mut self, demand: Option<Demand>) -> Option<Step> {
        let index = self.schedule.pick(&self.choices, demand, self.serials)?;
        let queue = &mut self.queues[index];
        let Some(Operation::Work { work, serial, site }) = queue.operations.pop_front() else {
            return None;
        };
        let device = queue.device;
        queue.running = true;
        self.update_choice(index);
        (self.running, self.steps) = (self.running + 1, self.steps + 1);
        let free_from = self.serials + u64::from(demand.is_some());
        self.has_lagged |= free_from > serial;
        if let Some(trace) = &mut self.trace {
            trace.push(Ran { serial, queue: index, site, free_from });
        }
        if work.is_none() || self.until_fault.take_if(|left| *left == 0).is_some() {
            self.fault(device);
        }
        Some(Step { queue: index, work, status: self.health(device) })
    }

    pub(crate) fn end(&mut self, index: usize) {
        (self.queues[index].running, self.running) = (false, self.running - 1);
        self.count_done(index);
        self.until_fault = self.until_fault.map(|left| left.saturating_sub(1));
        if self.until_fault.take_if(|left| *left == 0).is_some() {
            self.fault(self.queues[index].device);
        }
        self.unsettled.push(index);
        self.pass_waits();
    }
}
