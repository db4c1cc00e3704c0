//! The streams that we have made on AMD's runtime and no longer use. None is ever destroyed.
//!
//! There are two reasons. An event points to its last stream for good, and several calls follow that
//! pointer without a check (`ihipEventQuery`; ROCm/clr#157). And destroying even an idle stream
//! waits for a marker (`HostQueue::terminate`), which another stream's gate can hold back, since
//! streams share hardware queues.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_uint};
use std::sync::{Mutex, MutexGuard, PoisonError};

use device_sync_core::Result;

use crate::abi::RawStream;

/// A stream's place among the spare ones.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SpareKey {
    flags: c_uint,
    level: c_int,
    /// How many of the device's streams were made before it.
    age: u64,
}

/// One device's spare streams.
#[derive(Default)]
pub(crate) struct SpareStreams(Mutex<State>);

#[derive(Default)]
struct State {
    idle: BTreeMap<SpareKey, RawStream>,
    made: u64,
}

impl SpareStreams {
    /// The oldest spare stream of this kind, or else one from `create`. The runtime deals new streams
    /// out to its hardware queues in turn, so the oldest are the least likely to share one.
    pub(crate) fn take(
        &self,
        flags: c_uint,
        level: c_int,
        create: impl FnOnce() -> Result<RawStream>,
    ) -> Result<(SpareKey, RawStream)> {
        // The runtime has these three levels, and clamps any other.
        let key = |age| SpareKey { flags, level: level.clamp(-1, 1), age };
        let mut state = self.lock();
        let oldest = state.idle.range(key(0)..=key(u64::MAX)).next().map(|(&key, _)| key);
        if let Some(spare) = oldest.and_then(|key| state.idle.remove_entry(&key)) {
            return Ok(spare);
        }
        let age = state.made;
        state.made += 1;
        drop(state);
        Ok((key(age), create()?))
    }

    pub(crate) fn put_back(&self, key: SpareKey, stream: RawStream) {
        self.lock().idle.insert(key, stream);
    }

    /// Leaves the spare streams to the runtime, whose reset would make their handles dangle.
    pub(crate) fn forget(&self) {
        self.lock().idle.clear();
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
