//! The queues whose next operation is work, sorted so that a schedule can pick one at once.

use std::collections::{BTreeSet, VecDeque};

use super::{Demand, Operation, World};

/// Of the pieces that could run, the one with the highest does.
pub(crate) type Priority = (u32, u64);

/// A piece of host work that could start.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Choice {
    pub(crate) priority: Priority,
    pub(crate) serial: u64,
    pub(crate) queue: usize,
    /// It runs without being forced.
    is_eager: bool,
}

#[derive(Default)]
pub(crate) struct Choices {
    all: BTreeSet<Choice>,
    eager: BTreeSet<Choice>,
    needed: [BTreeSet<Choice>; 2],
    /// The choices' queues in rising order. It is kept only for a schedule that picks at random.
    queues: VecDeque<usize>,
}

impl Choices {
    pub(crate) fn best(&self) -> Option<Choice> {
        self.all.last().copied()
    }

    /// The best of those that are eager or needed. Under a demand that leaves none, it is the best
    /// of all, because other work may yet open the gate that is in the way.
    pub(crate) fn best_for(&self, demand: Option<Demand>) -> Option<Choice> {
        let needed = demand.and_then(|demand| self.needed[demand as usize].last());
        self.eager.last().max(needed).copied().or_else(|| demand.and(self.best()))
    }

    pub(crate) fn with_priority(&self, priority: Priority) -> Option<Choice> {
        let first = self.all.range(Choice { priority, ..Choice::default() }..).next();
        first.filter(|it| it.priority == priority).copied()
    }

    pub(crate) fn queues(&self) -> impl ExactSizeIterator<Item = &usize> {
        self.queues.iter()
    }

    pub(super) fn set_needed(&mut self, choice: Choice, demand: Demand, is_needed: bool) {
        set(&mut self.needed[demand as usize], choice, is_needed);
    }
}

fn set(choices: &mut BTreeSet<Choice>, choice: Choice, is_member: bool) {
    if is_member {
        choices.insert(choice);
    } else {
        choices.remove(&choice);
    }
}

impl World {
    pub(crate) fn has_choice(&self) -> bool {
        !self.choices.all.is_empty()
    }

    /// The place that the next forced piece has in the order of this schedule, or of its plan.
    pub(crate) fn clock(&self) -> u64 {
        self.schedule.planned_clock(&self.choices).unwrap_or(self.steps)
    }

    /// Brings the queue's entry among the choices up to date.
    pub(super) fn update_choice(&mut self, index: usize) {
        let queue = &mut self.queues[index];
        let new = match (queue.operations.front(), queue.behaviour) {
            (Some(&Operation::Work { serial, .. }), Some(behaviour)) if !queue.running => {
                let priority = self.schedule.priority(behaviour, serial);
                Some(Choice { priority, serial, queue: index, is_eager: behaviour.eager })
            }
            _ => None,
        };
        let old = std::mem::replace(&mut queue.choice, new);
        if old == new {
            return;
        }
        let Choices { all, eager, needed, queues } = &mut self.choices;
        for (choice, is_member) in [(old, false), (new, true)] {
            let Some(choice) = choice else { continue };
            set(all, choice, is_member);
            if choice.is_eager {
                set(eager, choice, is_member);
            }
            for demand in Demand::ALL.into_iter().filter(|&it| queue.demand[it as usize] > 0) {
                set(&mut needed[demand as usize], choice, is_member);
            }
        }
        match (queues.binary_search(&index), new) {
            (Err(place), Some(_)) if self.schedule.is_random() => queues.insert(place, index),
            (Ok(place), None) => _ = queues.remove(place),
            _ => {}
        }
    }
}
