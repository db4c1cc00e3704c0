//! The backend's kernels, as the kit's native work and its way to fault a device.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;
use std::time::Duration;

use device_sync_conformance::Stamps;
use device_sync_core::{Device, Result, Stream};

use super::Broken;
use super::stream::{BrokenStream, Kind};
use crate::flaws::Flaw::*;
use crate::flaws::has;

/// How long a kernel takes. It is as short as a real backend's, so the kit gets no help from it.
const KERNEL_TIME: Duration = Duration::from_micros(100);

fn native(stream: &Stream) -> Result<&BrokenStream> {
    stream.device().device_type().downcast::<Broken>()?.native_stream(stream)
}

struct KernelStamps(Arc<(AtomicU32, [AtomicU32; <dyn Stamps>::SLOTS])>);

pub(crate) fn stamps(_device: Device) -> Result<Box<dyn Stamps>> {
    Ok(Box::new(KernelStamps(Arc::new((0.into(), std::array::from_fn(|_| 0.into()))))))
}

impl Stamps for KernelStamps {
    fn stamp(&self, stream: &Stream, slot: usize) -> Result<()> {
        let shared = Arc::clone(&self.0);
        native(stream)?.native(Kind::Kernel, move || {
            thread::sleep(KERNEL_TIME);
            let (shared, value) =
                (Arc::clone(&shared), shared.0.fetch_add(1, Ordering::Relaxed) + 1);
            let write = move || shared.1[slot].store(value, Ordering::Relaxed);
            if has(EffectsComeAfterDone) {
                thread::spawn(move || {
                    thread::sleep(20 * KERNEL_TIME);
                    write();
                });
            } else {
                write();
            }
        })
    }

    fn read(&self, slot: usize) -> u32 {
        self.0.1[slot].load(Ordering::Relaxed)
    }
}

pub(crate) fn trap(stream: &Stream) -> Result<()> {
    let stream = native(stream)?;
    let fault = stream.device.fault.clone();
    stream.native(Kind::Kernel, move || fault.signal())
}
