//! Vector clocks.
//!
//! A clock is a tree whose nodes are shared with the clocks that it was copied or joined from. So a
//! copy costs nothing, and 10,000 streams that each know of all the others do not need 10,000 lists.
//!
//! A clock only grows, and it signs each node that it writes. Of two nodes at one place with one
//! signer, the later therefore covers the earlier, and a join need not look inside them. A clock
//! also remembers a few busy signers that it covers, such as the host and a stream that joins all.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// An actor's place in every clock.
pub(super) type Slot = usize;

const BITS: u32 = 4;
const WIDTH: usize = 1 << BITS;

/// Which clock wrote a node, and in which of its changes. The default is nobody's.
#[derive(Clone, Copy, Default)]
struct Signature {
    clock: u64,
    change: u64,
}

/// The clocks that one is known to cover, each up to a change. Those with most changes are kept.
#[derive(Clone, Copy, Default)]
struct Covered([Signature; 4]);

impl Covered {
    fn has(&self, node: &Tree) -> bool {
        let Some(Signature { clock, change }) = node.as_ref().map(|it| it.signature) else {
            return true;
        };
        clock != 0 && self.0.iter().any(|it| it.clock == clock && it.change >= change)
    }

    fn add(&mut self, new: Signature) {
        let same = self.0.iter().position(|it| it.clock == new.clock);
        let least = || (0..self.0.len()).min_by_key(|&at| self.0[at].change);
        if let Some(at) = same.or_else(least).filter(|&at| self.0[at].change < new.change) {
            self.0[at] = new;
        }
    }
}

#[derive(Clone)]
struct Node {
    signature: Signature,
    entries: Entries,
}

#[derive(Clone)]
enum Entries {
    Epochs([u64; WIDTH]),
    Children([Tree; WIDTH]),
}

type Tree = Option<Arc<Node>>;

/// For each slot, the last of its actor's accesses that is known to have happened before.
#[derive(Default)]
pub(super) struct Clock {
    root: Tree,
    /// The number of levels above the leaves.
    height: u32,
    signature: Signature,
    covered: Covered,
}

impl Clone for Clock {
    /// The copy may grow in another way, so it signs for itself.
    fn clone(&self) -> Self {
        let Self { ref root, height, signature, mut covered } = *self;
        // A single leaf is as quick to look inside.
        if height > 0 {
            covered.add(signature);
        }
        Self { root: root.clone(), height, signature: Signature::default(), covered }
    }
}

fn index(slot: Slot, level: u32) -> usize {
    (slot >> (BITS * level)) % WIDTH
}

impl Clock {
    pub(super) fn knows(&self, slot: Slot, epoch: u64) -> bool {
        if slot >> (BITS * self.height) >= WIDTH {
            return false;
        }
        let (mut tree, mut level) = (&self.root, self.height);
        while let Some(node) = tree {
            match &node.entries {
                Entries::Epochs(epochs) => return epochs[index(slot, 0)] >= epoch,
                Entries::Children(children) => tree = &children[index(slot, level)],
            }
            level -= 1;
        }
        false
    }

    /// `epoch` must be the slot's latest.
    pub(super) fn advance(&mut self, slot: Slot, epoch: u64) {
        while slot >> (BITS * self.height) >= WIDTH {
            self.raise_to(self.height + 1);
        }
        let (signature, mut level) = (self.sign(), self.height);
        let mut tree = &mut self.root;
        loop {
            let node = Arc::make_mut(tree.get_or_insert_with(|| {
                let entries = match level {
                    0 => Entries::Epochs([0; WIDTH]),
                    _ => Entries::Children(Default::default()),
                };
                Arc::new(Node { signature, entries })
            }));
            node.signature = signature;
            match &mut node.entries {
                Entries::Epochs(epochs) => return epochs[index(slot, 0)] = epoch,
                Entries::Children(children) => tree = &mut children[index(slot, level)],
            }
            level -= 1;
        }
    }

    pub(super) fn join(&mut self, other: &Self) {
        if other.root.is_none() {
            return;
        }
        let (other, signature) = (self.level_with(other), self.sign());
        if let (Some(joined), _) =
            join(&self.root, &other.root, signature, [&self.covered, &other.covered])
        {
            self.root = Some(joined);
        }
        if self.height > 0 {
            other.covered.0.into_iter().for_each(|signature| self.covered.add(signature));
        }
    }

    /// Whether a join with `other` would teach it nothing.
    pub(super) fn covers(&self, other: &Self) -> bool {
        let mut own = self.clone();
        let other = own.level_with(other);
        covers(&own.root, &other.root, &own.covered)
    }

    /// What both know.
    pub(super) fn meet(&self, other: &Self) -> Self {
        let mut own = self.clone();
        let other = own.level_with(other);
        let root = meet(&own.root, &other.root, [&own.covered, &other.covered]);
        Self { root, height: own.height, ..Self::default() }
    }

    fn sign(&mut self) -> Signature {
        static CLOCKS: AtomicU64 = AtomicU64::new(1);
        if self.signature.clock == 0 {
            // Relaxed: only uniqueness matters.
            self.signature.clock = CLOCKS.fetch_add(1, Ordering::Relaxed);
        }
        self.signature.change += 1;
        self.signature
    }

    fn raise_to(&mut self, height: u32) {
        while self.height < height {
            self.root = self.root.take().map(|root| {
                let mut children = <[Tree; WIDTH]>::default();
                children[0] = Some(root);
                let entries = Entries::Children(children);
                Arc::new(Node { signature: Signature::default(), entries })
            });
            self.height += 1;
        }
    }

    /// Returns a copy of the other, and makes the two equally high.
    fn level_with(&mut self, other: &Self) -> Self {
        let mut other = other.clone();
        self.raise_to(other.height);
        other.raise_to(self.height);
        other
    }
}

/// Whether `a` covers `b` and whether `b` covers `a`, if that shows without looking inside.
fn compare(a: &Tree, b: &Tree, [by_a, by_b]: [&Covered; 2]) -> Option<(bool, bool)> {
    let (Some(first), Some(second)) = (a, b) else { return Some((b.is_none(), a.is_none())) };
    let (ours, theirs) = (first.signature, second.signature);
    if Arc::ptr_eq(first, second) {
        Some((true, true))
    } else if ours.clock == theirs.clock && ours.clock != 0 {
        Some((ours.change >= theirs.change, theirs.change >= ours.change))
    } else {
        Some((by_a.has(b), by_b.has(a))).filter(|it| it.0 || it.1)
    }
}

fn entries<'a>(a: &'a Tree, b: &'a Tree) -> Option<(&'a Entries, &'a Entries)> {
    Some((&a.as_ref()?.entries, &b.as_ref()?.entries))
}

/// Returns the node that replaces `own`, if any, and whether `other` is known to cover `own`.
fn join(own: &Tree, other: &Tree, signature: Signature, covered: [&Covered; 2]) -> (Tree, bool) {
    if let Some((covers, is_covered)) = compare(own, other, covered) {
        return (if covers { None } else { other.clone() }, is_covered);
    }
    if other.as_ref().is_some_and(|it| it.signature.clock == signature.clock) {
        return (None, false);
    }
    let (mut changes, mut is_covered) = (0, true);
    let entries = match entries(own, other) {
        Some((Entries::Epochs(own), Entries::Epochs(other))) => {
            let (mut epochs, mut at) = (*own, 0);
            // This is the checker's innermost loop, and tests run it unoptimized.
            while at < WIDTH {
                if other[at] > own[at] {
                    epochs[at] = other[at];
                    changes += 1;
                }
                is_covered &= other[at] >= own[at];
                at += 1;
            }
            (changes > 0).then_some(Entries::Epochs(epochs))
        }
        Some((Entries::Children(own), Entries::Children(other))) => {
            let mut children = None;
            for at in 0..WIDTH {
                let (joined, is_child_covered) = join(&own[at], &other[at], signature, covered);
                is_covered &= is_child_covered;
                if joined.is_some() {
                    children.get_or_insert_with(|| own.clone())[at] = joined;
                    changes += 1;
                }
            }
            children.map(Entries::Children)
        }
        _ => None,
    };
    // A wide change shares the other's node. A narrow one is signed, so that a clock which learns
    // of many streams one at a time stays quick to compare with its own earlier copies.
    if is_covered && changes > 1 {
        return (other.clone(), true);
    }
    (entries.map(|entries| Arc::new(Node { signature, entries })), is_covered)
}

fn covers(a: &Tree, b: &Tree, by_a: &Covered) -> bool {
    match (compare(a, b, [by_a, &Covered::default()]), entries(a, b)) {
        (Some((true, _)), _) => true,
        (_, Some((Entries::Epochs(a), Entries::Epochs(b)))) => a.iter().zip(b).all(|(a, b)| a >= b),
        (_, Some((Entries::Children(a), Entries::Children(b)))) => {
            a.iter().zip(b).all(|(a, b)| covers(a, b, by_a))
        }
        _ => false,
    }
}

fn meet(a: &Tree, b: &Tree, covered: [&Covered; 2]) -> Tree {
    let entries = match (compare(a, b, covered), entries(a, b)) {
        (Some((covers, _)), _) => return if covers { b } else { a }.clone(),
        (_, Some((Entries::Epochs(a), Entries::Epochs(b)))) => {
            Entries::Epochs(std::array::from_fn(|at| a[at].min(b[at])))
        }
        (_, Some((Entries::Children(a), Entries::Children(b)))) => {
            Entries::Children(std::array::from_fn(|at| meet(&a[at], &b[at], covered)))
        }
        _ => return None,
    };
    let is_empty = match &entries {
        Entries::Epochs(epochs) => *epochs == [0; WIDTH],
        Entries::Children(children) => children.iter().all(Option::is_none),
    };
    (!is_empty).then(|| Arc::new(Node { signature: Signature::default(), entries }))
}

#[cfg(test)]
mod tests {
    use super::Clock;

    #[test]
    fn trees_agree_with_plain_lists() {
        for seed in 0..60 {
            let (mut rng, mut latest) = (fastrand::Rng::with_seed(seed), 0);
            let slots = Vec::from_iter((0..24).map(|at| at + 24 * rng.usize(..1 << (seed % 9))));
            let mut all = vec![(Clock::default(), [0; 24]); 5];
            for _ in 0..300 {
                let ([a, b], at) = ([(); 2].map(|()| rng.usize(..all.len())), rng.usize(..24));
                let (other, theirs) = all[b].clone();
                let (clock, list) = &mut all[a];
                assert_eq!(clock.covers(&other), (0..24).all(|at| list[at] >= theirs[at]));
                match rng.u8(..16) {
                    0 => (*clock, *list) = (other, theirs),
                    1 => {
                        *clock = clock.meet(&other);
                        *list = std::array::from_fn(|at| list[at].min(theirs[at]));
                    }
                    2..9 => {
                        clock.join(&other);
                        *list = std::array::from_fn(|at| list[at].max(theirs[at]));
                    }
                    _ => {
                        latest += 1;
                        clock.advance(slots[at], latest);
                        list[at] = latest;
                    }
                }
                for (&slot, &mut epoch) in slots.iter().zip(list) {
                    assert!(epoch == 0 || clock.knows(slot, epoch), "seed {seed}");
                    assert!(!clock.knows(slot, epoch + 1), "seed {seed}");
                }
            }
        }
    }
}
