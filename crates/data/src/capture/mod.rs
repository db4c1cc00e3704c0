//! Recording the uses that a graph's body makes.
//!
//! A captured use takes the same three steps as any other, but against histories of the capture's
//! own. What held when the body ran says nothing about a replay, and real histories are not
//! touched, so a failed capture leaves no trace.
//!
//! Core joins the streams, and logs every record and wait between them: ours, and those that the
//! user places by hand. The [`Dag`] follows that log.

mod arena;
mod dag;
mod items;
mod placement;
mod recording;
mod temporaries;

use std::cell::{Cell, RefCell};
use std::sync::Arc;

pub(crate) use arena::Arena;
use dag::{CapturedHistory, Dag, Frontier};
use device_sync_core::extension::graph::Capture;
use device_sync_core::sync::thread_local;
use device_sync_core::{Device, Error, Result, Stream};
pub(crate) use items::{Access, Data};
pub(crate) use recording::{Recorded, Recording};
pub(crate) use temporaries::Temporary;

use crate::order::{Mode, SharedHistory, Site};

thread_local! {
    static RECORDING: RefCell<Option<Box<Recording>>> = const { RefCell::new(None) };
    /// How many closures of `launch` are running.
    static LAUNCHES: Cell<usize> = const { Cell::new(0) };
}

/// The device on which this thread is running a graph's body.
#[inline]
pub(crate) fn device() -> Option<Device> {
    Capture::device()
}

#[inline]
pub(crate) fn is_active() -> bool {
    device().is_some()
}

/// Lends this thread's recording to `change`, which runs none of the user's code.
pub(crate) fn with<T>(change: impl FnOnce(&mut Recording) -> Result<T>) -> Result<T> {
    // Only an observer could get here while it is lent.
    RECORDING.with(|slot| match slot.try_borrow_mut().ok().as_deref_mut() {
        Some(Some(recording)) => change(recording),
        _ => Err(Error::Capturing),
    })
}

/// Refuses a stream or memory of another device than this thread's capture, if it has one.
#[inline]
pub(crate) fn check_device(found: Device) -> Result<()> {
    device()
        .filter(|&it| it != found)
        .map_or(Ok(()), |graph| Err(Error::WrongGraphDevice { graph, found }))
}

/// Refuses an access by the host that would have to wait for work which this thread has captured.
pub(crate) fn check_host_access(history: &SharedHistory, mode: Mode) -> Result<()> {
    if is_active() { with(|it| it.check_host_access(history, mode)) } else { Ok(()) }
}

/// Calls `body` with this thread's uses recorded.
pub(crate) fn record(
    origin: &Stream,
    arena: &Arc<Arena>,
    site: Site,
    body: impl FnOnce() -> Result<()>,
) -> Result<Recorded> {
    /// Ends the capture, also if the body panics.
    struct Active(Option<Capture>);
    impl Drop for Active {
        fn drop(&mut self) {
            if let Some(capture) = self.0.take()
                && let Some(recording) = RECORDING.with(RefCell::take)
            {
                recording.abandon(capture);
            }
        }
    }

    // The capture would have to wait for the use that is open, or would swallow its work.
    if is_active() || is_in_launch() {
        return Err(Error::Capturing);
    }
    RECORDING.try_with(|_| ()).map_err(|_| Error::ThreadExiting)?;
    let recording = Box::new(Recording::new(origin, arena, site)?);
    let mut active = Active(Some(Capture::begin(origin)?));
    RECORDING.with(|it| it.replace(Some(recording)));
    body()?;
    let (recording, capture) =
        RECORDING.with(RefCell::take).zip(active.0.take()).ok_or(Error::Capturing)?;
    recording.finish(capture)
}

/// Calls `closure` as that of a `launch`.
#[inline]
pub(crate) fn in_launch<T>(closure: impl FnOnce() -> T) -> T {
    struct Running;
    impl Drop for Running {
        #[inline]
        fn drop(&mut self) {
            LAUNCHES.with(|it| it.set(it.get() - 1));
        }
    }
    LAUNCHES.with(|it| it.set(it.get() + 1));
    let _running = Running;
    closure()
}

/// Whether this thread has a use open.
pub(crate) fn is_in_launch() -> bool {
    LAUNCHES.with(Cell::get) > 0
}
