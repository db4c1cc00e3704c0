//! Waiting for the host work that a device fault leaves behind.
//!
//! A fault ends native work at once, and the driver says so. But a host function that was running
//! goes on, and may still use the user's memory. So core reports the fault only once it has
//! returned.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::Timeline;
use crate::device::{Device, Error, Result};
use crate::threading::Backoff;

impl Device {
    /// After a fault: whether the host work that was running at the time has returned.
    pub(crate) fn running_host_work_has_returned(self) -> bool {
        let is_running = |timeline: &Arc<Timeline>| timeline.is_running_host_work();
        // Acquire and Release make that work's effects visible to whoever is told that it has
        // ended.
        let returned = &self.faults().host_work_returned;
        if !returned.load(Ordering::Acquire)
            && (self.is_running_host_node() || self.timelines().iter().any(is_running))
        {
            return false;
        }
        returned.store(true, Ordering::Release);
        true
    }

    /// Returns a host wait's `outcome`. If that is a fault, it first waits for running host work.
    pub(crate) fn wait_for_host_work_after_fault(self, outcome: Result<()>) -> Result<()> {
        if matches!(outcome, Err(Error::DeviceFault(_))) && self.fault().is_some() {
            let backoff = Backoff::sleeping();
            while !self.running_host_work_has_returned() && backoff.pause(None) {
                self.device_type().check_for_deadlock()?;
            }
        }
        outcome
    }

    /// After a fault: whether no host code will run in stream order again. Later host work is
    /// skipped, but the driver still runs the callbacks from `add_callback`, to tell them of the
    /// fault.
    pub(crate) fn host_work_has_stopped(self) -> bool {
        self.faults().callbacks_in_driver.is_zero() && self.running_host_work_has_returned()
    }

    /// Returns at once on a healthy device.
    pub(crate) fn wait_until_host_work_has_stopped(self) {
        let backoff = Backoff::sleeping();
        while self.fault().is_some() && !self.host_work_has_stopped() && backoff.pause(None) {}
    }
}
