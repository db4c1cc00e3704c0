//! The stages on an AMD GPU: pinned memory, asynchronous copies, and a kernel if one can be compiled.

use std::ffi::{c_char, c_void};
use std::io::Read;
use std::{ptr, slice};

use device_sync::hip::{self, HipStreamExt, RawStream};
use device_sync::{Device, DeviceGuard, Stream};

use crate::schedule::{CHUNK, HISTOGRAM, SLOTS, Stages};
use crate::source::read_full;
use crate::{Result, hiprtc, host};

type Pointer = *mut c_void;

/// Calls a function of the runtime, with each argument's type beside it.
macro_rules! call {
    ($name:ident($($argument:expr => $ty:ty),*)) => {
        match hip::symbol::<unsafe extern "C" fn($($ty),*) -> u32>(stringify!($name))?($($argument),*) {
            0 => Result::Ok(()),
            code => Err(format!("{} gave error {code}", stringify!($name)).into()),
        }
    };
}

/// In each place, a chunk and then its histogram. All live until the process ends.
struct Slot {
    host: *mut u8,
    device: *mut u8,
    /// Where host work counts, if there is no kernel.
    aside: *mut u8,
}

pub(crate) struct HipStages {
    slots: Vec<Slot>,
    /// The kernel, or why there is none.
    kernel: std::result::Result<Pointer, String>,
    /// Raw runtime calls use the thread's current device.
    _current: DeviceGuard,
}

impl HipStages {
    pub(crate) fn new(device: Device) -> Result<Self> {
        let current = DeviceGuard::new(device)?;
        let pinned = || -> Result<*mut u8> {
            let mut memory = ptr::null_mut();
            // SAFETY: the declared types, and new memory is zeroed before it is read.
            unsafe {
                call!(hipHostMalloc(&mut memory => &mut *mut u8, CHUNK + HISTOGRAM => usize, 0 => u32))?;
                memory.write_bytes(0, CHUNK + HISTOGRAM);
            }
            Ok(memory)
        };
        let mut slots = Vec::new();
        for _ in 0..SLOTS {
            let mut device = ptr::null_mut();
            // SAFETY: the declared types.
            unsafe { call!(hipMalloc(&mut device => &mut *mut u8, CHUNK + HISTOGRAM => usize)) }?;
            slots.push(Slot { host: pinned()?, device, aside: pinned()? });
        }
        let kernel = match hiprtc::compile(include_str!("count.hip")) {
            Ok(image) => Ok(load(&image)?),
            Err(why) => Err(why),
        };
        Ok(Self { slots, kernel, _current: current })
    }
}

fn load(image: &[u8]) -> Result<Pointer> {
    let (mut module, mut kernel, name) = (ptr::null_mut(), ptr::null_mut(), c"count".as_ptr());
    // SAFETY: the declared types, and the image is a whole code object.
    unsafe {
        call!(hipModuleLoadData(&mut module => &mut Pointer, image.as_ptr() => *const u8))?;
        call!(hipModuleGetFunction(&mut kernel => &mut Pointer, module => Pointer, name => *const c_char))?;
    }
    Ok(kernel)
}

/// # Safety
///
/// Both have `len` bytes, which the host leaves alone until the copy has ended.
unsafe fn copy(to: *mut u8, from: *mut u8, len: usize, stream: &Stream) -> Result<()> {
    /// `hipMemcpyDefault`: the addresses tell the direction.
    const BY_ADDRESS: u32 = 4;
    let stream = stream.hip_stream()?;
    // SAFETY: the declared types, and the caller's promise.
    unsafe {
        call!(hipMemcpyAsync(to => *mut u8, from => *mut u8, len => usize, BY_ADDRESS => u32, stream => RawStream))
    }
}

/// Counts the chunk that is on the device, by way of the host.
fn count_aside(&Slot { device, aside, .. }: &Slot, len: usize, stream: &Stream) -> Result<()> {
    let address = aside.expose_provenance();
    // SAFETY: all three steps stay inside the slot, and the stream runs them in turn.
    unsafe {
        copy(aside, device, len, stream)?;
        stream.enqueue(move || {
            let aside = ptr::with_exposed_provenance_mut::<u8>(address);
            aside
                .add(CHUNK)
                .cast::<[u32; 256]>()
                .write(host::count(slice::from_raw_parts(aside, len)));
        })?;
        copy(device.wrapping_add(CHUNK), aside.add(CHUNK), HISTOGRAM, stream)
    }
}

impl Stages for HipStages {
    fn method(&self) -> String {
        self.kernel
            .as_ref()
            .map_or_else(|why| format!("host work, since {why}"), |_| "a kernel".into())
    }

    fn fill(&mut self, slot: usize, source: &mut dyn Read) -> Result<usize> {
        // SAFETY: the schedule has waited for the slot's last upload.
        Ok(read_full(source, unsafe { slice::from_raw_parts_mut(self.slots[slot].host, CHUNK) })?)
    }

    fn upload(&self, slot: usize, len: usize, stream: &Stream) -> Result<()> {
        // SAFETY: `len` is at most a chunk, and the host leaves the slot alone until it is collected.
        unsafe { copy(self.slots[slot].device, self.slots[slot].host, len, stream) }
    }

    fn count(&self, slot: usize, len: usize, stream: &Stream) -> Result<()> {
        let Ok(kernel) = self.kernel else { return count_aside(&self.slots[slot], len, stream) };
        let (mut data, mut len) = (self.slots[slot].device, u32::try_from(len)?);
        let (mut histogram, stream) = (data.wrapping_add(CHUNK), stream.hip_stream()?);
        let mut parameters: [Pointer; 3] =
            [(&raw mut data).cast(), (&raw mut len).cast(), (&raw mut histogram).cast()];
        // SAFETY: the declared types and the kernel's parameters, and it stays inside the slot.
        unsafe {
            call!(hipMemsetD8Async(histogram => *mut u8, 0 => u8, HISTOGRAM => usize, stream => RawStream))?;
            call!(hipModuleLaunchKernel(
                kernel => Pointer, 512 => u32, 1 => u32, 1 => u32, 256 => u32, 1 => u32, 1 => u32, 0 => u32,
                stream => RawStream, parameters.as_mut_ptr() => *mut Pointer, ptr::null_mut() => Pointer
            ))
        }
    }

    fn download(&self, slot: usize, stream: &Stream) -> Result<()> {
        let Slot { host, device, .. } = self.slots[slot];
        // SAFETY: both histograms lie just after their chunks.
        unsafe { copy(host.add(CHUNK), device.wrapping_add(CHUNK), HISTOGRAM, stream) }
    }

    fn histogram(&self, slot: usize) -> [u32; 256] {
        // SAFETY: the schedule has waited for the slot's download.
        unsafe { self.slots[slot].host.add(CHUNK).cast::<[u32; 256]>().read() }
    }
}
