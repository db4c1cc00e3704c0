//! The uses of one piece of data that may still be pending.

use std::mem;

use device_sync_core::{Device, Stream, StreamId};
use smallvec::SmallVec;

use super::{StreamOrder, Use, Uses};

/// What a use does with a piece of data.
#[derive(Clone, Copy, PartialEq)]
#[allow(missing_debug_implementations, reason = "only a sealed trait shows it")]
pub enum Mode {
    Read,
    /// It may read the data too, so it inherits the last writer's failure.
    Write,
    /// It replaces all of the data, and so inherits no failure.
    Overwrite,
}

/// An earlier use that a new one must come after.
pub(crate) struct Need {
    pub(super) earlier: Use,
    pub(super) passes_failure: bool,
}

/// A use seldom has more than a few, and then nothing is allocated.
pub(crate) type Needs = SmallVec<[Need; 2]>;

#[derive(Default)]
pub(crate) struct History {
    /// The last write. If it has failed, the contents are bad.
    write: Option<Use>,
    /// That write was the memory's previous owner's, so it says nothing about the contents.
    is_inherited: bool,
    /// A stream that comes after all that a use in this mode must, such as that of the latest use.
    /// Most uses follow one on the same stream, and then need look at nothing else.
    ordered: Option<(StreamId, Mode)>,
    /// The reads since then. Only a writer waits for them.
    reads: Uses,
    /// Uses that everyone waits for, but that say nothing about the contents. They are those that
    /// came with the memory from the pool's cache, and those on another device than the last write's: if that device
    /// faults it drops its waits, so its end would not show theirs.
    stale: Uses,
    /// Host work that a later use on the same device comes after. Only other devices wait for it,
    /// since a fault would end that later use while this one still ran.
    covered: Option<Box<Uses>>,
}

impl History {
    /// The history of new data in memory that `uses` may still touch.
    #[inline]
    pub(crate) fn inheriting(uses: Uses) -> Self {
        Self { stale: uses, ..Self::default() }
    }

    #[inline]
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Use> {
        self.write.iter().chain(self.stale.iter()).chain(self.reads.iter())
    }

    /// Whether work on `stream` could touch the memory with no wait.
    #[inline]
    pub(crate) fn is_free_for(&self, stream: Option<StreamId>) -> bool {
        stream.is_some_and(|it| self.is_ordered_for(it, Mode::Write))
            || self.is_free_for_slow(stream)
    }

    #[inline(never)]
    fn is_free_for_slow(&self, stream: Option<StreamId>) -> bool {
        self.iter().all(|it| Some(it.stream_id()) == stream || it.has_ended())
    }

    /// Whether a use on `stream` is sure to have no needs, unless its error has been cleared.
    #[inline]
    pub(super) fn is_ordered_for(&self, stream: StreamId, mode: Mode) -> bool {
        self.ordered
            .is_some_and(|(it, most)| it == stream && (most != Mode::Read || mode == Mode::Read))
    }

    /// The write that gave the data its contents.
    fn contents(&self) -> Option<&Use> {
        self.write.as_ref().filter(|_| !self.is_inherited)
    }

    /// All its uses, for the memory's next owner.
    #[inline]
    pub(crate) fn into_uses(self, displaced: &mut Vec<Use>) -> Uses {
        let has_ended = self.covered.is_some() && self.iter().all(Use::has_ended);
        let Self { write, reads, mut stale, covered, .. } = self;
        if let Some(mut covered) = covered {
            covered.retain(|_| !has_ended, displaced);
            stale.absorb(*covered, displaced);
        }
        if !reads.is_empty() {
            stale.absorb(reads, displaced);
        }
        if let Some(write) = write {
            stale.add_owned(write, displaced);
        }
        stale
    }

    /// Adds to `needs` the uses that a new one on `stream` conflicts with, and is not already
    /// after.
    pub(super) fn collect_needs(
        &self,
        stream: &Stream,
        order: &StreamOrder,
        mode: Mode,
        needs: &mut Needs,
    ) {
        let id = stream.id();
        let mut consider = |earlier: &Use, passes_failure: bool| {
            let is_foreign = earlier.stream_id() != id;
            if is_foreign {
                earlier.note_needed();
            }
            // Items that were last used together share that use.
            let is_listed = needs.last().is_some_and(|it| it.earlier.is_same(earlier));
            if passes_failure
                || (is_foreign
                    && !is_listed
                    && !earlier.is_forgettable()
                    && !order.comes_after(earlier))
            {
                needs.push(Need { earlier: earlier.clone(), passes_failure });
            }
        };
        if let Some(write) = &self.write {
            let inherits = mode != Mode::Overwrite && !write.record.timeline.is_current_on(stream);
            consider(write, inherits && self.may_pass_failure_to(stream.device()));
        }
        if !self.stale.is_empty() {
            self.stale.iter().for_each(|stale| consider(stale, false));
        }
        if mode != Mode::Read && !self.reads.is_empty() {
            self.reads.iter().for_each(|read| consider(read, false));
        }
        if let Some(covered) = &self.covered {
            let elsewhere = covered.iter().filter(|it| it.device() != stream.device());
            elsewhere.for_each(|it| consider(it, false));
        }
    }

    /// Whether a reader on `device` could inherit a failure.
    #[inline]
    pub(super) fn may_pass_failure_to(&self, device: Device) -> bool {
        // Another device's fault may come to light only during the wait.
        self.contents().is_some_and(|write| {
            (write.device() != device && !write.has_ended())
                || write.record.timeline.may_fail(write.point)
        })
    }

    pub(super) fn last_write(&self) -> Option<&Use> {
        self.write.as_ref()
    }

    /// Adds `new`, which has waited for all that `collect_needs` gave.
    #[inline]
    pub(super) fn add(&mut self, new: &Use, mode: Mode, displaced: &mut Vec<Use>) {
        if mode == Mode::Read {
            if !self.is_ordered_for(new.stream_id(), mode) {
                // Another device may yet fault, which the next reader must find out.
                let is_final = self.write.as_ref().is_none_or(|it| it.device() == new.device());
                self.ordered = is_final.then_some((new.stream_id(), mode));
            }
            return self.reads.add(new, displaced);
        }
        (self.is_inherited, self.ordered) = (false, Some((new.stream_id(), mode)));
        drop(self.reads.take_sharing(new));
        match &mut self.write {
            Some(old)
                if old.stream_id() == new.stream_id()
                    && self.reads.is_empty()
                    && self.stale.is_empty() =>
            {
                old.replace_with(new, displaced);
            }
            _ => self.replace_all_with(new, displaced),
        }
    }

    /// Makes all later uses wait for `uses` too.
    pub(super) fn inherit(&mut self, uses: Uses, displaced: &mut Vec<Use>) {
        self.ordered = None;
        self.stale.absorb(uses, displaced);
    }

    /// Keeps the order of the last write, and forgets that it gave the data its contents.
    #[inline]
    pub(super) fn forget_contents(&mut self) {
        self.is_inherited = true;
    }

    /// Makes it the history of new data in the same memory, which is free for `owner`.
    #[inline]
    pub(super) fn pass_on(&mut self, owner: Option<StreamId>) {
        (self.is_inherited, self.ordered) = (true, owner.map(|it| (it, Mode::Write)));
    }

    /// Makes `new`, which comes after all of its uses, the last write.
    #[inline(never)]
    fn replace_all_with(&mut self, new: &Use, displaced: &mut Vec<Use>) {
        let (first, is_elsewhere) =
            (displaced.len(), |it: &Use| it.device() != new.device() && !it.has_ended());
        self.stale.retain(is_elsewhere, displaced);
        self.reads.retain(is_elsewhere, displaced);
        if !self.reads.is_empty() {
            self.stale.absorb(mem::take(&mut self.reads), displaced);
        }
        match self.write.replace(new.clone()) {
            Some(old) if is_elsewhere(&old) => self.stale.add_owned(old, displaced),
            old => displaced.extend(old),
        }
        let is_covered = |it: &&Use| it.stream_id() != new.stream_id() && it.may_have_host_work();
        let covered: Vec<Use> = displaced[first..].iter().filter(is_covered).cloned().collect();
        for earlier in covered {
            self.covered.get_or_insert_default().add_owned(earlier, displaced);
        }
    }

    /// The uses that a host access in `mode` must wait for, and the write whose failure it is
    /// given.
    pub(super) fn conflicts(&self, mode: Mode) -> (Vec<Use>, Option<Use>) {
        let reads = self.reads.iter().filter(|_| mode != Mode::Read);
        let all = self.write.iter().chain(self.stale.iter()).chain(reads);
        let pending = all.inspect(|it| it.note_needed()).filter(|it| !it.is_forgettable());
        (pending.cloned().collect(), self.contents().cloned())
    }
}
