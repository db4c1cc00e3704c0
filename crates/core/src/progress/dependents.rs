//! The waits that one timeline may yet fail, sorted by the points that they await.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::{KEPT_CAPACITY, Point, Timeline};
use crate::values::Position;

pub(super) struct Dependent {
    pub(super) awaited: Point,
    /// The timeline that waits, and the position of its wait.
    pub(super) timeline: Arc<Timeline>,
    pub(super) wait: Position,
}

/// Nearly all waits arrive in order and go in a deque, which allocates nothing once it has grown.
/// The others go in a tree, so that no order of arrival costs quadratic time.
#[derive(Default)]
pub(super) struct Dependents {
    in_order: VecDeque<Dependent>,
    /// The key is the awaited position, and then the number of the arrival.
    out_of_order: BTreeMap<(Position, u64), Dependent>,
    arrivals: u64,
}

fn position(dependent: &Dependent) -> Position {
    dependent.awaited.position
}

impl Dependents {
    pub(super) fn push(&mut self, dependent: Dependent) {
        if self.in_order.back().is_none_or(|last| position(last) <= position(&dependent)) {
            self.in_order.push_back(dependent);
        } else {
            self.arrivals += 1;
            self.out_of_order.insert((position(&dependent), self.arrivals), dependent);
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.in_order.is_empty() && self.out_of_order.is_empty()
    }

    pub(super) fn first(&self) -> Option<&Dependent> {
        let ends = [self.in_order.front(), self.out_of_order.values().next()];
        ends.into_iter().flatten().min_by_key(|it| position(it))
    }

    pub(super) fn last(&self) -> Option<&Dependent> {
        let ends = [self.in_order.back(), self.out_of_order.values().next_back()];
        ends.into_iter().flatten().max_by_key(|it| position(it))
    }

    pub(super) fn pop_first(&mut self) -> Option<Dependent> {
        let first = position(self.first()?);
        let in_order = self.in_order.pop_front_if(|dependent| position(dependent) == first);
        in_order.or_else(|| Some(self.out_of_order.pop_first()?.1))
    }

    pub(super) fn pop_last(&mut self) -> Option<Dependent> {
        let last = position(self.last()?);
        let in_order = self.in_order.pop_back_if(|dependent| position(dependent) == last);
        in_order.or_else(|| Some(self.out_of_order.pop_last()?.1))
    }

    pub(super) fn shrink(&mut self) {
        self.in_order.shrink_to(KEPT_CAPACITY);
    }
}
