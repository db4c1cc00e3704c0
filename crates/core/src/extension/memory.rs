//! The calls of a backend's memory. Each is that of [`DeviceGuardImpl`](crate::DeviceGuardImpl),
//! made with the device current.

#![allow(missing_docs, clippy::missing_safety_doc, reason = "the trait's methods document them")]

use crate::device::{Device, Fence, Result};
use crate::stream::Stream;
use crate::values::{Address, MemoryInfo, MemoryKind, MemoryModel};

#[inline]
pub fn model(device: Device) -> MemoryModel {
    device.0.memory_model
}

pub fn info(device: Device) -> Result<MemoryInfo> {
    device.with_device_current(|table| table.memory_info(device.index()))
}

pub fn allocate(device: Device, kind: MemoryKind, bytes: usize) -> Result<Option<usize>> {
    device.with_device_current(|table| table.allocate_memory(device.index(), kind, bytes))
}

/// Calls `frees` unless a gate is shut, and keeps new gates back until it has returned.
pub fn unless_gated<T>(device: Device, frees: impl FnOnce() -> T) -> Option<T> {
    Fence::begin_free(device.device_type()).map(|_running| frees())
}

pub unsafe fn free(device: Device, kind: MemoryKind, allocation: usize) -> Result<()> {
    // SAFETY: the caller's promise.
    device
        .with_device_current(|table| unsafe { table.free_memory(device.index(), kind, allocation) })
}

pub unsafe fn copy(stream: &Stream, from: Address, to: Address, bytes: usize) -> Result<()> {
    let _operation = stream.0.begin_operation();
    // SAFETY: the caller's promise.
    stream
        .device()
        .with_device_current(|table| unsafe { table.queue_copy(stream.native(), from, to, bytes) })
}

pub unsafe fn fill(stream: &Stream, to: Address, bytes: usize, pattern: [u8; 4]) -> Result<()> {
    let _operation = stream.0.begin_operation();
    // SAFETY: the caller's promise.
    stream.device().with_device_current(|table| unsafe {
        table.queue_fill(stream.native(), to, bytes, pattern)
    })
}
