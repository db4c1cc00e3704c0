//! Timed waits for a marker whose backend has a simulator, which decides when they run out.

use std::time::Instant;

use super::Marker;
use crate::device::{Awaited, Result, SimulatedWait, Simulation, Status};
use crate::progress::Version;

impl Marker {
    #[inline]
    pub(super) fn simulation(&self) -> Option<Simulation> {
        Simulation::of(self.device()?.device_type())
    }

    /// Tells the simulator, if there is one, of a wait for this marker.
    pub(crate) fn begin_simulated_wait(&self, deadline: Option<Instant>) -> Option<SimulatedWait> {
        let (simulation, record) = self.simulation().zip(self.record())?;
        let name = record.timeline.stream().name().map(Box::<str>::from);
        simulation.begin_wait(Awaited::Marker(name, record.origin.site), deadline)
    }

    /// As `Version::wait`, for this marker's `version`.
    #[cold]
    pub(super) fn wait_simulated(&self, version: &Version, deadline: Instant) -> Result<Status> {
        let status = version.status()?;
        if status != Status::Pending {
            return Ok(status);
        }
        let wait = self.begin_simulated_wait(Some(deadline));
        loop {
            // With a deadline that has passed, the backend runs what it can and does not sleep.
            let status = version.wait_slow(Some(Instant::now()), true)?;
            if status != Status::Pending {
                return Ok(status);
            }
            match pause(wait.as_ref())? {
                Some(true) => {}
                Some(false) => return Ok(status),
                None => return version.wait(Some(deadline)),
            }
        }
    }
}

/// As `Backoff::pause`, by the simulator's clock. It is `None` if no simulator is in charge.
pub(super) fn pause(wait: Option<&SimulatedWait>) -> Result<Option<bool>> {
    let Some(wait) = wait else { return Ok(None) };
    match wait.has_run_out(None)? {
        Some(false) => wait.pause().map(|_| Some(true)),
        has_run_out => Ok(has_run_out.map(|_| false)),
    }
}
