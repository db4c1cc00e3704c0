//! A set of uses that keeps only the latest on each stream.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use device_sync_core::StreamId;

use super::Use;

/// Methods that take `displaced` move there the uses that they let go of.
#[derive(Clone, Default)]
pub(crate) struct Uses {
    /// Most data is on one stream at a time, and then this is all, and nothing is allocated.
    first: Option<Use>,
    more: Option<Box<More>>,
}

#[derive(Clone, Default)]
struct More {
    by_stream: BTreeMap<StreamId, Use>,
    /// The uses that have ended are removed when there are this many.
    prune_at: usize,
}

impl Uses {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.first.is_none() && self.more.is_none()
    }

    #[inline]
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Use> {
        self.first.iter().chain(self.more.iter().flat_map(|more| more.by_stream.values()))
    }

    /// Adds `new`, unless the set has a later use on the same stream.
    #[inline(always)]
    pub(super) fn add(&mut self, new: &Use, displaced: &mut Vec<Use>) {
        match &mut self.first {
            Some(first) if Arc::ptr_eq(&first.record, &new.record) => {
                keep_later(first, new, displaced)
            }
            None if self.more.is_none() => self.first = Some(new.clone()),
            _ => self.add_slow(new, displaced),
        }
    }

    #[inline(never)]
    fn add_slow(&mut self, new: &Use, displaced: &mut Vec<Use>) {
        if let Some(first) = self.first.as_mut().filter(|it| it.stream_id() == new.stream_id()) {
            return keep_later(first, new, displaced);
        }
        let more = self.more.get_or_insert_default();
        if more.by_stream.len() >= more.prune_at {
            displaced.extend(
                more.by_stream.extract_if(.., |_, it| it.is_forgettable()).map(|(_, it)| it),
            );
            more.prune_at = 2 * more.by_stream.len() + 4;
        }
        match more.by_stream.entry(new.stream_id()) {
            Entry::Occupied(old) => keep_later(old.into_mut(), new, displaced),
            Entry::Vacant(slot) => _ = slot.insert(new.clone()),
        }
    }

    /// Moves all of `other`'s uses into this set.
    pub(crate) fn absorb(&mut self, mut other: Self, displaced: &mut Vec<Use>) {
        // The smaller set is the one to be walked, so that merging many takes no quadratic time.
        if other.len() > self.len() {
            std::mem::swap(self, &mut other);
        }
        let more = other.more.into_iter().flat_map(|more| more.by_stream.into_values());
        other.first.into_iter().chain(more).for_each(|it| self.add_owned(it, displaced));
    }

    fn len(&self) -> usize {
        usize::from(self.first.is_some())
            + self.more.as_ref().map_or(0, |more| more.by_stream.len())
    }

    #[inline]
    pub(crate) fn retain(&mut self, keep: impl Fn(&Use) -> bool, displaced: &mut Vec<Use>) {
        displaced.extend(self.first.take_if(|it| !keep(it)));
        if let Some(more) = &mut self.more {
            displaced.extend(more.by_stream.extract_if(.., |_, it| !keep(it)).map(|(_, it)| it));
            self.more.take_if(|more| more.by_stream.is_empty());
        }
    }

    /// Takes out the use in the first slot, if it shares `new`'s record. Dropping that is harmless.
    #[inline]
    pub(super) fn take_sharing(&mut self, new: &Use) -> Option<Use> {
        self.first.take_if(|first| Arc::ptr_eq(&first.record, &new.record))
    }

    /// As `add`, for a use that the caller has no more need of.
    #[inline]
    pub(super) fn add_owned(&mut self, new: Use, displaced: &mut Vec<Use>) {
        match &mut self.first {
            None if self.more.is_none() => self.first = Some(new),
            // Dropping `new` is harmless, as it is not the last with its record.
            Some(first) if Arc::ptr_eq(&first.record, &new.record) => {
                keep_later(first, &new, displaced)
            }
            _ => {
                self.add(&new, displaced);
                displaced.push(new);
            }
        }
    }
}

#[inline]
fn keep_later(old: &mut Use, new: &Use, displaced: &mut Vec<Use>) {
    if new.point.position > old.point.position {
        old.replace_with(new, displaced);
    }
}
