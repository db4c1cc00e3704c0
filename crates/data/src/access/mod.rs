//! Work that names its data.
//!
//! Every use takes the same three steps: wait for the earlier uses that it conflicts with, queue
//! the work, and enter itself in the history of each item. No lock is held while the work is
//! queued. The borrows keep conflicting uses out meanwhile, and a claim on each item keeps replays
//! out. In a graph's body the same steps are taken against the capture.

mod captured;
mod host_item;
mod item;
mod open_use;
mod view;

use std::fmt;
use std::panic::Location;

use captured::CapturedLaunch;
pub(crate) use captured::{capture_use, check_capture};
use device_sync_core::{DeviceGuard, Result, Stream};
pub use host_item::HostItem;
use host_item::Pointers;
pub use item::Item;
pub(crate) use item::{Named, Names, Target};
pub(crate) use open_use::OpenUse;
pub use view::{BufferView, BufferViewMut, TrackedMut};

use crate::capture;
use crate::order::Site;
use crate::program::{HostNode, Work};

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
    /// In a [`Graph`](crate::Graph)'s body, `queue` is called once and its work is captured. On a
    /// device without native graphs that is
    /// [`Error::NoNativeGraphs`](device_sync_core::Error::NoNativeGraphs).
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
        let Self { stream, items } = self;
        let (site, mut eager, mut captured) = (Location::caller(), None, None);
        let items = if capture::is_active() {
            &mut captured.insert(CapturedLaunch::begin(stream, items, site)?).items
        } else {
            let check = |it: &Target<'_>| it.check_for(stream, false);
            &mut eager.insert(OpenUse::begin(stream, items, "launch", site, check)?).items
        };
        let _current = DeviceGuard::new(stream.device())?;
        Ok(capture::in_launch(|| queue(items.lend(stream))))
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
        let Self { stream, items } = self;
        let check = |it: &Target<'_>| it.check_for(stream, true);
        let to_work = |items: &I| {
            let pointers = items.pointers();
            // SAFETY: the work runs after the uses that it conflicts with, and before any later one
            // or any host access. Its memory is not handed out again, or freed, until it has ended.
            move || work(unsafe { pointers.slices() })
        };
        use_on_host(stream, items, ("run", Location::caller()), check, to_work)
    }
}

/// Makes a use whose work is host work, or captures one. `check` looks at every item, and only then
/// is `to_work` called, since a buffer's address can change until its capture has ended.
#[inline]
#[track_caller]
pub(crate) fn use_on_host<I: Names, W: FnMut() + Send + 'static>(
    stream: &Stream,
    items: I,
    (name, site): (&'static str, Site),
    check: impl Fn(&Target<'_>) -> Result<()>,
    to_work: impl FnOnce(&I) -> W,
) -> Result<()> {
    if capture::is_active() {
        let to_work = || Work::Host(HostNode::new(to_work(&items)));
        // SAFETY: the closure is safe to call as this use.
        return unsafe { capture_use(stream, &items, (name, site), &check, to_work) };
    }
    let open = OpenUse::begin(stream, items, name, site, check)?;
    let outcome = stream.enqueue(to_work(&open.items));
    open.keep_if(outcome)
}

impl<I> fmt::Debug for Accesses<'_, I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Accesses").field("stream", self.stream).finish_non_exhaustive()
    }
}
