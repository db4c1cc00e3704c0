//! Waiting for a whole device without ruining a graph capture.
//!
//! CUDA's and HIP's own wait ruins every capture that is under way on the device, and another
//! thread can begin one just after core has looked. So does `cuCtxRecordEvent`. Marking or polling
//! each stream is no way out: CUDA can crash if a record or a query races with the start or end of
//! that stream's capture. So core uses their *fence*, which touches no stream but on CUDA spins.

use crate::device::{Device, Error, Fence, Result};
use crate::observe::{Observation, QuerySpan};
use crate::values::Capabilities;

impl Device {
    /// Blocks until the work queued on all its streams has ended, other libraries' included.
    ///
    /// It reports a device fault; a panic in host work is reported by that work's stream. While one
    /// of our streams is being captured into a graph it is [`Error::Capturing`].
    ///
    /// On CUDA and HIP it waits as `cuMemFree` does. That ruins no capture, but other threads'
    /// launches and records stall until it returns, so no running kernel may depend on one. While
    /// the backend has a shut [gate](crate::Gate) or pending host work it is the driver's own wait
    /// instead, which stalls nobody, and ruins another library's capture that it could not see.
    #[track_caller]
    #[doc(alias = "synchronizeDevice", alias = "deviceSynchronize")]
    pub fn synchronize(self) -> Result<()> {
        self.device_type().check_usable()?;
        self.refuse_capture()?;
        let span = QuerySpan::ask(|point| Observation::DeviceAsked { device: self, point });
        let outcome = match Fence::begin(self.device_type()) {
            Some(_running) => self.with_device_current(|table| table.fence_device(self.index())),
            None => self.synchronize_between_captures(),
        };
        span.answer(self.wait_for_host_work_after_fault(outcome))
    }

    fn synchronize_between_captures(self) -> Result<()> {
        let blocker = || self.block_captures().ok_or(Error::Capturing);
        let _blocker = self.has_native_graphs().then(blocker).transpose()?;
        self.with_device_current(|table| table.synchronize_device(self.index()))
    }

    fn refuse_capture(self) -> Result<()> {
        let is_captured = self.has_running_capture()
            || (self.capabilities().contains(Capabilities::CAPTURE)
                && self.timelines().iter().any(|it| it.stream().is_capturing() == Some(true)));
        if is_captured { Err(Error::Capturing) } else { Ok(()) }
    }
}
