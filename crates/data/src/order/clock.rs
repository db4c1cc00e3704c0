//! What a stream is known to come after.

use device_sync_core::StreamId;
use smallvec::SmallVec;

/// How many other streams a clock remembers. To forget one can only cost a needless wait.
const STREAMS: usize = 32;

/// For some streams, the number of the latest work there that a stream comes after.
#[derive(Default)]
pub(crate) struct Clock(SmallVec<[(StreamId, u64); 2]>);

impl Clone for Clock {
    /// A derived one would push the entries one by one.
    fn clone(&self) -> Self {
        Self(SmallVec::from_slice(&self.0))
    }
}

impl Clock {
    #[inline]
    pub(crate) fn entries(&self) -> &[(StreamId, u64)] {
        &self.0
    }

    #[inline]
    pub(crate) fn covers(&self, stream: StreamId, number: u64) -> bool {
        self.entries().iter().any(|&(known, latest)| known == stream && latest >= number)
    }

    pub(crate) fn join(&mut self, more: impl Iterator<Item = (StreamId, u64)>) {
        for (stream, number) in more {
            if let Some((_, known)) = self.0.iter_mut().find(|it| it.0 == stream) {
                *known = number.max(*known);
            } else if self.0.len() < STREAMS {
                self.0.push((stream, number));
            } else if let Some(oldest) =
                self.0.iter_mut().min_by_key(|it| it.1).filter(|it| it.1 < number)
            {
                *oldest = (stream, number);
            }
        }
    }
}

#[cfg(all(test, not(device_sync_loom)))]
mod tests {
    use device_sync_core::{Result, Stream, registry};

    use super::*;

    #[test]
    fn a_full_clock_forgets_its_oldest_entry() -> Result<()> {
        let device = registry::register("clock", device_sync_cpu::Cpu::new())?.device(0)?;
        let ids =
            (0..=STREAMS).map(|_| Ok(Stream::new(device)?.id())).collect::<Result<Vec<_>>>()?;
        let mut clock = Clock::default();
        clock.join(ids.iter().copied().zip(1..));
        clock.join([(ids[0], 1), (ids[1], 1)].into_iter());
        assert_eq!(clock.entries().len(), STREAMS);
        assert!(!clock.covers(ids[0], 1) && clock.covers(ids[1], 2) && !clock.covers(ids[1], 3));
        Ok(())
    }
}
