//! The streams that a device's users share.

use std::cmp::Ordering;

use crate::sync::Mutex;
use crate::{Device, Priority, Result, Stream};

/// Streams for each priority, as many as c10 has.
const SIZE: usize = 32;

#[derive(Default)]
pub(crate) struct StreamPool([Mutex<Ring>; 3]);

#[derive(Default)]
struct Ring {
    streams: Vec<Stream>,
    /// The next to hand out, once the ring is full.
    cursor: usize,
}

impl StreamPool {
    pub(crate) fn empty(&self) {
        for ring in &self.0 {
            let _destroyed_unlocked = std::mem::take(&mut *ring.lock());
        }
    }

    pub(crate) fn next(&self, device: Device, priority: Priority) -> Result<Stream> {
        let (ring, priority) = match priority.level().cmp(&0) {
            Ordering::Less => (&self.0[0], Priority::High),
            Ordering::Equal => (&self.0[1], Priority::Normal),
            Ordering::Greater => (&self.0[2], Priority::Low),
        };
        if let Some(stream) = ring.lock().turn() {
            return Ok(stream);
        }
        let new = Stream::builder(device).name("pool").priority(priority).build()?;
        let mut ring = ring.lock();
        // Other threads may have filled the ring meanwhile.
        Ok(ring.turn().unwrap_or_else(|| {
            ring.streams.push(new.clone());
            new.clone()
        }))
    }
}

impl Ring {
    fn turn(&mut self) -> Option<Stream> {
        if self.streams.len() < SIZE {
            return None;
        }
        let stream = self.streams[self.cursor].clone();
        self.cursor = (self.cursor + 1) % SIZE;
        Some(stream)
    }
}
