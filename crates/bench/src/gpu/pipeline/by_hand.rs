//! The pipeline example on raw memory, with its events placed by hand and the driver's own waits.

use std::io::Read;

use cudarc::driver::result;
use cudarc::driver::sys::{CUfunction, CUstream};

use crate::gpu::bare::{Bare, Handle};
use crate::gpu::check;
use crate::gpu::raw::{DeviceMemory, PinnedMemory};
use crate::schedule::{CHUNK, Mode, SLOTS};
use crate::source::read_full;
use crate::{Counts, Result};

const PTX: &str =
    concat!(include_str!("../../../../device-sync/examples/pipeline/count.ptx"), "\0");
const HISTOGRAM: usize = size_of::<[u32; 256]>();

struct Slot {
    input: PinnedMemory,
    chunk: DeviceMemory,
    histogram: DeviceMemory,
    output: PinnedMemory,
    /// It is recorded after each stage. Once it has finished after the last, the slot is free.
    event: Handle,
}

impl Slot {
    /// Waits for the slot's histogram, and moves it to `total`.
    fn collect(&mut self, bare: &Bare, total: &mut Counts) -> Result {
        check((bare.synchronize)(self.event) == 0)?;
        for (total, count) in total.iter_mut().zip(self.output.elements::<u32>()) {
            *total += u64::from(std::mem::take(count));
        }
        Ok(())
    }
}

pub(super) struct ByHand<'a> {
    bare: &'a Bare,
    streams: [Handle; 3],
    kernel: CUfunction,
    slots: Vec<Slot>,
}

impl<'a> ByHand<'a> {
    pub(super) fn new(bare: &'a Bare, streams: [Handle; 3]) -> Result<Self> {
        // SAFETY: the text is terminated PTX, and the module is never unloaded.
        let kernel = unsafe {
            let module = result::module::load_data(PTX.as_ptr().cast())?;
            result::module::get_function(module, c"count".into())?
        };
        let slot = |_| {
            Ok(Slot {
                input: PinnedMemory::zeroed(CHUNK)?,
                chunk: DeviceMemory::new(CHUNK)?,
                histogram: DeviceMemory::new(HISTOGRAM)?,
                output: PinnedMemory::zeroed(HISTOGRAM)?,
                event: Bare::event(false)?,
            })
        };
        Ok(Self { bare, streams, kernel, slots: (0..SLOTS).map(slot).collect::<Result<_>>()? })
    }

    pub(super) fn run(&mut self, source: &mut dyn Read, mode: Mode) -> Result<Counts> {
        let (bare, [upload, compute, download], mut total) = (self.bare, self.streams, [0; 256]);
        for index in (0..SLOTS).cycle() {
            let slot = &mut self.slots[index];
            slot.collect(bare, &mut total)?;
            let mut len = read_full(source, slot.input.elements())? as u32;
            if len == 0 {
                break;
            }
            let (event, mut data, mut bins) =
                (slot.event, slot.chunk.address, slot.histogram.address);
            let join =
                |from, to| check((bare.record)(event, from) == 0 && (bare.wait)(to, event, 0) == 0);
            let parameters =
                &mut [(&raw mut data).cast(), (&raw mut len).cast(), (&raw mut bins).cast()];
            // SAFETY: each copy is between buffers of one size, and those are the kernel's
            // parameters. The host leaves the slot alone until its event has finished.
            unsafe {
                slot.chunk.upload(slot.input.address, upload)?;
                join(upload, compute)?;
                let stream = compute.0 as CUstream;
                result::memset_d8_async(slot.histogram.address, 0, HISTOGRAM, stream)?;
                result::launch_kernel(
                    self.kernel,
                    (512, 1, 1),
                    (256, 1, 1),
                    0,
                    stream,
                    parameters,
                )?;
                join(compute, download)?;
                slot.histogram.download(slot.output.address, download)?;
            }
            check((bare.record)(event, download) == 0)?;
            if mode == Mode::Serial {
                check((bare.drain)(download) == 0)?;
            }
        }
        self.slots.iter_mut().try_for_each(|slot| slot.collect(bare, &mut total))?;
        Ok(total)
    }
}
