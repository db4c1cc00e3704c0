//! The streams that a device keeps for everyone: its default stream and its pool.

use std::cmp::Ordering;
use std::sync::{Arc, OnceLock};

use super::Stream;
use crate::device::{Device, NativeHandle, Result};
use crate::threading::sync::Mutex;
use crate::values::{Priority, StreamKind, StreamOptions};

/// Streams for each priority, as many as c10 has.
const SIZE: usize = 32;

#[derive(Default)]
pub(crate) struct DeviceStreams {
    default: OnceLock<Stream>,
    /// One ring each for high, normal and low priority.
    pool: [Mutex<Ring>; 3],
    idle_blocking: Mutex<Option<Arc<NativeHandle>>>,
}

#[derive(Default)]
struct Ring {
    streams: Vec<Stream>,
    /// The next to hand out, once the ring is full.
    cursor: usize,
}

impl Device {
    /// Its default stream: CUDA's legacy, or null, stream. It and the device's
    /// [blocking](crate::StreamBuilder::blocking) streams wait for each other.
    #[doc(alias = "getDefaultStream", alias = "null")]
    pub fn default_stream(self) -> Result<Stream> {
        self.device_type().check_usable()?;
        self.kept_default_stream().cloned()
    }

    #[inline]
    pub(crate) fn kept_default_stream(self) -> Result<&'static Stream> {
        self.attached().streams.default.get().map_or_else(|| self.create_default_stream(), Ok)
    }

    pub(crate) fn started_default_stream(self) -> Option<&'static Stream> {
        self.attached().streams.default.get()
    }

    #[cold]
    fn create_default_stream(self) -> Result<&'static Stream> {
        let stream = Stream::create(self, StreamOptions::new(StreamKind::Default, 0))?;
        Ok(self.attached().streams.default.get_or_init(|| stream.clone()))
    }

    /// A blocking stream that is given records and no work. It is no `Stream`, so that reports and
    /// observers never hear of it. The default stream must exist, since `release_all` asks that one
    /// whether this is idle.
    pub(super) fn idle_blocking_stream(self) -> Result<Arc<NativeHandle>> {
        let kept = &self.attached().streams.idle_blocking;
        if let Some(stream) = { kept.lock().clone() } {
            return Ok(stream);
        }
        let options = StreamOptions::new(StreamKind::Blocking, 0);
        let new = self.with_device_current(|table| table.create_stream(self.index(), &options))?;
        let new = Arc::new(NativeHandle::new(self, new));
        Ok(Arc::clone(kept.lock().get_or_insert_with(|| Arc::clone(&new))))
    }

    /// The next of 32 non-blocking streams that the whole process shares, made on first use.
    ///
    /// There is a pool each for low, normal and high priority; a [`Priority::Level`] goes by its
    /// sign. The 33rd call returns the first stream again, with any error that it carries.
    #[doc(alias = "getStreamFromGlobalPool", alias = "getStreamFromPool")]
    pub fn pool_stream(self, priority: Priority) -> Result<Stream> {
        self.device_type().check_usable()?;
        self.attached().streams.next_pooled(self, priority)
    }
}

impl DeviceStreams {
    pub(crate) fn empty_pool(&self) {
        let _destroyed_unlocked = self.idle_blocking.lock().take();
        for ring in &self.pool {
            let _destroyed_unlocked = std::mem::take(&mut *ring.lock());
        }
    }

    fn next_pooled(&self, device: Device, priority: Priority) -> Result<Stream> {
        let (ring, priority) = match priority.level().cmp(&0) {
            Ordering::Less => (&self.pool[0], Priority::High),
            Ordering::Equal => (&self.pool[1], Priority::Normal),
            Ordering::Greater => (&self.pool[2], Priority::Low),
        };
        if let Some(stream) = ring.lock().next_if_full() {
            return Ok(stream);
        }
        let new = Stream::builder(device).name("pool").priority(priority).build()?;
        let mut ring = ring.lock();
        // Other threads may have filled the ring meanwhile.
        Ok(ring.next_if_full().unwrap_or_else(|| {
            ring.streams.push(new.clone());
            new.clone()
        }))
    }
}

impl Ring {
    fn next_if_full(&mut self) -> Option<Stream> {
        if self.streams.len() < SIZE {
            return None;
        }
        let stream = self.streams[self.cursor].clone();
        self.cursor = (self.cursor + 1) % SIZE;
        Some(stream)
    }
}
