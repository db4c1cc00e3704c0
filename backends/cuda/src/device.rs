//! One GPU and its primary context.

use std::ffi::{CStr, c_int};
use std::ops::RangeInclusive;
use std::ptr;
use std::sync::{Arc, OnceLock};

use cudarc::driver::CudaContext;
use cudarc::driver::sys::{CUcontext, CUdevice};
use device_sync_core::backend::{CounterGates, SavedDevice};
use device_sync_core::{Capabilities, DeviceUuid, Error, Result};
use device_sync_driver_api::call;

use crate::driver::Driver;

/// `CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS`.
const CAN_WAIT_FOR_VALUES: c_int = 122;
/// `CU_DEVICE_ATTRIBUTE_IPC_EVENT_SUPPORTED`, which drivers know from CUDA 12.0.
const HAS_IPC_EVENTS: c_int = 125;

static GPUS: OnceLock<Result<Vec<Gpu>>> = OnceLock::new();

pub(crate) struct Gpu {
    pub(crate) driver: &'static Driver,
    pub(crate) index: usize,
    handle: CUdevice,
    pub(crate) capabilities: Capabilities,
    /// The primary context's address. It is retained on first use and never released.
    context: OnceLock<usize>,
    /// cudarc's view of the same context.
    pub(crate) cudarc: OnceLock<Arc<CudaContext>>,
    pub(crate) gates: CounterGates,
    /// Set once the fence has made the allocation that it keeps.
    has_fenced: OnceLock<()>,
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

    /// The address of the device's primary context, if that is this thread's context.
    #[inline]
    pub(crate) fn context_if_current(index: usize) -> Option<usize> {
        let gpu = GPUS.get()?.as_ref().ok()?.get(index)?;
        gpu.context.get().copied().filter(|&context| gpu.driver.is_current(context))
    }

    fn new(driver: &'static Driver, index: usize) -> Result<Self> {
        let mut handle = 0;
        // SAFETY: `handle` is valid to write.
        unsafe { call!(driver, cuDeviceGet(&mut handle, index as c_int)) }?;
        let mut capabilities = driver.capabilities();
        if driver.attribute(handle, CAN_WAIT_FOR_VALUES) != Some(true) {
            capabilities -= Capabilities::GATES;
        }
        if driver.attribute(handle, HAS_IPC_EVENTS) == Some(false) {
            capabilities -= Capabilities::IPC;
        }
        let (context, cudarc, gates, has_fenced) = Default::default();
        Ok(Self { driver, index, handle, capabilities, context, cudarc, gates, has_fenced })
    }

    pub(crate) fn name(&self) -> Result<String> {
        let mut name = [0_u8; 256];
        // SAFETY: the buffer is longer than the length given, so it also stays terminated.
        unsafe { call!(self.driver, cuDeviceGetName(name.as_mut_ptr().cast(), 255, self.handle)) }?;
        Ok(CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned())
    }

    pub(crate) fn uuid(&self) -> Result<Option<DeviceUuid>> {
        let (Some(ask), mut bytes) = (self.driver.table.cuDeviceGetUuid, [0; 16]) else {
            return Ok(None);
        };
        // SAFETY: a `CUuuid` is sixteen bytes, and these are valid to write.
        self.driver.check("cuDeviceGetUuid", unsafe { ask(&mut bytes, self.handle) })?;
        Ok(Some(DeviceUuid::from_bytes(bytes)))
    }

    pub(crate) fn priority_range(&self) -> Result<Option<RangeInclusive<i32>>> {
        let Some(ask) = self.driver.table.cuCtxGetStreamPriorityRange else { return Ok(None) };
        let (mut least, mut greatest) = (0, 0);
        self.beside_captures(|| {
            // SAFETY: both are valid to write.
            let code = unsafe { ask(&mut least, &mut greatest) };
            self.driver.check("cuCtxGetStreamPriorityRange", code)
        })?;
        Ok(Some(greatest..=least))
    }

    /// Why it lacks a capability that other GPUs or drivers have.
    pub(crate) fn why_unsupported(&self, missing: Capabilities) -> Option<&'static str> {
        let has_calls = self.driver.capabilities().contains(missing);
        match missing {
            _ if self.capabilities.contains(missing) => None,
            Capabilities::SLEEPING_WAIT | Capabilities::NOTIFY => None,
            Capabilities::GATES if has_calls => Some("the GPU cannot wait for a 64-bit value"),
            Capabilities::IPC if has_calls => {
                Some("the driver reports that the GPU has no interprocess events on this system")
            }
            _ => Some("the driver lacks the calls for it, and a newer one may have them"),
        }
    }

    /// The primary context. The first call initialises the device.
    #[inline]
    pub(crate) fn context(&self) -> Result<CUcontext> {
        let address = match self.context.get() {
            Some(address) => address,
            None => {
                let mut context = ptr::null_mut();
                // SAFETY: `context` is valid to write. Racing threads retain the same one twice.
                unsafe { call!(self.driver, cuDevicePrimaryCtxRetain(&mut context, self.handle)) }?;
                self.context.get_or_init(|| context.expose_provenance())
            }
        };
        Ok(ptr::with_exposed_provenance_mut(*address))
    }

    /// Makes the primary context current, and returns what it replaced.
    #[inline(never)]
    pub(crate) fn make_current(&self) -> Result<SavedDevice> {
        let (wanted, found) = (self.context()?, self.driver.current_context()?);
        // A context that its owner has destroyed has no device, and is put back all the same.
        let index = self.driver.device_of_current(found).unwrap_or(None);
        // SAFETY: a primary context that we have retained.
        unsafe { call!(self.driver, cuCtxSetCurrent(wanted)) }?;
        Ok(SavedDevice::new(found.expose_provenance(), index))
    }

    /// Makes `calls` in the primary context, and then puts the thread's own back.
    ///
    /// Core has done so already, but anyone can call the backend's methods. A handle made in their
    /// context would dangle once they destroyed it.
    pub(crate) fn in_context<T>(&self, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        struct Restore(&'static Driver, SavedDevice);
        impl Drop for Restore {
            fn drop(&mut self) {
                // SAFETY: it is what this thread had a moment ago.
                let _ = unsafe { self.0.restore(self.1) };
            }
        }
        let saved = match Self::context_if_current(self.index) {
            Some(context) => SavedDevice::new(context, Some(self.index)),
            None => self.make_current()?,
        };
        let _restore = Restore(self.driver, saved);
        calls()
    }

    /// Makes `calls` in the primary context, in a way that ruins nobody's capture.
    pub(crate) fn beside_captures<T>(&self, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        self.in_context(|| self.driver.relaxed(calls))
    }

    pub(crate) fn synchronize(&self) -> Result<()> {
        // SAFETY: the call takes no argument.
        let wait = || unsafe { call!(self.driver, cuCtxSynchronize()) };
        self.beside_captures(wait)
    }

    /// Waits for the whole device by freeing memory, which, unlike `cuCtxSynchronize`, ruins no capture.
    pub(crate) fn fence(&self) -> Result<()> {
        let (driver, mut address) = (self.driver, 0);
        let Some((allocate, free)) = driver.table.cuMemAlloc_v2.zip(driver.table.cuMemFree_v2)
        else {
            return self.synchronize();
        };
        // SAFETY: `address` is valid to write, and what is freed was just allocated.
        let fence = || unsafe {
            // One byte is kept, so that the driver need not map a page for each fence.
            self.has_fenced.get_or_init(|| _ = allocate(&mut 0, 1));
            match allocate(&mut address, 1) {
                0 => driver.check("cuMemFree", free(address)),
                _ => self.synchronize(),
            }
        };
        self.beside_captures(fence)
    }
}

impl Driver {
    /// The thread's context, which may be null or another library's.
    #[inline]
    pub(crate) fn current_context(&self) -> Result<CUcontext> {
        let mut context = ptr::null_mut();
        // SAFETY: `context` is valid to write.
        unsafe { call!(self, cuCtxGetCurrent(&mut context)) }?;
        Ok(context)
    }

    /// Whether the thread's context is the one at this address.
    #[inline]
    fn is_current(&self, context: usize) -> bool {
        let mut found = ptr::null_mut();
        // SAFETY: `found` is valid to write.
        let code = unsafe { (self.table.cuCtxGetCurrent)(&mut found) };
        code == 0 && found.expose_provenance() == context
    }

    /// # Safety
    ///
    /// `saved` holds null, or a context that this thread had.
    #[inline(always)]
    pub(crate) unsafe fn restore(&self, saved: SavedDevice) -> Result<()> {
        // Asked, not assumed: another library may have switched context under the guard.
        if self.is_current(saved.word()) {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        unsafe { call!(self, cuCtxSetCurrent(ptr::with_exposed_provenance_mut(saved.word()))) }
    }

    /// The index of the device of `current`, which is the thread's context.
    #[inline]
    pub(crate) fn device_of_current(&self, current: CUcontext) -> Result<Option<usize>> {
        if current.is_null() {
            return Ok(None);
        }
        let gpus = Gpu::all()?;
        if let Some(index) = gpus.iter().position(|gpu| gpu.context.get() == Some(&current.addr()))
        {
            return Ok(Some(index));
        }
        let mut handle = 0;
        // SAFETY: `handle` is valid to write.
        unsafe { call!(self, cuCtxGetDevice(&mut handle)) }?;
        Ok(gpus.iter().position(|gpu| gpu.handle == handle))
    }
}
