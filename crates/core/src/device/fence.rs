//! Keeps a backend's device fences apart from its gates and host work.
//!
//! A fence stalls other threads' calls to the driver while it waits. If it waited behind a gate or
//! behind host work, it could stall the very thread that is to let those go on.

use super::DeviceType;
use crate::threading::sync::{Condvar, Mutex};

/// The running fences and their blockers. They are counted for a whole backend, because a stream
/// can wait for a gate on another of its devices.
#[derive(Default)]
pub(crate) struct Fences {
    state: Mutex<State>,
    ended: Condvar,
}

#[derive(Default)]
struct State {
    running: usize,
    blockers: usize,
}

/// A running fence. Several may run at once.
pub(crate) struct Fence(DeviceType);

/// A shut gate or pending host work. No fence begins until it is dropped.
pub(crate) struct FenceBlocker(DeviceType);

impl Fence {
    /// `None` if the backend has no fence, or there is a [`FenceBlocker`].
    pub(crate) fn begin(ty: DeviceType) -> Option<Self> {
        let mut state = ty.table().has_device_fence().then(|| ty.0.fences.state.lock())?;
        (state.blockers == 0).then(|| {
            state.running += 1;
            Self(ty)
        })
    }
}

impl Drop for Fence {
    fn drop(&mut self) {
        let fences = &self.0.0.fences;
        fences.state.lock().running -= 1;
        fences.ended.notify_all();
    }
}

impl FenceBlocker {
    /// Waits for the fences that are under way. `None` if the backend has no fence.
    pub(crate) fn new(ty: DeviceType) -> Option<Self> {
        let fences = &ty.0.fences;
        let mut state = ty.table().has_device_fence().then(|| fences.state.lock())?;
        state.blockers += 1;
        while state.running > 0 {
            fences.ended.wait(&mut state);
        }
        Some(Self(ty))
    }
}

impl Drop for FenceBlocker {
    fn drop(&mut self) {
        if !self.0.is_forked() {
            self.0.0.fences.state.lock().blockers -= 1;
        }
    }
}
