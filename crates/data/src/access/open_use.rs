//! A use that is being queued.

use device_sync_core::extension::{self, UseGuard, report};
use device_sync_core::observe::TaskId;
use device_sync_core::{Result, Stream};

use super::{Named, Names, Target};
use crate::device::DeviceData;
use crate::order::{HotSites, Mode, Needs, Site, StreamOrder};

/// A use whose waits are queued. Dropping it enters it in its items' histories, also during a
/// panic.
pub(crate) struct OpenUse<'s, I: Names> {
    stream: &'s Stream,
    _open: UseGuard<'s>,
    order: &'s StreamOrder,
    hot_sites: &'static HotSites,
    pub(super) items: I,
    site: Site,
    observed_as: Option<TaskId>,
    has_queued_work: bool,
}

/// Has `check` look at every item, and gives its first error.
#[inline]
pub(super) fn check_all(
    items: &impl Names,
    check: impl Fn(&Target<'_>) -> Result<()>,
) -> Result<()> {
    // It is boxed so that there is next to nothing to set up and to drop when all is well.
    let mut refusal = None;
    items.visit(Mode::Write, &mut |it| {
        if let Err(error) = check(&it.target) {
            refusal.get_or_insert_with(|| Box::new(error));
        }
    });
    refusal.map_or(Ok(()), |error| Err(*error))
}

impl<'s, I: Names> OpenUse<'s, I> {
    /// Has `check` look at every item, and then queues the waits. `name` is for observers.
    #[inline]
    pub(crate) fn begin(
        stream: &'s Stream,
        items: I,
        name: &'static str,
        site: Site,
        check: impl Fn(&Target<'_>) -> Result<()>,
    ) -> Result<Self> {
        extension::check_stream(stream)?;
        let _open = extension::open_use(stream)?;
        let (order, hot_sites) =
            (StreamOrder::of(stream), &DeviceData::of(stream.device())?.hot_sites);
        check_all(&items, check)?;
        let mut needs = Needs::new();
        items.visit(Mode::Write, &mut |Named { target, mode }| {
            target.history().begin_use(stream, order, mode, &mut needs);
        });
        let (observed_as, has_queued_work) = (None, false);
        let mut this =
            Self { stream, _open, order, hot_sites, items, site, observed_as, has_queued_work };
        if !needs.is_empty() {
            order.wait_for(stream, &mut needs, site)?;
        }
        this.has_queued_work = true;
        if report::is_observed() {
            this.observed_as = Some(report::use_began(stream, name, site));
            this.items.visit(Mode::Write, &mut |it| {
                it.target.history().report_touch(Some(stream), it.target.range(), it.mode, site)
            });
        }
        Ok(this)
    }

    /// Ends the use. If the call that was to queue its work has failed, the histories stay as they
    /// were.
    #[inline]
    pub(crate) fn keep_if(mut self, queued: Result<()>) -> Result<()> {
        self.has_queued_work = queued.is_ok();
        queued
    }
}

impl<I: Names> Drop for OpenUse<'_, I> {
    #[inline]
    fn drop(&mut self) {
        if extension::is_forked_or_exiting(self.stream.device().device_type()) {
            return;
        }
        if let Some(id) = self.observed_as {
            report::use_ended(self.stream, id);
        }
        let add = || self.order.add_use(self.stream, self.site, self.hot_sites);
        let (new, mut displaced) = (self.has_queued_work.then(add), Vec::new());
        self.items.visit(Mode::Write, &mut |it| {
            it.target.history().end_use(new.as_ref(), it.mode, &mut displaced)
        });
        self.items.after_use();
    }
}
