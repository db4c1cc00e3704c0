//! What the corpus's programs work with: cells that hold a real value and declare each access.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use device_sync_check::{Buffer, Checker};
use device_sync_core::{Device, DeviceType, Event, Result, Stream};

pub(crate) struct Lab<'a> {
    pub(crate) ty: DeviceType,
    /// A device of another backend.
    pub(crate) abroad: Device,
    /// Whether this is the corrected twin.
    pub(crate) fixed: bool,
    /// With one, values are not looked at, so that only the checker can find anything.
    pub(crate) checker: Option<&'a Checker>,
    /// Accesses are declared inside the host work that makes them, and not where it is queued.
    pub(crate) inside: bool,
}

impl Lab<'_> {
    pub(crate) fn device(&self) -> Device {
        self.ty.device(0).unwrap()
    }

    pub(crate) fn streams<const N: usize>(&self) -> [Stream; N] {
        [(); N].map(|()| Stream::new(self.device()).unwrap())
    }

    pub(crate) fn blocking(&self, blocking: bool) -> Stream {
        Stream::builder(self.device()).blocking(blocking).build().unwrap()
    }

    pub(crate) fn event(&self) -> Event {
        Event::new(self.ty)
    }

    pub(crate) fn cell(&self) -> Cell {
        Cell {
            value: Arc::default(),
            buffer: self.checker.map(|checker| checker.buffer("cell")),
            inside: self.inside,
        }
    }

    /// Does this in the corrected twin only.
    pub(crate) fn fix(&self, fix: impl FnOnce() -> Result<()>) -> Result<()> {
        if self.fixed { fix() } else { Ok(()) }
    }
}

#[derive(Clone)]
pub(crate) struct Cell {
    value: Arc<AtomicU32>,
    buffer: Option<Buffer>,
    inside: bool,
}

impl Cell {
    /// Some of its bytes, for the checker. Parts that share a `value` overlap.
    pub(crate) fn part(&self, bytes: std::ops::Range<usize>, value: &Cell) -> Self {
        Self { buffer: self.buffer.as_ref().map(|buffer| buffer.range(bytes)), ..value.clone() }
    }

    pub(crate) fn set_here(&self, value: u32) {
        self.buffer.iter().for_each(|buffer| buffer.write_here());
        self.value.store(value, Relaxed);
    }

    pub(crate) fn expect_here(&self, value: u32) {
        match &self.buffer {
            Some(buffer) => buffer.read_here(),
            None => assert_eq!(self.value.load(Relaxed), value),
        }
    }

    pub(crate) fn set(&self, stream: &Stream, value: u32) -> Result<()> {
        self.launch(stream, Buffer::write, move |cell| cell.set_here(value))
    }

    pub(crate) fn expect(&self, stream: &Stream, value: u32) -> Result<()> {
        self.launch(stream, Buffer::read, move |cell| cell.expect_here(value))
    }

    fn launch(
        &self,
        stream: &Stream,
        declare: fn(&Buffer, &Stream),
        work: impl FnOnce(&Self) + Send + 'static,
    ) -> Result<()> {
        match self.buffer.as_ref().filter(|_| !self.inside) {
            Some(buffer) => {
                declare(buffer, stream);
                stream.enqueue(|| ())
            }
            None => {
                let cell = self.clone();
                stream.enqueue(move || work(&cell))
            }
        }
    }

    /// Memory that a kernel reads through a raw pointer, so that its owner can free it too early.
    pub(crate) fn lend(self, stream: &Stream) -> Result<Owner> {
        self.buffer.iter().for_each(|buffer| buffer.read(stream));
        let (value, is_checked) = (Arc::clone(&self.value), self.buffer.is_some());
        stream.enqueue(move || {
            assert!(is_checked || value.load(Relaxed) == 0, "read after it was freed")
        })?;
        Ok(Owner(self))
    }
}

pub(crate) struct Owner(Cell);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.value.store(u32::MAX, Relaxed);
    }
}
