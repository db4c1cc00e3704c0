//! The scheduling, which is the same for every backend.
//!
//! Chunks go round a few slots. Each slot has an input buffer on the host, one on the device, and a
//! histogram on each side. While the host reads one chunk, the streams work on earlier ones.

use std::io::Read;

use device_sync::{Device, Event, Stream};

use crate::{Counts, Result};

pub(crate) const SLOTS: usize = 3;
pub(crate) const CHUNK: usize = 8 << 20;
#[cfg(any(feature = "cuda", feature = "hip"))]
pub(crate) const HISTOGRAM: usize = size_of::<[u32; 256]>();

/// What a backend does for each stage. Its methods queue work and return at once.
pub(crate) trait Stages {
    /// What does the counting.
    fn method(&self) -> String;
    /// Lets the host fill a slot's input. The slot must have no work in flight.
    fn fill(&mut self, slot: usize, source: &mut dyn Read) -> Result<usize>;
    fn upload(&self, slot: usize, len: usize, stream: &Stream) -> Result<()>;
    fn count(&self, slot: usize, len: usize, stream: &Stream) -> Result<()>;
    fn download(&self, slot: usize, stream: &Stream) -> Result<()>;
    /// The slot's downloaded histogram. The slot must have no work in flight.
    fn histogram(&self, slot: usize) -> [u32; 256];
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    Overlapped,
    /// Each chunk is finished before the next is read.
    Serial,
    /// A mistake on purpose, for the race checker to find: the count does not wait for the upload.
    Careless,
}

pub(crate) fn run(
    device: Device,
    stages: &mut dyn Stages,
    source: &mut dyn Read,
    mode: Mode,
) -> Result<Counts> {
    let stream = |name| Stream::builder(device).name(name).build();
    let (upload, compute, download) = (stream("upload")?, stream("compute")?, stream("download")?);
    let event = || Event::new(device.device_type());
    // `block` binds the version that is current at the call, so one event serves all chunks.
    let (mut uploaded, mut counted) = (event(), event());
    let mut downloaded: [Event; SLOTS] = std::array::from_fn(|_| event());
    let mut total = [0; 256];

    // Waits for the slot's chunk, if it has one, and adds it to the total.
    let mut collect = |stages: &dyn Stages, slot: usize, done: &mut Event| -> Result<()> {
        if done.was_marked_for_recording() {
            done.synchronize()?;
            done.reset();
            for (total, count) in total.iter_mut().zip(stages.histogram(slot)) {
                *total += u64::from(count);
            }
        }
        Ok(())
    };

    for slot in (0..SLOTS).cycle() {
        collect(stages, slot, &mut downloaded[slot])?;
        let len = stages.fill(slot, source)?;
        if len == 0 {
            break;
        }
        stages.upload(slot, len, &upload)?;
        uploaded.record(&upload)?;

        if mode != Mode::Careless {
            uploaded.block(&compute)?;
        }
        stages.count(slot, len, &compute)?;
        counted.record(&compute)?;

        counted.block(&download)?;
        stages.download(slot, &download)?;
        downloaded[slot].record(&download)?;

        if mode == Mode::Serial {
            downloaded[slot].synchronize()?;
        }
    }
    for (slot, done) in downloaded.iter_mut().enumerate() {
        collect(stages, slot, done)?;
    }
    Ok(total)
}
