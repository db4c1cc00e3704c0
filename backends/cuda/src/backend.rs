//! The backend trait, as driver calls.

use std::env;
use std::ffi::c_void;
use std::ops::RangeInclusive;

use device_sync_core::backend::{
    Address, EventOptions, HostFn, IpcHandle, MemoryKind, MemoryModel, NativeGate, NativeGraph,
    Progress, RecordOutcome, SavedDevice, StreamOptions,
};
use device_sync_core::{Capabilities, DeviceGuardImpl, DeviceUuid, MemoryInfo, Result};
use device_sync_driver_api::{HostNodeParams, call, own_graph};

use crate::device::Gpu;
use crate::driver::Driver;
use crate::event::CudaEvent;
use crate::gate;
use crate::stream::CudaStream;

/// The CUDA backend. `device-sync` registers one as `cuda`; see also
/// [`device_type`](crate::device_type).
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Cuda;

impl Cuda {
    /// The backend. This loads nothing.
    pub fn new() -> Self {
        Self
    }
}

// SAFETY: the driver documents each of these orderings for the calls below. A `CudaStream` or
// `CudaEvent` exists only once the driver is loaded, and its handle is live for as long as it is,
// since it is made in a primary context that is never released.
unsafe impl DeviceGuardImpl for Cuda {
    type Stream = CudaStream;
    type Event = CudaEvent;

    fn name(&self) -> &str {
        "CUDA"
    }

    fn is_gpu(&self) -> bool {
        true
    }

    fn driver_version(&self) -> Option<String> {
        Driver::get().ok()?.version()
    }

    fn visibility(&self) -> Option<String> {
        env::var_os("CUDA_VISIBLE_DEVICES").map(|list| format!("CUDA_VISIBLE_DEVICES={list:?}"))
    }

    fn device_count(&self) -> Result<usize> {
        Ok(Gpu::all()?.len())
    }

    fn prepare_worker(&self) {
        if let Ok(driver) = Driver::get() {
            driver.relax_this_thread();
        }
    }

    fn device_name(&self, device: usize) -> Result<String> {
        Gpu::get(device)?.name()
    }

    fn capabilities(&self, device: usize) -> Capabilities {
        Gpu::get(device).map(|gpu| gpu.capabilities).unwrap_or_default()
    }

    fn why_unsupported(&self, device: usize, missing: Capabilities) -> Option<String> {
        Gpu::get(device).ok()?.why_unsupported(missing).map(Into::into)
    }

    fn device_uuid(&self, device: usize) -> Result<Option<DeviceUuid>> {
        Gpu::get(device)?.uuid()
    }

    fn priority_range(&self, device: usize) -> Result<Option<RangeInclusive<i32>>> {
        Gpu::get(device)?.priority_range()
    }

    fn stream_priority(&self, stream: &CudaStream) -> Result<Option<i32>> {
        stream.level().map(Some)
    }

    fn stream_identity(&self, stream: &CudaStream) -> Option<u64> {
        Some(stream.raw.addr() as u64)
    }

    fn current_device(&self) -> Result<Option<usize>> {
        Gpu::all()?;
        let driver = Driver::get()?;
        driver.device_of_current(driver.current_context()?)
    }

    #[inline(always)]
    fn exchange_device(&self, device: usize) -> Result<SavedDevice> {
        match Gpu::context_if_current(device) {
            Some(context) => Ok(SavedDevice::new(context, Some(device))),
            None => Gpu::get(device)?.make_current(),
        }
    }

    #[inline(always)]
    unsafe fn restore_device(&self, saved: SavedDevice) -> Result<()> {
        // SAFETY: the caller's promise; it is null or the context that this thread had.
        unsafe { Driver::get()?.restore(saved) }
    }

    fn create_stream(&self, device: usize, options: &StreamOptions) -> Result<CudaStream> {
        let gpu = Gpu::get(device)?;
        gpu.in_context(|| CudaStream::create(gpu, options))
    }

    #[inline(always)]
    fn query_stream(&self, stream: &CudaStream) -> Result<Progress> {
        stream.query()
    }

    fn synchronize_stream(&self, stream: &CudaStream) -> Result<()> {
        let driver = stream.gpu.driver;
        // SAFETY: a live handle.
        driver.relaxed(|| unsafe { call!(driver, cuStreamSynchronize(stream.raw)) })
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

    fn launch_host_fn(&self, stream: &CudaStream, work: HostFn) -> Result<()> {
        stream.launch(work)
    }

    fn hold(&self, stream: &CudaStream) -> Result<Box<dyn NativeGate>> {
        stream.gpu.beside_captures(|| gate::hold(stream))
    }

    fn create_event(&self, device: usize, options: &EventOptions) -> Result<CudaEvent> {
        let gpu = Gpu::get(device)?;
        gpu.in_context(|| CudaEvent::create(gpu.driver, options.flags))
    }

    #[inline(always)]
    fn record_event(&self, event: &CudaEvent, stream: &CudaStream) -> Result<RecordOutcome> {
        // SAFETY: live handles.
        unsafe { call!(event.driver, cuEventRecord(event.raw, stream.raw)) }?;
        Ok(RecordOutcome::new(matches!(stream.is_capturing(), Ok(true))))
    }

    /// Unlike `record_event`, it does not ask whether the source is being captured, as nobody needs
    /// to know.
    #[inline(always)]
    fn join_streams(
        &self,
        waiter: &CudaStream,
        source: &CudaStream,
        scratch: &CudaEvent,
    ) -> Result<()> {
        // SAFETY: live handles.
        unsafe { call!(scratch.driver, cuEventRecord(scratch.raw, source.raw)) }?;
        self.block_event(scratch, waiter)
    }

    #[inline(always)]
    fn is_capturing(&self, stream: &CudaStream) -> Result<bool> {
        stream.is_capturing()
    }

    fn ipc_handle(&self, event: &CudaEvent) -> Result<IpcHandle> {
        event.ipc_handle()
    }

    fn open_ipc_event(&self, device: usize, handle: &IpcHandle) -> Result<CudaEvent> {
        let gpu = Gpu::get(device)?;
        gpu.in_context(|| CudaEvent::open(gpu.driver, handle))
    }

    #[inline(always)]
    fn block_event(&self, event: &CudaEvent, stream: &CudaStream) -> Result<()> {
        // SAFETY: live handles.
        unsafe { call!(event.driver, cuStreamWaitEvent(stream.raw, event.raw, 0)) }
    }

    #[inline(always)]
    fn query_event(&self, event: &CudaEvent) -> Result<Progress> {
        let driver = event.driver;
        // SAFETY: a live handle.
        driver.progress(
            "cuEventQuery",
            driver.relaxed(|| unsafe { (driver.table.cuEventQuery)(event.raw) }),
        )
    }

    fn elapsed_ms(&self, start: &CudaEvent, end: &CudaEvent) -> Result<f64> {
        let (driver, mut ms) = (start.driver, 0.0);
        // SAFETY: live handles, and `ms` is valid to write.
        driver.relaxed(|| unsafe {
            call!(driver, cuEventElapsedTime(&mut ms, start.raw, end.raw) for TIMING)
        })?;
        Ok(ms.into())
    }

    fn stream_handle(&self, stream: &CudaStream) -> Result<Option<*mut c_void>> {
        Ok(Some(stream.raw.cast()))
    }

    fn memory_model(&self, _device: usize) -> MemoryModel {
        Driver::get().map(Driver::memory_model).unwrap_or_default()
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
        stream: &CudaStream,
        from: Address,
        to: Address,
        bytes: usize,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { stream.copy(from, to, bytes) }
    }

    unsafe fn queue_fill(
        &self,
        stream: &CudaStream,
        to: Address,
        bytes: usize,
        pattern: [u8; 4],
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { stream.fill(to, bytes, pattern) }
    }

    fn has_native_graphs(&self, _device: usize) -> bool {
        Driver::get().is_ok_and(Driver::has_graphs)
    }

    unsafe fn begin_capture(&self, stream: &CudaStream) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { stream.begin_capture() }
    }

    unsafe fn end_capture(&self, stream: &CudaStream) -> Result<NativeGraph> {
        // SAFETY: the caller's promise.
        Ok(Box::new(unsafe { stream.end_capture() }?))
    }

    unsafe fn capture_host_fn(
        &self,
        stream: &CudaStream,
        call: unsafe extern "C" fn(*mut c_void),
        data: *mut c_void,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { stream.capture_host_fn(&HostNodeParams { call, data }) }
    }

    unsafe fn capture_record(&self, event: &CudaEvent, stream: &CudaStream) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { stream.capture_record(event) }
    }

    unsafe fn capture_graph(&self, graph: &NativeGraph, stream: &CudaStream) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { stream.capture_graph(own_graph(graph)?) }
    }

    #[inline]
    unsafe fn launch_graph(&self, graph: &NativeGraph, stream: &CudaStream) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { stream.launch_graph(own_graph(graph)?) }
    }
}
