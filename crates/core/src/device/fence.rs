//! Keeps a backend's device fences, and its frees of memory, apart from its gates and host work.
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
    gates: usize,
    host_work: usize,
}

/// A running fence. Several may run at once.
pub(crate) struct Fence(DeviceType);

/// A shut gate or pending host work. No fence begins until it is dropped.
pub(crate) struct FenceBlocker {
    ty: DeviceType,
    count: fn(&mut State) -> &mut usize,
}

impl DeviceType {
    pub(crate) fn has_shut_gate(self) -> bool {
        self.0.fences.state.lock().gates > 0
    }
}

impl Fence {
    /// `None` if the backend has no fence, or there is a [`FenceBlocker`].
    pub(crate) fn begin(ty: DeviceType) -> Option<Self> {
        Self::begin_if(ty, |state| state.gates + state.host_work == 0)
            .filter(|_| ty.table().has_device_fence())
    }

    /// For freeing memory, which may wait as a fence does, but has no other way to fall back on. It
    /// is `None` only while a gate is shut.
    pub(crate) fn begin_free(ty: DeviceType) -> Option<Self> {
        Self::begin_if(ty, |state| state.gates == 0)
    }

    fn begin_if(ty: DeviceType, is_allowed: fn(&State) -> bool) -> Option<Self> {
        let mut state = ty.0.fences.state.lock();
        is_allowed(&state).then(|| {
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

// Both wait for the fences that are under way.
impl FenceBlocker {
    pub(crate) fn gate(ty: DeviceType) -> Self {
        Self::new(ty, |state| &mut state.gates)
    }

    /// `None` if the backend has no fence. All of a simulated backend's host work comes this way,
    /// so its simulator is told of the caller here.
    #[track_caller]
    pub(crate) fn host_work(ty: DeviceType) -> Option<Self> {
        if let Some(simulator) = ty.simulator() {
            simulator.note_site(std::panic::Location::caller());
        }
        ty.table().has_device_fence().then(|| Self::new(ty, |state| &mut state.host_work))
    }

    fn new(ty: DeviceType, count: fn(&mut State) -> &mut usize) -> Self {
        let mut state = ty.0.fences.state.lock();
        *count(&mut state) += 1;
        while state.running > 0 {
            ty.0.fences.ended.wait(&mut state);
        }
        Self { ty, count }
    }
}

impl Drop for FenceBlocker {
    fn drop(&mut self) {
        if !self.ty.is_forked() {
            *(self.count)(&mut self.ty.0.fences.state.lock()) -= 1;
        }
    }
}
