//! The pipeline, which is the same for every backend.
//!
//! Chunks go round a few slots. While the host reads one chunk, the streams work on earlier ones.
//! Each step names what it reads and writes, and the library places the waits.

use std::io::Read;

use device_sync::{
    BufferSlice, BufferView, BufferViewMut, Device, DeviceBuffer, DeviceMemoryExt, HostBuffer,
    Item, Stream, StreamDataExt,
};
use device_sync_check::{Span, Trace};

use crate::source::read_full;
use crate::{Counts, Result};

pub(crate) const SLOTS: usize = 3;
pub(crate) const CHUNK: usize = 8 << 20;

/// Queues native work that adds a chunk's bytes to a histogram.
pub(crate) type Kernel = Box<dyn Fn(BufferView<'_, u8>, BufferViewMut<'_, u32>) -> Result<()>>;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    Overlapped,
    /// Each chunk is finished before the next is read.
    Serial,
}

/// Four buffers, in the order in which a chunk goes through them.
pub(crate) struct Slot {
    pub(crate) input: HostBuffer<u8>,
    pub(crate) chunk: DeviceBuffer<u8>,
    pub(crate) histogram: DeviceBuffer<u32>,
    pub(crate) output: HostBuffer<u32>,
}

impl Slot {
    /// Waits for the slot's histogram, and moves it to `total`.
    fn collect(&mut self, total: &mut Counts) -> Result<()> {
        for (total, &count) in total.iter_mut().zip(self.output.read()?.iter()) {
            *total += u64::from(count);
        }
        self.output.write()?.fill(0);
        Ok(())
    }
}

pub(crate) struct Pipeline {
    pub(crate) upload: Stream,
    pub(crate) compute: Stream,
    pub(crate) download: Stream,
    pub(crate) slots: Vec<Slot>,
    /// Without one, host work counts.
    pub(crate) kernel: Option<Kernel>,
}

impl Pipeline {
    pub(crate) fn new(device: Device, kernel: Option<Kernel>) -> Result<Self> {
        let stream = |name| Stream::builder(device).name(name).build();
        let (upload, compute) = (stream("upload")?, stream("compute")?);
        let slot = |_| {
            Ok(Slot {
                input: HostBuffer::zeroed(device, CHUNK)?,
                chunk: DeviceBuffer::new(&upload, CHUNK)?,
                histogram: DeviceBuffer::new(&compute, 256)?,
                output: HostBuffer::zeroed(device, 256)?,
            })
        };
        let slots = (0..SLOTS).map(slot).collect::<Result<_>>()?;
        Ok(Self { upload, compute, download: stream("download")?, slots, kernel })
    }

    pub(crate) fn run(
        &mut self,
        source: &mut dyn Read,
        mode: Mode,
        trace: Option<&Trace>,
    ) -> Result<Counts> {
        let Self { upload, compute, download, slots, kernel } = self;
        let mut total = [0; 256];
        for index in (0..SLOTS).cycle() {
            slots[index].collect(&mut total)?;
            let Slot { input, chunk, histogram, output } = &mut slots[index];
            let len = read_full(source, &mut input.write()?)?;
            if len == 0 {
                break;
            }

            let _span = span(trace, "upload", index, upload, &mut *chunk)?;
            upload.copy(input.slice(..len)?, chunk.slice_mut(..len)?)?;

            let _span = span(trace, "count", index, compute, &*chunk)?;
            count(compute, kernel.as_ref(), chunk.slice(..len)?, histogram)?;

            let _span = span(trace, "download", index, download, &*histogram)?;
            download.copy(&*histogram, output)?;

            if mode == Mode::Serial {
                download.synchronize()?;
            }
        }
        slots.iter_mut().try_for_each(|slot| slot.collect(&mut total))?;
        Ok(total)
    }
}

/// Queues work that makes `histogram` that of `chunk`.
pub(crate) fn count(
    stream: &Stream,
    kernel: Option<&Kernel>,
    chunk: BufferSlice<'_, u8>,
    histogram: &mut DeviceBuffer<u32>,
) -> Result<()> {
    let device = stream.device();
    stream.fill(&mut *histogram, 0)?;
    match kernel {
        Some(kernel) => stream.access((chunk, histogram)).launch(|(x, y)| kernel(x, y))??,
        None if device.memory_is_host() => stream.access((chunk, histogram)).run(add_bytes)?,
        // Host work cannot reach a GPU's memory, so it is given a copy.
        None => {
            let mut bytes = HostBuffer::zeroed(device, chunk.len())?;
            let mut counts = HostBuffer::zeroed(device, 256)?;
            stream.copy(chunk, &mut bytes)?;
            stream.access((&bytes, &mut counts)).run(add_bytes)?;
            stream.copy(&counts, histogram)?;
        }
    }
    Ok(())
}

fn add_bytes((chunk, histogram): (&[u8], &mut [u32])) {
    chunk.iter().for_each(|&byte| histogram[usize::from(byte)] += 1);
}

/// Names a stage in the trace, if there is one. The span starts once `data` is ready for the stage.
fn span(
    trace: Option<&Trace>,
    stage: &str,
    slot: usize,
    stream: &Stream,
    data: impl Item,
) -> Result<Option<Span>> {
    let Some(trace) = trace else { return Ok(None) };
    stream.access(data).launch(|_| ())?;
    Ok(Some(trace.span(stream, format!("{stage} slot {slot}"))))
}
