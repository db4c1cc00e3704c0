//! What a stream's queue holds.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use device_sync_core::backend::HostFn;

use crate::counter::Point;

/// With only two variants it needs no tag, and is no larger than a task.
pub(crate) enum Command {
    /// A user's host work. It may block, so it needs a thread of the pool.
    Task(HostFn),
    /// Any thread may run it.
    Control(Control),
}

pub(crate) enum Control {
    /// A wait for another stream or for a gate. The queue has no thread until the point is reached.
    Wait(Point),
    /// A timed event's reading of the clock.
    Stamp(Arc<OnceLock<Instant>>),
}

impl Command {
    pub(crate) fn wait(point: Point) -> Self {
        Self::Control(Control::Wait(point))
    }

    pub(crate) fn stamp(time: Arc<OnceLock<Instant>>) -> Self {
        Self::Control(Control::Stamp(time))
    }

    /// For a wait, call it only once the point is reached.
    #[inline]
    pub(crate) fn execute(self) {
        match self {
            Self::Task(work) => _ = work.run(Ok(())),
            Self::Control(Control::Wait(_)) => {}
            Self::Control(Control::Stamp(time)) => _ = time.get_or_init(Instant::now),
        }
    }
}
