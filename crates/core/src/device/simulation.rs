//! The hooks by which a simulator takes charge of a backend's background jobs and of time. None of
//! this is stable.
//!
//! A backend sees only the waits for its streams. To replay a program and to end its deadlocks, a
//! simulator must also run what the poller and the workers would, and hear of the waits that core
//! makes by itself. A backend with no simulator pays one load, on paths that are slow anyway.

use std::cell::Cell;
use std::panic::Location;
use std::task::Waker;
use std::time::Instant;

use super::{DeviceType, Error, Result};

/// What a wait is for.
#[derive(Clone, Debug)]
pub enum Awaited {
    /// A marker, with its stream's name and the call that recorded it.
    Marker(Option<Box<str>>, &'static Location<'static>),
    /// A stream's callbacks.
    Callbacks,
    /// A completion that is not recorded.
    Completion,
}

/// What core asks of a simulator.
pub trait Simulator: Sync {
    /// The number of the schedule that is under way, if one is.
    fn schedule(&self) -> Option<u64>;

    /// Takes a job that is to run once, off the program's threads. Users' callbacks have a `lane`,
    /// and those of one lane run one at a time, in order. The caller may hold a lock.
    fn submit(&self, lane: Option<usize>, job: Box<dyn FnOnce() + Send>);

    /// Lets the jobs so far run before the caller, who holds no lock, goes on.
    fn catch_up(&self);

    /// Tells where the host work that this thread is about to queue comes from.
    fn note_site(&self, site: &'static Location<'static>);

    /// Numbers a wait for something that was just found pending.
    fn begin_wait(&self, awaited: Awaited, deadline: Option<Instant>) -> u64;

    /// Whether the wait has run out of time. It is an error if the wait can never end. The `waker`
    /// is woken when the answer changes.
    fn has_run_out(&self, wait: u64, waker: Option<&Waker>) -> Result<bool>;

    /// Blocks until it is worth looking at the awaited thing again. It is an error if the wait can
    /// never end.
    fn pause(&self, wait: u64) -> Result<()>;

    /// Forgets the wait.
    fn end_wait(&self, wait: u64);

    /// The error that all waits now give, if the schedule has been found deadlocked.
    fn deadlock(&self) -> Option<Error>;
}

thread_local!(static CURRENT: Cell<Option<Simulation>> = const { Cell::new(None) });

/// Puts `simulator` in charge of a backend that has not been used yet.
pub fn attach(ty: DeviceType, simulator: &'static dyn Simulator) {
    let _ = ty.background().simulator.set(simulator);
}

/// Gives the completions that this thread makes or waits for to `ty`'s simulator, until its present
/// schedule is over. Returns the backend that had them.
pub fn adopt_thread(ty: Option<DeviceType>) -> Option<DeviceType> {
    let outer = Simulation::current().map(|it| it.ty);
    CURRENT.set(ty.and_then(Simulation::of));
    outer
}

impl DeviceType {
    /// Ends a wait that does not ask the backend, if a simulator has found that it never would.
    pub(crate) fn check_for_deadlock(self) -> Result<(), Error> {
        self.simulator().and_then(|it| it.deadlock()).map_or(Ok(()), Err)
    }

    #[inline]
    pub(crate) fn simulator(self) -> Option<&'static dyn Simulator> {
        self.background().simulator.get().copied().filter(|_| !self.is_forked())
    }
}

/// One schedule of one backend's simulator.
#[derive(Clone, Copy)]
pub(crate) struct Simulation {
    ty: DeviceType,
    schedule: u64,
}

impl Simulation {
    /// The schedule that is under way on `ty`.
    #[inline]
    pub(crate) fn of(ty: DeviceType) -> Option<Self> {
        Some(Self { ty, schedule: ty.simulator()?.schedule()? })
    }

    /// The schedule that the calling thread is part of.
    pub(crate) fn current() -> Option<Self> {
        CURRENT.get().filter(|it| it.simulator().is_some())
    }

    /// Its simulator, until the schedule is over.
    pub(crate) fn simulator(self) -> Option<&'static dyn Simulator> {
        self.ty.simulator().filter(|it| it.schedule() == Some(self.schedule))
    }

    pub(crate) fn begin_wait(
        self,
        awaited: Awaited,
        deadline: Option<Instant>,
    ) -> Option<SimulatedWait> {
        let number = self.simulator()?.begin_wait(awaited, deadline);
        Some(SimulatedWait { simulation: self, number })
    }
}

/// A wait that a simulator knows of, until this is dropped.
pub(crate) struct SimulatedWait {
    simulation: Simulation,
    number: u64,
}

impl SimulatedWait {
    /// As [`Simulator::has_run_out`]. It is `None` once the schedule is over, and then the real
    /// clock decides.
    pub(crate) fn has_run_out(&self, waker: Option<&Waker>) -> Result<Option<bool>> {
        self.simulation.simulator().map(|it| it.has_run_out(self.number, waker)).transpose()
    }

    /// As [`Simulator::pause`]. Once the schedule is over it returns `false` at once.
    pub(crate) fn pause(&self) -> Result<bool> {
        self.simulation.simulator().map_or(Ok(false), |it| it.pause(self.number).map(|()| true))
    }

    /// Blocks until `is_done`, or until the schedule is over.
    pub(crate) fn block_until(self, is_done: impl Fn() -> bool) -> Result<()> {
        while !is_done() && self.pause()? {}
        Ok(())
    }
}

impl Drop for SimulatedWait {
    fn drop(&mut self) {
        if let Some(simulator) = self.simulation.simulator() {
            simulator.end_wait(self.number);
        }
    }
}
