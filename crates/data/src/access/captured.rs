//! A use in a graph's body.

use device_sync_core::{Error, Result, Stream, extension};

use super::open_use::check_all;
use super::{Names, Target};
use crate::capture::{self, Access, Data};
use crate::order::{Mode, Site};
use crate::program::Work;

/// Refuses a stream or an item that could not be part of this thread's capture on any backend.
pub(crate) fn check_capture(stream: &Stream, items: &impl Names) -> Result<()> {
    extension::check_stream(stream)?;
    capture::check_device(stream.device())?;
    if stream.is_default() {
        return Err(Error::Capturing);
    }
    check_all(items, |target| match target {
        Target::Buffer(it) if !it.buffer.pool.on_host => capture::check_device(it.buffer.device()),
        _ => Ok(()),
    })
}

fn accesses(stream: &Stream, items: &impl Names) -> Result<Vec<Access>> {
    capture::with(|recording| {
        let mut all = Vec::new();
        items.visit(Mode::Write, &mut |it| {
            let data = match it.target {
                Target::Buffer(region) => {
                    recording.add_pool(region.buffer.pool);
                    region.buffer.captured()
                }
                Target::Tracked(tracking) => Data::Held(tracking.hold(stream.device())),
            };
            all.push(Access { data, mode: it.mode });
        });
        Ok(all)
    })
}

/// Captures a use whose work is the library's own. `check` looks at every item.
///
/// # Safety
///
/// The work touches only `items`, and only as they say.
#[inline(never)]
pub(crate) unsafe fn capture_use(
    stream: &Stream,
    items: &impl Names,
    label: (&'static str, Site),
    check: &dyn Fn(&Target<'_>) -> Result<()>,
    to_work: impl FnOnce() -> Work,
) -> Result<()> {
    check_capture(stream, items)?;
    check_all(items, check)?;
    let (accesses, work) = (accesses(stream, items)?, to_work());
    // SAFETY: the caller's promise.
    capture::with(|recording| unsafe { recording.add_use(stream, &accesses, label, &work) })
}

/// A `launch` whose waits are captured. Dropping it adds its node, also during a panic.
pub(super) struct CapturedLaunch<'s, I: Names> {
    stream: &'s Stream,
    pub(super) items: I,
    accesses: Vec<Access>,
    site: Site,
}

impl<'s, I: Names> CapturedLaunch<'s, I> {
    #[inline(never)]
    pub(super) fn begin(stream: &'s Stream, items: I, site: Site) -> Result<Self> {
        check_capture(stream, &items)?;
        if !stream.device().has_native_graphs() {
            return Err(Error::NoNativeGraphs);
        }
        check_all(&items, |it| it.check_for(stream, false))?;
        let accesses = accesses(stream, &items)?;
        capture::with(|recording| recording.begin_use(stream, &accesses, site))?;
        Ok(Self { stream, items, accesses, site })
    }
}

impl<I: Names> Drop for CapturedLaunch<'_, I> {
    #[inline(never)]
    fn drop(&mut self) {
        if extension::is_forked_or_exiting(self.stream.device().device_type()) {
            return;
        }
        // The work may use the values that it has replaced, and the new ones. The graph holds both.
        self.items.after_use();
        self.accesses.extend(accesses(self.stream, &self.items).into_iter().flatten());
        let _ = capture::with(|recording| {
            recording.end_use(self.stream, &self.accesses, ("launch", self.site), Work::Native);
            Ok(())
        });
    }
}
