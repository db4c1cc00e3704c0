//! What a stream's queue holds.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use device_sync_core::backend::HostFn;
use enum_dispatch::enum_dispatch;

use crate::counter::Point;

#[enum_dispatch(Execute)]
pub(crate) enum Command {
    Task,
    Wait,
    Stamp,
}

/// What must be so before a command is executed.
pub(crate) enum Needs {
    /// It is quick and ours, so whichever thread gets there does it.
    Nothing,
    /// A thread of the pool.
    Worker,
    /// The stream lets its thread go until this is reached.
    Point(Point),
}

#[enum_dispatch]
pub(crate) trait Execute {
    fn needs(&self) -> Needs;
    fn execute(self);
}

/// A user's host work.
pub(crate) struct Task(pub(crate) HostFn);

impl Execute for Task {
    fn needs(&self) -> Needs {
        Needs::Worker
    }

    fn execute(self) {
        self.0.run(Ok(()));
    }
}

/// A wait for another stream or for a gate.
pub(crate) struct Wait(pub(crate) Point);

impl Execute for Wait {
    fn needs(&self) -> Needs {
        if self.0.is_reached() { Needs::Nothing } else { Needs::Point(self.0.clone()) }
    }

    fn execute(self) {}
}

/// A timed event's reading of the clock.
pub(crate) struct Stamp(pub(crate) Arc<OnceLock<Instant>>);

impl Execute for Stamp {
    fn needs(&self) -> Needs {
        Needs::Nothing
    }

    fn execute(self) {
        self.0.get_or_init(Instant::now);
    }
}
