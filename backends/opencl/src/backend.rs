//! The backend trait, as OpenCL calls.

use std::ffi::c_void;
use std::sync::{Arc, OnceLock};
use std::task::Waker;

use cl3::command_queue::{CL_QUEUE_PROFILING_ENABLE, create_command_queue};
use cl3::device::{CL_DEVICE_NAME, get_device_info};
use cl3::platform::{CL_PLATFORM_VERSION, get_platform_info};
use device_sync_core::backend::{
    Address, CurrentDevice, EventFlags, EventOptions, HostFn, Member, MemoryInfo, MemoryKind,
    MemoryModel, NativeGate, Progress, RecordOutcome, SavedDevice, StreamOptions, ThreadPool,
};
use device_sync_core::{Capabilities, DeviceGuardImpl, DeviceUuid, Error, Result};

use crate::driver::{Platform, PlatformDevice, check};
use crate::memory;
use crate::release::{Purpose, Releases};
use crate::stream::{after_implied_waits, finish, share};
use crate::{OpenClEvent, OpenClQueue};

/// The OpenCL backend. `device-sync` registers one as `opencl`; see also
/// [`device_type`](crate::device_type).
#[derive(Debug)]
pub struct OpenCl {
    index: Option<usize>,
    platform: OnceLock<Result<Platform>>,
    current: CurrentDevice,
    threads: Arc<ThreadPool>,
    pub(crate) releases: Arc<Releases>,
}

impl OpenCl {
    /// The backend for the first platform that has a device. This loads nothing.
    pub fn new() -> Self {
        let threads = Arc::new(ThreadPool::new("dsync-opencl", 512));
        Self {
            index: None,
            platform: OnceLock::new(),
            current: CurrentDevice::default(),
            releases: Releases::new(Arc::clone(&threads)),
            threads,
        }
    }

    /// The backend for the platform at this index in `clGetPlatformIDs`, to register under a name.
    pub fn on_platform(index: usize) -> Self {
        Self { index: Some(index), ..Self::new() }
    }

    pub(crate) fn platform(&self) -> Result<&Platform> {
        self.platform.get_or_init(|| Platform::find(self.index)).as_ref().map_err(Error::clone)
    }
}

impl Default for OpenCl {
    fn default() -> Self {
        Self::new()
    }
}

// SAFETY: an in-order queue starts a command only when the last has ended, a marker ends only after
// those and the events in its list, and each wait holds the very marker that it was given.
unsafe impl DeviceGuardImpl for OpenCl {
    type Stream = Member<OpenClQueue>;
    type Event = OpenClEvent;

    fn name(&self) -> &str {
        "OpenCL"
    }

    fn has_driver(&self) -> bool {
        true
    }

    fn finish_release(&self) {
        self.releases.finish();
    }

    fn driver_version(&self) -> Option<String> {
        let platform = self.platform().ok().filter(|platform| !platform.id.is_null())?;
        let version = String::from(get_platform_info(platform.id, CL_PLATFORM_VERSION).ok()?);
        version.split(' ').nth(1).map(String::from)
    }

    fn device_count(&self) -> Result<usize> {
        Ok(self.platform()?.devices.len())
    }

    fn device_name(&self, device: usize) -> Result<String> {
        Ok(check(
            "clGetDeviceInfo",
            get_device_info(self.platform()?.device(device)?.id, CL_DEVICE_NAME),
        )?
        .into())
    }

    fn device_uuid(&self, device: usize) -> Result<Option<DeviceUuid>> {
        self.platform()?.device(device)?.uuid()
    }

    fn capabilities(&self, _device: usize) -> Capabilities {
        Capabilities::TIMING | Capabilities::GATES | Capabilities::NOTIFY
    }

    fn why_unsupported(&self, _device: usize, missing: Capabilities) -> Option<String> {
        let why = match missing {
            Capabilities::PRIORITIES => "OpenCL 1.2 has no priorities for queues",
            Capabilities::IPC => "an OpenCL event cannot leave its process",
            _ => return None,
        };
        Some(why.into())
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

    fn create_stream(&self, device: usize, options: &StreamOptions) -> Result<Self::Stream> {
        let (PlatformDevice { id, streams, .. }, context) =
            (self.platform()?.device(device)?, self.platform()?.context()?);
        // SAFETY: the device is in the context, and the new queue is in order and ours.
        let queue = unsafe {
            let raw = check(
                "clCreateCommandQueue",
                create_command_queue(context, *id, CL_QUEUE_PROFILING_ENABLE),
            )?;
            OpenClQueue::new(raw, context, &self.releases, false)
        };
        Ok(streams.add(queue, options.kind))
    }

    fn query_stream(&self, stream: &Self::Stream) -> Result<Progress> {
        stream.query_with(OpenClQueue::query)
    }

    fn synchronize_stream(&self, stream: &Self::Stream) -> Result<()> {
        finish(&stream.covered())
    }

    fn synchronize_device(&self, device: usize) -> Result<()> {
        finish(&self.platform()?.device(device)?.streams.all())
    }

    fn launch_host_fn(&self, stream: &Self::Stream, work: HostFn) -> Result<()> {
        after_implied_waits(stream)?.launch(move |status| drop(work.run(status)), &self.threads)
    }

    fn hold(&self, stream: &Self::Stream) -> Result<Box<dyn NativeGate>> {
        let gate = stream.gate(Purpose::Gate)?;
        after_implied_waits(stream)?.wait_for(Some(&gate.event))?;
        Ok(Box::new(gate))
    }

    fn create_event(&self, _device: usize, options: &EventOptions) -> Result<OpenClEvent> {
        Ok(OpenClEvent {
            is_timed: options.flags.contains(EventFlags::TIMING),
            ..Default::default()
        })
    }

    fn record_event(&self, event: &OpenClEvent, stream: &Self::Stream) -> Result<RecordOutcome> {
        let queue = after_implied_waits(stream)?;
        let marker = if event.is_timed { queue.mark_timed() } else { queue.mark() }?;
        *event.marker.lock() = Some(marker);
        Ok(RecordOutcome::default())
    }

    fn block_event(&self, event: &OpenClEvent, stream: &Self::Stream) -> Result<()> {
        after_implied_waits(stream)?.wait_for(event.marker().as_deref())
    }

    fn query_event(&self, event: &OpenClEvent) -> Result<Progress> {
        event.marker().map_or(Ok(Progress::Done), |marker| marker.query())
    }

    fn notify_event(&self, event: &OpenClEvent, waker: Waker) -> Result<()> {
        let Some(marker) = event.marker() else {
            waker.wake();
            return Ok(());
        };
        marker.when_ended(|_| waker.wake())
    }

    fn elapsed_ms(&self, start: &OpenClEvent, end: &OpenClEvent) -> Result<f64> {
        Ok(end.time()?.wrapping_sub(start.time()?).cast_signed() as f64 / 1e6)
    }

    fn stream_handle(&self, stream: &Self::Stream) -> Result<Option<*mut c_void>> {
        share(stream).map(Some)
    }

    fn stream_identity(&self, stream: &Self::Stream) -> Option<u64> {
        Some(stream.identity())
    }

    fn memory_model(&self, _device: usize) -> MemoryModel {
        MemoryModel::Handles
    }

    fn allocate_memory(
        &self,
        device: usize,
        kind: MemoryKind,
        bytes: usize,
    ) -> Result<Option<usize>> {
        if kind != MemoryKind::Device {
            return Err(Error::NoDeviceMemory);
        }
        let platform = self.platform()?;
        platform.device(device)?.allocate(platform.context()?, &self.releases, bytes)
    }

    unsafe fn free_memory(
        &self,
        device: usize,
        _kind: MemoryKind,
        allocation: usize,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.platform()?.device(device)?.free(&self.releases, allocation) }
    }

    fn memory_info(&self, device: usize) -> Result<MemoryInfo> {
        // OpenCL cannot tell what is free.
        self.platform()?.device(device)?.total_memory().map(|total| MemoryInfo::new(total, total))
    }

    unsafe fn queue_copy(
        &self,
        stream: &Self::Stream,
        from: Address,
        to: Address,
        bytes: usize,
    ) -> Result<()> {
        let queue = after_implied_waits(stream)?;
        if matches!(from, Address::Host(_)) {
            queue.hold_back(&self.threads)?;
        }
        // SAFETY: the caller's promise.
        unsafe { memory::copy(queue, from, to, bytes) }
    }

    unsafe fn queue_fill(
        &self,
        stream: &Self::Stream,
        to: Address,
        bytes: usize,
        pattern: [u8; 4],
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { memory::fill(after_implied_waits(stream)?, to, bytes, pattern) }
    }
}
