//! What backends and completions answer.

use std::time::Instant;

/// What a record did. Start from `default()`.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct RecordOutcome {
    /// The stream is being captured, so the record is part of a graph and will never be reached.
    pub captured: bool,
}

impl RecordOutcome {
    /// The outcome on a backend with [`CAPTURE`](crate::Capabilities::CAPTURE). Ask the driver
    /// after the record, so that a capture that has just begun is never missed.
    #[inline]
    pub fn new(captured: bool) -> Self {
        Self { captured }
    }
}

/// The bytes by which another process opens an event: the driver's own, with nothing added.
pub type IpcHandle = [u8; 64];

/// The milliseconds from `start` to `end`, negative if `end` came first, for a backend whose events
/// read the host's clock.
pub fn signed_ms(start: Instant, end: Instant) -> f64 {
    let ms = |from, to: Instant| to.saturating_duration_since(from).as_secs_f64() * 1e3;
    ms(start, end) - ms(end, start)
}

/// A backend's answer to a query.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Progress {
    /// Some of the work has not ended.
    Pending,
    /// All of it has.
    Done,
}

/// A thread's device state, as [`exchange_device`](crate::DeviceGuardImpl::exchange_device) found
/// it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SavedDevice {
    word: usize,
    /// `usize::MAX` for none, so that the two travel in registers.
    device: usize,
}

impl SavedDevice {
    /// `word` is the backend's own, such as a context's address; `device` is the index it stands
    /// for.
    #[inline]
    pub fn new(word: usize, device: Option<usize>) -> Self {
        Self { word, device: device.unwrap_or(usize::MAX) }
    }

    /// The backend's own word.
    pub fn word(self) -> usize {
        self.word
    }

    /// The device that was current, if any.
    pub fn device(self) -> Option<usize> {
        (self.device != usize::MAX).then_some(self.device)
    }
}

/// Where a [`Completion`](crate::Completion) stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[doc(alias = "EventStatus")]
pub enum CompletionStatus {
    /// Neither recorded nor finished.
    Initialized,
    /// Recorded on a stream, and not seen to have ended.
    Scheduled,
    /// Finished well.
    Success,
    /// Finished with an error.
    Failed,
}
