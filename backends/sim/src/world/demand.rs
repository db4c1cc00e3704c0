//! Which queues stand in the way of what the program waits for.
//!
//! A queue is *needed* if it has a demanded point that is not reached, or if a needed queue waits
//! for it. Each queue counts its reasons, and passes a change on only when it gains its first or
//! loses its last.

use std::mem;
use std::sync::Arc;
use std::task::Waker;

use super::{Point, World};

/// A set of points that force work to run.
#[derive(Clone, Copy)]
pub(crate) enum Demand {
    /// The points that were last given to [`World::aim`].
    Goal,
    /// The points that futures and callbacks wait for.
    Subscriptions,
}

impl Demand {
    pub(super) const ALL: [Self; 2] = [Self::Goal, Self::Subscriptions];
}

impl World {
    /// Makes `points`, which are on different queues, the goal. Returns whether they are reached.
    pub(crate) fn aim(&mut self, points: &Arc<[Point]>) -> bool {
        let old = mem::replace(&mut self.goal.0, Arc::clone(points));
        if !Arc::ptr_eq(&old, points) && old != *points {
            for point in old.iter() {
                if self.queues[point.queue].goal.take().is_some() {
                    self.change_demand(point.queue, Demand::Goal, false);
                }
            }
            self.goal.1 = 0;
            for &point in points.iter() {
                if !self.is_reached(point) {
                    self.queues[point.queue].goal = Some(point.count);
                    self.goal.1 += 1;
                    self.change_demand(point.queue, Demand::Goal, true);
                }
            }
        }
        self.goal.1 == 0
    }

    /// Makes `waker` due once `point` is reached.
    pub(crate) fn subscribe(&mut self, point: Point, waker: Waker) {
        if self.is_reached(point) {
            return self.due.push(waker);
        }
        let subscriptions = &mut self.queues[point.queue].subscriptions;
        let same = subscriptions.range((point.count, 0)..(point.count + 1, 0)).next_back();
        let key = (point.count, same.map_or(0, |((_, arrival), _)| arrival + 1));
        subscriptions.insert(key, waker);
        self.subscriptions += 1;
        self.change_demand(point.queue, Demand::Subscriptions, true);
    }

    pub(crate) fn has_subscriptions(&self) -> bool {
        self.subscriptions > 0
    }

    /// Takes the wakers whose points have been reached, or all of them.
    pub(crate) fn take_due(&mut self, all: bool) -> Vec<Waker> {
        if all && self.has_subscriptions() {
            for index in self.busy.clone() {
                self.end_subscriptions(index, u64::MAX);
            }
        }
        mem::take(&mut self.due)
    }

    /// Takes away the demand of the queue's points that have been reached.
    pub(super) fn end_demands(&mut self, index: usize) {
        let done = self.queues[index].done;
        if self.queues[index].goal.take_if(|count| *count <= done).is_some() {
            self.goal.1 -= 1;
            self.change_demand(index, Demand::Goal, false);
        }
        self.end_subscriptions(index, done);
    }

    fn end_subscriptions(&mut self, index: usize, up_to: u64) {
        while let Some(first) = self.queues[index].subscriptions.first_entry()
            && first.key().0 <= up_to
        {
            self.due.push(first.remove());
            self.subscriptions -= 1;
            self.change_demand(index, Demand::Subscriptions, false);
        }
    }

    /// Sets the queue that this one waits for, and moves its demand there.
    pub(super) fn set_waits_for(&mut self, index: usize, new: Option<usize>) {
        let counts = self.queues[index].demand;
        let old = mem::replace(&mut self.queues[index].waits_for, new);
        for demand in Demand::ALL.into_iter().filter(|&it| counts[it as usize] > 0) {
            old.into_iter().for_each(|old| self.change_demand(old, demand, false));
            new.into_iter().for_each(|new| self.change_demand(new, demand, true));
        }
    }

    /// Gives a queue one reason more, or one less, to be needed.
    fn change_demand(&mut self, first: usize, demand: Demand, is_added: bool) {
        let mut next = Some(first);
        while let Some(index) = next {
            let queue = &mut self.queues[index];
            let count = &mut queue.demand[demand as usize];
            *count = if is_added { *count + 1 } else { *count - 1 };
            if *count != u32::from(is_added) {
                return;
            }
            if let Some(choice) = queue.choice {
                self.choices.set_needed(choice, demand, is_added);
            }
            next = queue.waits_for;
        }
    }
}
