//! The CPU reference backend of device-sync: streams that really run beside the caller, under the
//! same contract as a GPU's. Its "kernel" is
//! [`Stream::enqueue`](device_sync_core::Stream::enqueue).
//!
//! A stream is a queue of commands and a counter of those that are done. An event is a value of
//! that counter. A stream holds a thread only while it has host work that can run, so idle and
//! waiting streams cost memory alone.
//!
//! ```
//! use device_sync_core::{Stream, registry};
//!
//! let four = registry::register("four", device_sync_cpu::Cpu::with_devices(4))?;
//! let stream = Stream::new(four.device(3)?)?;
//! stream.enqueue(|| println!("on another thread"))?;
//! stream.synchronize()?;
//! # Ok::<(), device_sync_core::Error>(())
//! ```

#![deny(clippy::print_stdout, clippy::print_stderr, clippy::unwrap_used, clippy::expect_used)]

mod command;
mod counter;
mod device;
mod event;
#[cfg(all(test, device_sync_loom))]
mod loom_tests;
mod queue;
mod stream;

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use device_sync_core::backend::{
    CurrentDevice, EventOptions, HostFn, MemoryModel, NativeGate, Progress, RecordOutcome,
    SavedDevice, StreamOptions, ThreadPool,
};
use device_sync_core::sync::Mutex;
use device_sync_core::{Capabilities, DeviceGuardImpl, Result};

use device::VirtualDevice;
pub use event::CpuEvent;
pub use stream::CpuStream;

/// A backend of virtual devices that run their streams on host threads.
#[derive(Debug)]
pub struct Cpu {
    count: usize,
    current: CurrentDevice,
    /// The devices that have had a stream.
    devices: Mutex<HashMap<usize, Arc<VirtualDevice>>>,
    threads: Arc<ThreadPool>,
}

impl Cpu {
    /// How many streams of one `Cpu` run host work at once. More than that take turns, and those
    /// of high priority go first.
    pub const MAX_THREADS: usize = 512;

    /// How many commands a stream holds. A caller that queues more waits for room, as with a GPU.
    pub const QUEUE_DEPTH: usize = queue::DEPTH as usize;

    /// A backend with one device.
    pub fn new() -> Self {
        Self::with_devices(1)
    }

    /// A backend with `count` devices, for testing multi-device code.
    pub fn with_devices(count: usize) -> Self {
        Self {
            count,
            current: CurrentDevice::default(),
            devices: Mutex::default(),
            threads: Arc::new(ThreadPool::new("dsync-cpu", Self::MAX_THREADS)),
        }
    }

    fn device(&self, index: usize) -> Arc<VirtualDevice> {
        let new = || Arc::new(VirtualDevice::new(&self.threads));
        Arc::clone(self.devices.lock().entry(index).or_insert_with(new))
    }
}

impl Default for Cpu {
    fn default() -> Self {
        Self::new()
    }
}

// SAFETY: one thread at a time runs a queue, in order, and raises its counter only after a command
// has returned. Waits copy the counter value that they are for. Queues outlive their handles.
unsafe impl DeviceGuardImpl for Cpu {
    type Stream = CpuStream;
    type Event = CpuEvent;

    fn name(&self) -> &str {
        "CPU"
    }

    fn driver_version(&self) -> Option<String> {
        Some(env!("CARGO_PKG_VERSION").into())
    }

    fn runs_host_work_without_threads(&self) -> bool {
        true
    }

    fn memory_model(&self, _device: usize) -> MemoryModel {
        MemoryModel::Host
    }

    fn device_count(&self) -> Result<usize> {
        Ok(self.count)
    }

    fn device_name(&self, _device: usize) -> Result<String> {
        Ok("host threads".into())
    }

    fn capabilities(&self, _device: usize) -> Capabilities {
        Capabilities::PRIORITIES
            | Capabilities::TIMING
            | Capabilities::GATES
            | Capabilities::SLEEPING_WAIT
            | Capabilities::NOTIFY
    }

    /// A stream goes either before the others or with them.
    fn priority_range(&self, _device: usize) -> Result<Option<RangeInclusive<i32>>> {
        Ok(Some(-1..=0))
    }

    fn current_device(&self) -> Result<Option<usize>> {
        Ok(self.current.get())
    }

    fn exchange_device(&self, device: usize) -> Result<SavedDevice> {
        Ok(self.current.exchange(device))
    }

    unsafe fn restore_device(&self, saved: SavedDevice) -> Result<()> {
        self.current.restore(saved);
        Ok(())
    }

    fn create_stream(&self, device: usize, options: &StreamOptions) -> Result<CpuStream> {
        Ok(CpuStream::new(self.device(device), options))
    }

    fn query_stream(&self, stream: &CpuStream) -> Result<Progress> {
        Ok(stream.query())
    }

    fn synchronize_stream(&self, stream: &CpuStream) -> Result<()> {
        stream.synchronize();
        Ok(())
    }

    fn synchronize_device(&self, device: usize) -> Result<()> {
        self.device(device).synchronize();
        Ok(())
    }

    #[inline]
    fn launch_host_fn(&self, stream: &CpuStream, work: HostFn) -> Result<()> {
        stream.launch(work);
        Ok(())
    }

    fn hold(&self, stream: &CpuStream) -> Result<Box<dyn NativeGate>> {
        Ok(stream.hold())
    }

    fn create_event(&self, _device: usize, options: &EventOptions) -> Result<CpuEvent> {
        Ok(CpuEvent::new(options.flags))
    }

    fn record_event(&self, event: &CpuEvent, stream: &CpuStream) -> Result<RecordOutcome> {
        event.record(stream);
        Ok(RecordOutcome::default())
    }

    fn block_event(&self, event: &CpuEvent, stream: &CpuStream) -> Result<()> {
        stream.wait(event.point());
        Ok(())
    }

    fn join_streams(&self, waiter: &CpuStream, source: &CpuStream, _: &CpuEvent) -> Result<()> {
        waiter.wait(source.record(None));
        Ok(())
    }

    fn query_event(&self, event: &CpuEvent) -> Result<Progress> {
        Ok(event.query())
    }

    fn wait_event(&self, event: &CpuEvent, deadline: Option<Instant>) -> Result<Progress> {
        Ok(event.wait(deadline))
    }

    fn notify_event(&self, event: &CpuEvent, waker: Waker) -> Result<()> {
        event.notify(waker);
        Ok(())
    }

    fn elapsed_ms(&self, start: &CpuEvent, end: &CpuEvent) -> Result<f64> {
        start.elapsed_ms(end)
    }
}
