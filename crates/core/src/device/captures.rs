//! Keeps a device's graph captures apart from the calls that would ruin them.
//!
//! Those are the driver's own wait for the whole device, and the drop of another library's value,
//! which may call anything. Only captures that this library began are counted.

use std::mem;
use std::sync::atomic::AtomicU32;
use std::time::{Duration, Instant};

use super::{Device, Error, Result};
use crate::threading::Backoff;
use crate::threading::sync::Mutex;

/// Once this many jobs are parked, a new capture gives the running ones `GRACE` to end. Otherwise
/// threads whose captures overlap could keep the jobs parked for ever.
const MANY_PARKED: usize = 64;
const GRACE: Duration = Duration::from_millis(10);
/// How long a capture waits for other threads before it begins. They may be stuck behind something
/// that its own thread holds, such as a lock that a value's drop needs.
const PATIENCE: Duration = Duration::from_secs(10);
/// The same while a gate is shut, which is then the likely reason.
const PATIENCE_BEHIND_GATE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Captures {
    state: Mutex<State>,
    /// How many blocking streams are being captured. The default stream is refused meanwhile.
    pub(crate) blocking_streams: AtomicU32,
}

#[derive(Default)]
struct State {
    running: usize,
    blockers: usize,
    parked: Vec<Box<dyn FnOnce() + Send>>,
}

/// A capture that is under way.
pub(crate) struct RunningCapture(Device);

/// No capture begins on the device until this is dropped.
pub(crate) struct CaptureBlocker(Device);

impl Device {
    pub(crate) fn captures(self) -> &'static Captures {
        &self.0.get().captures
    }

    pub(crate) fn has_running_capture(self) -> bool {
        self.captures().state.lock().running > 0
    }

    /// Waits for the blockers that there are, and admits no new one.
    pub(crate) fn begin_capture(self) -> Result<RunningCapture> {
        let (state, backoff, end) =
            (&self.captures().state, Backoff::sleeping(), Instant::now() + GRACE);
        while state.lock().parked.len() >= MANY_PARKED && backoff.pause(Some(end)) {}
        state.lock().running += 1;
        let running = RunningCapture(self);
        let awaited = "the drop of a tracked value, or a wait for the whole device,";
        self.wait_before_capture(awaited, || state.lock().blockers == 0).map(|()| running)
    }

    /// Waits until `is_ready`, and gives up in the end. `awaited` is for the error.
    pub(crate) fn wait_before_capture(
        self,
        awaited: &str,
        is_ready: impl Fn() -> bool,
    ) -> Result<()> {
        let (backoff, start) = (Backoff::spinning(), Instant::now());
        while !is_ready() {
            let is_gated = self.device_type().has_shut_gate();
            if start.elapsed() > if is_gated { PATIENCE_BEHIND_GATE } else { PATIENCE } {
                let hint = if is_gated { ", and a gate is shut" } else { "" };
                return Err(Error::would_deadlock(format_args!(
                    "a capture cannot begin until {awaited} has returned{hint}"
                )));
            }
            backoff.pause(None);
        }
        Ok(())
    }

    /// `None` while a capture is under way.
    pub(crate) fn block_captures(self) -> Option<CaptureBlocker> {
        let mut state = self.captures().state.lock();
        (state.running == 0).then(|| state.new_blocker(self))
    }

    /// Calls `job` while no capture is under way: now, or on a worker once the last has ended.
    pub(crate) fn between_captures(self, job: impl FnOnce() + Send + 'static) {
        let mut state = self.captures().state.lock();
        if state.running > 0 {
            return state.parked.push(Box::new(job));
        }
        let _blocker = state.new_blocker(self);
        drop(state);
        job();
    }
}

impl State {
    fn new_blocker(&mut self, device: Device) -> CaptureBlocker {
        self.blockers += 1;
        CaptureBlocker(device)
    }
}

impl Drop for RunningCapture {
    fn drop(&mut self) {
        let mut state = self.0.captures().state.lock();
        state.running -= 1;
        // The parked jobs become blockers at once, so that the next capture cannot overtake them.
        let parked = if state.running == 0 { mem::take(&mut state.parked) } else { Vec::new() };
        let jobs: Vec<_> = parked.into_iter().map(|job| (job, state.new_blocker(self.0))).collect();
        drop(state);
        for (job, blocker) in jobs {
            self.0.device_type().spawn_cleanup(move || {
                let _blocker = blocker;
                job();
            });
        }
    }
}

impl Drop for CaptureBlocker {
    fn drop(&mut self) {
        if !self.0.device_type().is_forked() {
            self.0.captures().state.lock().blockers -= 1;
        }
    }
}
