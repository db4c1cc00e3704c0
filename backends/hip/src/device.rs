//! One GPU.

use std::ffi::{CStr, c_int};
use std::ops::RangeInclusive;
use std::sync::OnceLock;

use device_sync_core::backend::{CounterGates, DeviceUuid, MemoryKind};
use device_sync_core::{Capabilities, Error, Result};
use device_sync_driver_api::call;

use crate::abi::{self, Attribute, RawUuid};
use crate::driver::Runtime;
use crate::spare_streams::SpareStreams;

static GPUS: OnceLock<Result<Vec<Gpu>>> = OnceLock::new();

pub(crate) struct Gpu {
    pub(crate) runtime: &'static Runtime,
    pub(crate) index: c_int,
    pub(crate) capabilities: Capabilities,
    pub(crate) gates: CounterGates,
    pub(crate) spare_streams: SpareStreams,
}

impl Gpu {
    /// Every visible GPU. They are shared by all `Hip` values, as the runtime is.
    #[inline]
    pub(crate) fn all() -> Result<&'static [Self]> {
        let list = || {
            let runtime = Runtime::get()?;
            Ok((0..).take(runtime.device_count()?).map(|index| Self::new(runtime, index)).collect())
        };
        GPUS.get_or_init(list).as_deref().map_err(Clone::clone)
    }

    /// As `all`, but empty if nobody has asked yet, so that it loads no runtime.
    pub(crate) fn listed() -> &'static [Self] {
        GPUS.get().and_then(|all| all.as_deref().ok()).unwrap_or_default()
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
        let (gates, spare_streams) = Default::default();
        Self { runtime, index, capabilities, gates, spare_streams }
    }

    pub(crate) fn why_unsupported(&self, missing: Capabilities) -> Option<&'static str> {
        if self.capabilities.contains(missing) {
            return None;
        }
        let has_calls = self.runtime.has_calls_for().contains(missing);
        self.runtime.release().why_broken(missing).or(match missing {
            Capabilities::GATES if has_calls => Some("its streams cannot wait for a value"),
            Capabilities::SLEEPING_WAIT | Capabilities::NOTIFY => None,
            _ => Some("the HIP runtime lacks a call for it"),
        })
    }

    /// AMD's runtime gives 16 hexadecimal digits as text, or `XX` for a GPU that has no UUID.
    pub(crate) fn uuid(&self) -> Result<Option<DeviceUuid>> {
        let (runtime, mut uuid) = (self.runtime, RawUuid([0; 16]));
        let Some(ask) = runtime.table.hipDeviceGetUuid else { return Ok(None) };
        // SAFETY: `uuid` is valid to write.
        runtime.check("hipDeviceGetUuid", unsafe { ask(&mut uuid, self.index) })?;
        let is_real = runtime.release().is_over_cuda || uuid.0.iter().all(u8::is_ascii_hexdigit);
        Ok(is_real.then(|| DeviceUuid::from_bytes(uuid.0)))
    }

    pub(crate) fn priority_range(&self) -> Result<Option<RangeInclusive<i32>>> {
        let (runtime, mut least, mut most) = (self.runtime, 0, 0);
        let Some(ask) = runtime.table.hipDeviceGetStreamPriorityRange else { return Ok(None) };
        // SAFETY: both are valid to write.
        self.beside_captures(|| unsafe {
            runtime.check("hipDeviceGetStreamPriorityRange", ask(&mut least, &mut most))
        })?;
        Ok(Some(most..=least))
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

    /// From version 6.2, AMD's `hipDeviceSynchronize` ruins every capture on every device. Its fence
    /// stalls no other thread, and so serves here too.
    pub(crate) fn synchronize(&self) -> Result<()> {
        if self.runtime.release().is_amd() { self.fence() } else { self.synchronize_directly() }
    }

    fn synchronize_directly(&self) -> Result<()> {
        // SAFETY: the call takes no argument.
        let wait = || unsafe { call!(self.runtime, hipDeviceSynchronize()) };
        self.beside_captures(wait)
    }

    /// Waits for the whole device by freeing memory, which AMD documents to do so. Unlike
    /// `hipDeviceSynchronize`, it ruins no capture. On AMD's runtime pinned memory serves if the
    /// device is full.
    pub(crate) fn fence(&self) -> Result<()> {
        let (table, is_amd) = (&self.runtime.table, self.runtime.release().is_amd());
        let kinds = [
            table.hipFree.map(|_| MemoryKind::Device),
            table.hipHostFree.filter(|_| is_amd).map(|_| MemoryKind::Pinned),
        ];
        for kind in kinds.into_iter().flatten() {
            if let Ok(Some(address)) = self.allocate(kind, 1) {
                // SAFETY: it was just allocated.
                return unsafe { self.free(kind, address) };
            }
        }
        self.synchronize_directly()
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
