//! Waiting for a whole device without ruining a graph capture.
//!
//! CUDA's and HIP's own wait ruins every capture that is under way on the device, and another thread
//! can begin one just after core has looked. Their *fence* ruins none, but stalls other threads'
//! launches while it waits. So core waits for the streams that it knows by their events, and leaves
//! only the rest to the fence.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::Stream;
use crate::notes::Origin;
use crate::observe::{self, Observation, Question};
use crate::sync::{Mutex, PerProcess};
use crate::{Capabilities, Device, Error, Result};

/// For the whole process, since a stream can wait for a gate on another device.
static GATES: PerProcess<Gates> = PerProcess::new();

/// A fence that waited behind a gate would stall the very thread that is to open it.
#[derive(Default)]
struct Gates {
    /// Rises only under `fence`. Relaxed: a count that is too high only avoids the fence.
    shut: AtomicUsize,
    /// Held during a fence.
    fence: Mutex<()>,
}

/// Keeps fences from running until it is dropped.
pub(crate) struct ShutGate(&'static Gates);

impl ShutGate {
    /// `None` on a backend that has no fence.
    pub(super) fn on(device: Device) -> Option<Self> {
        device.table().has_device_fence().then(|| {
            let gates = GATES.get();
            let _no_fence = gates.fence.lock();
            gates.shut.fetch_add(1, Ordering::Relaxed);
            Self(gates)
        })
    }
}

impl Drop for ShutGate {
    fn drop(&mut self) {
        self.0.shut.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Device {
    /// Blocks until the work queued on all its streams has ended, other libraries' included.
    ///
    /// It reports a device fault; a panic in host work is reported by that work's stream. While one
    /// of our streams is being captured into a graph it is [`Error::Capturing`].
    ///
    /// On CUDA and HIP it sleeps until our own streams' work has ended. Then it waits in the driver
    /// for the rest, and other threads' launches stall meanwhile. That ruins no capture. While a
    /// [gate](crate::Gate) is shut it is the driver's own wait instead, which ruins any capture that
    /// it could not see.
    #[track_caller]
    #[doc(alias = "synchronizeDevice", alias = "deviceSynchronize")]
    pub fn synchronize(self) -> Result<()> {
        self.device_type().enter()?;
        self.refuse_capture()?;
        let origin = Origin::first();
        let question = Question::ask(|point| Observation::DeviceAsked { device: self, point });
        let outcome = match self.table().has_device_fence() && all_gates_are_open() {
            true => observe::unobserved(|| self.wait_for_own_streams(origin))
                .and_then(|()| self.fence()),
            false => self.wait_in_driver(),
        };
        question.answer(self.after_wait(outcome))
    }

    fn own_streams(self) -> impl Iterator<Item = Stream> {
        let listed = self.device_type().roster().all().into_iter();
        listed
            .filter(move |listed| listed.life.track().device() == self)
            .filter_map(|listed| listed.stream())
    }

    fn refuse_capture(self) -> Result<()> {
        let is_captured = self.capabilities().contains(Capabilities::CAPTURE)
            && self.own_streams().any(|stream| stream.is_capturing() == Ok(true));
        if is_captured { Err(Error::Capturing) } else { Ok(()) }
    }

    fn wait_for_own_streams(self, origin: Origin) -> Result<()> {
        // A record on the default stream could ruin a capture. One on a blocking stream covers it too.
        let blocking = Stream::builder(self).blocking(true).build()?;
        let usable =
            self.own_streams().filter(|stream| stream.enter().is_ok() && !stream.is_default());
        let marks = usable.map(|stream| stream.0.mark(origin)).collect::<Result<Vec<_>>>()?;
        for mark in marks {
            match mark.wait(None) {
                // A capture that ends just after the record leaves an event that the driver refuses.
                // The fence waits for that stream too.
                Ok(_) | Err(Error::Driver(_)) => {}
                Err(error) => return Err(error),
            }
        }
        drop(blocking);
        Ok(())
    }

    fn fence(self) -> Result<()> {
        let no_new_gates = GATES.get().fence.lock();
        if all_gates_are_open() {
            return self.while_current(|table| table.fence_device(self.index()));
        }
        drop(no_new_gates);
        self.refuse_capture().and_then(|()| self.wait_in_driver())
    }

    fn wait_in_driver(self) -> Result<()> {
        self.while_current(|table| table.synchronize_device(self.index()))
    }
}

fn all_gates_are_open() -> bool {
    GATES.get().shut.load(Ordering::Relaxed) == 0
}
