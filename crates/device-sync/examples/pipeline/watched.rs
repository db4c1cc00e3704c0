//! The stages, with their accesses declared to the race checker and their spans named in a trace.

use std::io::Read;

use device_sync::Stream;
use device_sync_check::{Buffer, Checker, Trace};

use crate::Result;
use crate::schedule::{SLOTS, Stages};

/// A slot's four buffers, in the order in which a chunk goes through them.
struct Buffers {
    input: Buffer,
    uploaded: Buffer,
    counted: Buffer,
    output: Buffer,
}

pub(crate) struct Watched<'a> {
    stages: &'a mut dyn Stages,
    buffers: Option<[Buffers; SLOTS]>,
    trace: Option<&'a Trace>,
}

impl<'a> Watched<'a> {
    pub(crate) fn new(
        stages: &'a mut dyn Stages,
        checker: Option<&Checker>,
        trace: Option<&'a Trace>,
    ) -> Self {
        let buffers = |checker: &Checker| {
            [(); SLOTS].map(|()| Buffers {
                input: checker.buffer("chunk on the host"),
                uploaded: checker.buffer("chunk on the device"),
                counted: checker.buffer("histogram on the device"),
                output: checker.buffer("histogram on the host"),
            })
        };
        Self { stages, buffers: checker.map(buffers), trace }
    }

    fn buffers(&self, slot: usize) -> Option<&Buffers> {
        self.buffers.as_ref().map(|all| &all[slot])
    }
}

impl Stages for Watched<'_> {
    fn method(&self) -> String {
        self.stages.method()
    }

    fn fill(&mut self, slot: usize, source: &mut dyn Read) -> Result<usize> {
        if let Some(Buffers { input, .. }) = self.buffers(slot) {
            input.write_here();
        }
        self.stages.fill(slot, source)
    }

    fn upload(&self, slot: usize, len: usize, stream: &Stream) -> Result<()> {
        if let Some(Buffers { input, uploaded, .. }) = self.buffers(slot) {
            input.read(stream);
            uploaded.write(stream);
        }
        let _span = self.trace.map(|trace| trace.span(stream, format!("upload slot {slot}")));
        self.stages.upload(slot, len, stream)
    }

    fn count(&self, slot: usize, len: usize, stream: &Stream) -> Result<()> {
        if let Some(Buffers { uploaded, counted, .. }) = self.buffers(slot) {
            uploaded.read(stream);
            counted.write(stream);
        }
        let _span = self.trace.map(|trace| trace.span(stream, format!("count slot {slot}")));
        self.stages.count(slot, len, stream)
    }

    fn download(&self, slot: usize, stream: &Stream) -> Result<()> {
        if let Some(Buffers { counted, output, .. }) = self.buffers(slot) {
            counted.read(stream);
            output.write(stream);
        }
        let _span = self.trace.map(|trace| trace.span(stream, format!("download slot {slot}")));
        self.stages.download(slot, stream)
    }

    fn histogram(&self, slot: usize) -> [u32; 256] {
        if let Some(Buffers { output, .. }) = self.buffers(slot) {
            output.read_here();
        }
        self.stages.histogram(slot)
    }
}
