//! What a stream is known to come after.

use std::cmp::Reverse;
use std::sync::Arc;

use device_sync_core::StreamId;

/// How many other streams a clock remembers. To forget one can only cost a needless wait.
const STREAMS: usize = 32;

/// For some streams, the number of the latest work there that a stream comes after.
#[derive(Clone, Default)]
pub(crate) struct Clock(Option<Arc<[(StreamId, u64)]>>);

impl Clock {
    #[inline]
    pub(crate) fn entries(&self) -> &[(StreamId, u64)] {
        self.0.as_deref().unwrap_or_default()
    }

    #[inline]
    pub(crate) fn covers(&self, stream: StreamId, number: u64) -> bool {
        self.entries().iter().any(|&(known, latest)| known == stream && latest >= number)
    }

    pub(crate) fn joined(&self, more: impl Iterator<Item = (StreamId, u64)>) -> Self {
        let mut all: Vec<_> = self.entries().iter().copied().chain(more).collect();
        all.sort_unstable_by_key(|&(stream, number)| (stream, Reverse(number)));
        all.dedup_by_key(|(stream, _)| *stream);
        if all.len() > STREAMS {
            all.sort_unstable_by_key(|&(_, number)| Reverse(number));
            all.truncate(STREAMS);
        }
        Self(Some(all.into()))
    }
}
