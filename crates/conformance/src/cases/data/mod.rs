//! Data that orders itself. Copies and fills serve as the device's own work, since every backend with
//! memory has them.

use device_sync_core::Stream;
use device_sync_data::{DeviceBuffer, DeviceMemoryExt, HostBuffer, StreamDataExt};

use crate::rig::{Outcome, Rig, ignore};

pub(super) mod copies;
pub(super) mod failure;
pub(super) mod lifetime;
pub(super) mod memory;
pub(super) mod order;
pub(super) mod pool;
pub(super) mod process;

pub(super) const LEN: usize = 1024;
pub(super) const MIB: usize = 1 << 20;

/// Streams for a case that needs device memory.
pub(super) fn streams<const N: usize>(rig: &Rig) -> Outcome<[Stream; N]> {
    if !rig.device.has_memory() {
        return ignore("the backend has no device memory");
    }
    rig.streams()
}

/// A device buffer whose fill with `value` has ended.
#[track_caller]
pub(super) fn filled(stream: &Stream, value: u32) -> Outcome<DeviceBuffer<u32>> {
    let mut buffer = DeviceBuffer::new(stream, LEN)?;
    stream.fill(&mut buffer, value)?;
    stream.synchronize()?;
    Ok(buffer)
}

#[track_caller]
pub(super) fn on_host(rig: &Rig, value: u32) -> Outcome<HostBuffer<u32>> {
    Ok(HostBuffer::from_slice(rig.device, &[value; LEN])?)
}

#[track_caller]
pub(super) fn assert_all(elements: &[u32], value: u32) {
    let wrong = elements.iter().position(|&it| it != value).map(|at| (at, elements[at]));
    assert!(!elements.is_empty() && wrong.is_none(), "expected {value}, found {wrong:?}");
}
