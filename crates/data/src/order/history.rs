//! The uses of one piece of data that may still be pending.

use std::mem;
use std::ops::Range;
use std::time::{Duration, Instant};

use device_sync_core::extension::report;
use device_sync_core::observe::Data;
use device_sync_core::sync::SpinMutex;
use device_sync_core::{Error, Result, Stream, StreamId};

use super::{Ready, Site, StreamOrder, Use, Uses};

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

#[derive(Default)]
pub(crate) struct History {
    /// The last write. If it has failed, the contents are bad.
    write: Option<Use>,
    /// The reads since then. Only a writer waits for them.
    reads: Uses,
    /// Uses that everyone waits for, but that say nothing about the contents. They are those of the
    /// memory's previous owner, and those on another device than the last write's: if that device
    /// faults it drops its waits, so its end would not show theirs.
    stale: Uses,
    /// Host work that a later use on the same device comes after. Only other devices wait for it,
    /// since a fault would end that later use while this one still ran.
    covered: Option<Box<Uses>>,
    /// How observers know the data, once one has been told of it.
    observed_as: Option<Data>,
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
        self.iter().all(|it| Some(it.stream_id()) == stream || it.has_ended())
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

    /// Makes `new`, which comes after all of its uses, the last write.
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
    fn conflicts(&self, mode: Mode) -> (Vec<Use>, Option<Use>) {
        let reads = self.reads.iter().filter(|_| mode != Mode::Read);
        let all = self.write.iter().chain(self.stale.iter()).chain(reads);
        let pending = all.inspect(|it| it.note_needed()).filter(|it| !it.is_forgettable());
        (pending.cloned().collect(), self.write.clone())
    }
}

/// A history that readers on several threads can add to.
pub(crate) struct SharedHistory {
    history: SpinMutex<History>,
    /// The name of the data's type, and the call that made it.
    kind: &'static str,
    pub(crate) made_at: Site,
}

impl SharedHistory {
    #[inline]
    pub(crate) fn new(history: History, kind: &'static str, made_at: Site) -> Self {
        Self { history: SpinMutex::new(history), kind, made_at }
    }

    /// Adds to `needs` the uses that a new one on `stream` conflicts with, and is not already
    /// after.
    #[inline]
    pub(crate) fn collect_needs(
        &self,
        stream: &Stream,
        order: &StreamOrder,
        mode: Mode,
        needs: &mut Vec<Need>,
    ) {
        let (history, id) = (self.history.lock(), stream.id());
        let mut consider = |earlier: &Use, passes_failure: bool| {
            let is_foreign = earlier.stream_id() != id;
            if is_foreign {
                earlier.note_needed();
            }
            if passes_failure
                || (is_foreign && !earlier.is_forgettable() && !order.comes_after(earlier))
            {
                needs.push(Need { earlier: earlier.clone(), passes_failure });
            }
        };
        if let Some(write) = &history.write {
            let timeline = &write.record.timeline;
            let inherits = mode != Mode::Overwrite && !timeline.is_current_on(stream);
            // Another device's fault may come to light only during the wait.
            let may_fault = || write.device() != stream.device() && !write.has_ended();
            consider(write, inherits && (may_fault() || timeline.may_fail(write.point)));
        }
        if !history.stale.is_empty() {
            history.stale.iter().for_each(|stale| consider(stale, false));
        }
        if mode != Mode::Read && !history.reads.is_empty() {
            history.reads.iter().for_each(|read| consider(read, false));
        }
        if let Some(covered) = &history.covered {
            let elsewhere = covered.iter().filter(|it| it.device() != stream.device());
            elsewhere.for_each(|it| consider(it, false));
        }
    }

    /// Adds `new`, which has waited for all that `collect_needs` gave.
    #[inline]
    pub(crate) fn add(&self, new: &Use, mode: Mode, displaced: &mut Vec<Use>) {
        let history = &mut *self.history.lock();
        if mode == Mode::Read {
            return history.reads.add(new, displaced);
        }
        drop((history.reads.take_sharing(new), history.stale.take_sharing(new)));
        match &mut history.write {
            Some(old)
                if old.stream_id() == new.stream_id()
                    && history.reads.is_empty()
                    && history.stale.is_empty() =>
            {
                old.replace_with(new, displaced);
            }
            _ => history.replace_all_with(new, displaced),
        }
    }

    /// Blocks until the host may access the data in `mode`. A read gives the last writer's failure,
    /// and a write forgets it. `bytes` and `site` are for observers.
    pub(crate) fn wait_on_host(
        &self,
        mode: Mode,
        timeout: Duration,
        bytes: Range<usize>,
        site: Site,
    ) -> Result<()> {
        let ((pending, write), start) = (self.history.lock().conflicts(mode), Instant::now());
        for earlier in &pending {
            earlier
                .wait(timeout.saturating_sub(start.elapsed()))
                .map_err(|it| with_timeout(it, timeout))?;
        }
        if mode == Mode::Read {
            write.map_or(Ok(()), |write| write.outcome())?;
        } else {
            let mut history = self.history.lock();
            let fresh = History { observed_as: history.observed_as, ..History::default() };
            let _dropped_unlocked = mem::replace(&mut *history, fresh);
            drop(history);
        }
        self.report_touch(None, bytes, mode, site);
        Ok(())
    }

    /// A future for the end of all its uses so far.
    pub(crate) fn ready(&self) -> Ready {
        let (pending, write) = self.history.lock().conflicts(Mode::Write);
        Ready::new(Ok((pending, write)))
    }

    /// All its uses so far.
    pub(crate) fn uses(&self) -> Vec<Use> {
        self.history.lock().iter().cloned().collect()
    }

    #[inline]
    pub(crate) fn report_touch(
        &self,
        stream: Option<&Stream>,
        bytes: Range<usize>,
        mode: Mode,
        site: Site,
    ) {
        if report::is_observed() {
            let data = *self
                .history
                .lock()
                .observed_as
                .get_or_insert_with(|| Data::new(self.kind, self.made_at));
            report::touched(stream, data, bytes, mode != Mode::Read, site);
        }
    }

    /// Keeps the order of the last write, and forgets that it gave the data its contents.
    pub(crate) fn forget_contents(&self) {
        let mut displaced = Vec::new();
        let History { write, stale, .. } = &mut *self.history.lock();
        if let Some(write) = write.take() {
            stale.add_owned(write, &mut displaced);
        }
    }

    /// Tells observers that the data has gone.
    pub(crate) fn report_drop(&self) {
        if let Some(data) = { self.history.lock().observed_as } {
            report::dropped(data);
        }
    }

    /// As `report_drop`, with no lock.
    #[inline]
    pub(crate) fn report_drop_mut(&mut self) {
        if let Some(data) = self.get_mut().observed_as.take() {
            report::dropped(data);
        }
    }

    #[inline]
    pub(crate) fn get_mut(&mut self) -> &mut History {
        self.history.get_mut()
    }

    /// Makes it the history of new data in the same memory.
    #[inline]
    pub(crate) fn pass_on(&mut self, made_at: Site) {
        self.made_at = made_at;
        let history = self.get_mut();
        if history.write.is_some() || !history.reads.is_empty() {
            *history = History::inheriting(mem::take(history).into_uses(&mut Vec::new()));
        }
    }
}

/// Makes a timeout of one wait among several name the time that the caller allowed for all of them.
pub(super) fn with_timeout(mut error: Error, timeout: Duration) -> Error {
    if let Error::Timeout { after, .. } = &mut error {
        *after = timeout;
    }
    error
}
