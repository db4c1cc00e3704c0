//! The stages as host work, which runs on any backend.

use std::io::Read;
use std::sync::Arc;

use device_sync::Stream;
use parking_lot::Mutex;

use crate::Result;
use crate::schedule::{CHUNK, SLOTS, Stages};
use crate::source::read_full;

pub(crate) fn count(bytes: &[u8]) -> [u32; 256] {
    let mut counts = [0; 256];
    bytes.iter().for_each(|&byte| counts[usize::from(byte)] += 1);
    counts
}

/// The locks are for the compiler. The events are what keep them uncontended.
struct Slot {
    input: Mutex<Vec<u8>>,
    uploaded: Mutex<Vec<u8>>,
    counted: Mutex<[u32; 256]>,
    output: Mutex<[u32; 256]>,
}

pub(crate) struct HostStages([Arc<Slot>; SLOTS]);

impl HostStages {
    pub(crate) fn new() -> Self {
        Self(std::array::from_fn(|_| {
            let (bytes, counts) = (|| Mutex::new(vec![0; CHUNK]), || Mutex::new([0; 256]));
            Arc::new(Slot {
                input: bytes(),
                uploaded: bytes(),
                counted: counts(),
                output: counts(),
            })
        }))
    }

    fn queue(
        &self,
        slot: usize,
        stream: &Stream,
        work: impl FnOnce(&Slot) + Send + 'static,
    ) -> Result<()> {
        let slot = Arc::clone(&self.0[slot]);
        Ok(stream.enqueue(move || work(&slot))?)
    }
}

impl Stages for HostStages {
    fn method(&self) -> String {
        "host work".into()
    }

    fn fill(&mut self, slot: usize, source: &mut dyn Read) -> Result<usize> {
        Ok(read_full(source, &mut self.0[slot].input.lock())?)
    }

    fn upload(&self, slot: usize, len: usize, stream: &Stream) -> Result<()> {
        self.queue(slot, stream, move |slot| {
            slot.uploaded.lock()[..len].copy_from_slice(&slot.input.lock()[..len]);
        })
    }

    fn count(&self, slot: usize, len: usize, stream: &Stream) -> Result<()> {
        self.queue(slot, stream, move |slot| {
            *slot.counted.lock() = count(&slot.uploaded.lock()[..len])
        })
    }

    fn download(&self, slot: usize, stream: &Stream) -> Result<()> {
        self.queue(slot, stream, |slot| *slot.output.lock() = *slot.counted.lock())
    }

    fn histogram(&self, slot: usize) -> [u32; 256] {
        *self.0[slot].output.lock()
    }
}
