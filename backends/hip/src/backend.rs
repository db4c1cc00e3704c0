//! The backend trait, as runtime calls.
//!
//! There is no sleeping wait: `hipEventSynchronize` locks the event against every other thread, so
//! core polls. Unlike CUDA, this keeps the default `join_streams`, because every record must update
//! `HAS_CAPTURED`.

use std::env;
use std::ffi::c_void;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, Ordering};

use device_sync_core::backend::{
    Address, DeviceUuid, EventOptions, HostFn, IpcHandle, MemoryKind, MemoryModel, NativeGate,
    NativeGraph, Progress, RecordOutcome, SavedDevice, StreamOptions,
};
use device_sync_core::{Capabilities, DeviceGuardImpl, MemoryInfo, Result};
use device_sync_driver_api::{HostNodeParams, call, own_graph};

use crate::device::{self, Gpu};
use crate::driver::Runtime;
use crate::event::HipEvent;
use crate::stream::HipStream;
use crate::{abi, gate};

/// Whether one of our events has been recorded in a graph capture.
///
/// A capture points to its events until it ends, and nothing tells us when that is. Destroying one
/// that was recorded again elsewhere leaves such a pointer dangling, and older runtimes keep them
/// with no lock. Relaxed: the lock of core's pool orders this before any question about that event.
static HAS_CAPTURED: AtomicBool = AtomicBool::new(false);

/// The HIP backend. `device-sync` registers one as `hip`; see also
/// [`device_type`](crate::device_type).
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Hip;

impl Hip {
    /// The backend. This loads nothing.
    pub fn new() -> Self {
        Self
    }
}

// SAFETY: the runtime documents each of these orderings for the calls below, and a `HipStream`'s or
// `HipEvent`'s handle is live for as long as it is.
unsafe impl DeviceGuardImpl for Hip {
    type Stream = HipStream;
    type Event = HipEvent;

    fn name(&self) -> &str {
        "HIP"
    }

    fn is_gpu(&self) -> bool {
        true
    }

    fn driver_version(&self) -> Option<String> {
        Runtime::get().ok()?.version()
    }

    fn visibility(&self) -> Option<String> {
        // The runtime takes the last of these in place of the first.
        let names = ["HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"];
        let quote = |name| env::var_os(name).map(|list| format!("{name}={list:?}"));
        names.into_iter().filter_map(quote).reduce(|all, next| format!("{all}, {next}"))
    }

    fn device_count(&self) -> Result<usize> {
        Ok(Gpu::all()?.len())
    }

    fn may_trim_events(&self) -> bool {
        !HAS_CAPTURED.load(Ordering::Relaxed)
    }

    fn check_running(&self) -> Result<()> {
        Runtime::get()?.check_running()
    }

    fn finish_release(&self) {
        Gpu::listed().iter().for_each(|gpu| gpu.spare_streams.forget());
    }

    fn prepare_worker(&self) {
        if let Ok(runtime) = Runtime::get() {
            runtime.swap_capture_mode(&mut { abi::hipStreamCaptureModeRelaxed });
        }
    }

    fn device_name(&self, device: usize) -> Result<String> {
        Gpu::get(device)?.name()
    }

    fn capabilities(&self, device: usize) -> Capabilities {
        Gpu::get(device).map(|gpu| gpu.capabilities).unwrap_or_default()
    }

    fn why_unsupported(&self, device: usize, missing: Capabilities) -> Option<String> {
        Gpu::get(device).ok()?.why_unsupported(missing).map(String::from)
    }

    fn device_uuid(&self, device: usize) -> Result<Option<DeviceUuid>> {
        Gpu::get(device)?.uuid()
    }

    fn priority_range(&self, device: usize) -> Result<Option<RangeInclusive<i32>>> {
        Gpu::get(device)?.priority_range()
    }

    fn stream_priority(&self, stream: &HipStream) -> Result<Option<i32>> {
        stream.level()
    }

    fn stream_identity(&self, stream: &HipStream) -> Option<u64> {
        Some(stream.raw.0.addr() as u64)
    }

    fn current_device(&self) -> Result<Option<usize>> {
        device::current(Runtime::get()?).map(Some)
    }

    #[inline]
    fn exchange_device(&self, device: usize) -> Result<SavedDevice> {
        device::exchange(device).map(|found| SavedDevice::new(found, Some(found)))
    }

    #[inline]
    unsafe fn restore_device(&self, saved: SavedDevice) -> Result<()> {
        device::exchange(saved.word()).map(drop)
    }

    fn create_stream(&self, device: usize, options: &StreamOptions) -> Result<HipStream> {
        let gpu = Gpu::get(device)?;
        gpu.with_device_current(|| HipStream::create(gpu, options))
    }

    #[inline]
    fn query_stream(&self, stream: &HipStream) -> Result<Progress> {
        stream.query()
    }

    fn synchronize_stream(&self, stream: &HipStream) -> Result<()> {
        stream.synchronize()
    }

    fn synchronize_device(&self, device: usize) -> Result<()> {
        Gpu::get(device)?.synchronize()
    }

    fn has_device_fence(&self) -> bool {
        true
    }

    fn fence_device(&self, device: usize) -> Result<()> {
        Gpu::get(device)?.fence()
    }

    fn launch_host_fn(&self, stream: &HipStream, work: HostFn) -> Result<()> {
        stream.launch(work)
    }

    fn hold(&self, stream: &HipStream) -> Result<Box<dyn NativeGate>> {
        stream.gpu.beside_captures(|| gate::hold(stream))
    }

    fn create_event(&self, device: usize, options: &EventOptions) -> Result<HipEvent> {
        let gpu = Gpu::get(device)?;
        gpu.with_device_current(|| HipEvent::create(gpu.runtime, options.flags))
    }

    #[inline]
    fn record_event(&self, event: &HipEvent, stream: &HipStream) -> Result<RecordOutcome> {
        // SAFETY: live handles.
        unsafe { call!(event.runtime, hipEventRecord(event.raw, stream.raw)) }?;
        let captured = stream.is_capturing().unwrap_or(false);
        event.note_record(stream, captured);
        if captured {
            HAS_CAPTURED.store(true, Ordering::Relaxed);
        }
        if HAS_CAPTURED.load(Ordering::Relaxed) {
            let has_tail = captured && event.runtime.has_graphs();
            // SAFETY: a live handle.
            event
                .captured
                .set(has_tail.then(|| unsafe { event.runtime.tail(stream.raw) }.ok()).flatten());
        }
        Ok(RecordOutcome::new(captured))
    }

    #[inline]
    fn is_capturing(&self, stream: &HipStream) -> Result<bool> {
        stream.is_capturing()
    }

    fn ipc_handle(&self, event: &HipEvent) -> Result<IpcHandle> {
        event.ipc_handle()
    }

    fn open_ipc_event(&self, device: usize, handle: &IpcHandle) -> Result<HipEvent> {
        let gpu = Gpu::get(device)?;
        gpu.with_device_current(|| HipEvent::open(gpu.runtime, handle))
    }

    #[inline]
    fn block_event(&self, event: &HipEvent, stream: &HipStream) -> Result<()> {
        // SAFETY: a live handle.
        let order = || unsafe { event.captured.order(event.runtime, stream.raw) };
        if HAS_CAPTURED.load(Ordering::Relaxed) && order()? { Ok(()) } else { stream.wait(event) }
    }

    #[inline]
    fn query_event(&self, event: &HipEvent) -> Result<Progress> {
        event.query()
    }

    fn elapsed_ms(&self, start: &HipEvent, end: &HipEvent) -> Result<f64> {
        start.ms_until(end)
    }

    fn stream_handle(&self, stream: &HipStream) -> Result<Option<*mut c_void>> {
        Ok(Some(stream.raw.0))
    }

    fn memory_model(&self, _device: usize) -> MemoryModel {
        Runtime::get().map(Runtime::memory_model).unwrap_or_default()
    }

    fn allocate_memory(
        &self,
        device: usize,
        kind: MemoryKind,
        bytes: usize,
    ) -> Result<Option<usize>> {
        Gpu::get(device)?.allocate(kind, bytes)
    }

    unsafe fn free_memory(&self, device: usize, kind: MemoryKind, allocation: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { Gpu::get(device)?.free(kind, allocation) }
    }

    fn memory_info(&self, device: usize) -> Result<MemoryInfo> {
        Gpu::get(device)?.memory_info()
    }

    unsafe fn queue_copy(
        &self,
        stream: &HipStream,
        from: Address,
        to: Address,
        bytes: usize,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { stream.copy(from, to, bytes) }
    }

    unsafe fn queue_fill(
        &self,
        stream: &HipStream,
        to: Address,
        bytes: usize,
        pattern: [u8; 4],
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { stream.fill(to, bytes, pattern) }
    }

    fn has_native_graphs(&self, _device: usize) -> bool {
        Runtime::get().is_ok_and(Runtime::has_graphs)
    }

    unsafe fn begin_capture(&self, stream: &HipStream) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { stream.begin_capture() }
    }

    unsafe fn end_capture(&self, stream: &HipStream) -> Result<NativeGraph> {
        // SAFETY: the caller's promise.
        Ok(Box::new(unsafe { stream.end_capture() }?))
    }

    unsafe fn capture_host_fn(
        &self,
        stream: &HipStream,
        call: unsafe extern "C" fn(*mut c_void),
        data: *mut c_void,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { stream.capture_host_fn(&HostNodeParams { call, data }) }
    }

    unsafe fn capture_record(&self, event: &HipEvent, stream: &HipStream) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { stream.capture_record(event) }
    }

    unsafe fn capture_graph(&self, graph: &NativeGraph, stream: &HipStream) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { stream.capture_graph(own_graph(graph)?) }
    }

    #[inline]
    unsafe fn launch_graph(&self, graph: &NativeGraph, stream: &HipStream) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { stream.launch_graph(own_graph(graph)?) }
    }
}
