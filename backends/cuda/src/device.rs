//! One GPU and its primary context.

use std::ffi::{CStr, c_int};
use std::ptr;
use std::sync::{Arc, OnceLock};

use cudarc::driver::CudaContext;
use cudarc::driver::sys::{CUcontext, CUdevice};
use device_sync_core::backend::CounterGates;
use device_sync_core::{Capabilities, Error, Result};

use crate::driver::{Driver, call};

/// `CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS`, whose name cudarc's versions disagree on.
const CAN_WAIT_FOR_VALUES: c_int = 122;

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
        static GPUS: OnceLock<Result<Vec<Gpu>>> = OnceLock::new();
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
