//! The backend trait, as driver calls.

use std::{env, ptr};

use cudarc::driver::sys;
use device_sync_core::backend::{
    EventOptions, HostFn, IpcHandle, NativeGate, Progress, RecordOutcome, SavedDevice,
    StreamOptions,
};
use device_sync_core::{Capabilities, DeviceGuardImpl, Error, Result};

use crate::capture::{is_capturing, relax_for_good, relaxed};
use crate::device::{Gpu, current_context, index_of_current, is_current, switch_to};
use crate::driver::{Driver, call, check, progress};
use crate::{CudaEvent, CudaStream, gate};

/// The CUDA backend. `device-sync` registers one as `cuda`; see also [`device_type`](crate::device_type).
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
// `CudaEvent` exists only once the driver is loaded, and its handle is live for as long as it is.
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
        if Driver::get().is_ok() {
            // SAFETY: the driver is loaded.
            unsafe { relax_for_good() };
        }
    }

    fn device_name(&self, device: usize) -> Result<String> {
        Gpu::get(device)?.name()
    }

    fn capabilities(&self, device: usize) -> Capabilities {
        Gpu::get(device).map(|gpu| gpu.capabilities).unwrap_or_default()
    }

    fn current_device(&self) -> Result<Option<usize>> {
        Gpu::all()?;
        index_of_current(current_context()?)
    }

    #[inline(always)]
    fn exchange_device(&self, device: usize) -> Result<SavedDevice> {
        match Gpu::started_context(device) {
            Some(wanted) if is_current(wanted) => Ok(SavedDevice::new(wanted, Some(device))),
            _ => switch_to(device),
        }
    }

    #[inline(always)]
    unsafe fn restore_device(&self, saved: SavedDevice) -> Result<()> {
        // Asked, not assumed: another library may have switched context under the guard.
        if is_current(saved.word()) {
            return Ok(());
        }
        // SAFETY: the caller's promise; it is null or the context that this thread had.
        unsafe { call!(cuCtxSetCurrent(ptr::with_exposed_provenance_mut(saved.word()))) }
    }

    fn create_stream(&self, device: usize, options: &StreamOptions) -> Result<CudaStream> {
        CudaStream::create(Gpu::get(device)?, options)
    }

    #[inline(always)]
    fn query_stream(&self, stream: &CudaStream) -> Result<Progress> {
        // SAFETY: a live handle.
        progress("cuStreamQuery", unsafe { relaxed(|| sys::cuStreamQuery(stream.raw)) } as u32)
    }

    fn synchronize_stream(&self, stream: &CudaStream) -> Result<()> {
        // SAFETY: a live handle.
        unsafe { relaxed(|| call!(cuStreamSynchronize(stream.raw))) }
    }

    fn synchronize_device(&self, device: usize) -> Result<()> {
        Gpu::get(device)?;
        // SAFETY: the driver is loaded, and the call takes no argument.
        unsafe { relaxed(|| call!(cuCtxSynchronize())) }
    }

    fn launch_host_fn(&self, stream: &CudaStream, work: HostFn) -> Result<()> {
        stream.launch(work)
    }

    fn hold(&self, stream: &CudaStream) -> Result<Box<dyn NativeGate>> {
        // SAFETY: the driver is loaded.
        unsafe { relaxed(|| gate::hold(stream)) }
    }

    fn create_event(&self, device: usize, options: &EventOptions) -> Result<CudaEvent> {
        Gpu::get(device)?;
        CudaEvent::create(options.flags)
    }

    #[inline(always)]
    fn record_event(&self, event: &CudaEvent, stream: &CudaStream) -> Result<RecordOutcome> {
        // SAFETY: live handles.
        unsafe { call!(cuEventRecord(event.raw, stream.raw)) }?;
        Ok(RecordOutcome::new(matches!(self.is_capturing(stream), Ok(true))))
    }

    /// Leaves out the question of capture, whose answer would change nothing.
    #[inline(always)]
    fn join_streams(
        &self,
        waiter: &CudaStream,
        source: &CudaStream,
        scratch: &CudaEvent,
    ) -> Result<()> {
        // SAFETY: live handles.
        unsafe { call!(cuEventRecord(scratch.raw, source.raw)) }?;
        self.block_event(scratch, waiter)
    }

    #[inline(always)]
    fn is_capturing(&self, stream: &CudaStream) -> Result<bool> {
        // SAFETY: a live handle.
        unsafe { is_capturing(stream.raw) }
    }

    fn ipc_handle(&self, event: &CudaEvent) -> Result<IpcHandle> {
        event.ipc_handle()
    }

    fn open_ipc_event(&self, _device: usize, handle: &IpcHandle) -> Result<CudaEvent> {
        CudaEvent::open(handle)
    }

    #[inline(always)]
    fn block_event(&self, event: &CudaEvent, stream: &CudaStream) -> Result<()> {
        // SAFETY: live handles.
        unsafe { call!(cuStreamWaitEvent(stream.raw, event.raw, 0)) }
    }

    #[inline(always)]
    fn query_event(&self, event: &CudaEvent) -> Result<Progress> {
        // SAFETY: a live handle.
        progress("cuEventQuery", unsafe { relaxed(|| sys::cuEventQuery(event.raw)) } as u32)
    }

    fn elapsed_ms(&self, start: &CudaEvent, end: &CudaEvent) -> Result<f64> {
        let elapsed =
            Driver::get()?.elapsed_time.ok_or(Error::unsupported(Capabilities::TIMING))?;
        let mut ms = 0.0;
        // SAFETY: live handles, and `ms` is valid to write.
        check("cuEventElapsedTime", unsafe { relaxed(|| elapsed(&mut ms, start.raw, end.raw)) })?;
        Ok(ms.into())
    }
}
