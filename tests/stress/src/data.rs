//! Random uses of buffers and a tracked value, and the contents that each must find.
//!
//! Behind a panic a use may be skipped or give an error. One that does neither must find what it
//! would if every use before it had run to its end when it was queued.

use std::sync::{Arc, RwLock};

use device_sync::{
    DeviceBuffer, DeviceMemoryExt, HostBuffer, Result, Stream, StreamDataExt, Tracked,
};
use fastrand::Rng;

use crate::ledger::{Kind, Ledger, require};
use crate::tensor::Tensor;

/// The most elements that a buffer has. Sizes vary, so that the pool splits and merges its blocks.
const MOST_ELEMENTS: usize = 200;

/// Data that all threads read at once, and write in turn.
pub(crate) type SharedData = RwLock<Data>;

pub(crate) struct Data {
    buffer: DeviceBuffer<u64>,
    /// What each of the buffer's elements is, after all the uses that have been queued.
    element: u64,
    tensor: Tracked<Tensor>,
    /// The same for the tensor.
    value: u64,
    ledger: Arc<Ledger>,
}

fn require_all(elements: &[u64], wanted: u64) {
    require(elements.iter().all(|&it| it == wanted), "a buffer had the wrong contents");
}

impl Data {
    pub(crate) fn new(stream: &Stream, ledger: &Arc<Ledger>) -> Self {
        let buffer = DeviceBuffer::zeroed(stream, MOST_ELEMENTS).unwrap();
        let tensor = Tracked::new(Tensor::new(ledger));
        Self { buffer, element: 0, tensor, value: 0, ledger: Arc::clone(ledger) }
    }

    pub(crate) fn read(&self, stream: &Stream, rng: &mut Rng) -> Result<()> {
        let (element, len) = (self.element, self.buffer.len());
        match rng.u8(..16) {
            0 => self.buffer.to_vec(stream).map(|found| require_all(&found, element)),
            1 => {
                let mut host = HostBuffer::zeroed(stream.device(), len)?;
                stream.copy(&self.buffer, &mut host)?;
                pollster::block_on(host.ready())?;
                host.read().map(|found| require_all(&found, element))
            }
            2..6 => stream.access(&self.tensor).launch(|it| it.launch(stream, self.value, None))?,
            6..12 if stream.device() == self.buffer.device() => self.check(stream, &self.buffer),
            // The copy is dropped under its work, and its block goes to whoever asks next.
            _ => {
                let mut copy = DeviceBuffer::new(stream, len)?;
                stream.copy(&self.buffer, &mut copy)?;
                self.check(stream, &copy)
            }
        }
    }

    fn check(&self, stream: &Stream, buffer: &DeviceBuffer<u64>) -> Result<()> {
        let (element, mut token) = (self.element, Some(self.ledger.issue(Kind::Use)));
        stream.access(buffer).run(move |found| {
            require_all(found, element);
            token.take().into_iter().for_each(|token| token.run());
        })
    }

    pub(crate) fn write(&mut self, stream: &Stream, rng: &mut Rng) -> Result<()> {
        let (old, new, len) = (self.element, rng.u64(..), rng.usize(1..=MOST_ELEMENTS));
        match rng.u8(..16) {
            0 if rng.u8(..64) == 0 => return stream.device().empty_cache(),
            0..6 => return self.write_tensor(stream, new, rng),
            6..9 => self.buffer = DeviceBuffer::from_slice(stream, &vec![new; len])?,
            9..13 if stream.device() == self.buffer.device() => {
                stream.access(&mut self.buffer).run(move |elements| {
                    require_all(elements, old);
                    elements.fill(new);
                })?;
            }
            _ => stream.fill(&mut self.buffer, new)?,
        }
        self.element = new;
        Ok(())
    }

    fn write_tensor(&mut self, stream: &Stream, new: u64, rng: &mut Rng) -> Result<()> {
        let (old, choice) = (self.value, rng.u8(..8));
        match choice {
            0 => self.tensor.write()?.set(new),
            1 => {
                self.tensor = Tracked::new(Tensor::new(&self.ledger));
                self.tensor.write()?.set(new);
            }
            2 => stream.access(&mut self.tensor).launch(|mut tensor| {
                tensor.launch(stream, old, None)?;
                tensor.replace(Tensor::new(&self.ledger));
                tensor.launch(stream, 0, Some(new))
            })??,
            _ => {
                stream.access(&mut self.tensor).launch(|it| it.launch(stream, old, Some(new)))??
            }
        }
        self.value = new;
        Ok(())
    }
}
