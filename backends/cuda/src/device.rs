//! One GPU and its primary context.

use std::ffi::{CStr, c_int};
use std::ptr;
use std::sync::{Arc, OnceLock};

use cudarc::driver::CudaContext;
use cudarc::driver::sys::{self, CUcontext, CUdevice};
use device_sync_core::backend::{CounterGates, SavedDevice};
use device_sync_core::{Capabilities, Error, Result};

use crate::driver::{Driver, call};

/// `CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS`, whose name cudarc's versions disagree on.
const CAN_WAIT_FOR_VALUES: c_int = 122;

static GPUS: OnceLock<Result<Vec<Gpu>>> = OnceLock::new();

pub(crate) struct Gpu {
    pub(crate) handle: CUdevice,
    pub(crate) capabilities: Capabilities,
    /// The primary context's address. It is retained on first use and never released.
    context: OnceLock<usize>,
    /// cudarc's view of the same context.
    pub(crate) cudarc: OnceLock<Arc<CudaContext>>,
    pub(crate) gates: CounterGates,
}

impl Gpu {
    /// Every visible GPU. They are shared by all `Cuda` values, as the driver is.
    pub(crate) fn all() -> Result<&'static [Self]> {
        let list = || {
            let driver = Driver::get()?;
            (0..driver.start()?).map(|index| Self::new(driver, index)).collect()
        };
        GPUS.get_or_init(list).as_deref().map_err(Clone::clone)
    }

    #[inline]
    pub(crate) fn get(index: usize) -> Result<&'static Self> {
        let missing = || Error::driver("cuDeviceGet", 101, "no such device");
        Self::all()?.get(index).ok_or_else(missing)
    }

    /// The address of the device's primary context, once it has been initialised.
    #[inline]
    pub(crate) fn started_context(index: usize) -> Option<usize> {
        GPUS.get()?.as_ref().ok()?.get(index)?.context.get().copied()
    }

    fn new(driver: &Driver, index: usize) -> Result<Self> {
        let mut handle = 0;
        // SAFETY: `handle` is valid to write.
        unsafe { call!(cuDeviceGet(&mut handle, index as c_int)) }?;
        let mut capabilities = Capabilities::CAPTURE;
        capabilities.set(Capabilities::IPC, driver.has_ipc);
        capabilities.set(Capabilities::PRIORITIES, driver.has_priorities);
        capabilities.set(Capabilities::TIMING, driver.elapsed_time.is_some());
        let gates =
            driver.wait_value.is_some() && driver.has_attribute(handle, CAN_WAIT_FOR_VALUES);
        capabilities.set(Capabilities::GATES, gates);
        let (context, cudarc) = (OnceLock::new(), OnceLock::new());
        Ok(Self { handle, capabilities, context, cudarc, gates: CounterGates::default() })
    }

    /// Core checks this too, but the backend's methods can be called without it.
    pub(crate) fn require(&self, ability: Capabilities) -> Result<()> {
        if self.capabilities.contains(ability) { Ok(()) } else { Err(Error::unsupported(ability)) }
    }

    pub(crate) fn name(&self) -> Result<String> {
        let mut name = [0_u8; 256];
        // SAFETY: the buffer is longer than the length given, so it also stays terminated.
        unsafe { call!(cuDeviceGetName(name.as_mut_ptr().cast(), 255, self.handle)) }?;
        Ok(CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned())
    }

    /// The primary context. The first call initialises the device.
    #[inline]
    pub(crate) fn context(&self) -> Result<CUcontext> {
        let address = match self.context.get() {
            Some(address) => address,
            None => {
                let mut context = ptr::null_mut();
                // SAFETY: `context` is valid to write. Racing threads retain the same one twice.
                unsafe { call!(cuDevicePrimaryCtxRetain(&mut context, self.handle)) }?;
                self.context.get_or_init(|| context.expose_provenance())
            }
        };
        Ok(ptr::with_exposed_provenance_mut(*address))
    }
}

/// The thread's context, which may be null or another library's.
#[inline]
pub(crate) fn current_context() -> Result<CUcontext> {
    let mut context = ptr::null_mut();
    // SAFETY: `context` is valid to write.
    unsafe { call!(cuCtxGetCurrent(&mut context)) }?;
    Ok(context)
}

/// Whether the thread's context is the one at this address. The driver must be loaded.
#[inline]
pub(crate) fn is_current(context: usize) -> bool {
    let mut found = ptr::null_mut();
    // SAFETY: `found` is valid to write.
    let code = unsafe { sys::cuCtxGetCurrent(&mut found) } as u32;
    code == 0 && found.expose_provenance() == context
}

/// Makes the device's primary context current, and returns what it replaced.
#[inline(never)]
pub(crate) fn switch_to(device: usize) -> Result<SavedDevice> {
    let (wanted, found) = (Gpu::get(device)?.context()?, current_context()?);
    // A context that its owner has destroyed has no device, and is put back all the same.
    let index = index_of_current(found).unwrap_or(None);
    // SAFETY: a primary context that we have retained.
    unsafe { call!(cuCtxSetCurrent(wanted)) }?;
    Ok(SavedDevice::new(found.expose_provenance(), index))
}

/// The index of the device of `current`, which is the thread's context.
#[inline]
pub(crate) fn index_of_current(current: CUcontext) -> Result<Option<usize>> {
    if current.is_null() {
        return Ok(None);
    }
    let gpus = Gpu::all()?;
    if let Some(index) = gpus.iter().position(|gpu| gpu.context.get() == Some(&current.addr())) {
        return Ok(Some(index));
    }
    let mut handle = 0;
    // SAFETY: `handle` is valid to write.
    unsafe { call!(cuCtxGetDevice(&mut handle)) }?;
    Ok(gpus.iter().position(|gpu| gpu.handle == handle))
}
