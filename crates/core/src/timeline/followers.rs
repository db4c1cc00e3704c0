//! The waits that may yet be failed by one timeline, in the order of the points that they await.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::{KEPT_CAPACITY, Point, Timeline};
use crate::track::Position;

pub(super) struct Follower {
    pub(super) awaited: Point,
    /// The timeline that waits, and the position of its wait.
    pub(super) timeline: Arc<Timeline>,
    pub(super) risk: Position,
}

/// Nearly all waits come in order, and those allocate nothing. The others cost a logarithm each.
#[derive(Default)]
pub(super) struct Followers {
    in_order: VecDeque<Follower>,
    /// By awaited position, and then by arrival.
    stragglers: BTreeMap<(Position, u64), Follower>,
    stragglers_seen: u64,
}

fn position(follower: &Follower) -> Position {
    follower.awaited.position
}

impl Followers {
    pub(super) fn push(&mut self, follower: Follower) {
        if self.in_order.back().is_none_or(|last| position(last) <= position(&follower)) {
            self.in_order.push_back(follower);
        } else {
            self.stragglers_seen += 1;
            self.stragglers.insert((position(&follower), self.stragglers_seen), follower);
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.in_order.is_empty() && self.stragglers.is_empty()
    }

    pub(super) fn first(&self) -> Option<&Follower> {
        self.in_order
            .front()
            .into_iter()
            .chain(self.stragglers.values().next())
            .min_by_key(|it| position(it))
    }

    pub(super) fn last(&self) -> Option<&Follower> {
        self.in_order
            .back()
            .into_iter()
            .chain(self.stragglers.values().next_back())
            .max_by_key(|it| position(it))
    }

    pub(super) fn pop_first(&mut self) -> Option<Follower> {
        let first = position(self.first()?);
        let in_order = self.in_order.pop_front_if(|follower| position(follower) == first);
        in_order.or_else(|| Some(self.stragglers.pop_first()?.1))
    }

    pub(super) fn pop_last(&mut self) -> Option<Follower> {
        let last = position(self.last()?);
        let in_order = self.in_order.pop_back_if(|follower| position(follower) == last);
        in_order.or_else(|| Some(self.stragglers.pop_last()?.1))
    }

    pub(super) fn shrink(&mut self) {
        self.in_order.shrink_to(KEPT_CAPACITY);
    }
}
