//! What a stream's queue holds.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use device_sync_core::backend::HostFn;

use crate::counter::Point;

pub(crate) enum Command {
    /// A user's host work. It may block, so it needs a thread of the pool.
    Task(HostFn),
    /// A wait for another stream or for a gate. The queue has no thread until the point is reached.
    Wait(Point),
    /// A timed event's reading of the clock.
    Stamp(Arc<OnceLock<Instant>>),
}

impl Command {
    /// For a `Wait`, call it only once the point is reached.
    #[inline]
    pub(crate) fn execute(self) {
        match self {
            Self::Task(work) => _ = work.run(Ok(())),
            Self::Wait(_) => {}
            Self::Stamp(time) => _ = time.get_or_init(Instant::now),
        }
    }
}
