//! The stages on an NVIDIA GPU: pinned memory, asynchronous copies and a kernel, through cudarc.

use std::io::Read;
use std::slice;

use device_sync::cuda::CudaStreamExt;
use device_sync::cuda::cudarc::driver::{result, sys};
use device_sync::{Device, DeviceGuard, Stream};

use crate::Result;
use crate::schedule::{CHUNK, HISTOGRAM, SLOTS, Stages};
use crate::source::read_full;

const PTX: &str = concat!(include_str!("count.ptx"), "\0");

/// On each side, a chunk and then its histogram. Both live until the process ends.
struct Slot {
    host: *mut u8,
    device: sys::CUdeviceptr,
}

pub(crate) struct CudaStages {
    slots: Vec<Slot>,
    kernel: sys::CUfunction,
    /// Raw driver calls use the thread's current device.
    _current: DeviceGuard,
}

impl CudaStages {
    pub(crate) fn new(device: Device) -> Result<Self> {
        let current = DeviceGuard::new(device)?;
        // SAFETY: the text is terminated PTX, and new memory is zeroed before it is read.
        unsafe {
            let module = result::module::load_data(PTX.as_ptr().cast())?;
            let kernel = result::module::get_function(module, c"count".into())?;
            let mut slots = Vec::new();
            for _ in 0..SLOTS {
                let host = result::malloc_host(CHUNK + HISTOGRAM, 0)?.cast::<u8>();
                host.write_bytes(0, CHUNK + HISTOGRAM);
                slots.push(Slot { host, device: result::malloc_sync(CHUNK + HISTOGRAM)? });
            }
            Ok(Self { slots, kernel, _current: current })
        }
    }
}

impl Stages for CudaStages {
    fn method(&self) -> String {
        "a kernel".into()
    }

    fn fill(&mut self, slot: usize, source: &mut dyn Read) -> Result<usize> {
        // SAFETY: the schedule has waited for the slot's last upload.
        let input = unsafe { slice::from_raw_parts_mut(self.slots[slot].host, CHUNK) };
        Ok(read_full(source, input)?)
    }

    fn upload(&self, slot: usize, len: usize, stream: &Stream) -> Result<()> {
        let (Slot { host, device }, stream) = (&self.slots[slot], stream.cuda_stream()?);
        // SAFETY: `len` is at most a chunk, and the host leaves the slot alone until it is collected.
        Ok(unsafe { sys::cuMemcpyHtoDAsync_v2(*device, host.cast(), len, stream) }.result()?)
    }

    fn count(&self, slot: usize, len: usize, stream: &Stream) -> Result<()> {
        let (mut data, mut len) = (self.slots[slot].device, u32::try_from(len)?);
        let (mut histogram, stream) = (data + CHUNK as u64, stream.cuda_stream()?);
        // SAFETY: the parameters are the kernel's, and it stays inside the slot.
        unsafe {
            result::memset_d8_async(histogram, 0, HISTOGRAM, stream)?;
            let parameters =
                &mut [(&raw mut data).cast(), (&raw mut len).cast(), (&raw mut histogram).cast()];
            Ok(result::launch_kernel(self.kernel, (512, 1, 1), (256, 1, 1), 0, stream, parameters)?)
        }
    }

    fn download(&self, slot: usize, stream: &Stream) -> Result<()> {
        let (Slot { host, device }, stream) = (&self.slots[slot], stream.cuda_stream()?);
        // SAFETY: both histograms lie just after their chunks.
        let copied = unsafe {
            sys::cuMemcpyDtoHAsync_v2(
                host.add(CHUNK).cast(),
                device + CHUNK as u64,
                HISTOGRAM,
                stream,
            )
        };
        Ok(copied.result()?)
    }

    fn histogram(&self, slot: usize) -> [u32; 256] {
        // SAFETY: the schedule has waited for the slot's download.
        unsafe { self.slots[slot].host.add(CHUNK).cast::<[u32; 256]>().read() }
    }
}
