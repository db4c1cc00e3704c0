//! Kernels as the kit's native work, and cases that need a slow one.
//!
//! Nothing here is released, since the kit may drop it while a gate is shut.

use std::ptr;
use std::sync::OnceLock;
use std::time::Instant;

use device_sync_conformance::Stamps;
use device_sync_core::{Device, Event, EventFlags, Result, Stream};
use device_sync_data::{DeviceBuffer, HostBuffer, StreamDataExt};
use device_sync_opencl::cl3::command_queue::{enqueue_nd_range_kernel, enqueue_read_buffer, flush};
use device_sync_opencl::cl3::event::release_event;
use device_sync_opencl::cl3::kernel::{create_kernel, set_kernel_arg};
use device_sync_opencl::cl3::memory::{CL_MEM_COPY_HOST_PTR, create_buffer};
use device_sync_opencl::cl3::program::{build_program, create_program_with_source};
use device_sync_opencl::cl3::types::{CL_BLOCKING, cl_kernel, cl_mem};
use device_sync_opencl::{OpenClStreamExt, context};

use super::Outcome;

cases![
    waits_and_spans_cover_a_slow_kernel_behind_a_gate,
    an_upload_reads_what_a_pending_download_writes,
    host_work_and_the_host_read_all_of_a_pending_download,
];

const SOURCE: &str = "kernel void stamp(global volatile uint *words, uint slot, uint delay) {
    for (uint round = 0; round < delay; round++) atomic_inc(words);
    words[2 + slot] = atomic_inc(words + 1) + 1;
}";

/// A word for delays to work on, the counter, and then the slots.
const WORDS: usize = 2 + <dyn Stamps>::SLOTS;

/// The delay of a slow kernel, in atomic operations.
const SLOW: u32 = 1_000_000;

struct KernelStamps {
    kernel: cl_kernel,
    words: cl_mem,
    /// Nothing holds this stream, so a read on it returns whatever the others wait for.
    reader: Stream,
}

pub(super) fn stamps(device: Device) -> Result<Box<dyn Stamps>> {
    Ok(Box::new(KernelStamps::new(device)?))
}

impl KernelStamps {
    fn new(device: Device) -> Result<Self> {
        static PROGRAM: OnceLock<usize> = OnceLock::new();
        let context = context(device)?.0;
        let program = PROGRAM.get_or_init(|| {
            let program = create_program_with_source(context, &[SOURCE]).unwrap();
            let devices = (0..device.device_type().device_count().unwrap())
                .map(|index| device.device_type().device(index).and_then(self::context).unwrap().1);
            build_program(program, &Vec::from_iter(devices), c"", None, ptr::null_mut()).unwrap();
            program.expose_provenance()
        });
        let kernel = create_kernel(ptr::with_exposed_provenance_mut(*program), c"stamp").unwrap();
        let mut zeroes = [0_u32; WORDS];
        // SAFETY: the context is live, and the call copies the array.
        let words = unsafe {
            create_buffer(context, CL_MEM_COPY_HOST_PTR, 4 * WORDS, zeroes.as_mut_ptr().cast())
        };
        let stamps = Self { kernel, words: words.unwrap(), reader: Stream::new(device)? };
        // A runtime may move a buffer to the device only at its first use.
        stamps.read(0);
        Ok(stamps)
    }

    /// Keeps `stream` waiting on the device for some milliseconds, with no gate.
    fn delay(&self, stream: &Stream) -> Result<()> {
        let slow = Stream::new(stream.device())?;
        self.launch(&slow, 0, SLOW)?;
        stream.wait_stream(&slow)
    }

    fn launch(&self, stream: &Stream, slot: u32, delay: u32) -> Result<()> {
        assert!((slot as usize) < <dyn Stamps>::SLOTS);
        let (queue, kernel, none) = (stream.opencl_queue()?, self.kernel, ptr::null());
        // SAFETY: the arguments are the kernel's, and the slot is within the buffer.
        unsafe {
            set_kernel_arg(kernel, 0, size_of::<cl_mem>(), (&raw const self.words).cast()).unwrap();
            set_kernel_arg(kernel, 1, 4, (&raw const slot).cast()).unwrap();
            set_kernel_arg(kernel, 2, 4, (&raw const delay).cast()).unwrap();
            let event = enqueue_nd_range_kernel(queue, kernel, 1, none, &1, none, 0, ptr::null());
            release_event(event.unwrap()).unwrap();
        }
        flush(queue).unwrap();
        Ok(())
    }
}

impl Stamps for KernelStamps {
    fn stamp(&self, stream: &Stream, slot: usize) -> Result<()> {
        self.launch(stream, slot as u32, 0)
    }

    fn read(&self, slot: usize) -> u32 {
        let (queue, mut value) = (self.reader.opencl_queue().unwrap(), 0_u32);
        let (offset, to) = (4 * (2 + slot), (&raw mut value).cast());
        // SAFETY: the queue and the buffer are live, and the read blocks.
        unsafe {
            let event =
                enqueue_read_buffer(queue, self.words, CL_BLOCKING, offset, 4, to, 0, ptr::null());
            release_event(event.unwrap()).unwrap();
        }
        value
    }
}

/// The backend cannot name the user's kernel in a wait list, so only the queue's order covers it.
fn waits_and_spans_cover_a_slow_kernel_behind_a_gate(device: Device) -> Outcome {
    let (stamps, source, waiter) =
        (KernelStamps::new(device)?, Stream::new(device)?, Stream::new(device)?);
    let [mut start, mut end] =
        [(); 2].map(|()| Event::with_flags(device.device_type(), EventFlags::TIMING));
    let (outer, gate) = (Instant::now(), source.hold()?);
    start.record(&source)?;
    stamps.launch(&source, 0, SLOW)?;
    end.record(&source)?;
    end.block(&waiter)?;
    stamps.stamp(&waiter, 1)?;
    gate.open();
    waiter.synchronize()?;
    assert_eq!([0, 1].map(|slot| stamps.read(slot)), [1, 2]);
    // No device makes an atomic operation in under a tenth of a nanosecond.
    let (span, outer) = (start.elapsed_ms(&end)?, outer.elapsed().as_secs_f64() * 1e3);
    assert!(0.1 < span && span < outer + 1.0, "{span} ms within {outer} ms");
    Ok(())
}

/// Lengths on both sides of the sizes at which drivers change their way of copying.
const LENGTHS: [usize; 3] = [16, 100_000, 2_000_000];

fn an_upload_reads_what_a_pending_download_writes(device: Device) -> Outcome {
    let (stamps, a, b) = (KernelStamps::new(device)?, Stream::new(device)?, Stream::new(device)?);
    for (len, uploader) in LENGTHS.into_iter().flat_map(|len| [(len, &a), (len, &b)]) {
        let x = DeviceBuffer::from_slice(&a, &vec![7_u32; len])?;
        let (mut host, mut y) = (HostBuffer::zeroed(device, len)?, DeviceBuffer::zeroed(&a, len)?);
        a.synchronize()?;
        stamps.delay(&a)?;
        a.copy(&x, &mut host)?;
        uploader.copy(&host, &mut y)?;
        assert!(y.to_vec(&a)? == vec![7; len], "{len} words, on one stream: {}", *uploader == a);
    }
    Ok(())
}

fn host_work_and_the_host_read_all_of_a_pending_download(device: Device) -> Outcome {
    let (stamps, a, b) = (KernelStamps::new(device)?, Stream::new(device)?, Stream::new(device)?);
    for (len, by_work) in LENGTHS.into_iter().flat_map(|len| [(len, false), (len, true)]) {
        let (x, mut host) =
            (DeviceBuffer::from_slice(&a, &vec![7_u32; len])?, HostBuffer::zeroed(device, len)?);
        stamps.delay(&a)?;
        a.copy(&x, &mut host)?;
        // A timed record puts markers between the download and whoever waits for it.
        Event::with_flags(device.device_type(), EventFlags::TIMING).record(&a)?;
        if by_work {
            b.access(&host).run(|host| assert_eq!(host.last(), Some(&7)))?;
            b.synchronize()?;
        }
        assert_eq!(host.read()?.last(), Some(&7));
    }
    Ok(())
}
