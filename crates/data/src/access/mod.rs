//! Work that names its data.
//!
//! Every use takes the same three steps: wait for the earlier uses that it conflicts with, queue
//! the work, and enter itself in the history of each item. No lock is held while the work is
//! queued. The borrows keep conflicting uses out meanwhile.

mod host_item;
mod item;
mod view;

use std::fmt;
use std::panic::Location;

use device_sync_core::extension::{self, UseGuard, report};
use device_sync_core::observe::TaskId;
use device_sync_core::{DeviceGuard, Result, Stream};
pub use host_item::HostItem;
use host_item::Pointers;
pub use item::Item;
pub(crate) use item::{Named, Names, Target};
pub use view::{BufferView, BufferViewMut, TrackedMut};

use crate::device::DeviceData;
use crate::order::{HotSites, Mode, Site, StreamOrder};

/// Data that some work is about to use, from [`access`](crate::StreamDataExt::access).
#[must_use = "nothing happens until `launch` or `run` is called"]
pub struct Accesses<'s, I> {
    pub(crate) stream: &'s Stream,
    pub(crate) items: I,
}

impl<I: Item> Accesses<'_, I> {
    /// Makes the stream wait for the earlier work that this use conflicts with, and then calls
    /// `queue` at once, with the stream's device current and a view of each item. Gives what
    /// `queue` returns.
    ///
    /// `queue` puts kernels or other native work on *this* stream, and all of that counts as the
    /// use, also if it then panics. It blocks only for work of another backend. A `DeviceBuffer` of
    /// another device is [`Error::WrongDevice`](device_sync_core::Error::WrongDevice).
    ///
    /// No view can leave the closure:
    ///
    /// ```compile_fail
    /// # use {device_sync_core::*, device_sync_data::*};
    /// fn escape(stream: &Stream, x: &DeviceBuffer<u8>) {
    ///     let _view = stream.access(x).launch(|view| view);
    /// }
    /// ```
    #[inline]
    #[track_caller]
    pub fn launch<O>(self, queue: impl for<'v> FnOnce(I::View<'v>) -> O) -> Result<O> {
        let stream = self.stream;
        let mut open = OpenUse::begin(stream, self.items, "launch", Location::caller(), |it| {
            it.check_for(stream, false)
        })?;
        let _current = DeviceGuard::new(stream.device())?;
        Ok(queue(open.items.lend(stream)))
    }
}

impl<I: HostItem> Accesses<'_, I> {
    /// Queues `work` as [host work](Stream::enqueue), which is given each item as a plain slice
    /// when its turn comes. If it panics, the stream fails, and so does whatever reads what it was
    /// to write.
    ///
    /// It takes host buffers on any stream. It takes device buffers only where the device's memory
    /// is the host's, and else it is
    /// [`Error::NotHostMemory`](device_sync_core::Error::NotHostMemory).
    ///
    /// A buffer cannot be written and named again in one use, and `run` takes no `Tracked` value:
    ///
    /// ```compile_fail,E0502
    /// # use {device_sync_core::*, device_sync_data::*};
    /// fn alias(stream: &Stream, mut x: DeviceBuffer<u8>) {
    ///     stream.access((&x, &mut x)).run(|_| ());
    /// }
    /// ```
    ///
    /// ```compile_fail,E0599
    /// # use {device_sync_core::*, device_sync_data::*};
    /// fn tracked(stream: &Stream, x: &Tracked<u8>) {
    ///     stream.access(x).run(|_| ());
    /// }
    /// ```
    ///
    /// What it reads it cannot write, and it cannot keep a slice:
    ///
    /// ```compile_fail,E0594
    /// # use {device_sync_core::*, device_sync_data::*};
    /// fn write(stream: &Stream, x: &DeviceBuffer<u8>) {
    ///     stream.access(x).run(|x| x[0] = 1);
    /// }
    /// ```
    ///
    /// ```compile_fail,E0521
    /// # use {device_sync_core::*, device_sync_data::*};
    /// fn keep(stream: &Stream, x: &DeviceBuffer<u8>, out: std::sync::mpsc::Sender<&'static [u8]>) {
    ///     stream.access(x).run(move |x| out.send(x).unwrap());
    /// }
    /// ```
    #[inline]
    #[track_caller]
    pub fn run(
        self,
        mut work: impl for<'v> FnMut(<I::Pointers as Pointers>::Slices<'v>) + Send + 'static,
    ) -> Result<()> {
        let stream = self.stream;
        let open = OpenUse::begin(stream, self.items, "run", Location::caller(), |it| {
            it.check_for(stream, true)
        })?;
        let pointers = open.items.pointers();
        // SAFETY: the work runs after the uses that it conflicts with, and before any later one or
        // any host access. Its memory is not handed out again, or freed, until it has ended.
        let outcome = stream.enqueue(move || work(unsafe { pointers.slices() }));
        open.keep_if(outcome)
    }
}

impl<I> fmt::Debug for Accesses<'_, I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Accesses").field("stream", self.stream).finish_non_exhaustive()
    }
}

/// A use whose waits are queued. Dropping it enters it in its items' histories, also during a
/// panic.
pub(crate) struct OpenUse<'s, I: Names> {
    stream: &'s Stream,
    _open: UseGuard<'s>,
    order: &'s StreamOrder,
    hot_sites: &'static HotSites,
    items: I,
    site: Site,
    observed_as: Option<TaskId>,
    has_queued_work: bool,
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
        extension::refuse_capture(stream)?;
        let (order, hot_sites) =
            (StreamOrder::of(stream), &DeviceData::of(stream.device())?.hot_sites);
        let (_open, mut needs, mut refusal) = (extension::open_use(stream), Vec::new(), None);
        items.visit(Mode::Write, &mut |Named { target, mode }| match check(&target) {
            Ok(()) => target.history().collect_needs(stream, order, mode, &mut needs),
            Err(error) => _ = refusal.get_or_insert(error),
        });
        if let Some(error) = refusal {
            return Err(error);
        }
        if !needs.is_empty() {
            order.wait_for(stream, needs, site)?;
        }
        let observed_as = report::is_observed().then(|| {
            let id = report::use_began(stream, name, site);
            items.visit(Mode::Write, &mut |it| {
                it.target.history().report_touch(Some(stream), it.target.range(), it.mode, site)
            });
            id
        });
        Ok(Self {
            stream,
            _open,
            order,
            hot_sites,
            items,
            site,
            observed_as,
            has_queued_work: true,
        })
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
        if self.has_queued_work {
            let (new, mut displaced) =
                (self.order.add_use(self.stream, self.site, self.hot_sites), Vec::new());
            self.items.visit(Mode::Write, &mut |it| {
                it.target.history().add(&new, it.mode, &mut displaced)
            });
            self.items.after_use();
        }
    }
}
