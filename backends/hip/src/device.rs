//! One GPU.

use std::ffi::{CStr, c_int};
use std::ptr;
use std::sync::OnceLock;

use device_sync_core::backend::CounterGates;
use device_sync_core::{Capabilities, Error, Result};
use device_sync_driver_api::call;

use crate::abi::{self, Attribute};
use crate::driver::Runtime;

pub(crate) struct Gpu {
    pub(crate) runtime: &'static Runtime,
    pub(crate) index: c_int,
    pub(crate) capabilities: Capabilities,
    pub(crate) gates: CounterGates,
}

impl Gpu {
    /// Every visible GPU. They are shared by all `Hip` values, as the runtime is.
    #[inline]
    pub(crate) fn all() -> Result<&'static [Self]> {
        static GPUS: OnceLock<Result<Vec<Gpu>>> = OnceLock::new();
        let list = || {
            let runtime = Runtime::get()?;
            Ok((0..).take(runtime.device_count()?).map(|index| Self::new(runtime, index)).collect())
        };
        GPUS.get_or_init(list).as_deref().map_err(Clone::clone)
    }

    #[inline]
    pub(crate) fn get(index: usize) -> Result<&'static Self> {
        let code = abi::hipErrorInvalidDevice.into();
        Self::all()?.get(index).ok_or_else(|| Error::driver("hipSetDevice", code, "no such device"))
    }

    fn new(runtime: &'static Runtime, index: c_int) -> Self {
        let (mut capabilities, mut can_wait) = (runtime.capabilities(), 0);
        let attribute = Attribute(abi::hipDeviceAttributeCanUseStreamWaitValue);
        // SAFETY: `can_wait` is valid to write.
        let asked = unsafe {
            call!(runtime, hipDeviceGetAttribute(&mut can_wait, attribute, index) for GATES)
        };
        // AMD's layer over CUDA does not know the attribute, though the call works there.
        if asked.is_ok() && can_wait == 0 {
            capabilities -= Capabilities::GATES;
        }
        Self { runtime, index, capabilities, gates: CounterGates::default() }
    }

    pub(crate) fn name(&self) -> Result<String> {
        let mut name = [0_u8; 256];
        // SAFETY: the buffer is longer than the length given, so it also stays terminated.
        unsafe {
            call!(self.runtime, hipDeviceGetName(name.as_mut_ptr().cast(), 255, self.index))
        }?;
        Ok(CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned())
    }

    /// Makes `calls` with this device current. Core has done so already, but anyone can call the
    /// backend's methods.
    pub(crate) fn with_device_current<T>(&self, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        let found = exchange(self.index as usize)?;
        let outcome = calls();
        let _ = exchange(found);
        outcome
    }

    /// Makes `calls` with this device current, in a way that ruins nobody's capture.
    pub(crate) fn beside_captures<T>(&self, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        self.with_device_current(|| self.runtime.relaxed(calls))
    }

    pub(crate) fn synchronize(&self) -> Result<()> {
        // SAFETY: the call takes no argument.
        let wait = || unsafe { call!(self.runtime, hipDeviceSynchronize()) };
        self.beside_captures(wait)
    }

    /// Waits for the whole device by freeing memory, which AMD documents to do so. Unlike
    /// `hipDeviceSynchronize`, it ruins no capture.
    pub(crate) fn fence(&self) -> Result<()> {
        let (runtime, mut address) = (self.runtime, ptr::null_mut());
        // SAFETY: `address` is valid to write, and what is freed was just allocated.
        let fence = || unsafe {
            match call!(runtime, hipMalloc(&mut address, 1) for CAPTURE) {
                Ok(()) if runtime.table.hipFree.is_some() => {
                    call!(runtime, hipFree(address) for CAPTURE)
                }
                _ => self.synchronize(),
            }
        };
        self.beside_captures(fence)
    }
}

/// The thread's device. In HIP a thread always has one, which is 0 until it is set.
#[inline]
pub(crate) fn current(runtime: &Runtime) -> Result<usize> {
    let mut index = 0;
    // SAFETY: `index` is valid to write.
    unsafe { call!(runtime, hipGetDevice(&mut index)) }?;
    Ok(usize::try_from(index).unwrap_or(0))
}

/// Makes the device at `index` current, and returns the one that was.
#[inline]
pub(crate) fn exchange(index: usize) -> Result<usize> {
    let gpu = Gpu::get(index)?;
    let found = current(gpu.runtime)?;
    if found != index {
        // SAFETY: the call takes no pointer.
        unsafe { call!(gpu.runtime, hipSetDevice(gpu.index)) }?;
    }
    Ok(found)
}
