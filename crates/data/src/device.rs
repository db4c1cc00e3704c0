//! What this crate keeps for each device, and the methods that it adds to one.

use device_sync_core::backend::MemoryModel;
use device_sync_core::extension::{self, DeviceExtension, memory};
use device_sync_core::{Device, Error, MemoryInfo, Result};

use crate::order::HotSites;
use crate::pool::Pool;

pub(crate) struct DeviceData {
    pub(crate) hot_sites: HotSites,
    pub(crate) device_pool: Pool,
    pub(crate) host_pool: Pool,
}

impl DeviceData {
    /// It fails only after a fork or at exit.
    #[inline]
    pub(crate) fn of(device: Device) -> Result<&'static Self> {
        let new = || Self {
            hot_sites: HotSites::new(),
            device_pool: Pool::new(device, false),
            host_pool: Pool::new(device, true),
        };
        match extension::of_device(device, new) {
            Some(data) => Ok(data),
            None => extension::check_backend(device.device_type()).and(Err(Error::Exiting)),
        }
    }

    fn pools(&self) -> [&Pool; 2] {
        [&self.device_pool, &self.host_pool]
    }
}

impl DeviceExtension for DeviceData {
    fn release(&self) -> Result<()> {
        self.pools().into_iter().try_for_each(Pool::release)
    }

    fn start_over(&self) {
        for pool in self.pools() {
            // Blocks that cannot be freed now stay in the pool, where they do no harm.
            let _ = pool.empty();
            pool.set_limit(None);
            pool.reset_peaks();
        }
        self.hot_sites.clear();
    }
}

/// What a device's two pools hold, in bytes. A buffer counts as its size rounded up to 256.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryStats {
    /// What live [`DeviceBuffer`](crate::DeviceBuffer)s hold.
    pub allocated: usize,
    /// What the pool has taken from the driver: those buffers, and the cache.
    pub reserved: usize,
    /// The most that `allocated` has been since the peaks were last reset.
    pub peak_allocated: usize,
    /// The same for `reserved`.
    pub peak_reserved: usize,
    /// As `allocated`, for [`HostBuffer`](crate::HostBuffer)s.
    pub host_allocated: usize,
    /// As `reserved`, for host buffers.
    pub host_reserved: usize,
    /// As `peak_allocated`, for host buffers.
    pub host_peak_allocated: usize,
    /// As `peak_reserved`, for host buffers.
    pub host_peak_reserved: usize,
}

mod sealed {
    pub trait Sealed {}
    impl Sealed for device_sync_core::Device {}
}

/// A [`Device`]'s memory.
pub trait DeviceMemoryExt: sealed::Sealed + Copy {
    /// Whether it can have [`DeviceBuffer`](crate::DeviceBuffer)s. Every device can have host
    /// buffers.
    fn has_memory(self) -> bool;

    /// Whether its memory is the host's, so that [`run`](crate::Accesses::run) takes its device
    /// buffers.
    fn memory_is_host(self) -> bool;

    /// What its pools hold. In a forked child everything is 0.
    #[doc(alias = "getDeviceStats")]
    fn memory_stats(self) -> MemoryStats;

    /// Sets each peak to the present figure.
    #[doc(alias = "resetPeakStats")]
    fn reset_memory_peaks(self);

    /// Its free and total memory, as the driver sees them. The pool's cache does not count as free.
    #[doc(alias = "mem_get_info")]
    fn memory_info(self) -> Result<MemoryInfo>;

    /// Limits what the pool of device buffers may reserve, in bytes. Memory that it already holds
    /// stays.
    #[doc(alias = "setMemoryFraction")]
    fn set_memory_limit(self, limit: Option<usize>);

    /// Gives the memory that no buffer needs back to the driver. It waits for the work that still
    /// uses that memory, and on a GPU for all other work too. While a gate is shut it gives nothing
    /// back.
    #[doc(alias = "emptyCache", alias = "free_all_blocks")]
    fn empty_cache(self) -> Result<()>;
}

impl DeviceMemoryExt for Device {
    fn has_memory(self) -> bool {
        memory::model(self) != MemoryModel::None
    }

    fn memory_is_host(self) -> bool {
        matches!(memory::model(self), MemoryModel::Host | MemoryModel::HostWithJunk)
    }

    fn memory_stats(self) -> MemoryStats {
        let [device, host] =
            DeviceData::of(self).map(|it| it.pools().map(Pool::totals)).unwrap_or_default();
        MemoryStats {
            allocated: device.allocated,
            reserved: device.reserved,
            peak_allocated: device.peak_allocated,
            peak_reserved: device.peak_reserved,
            host_allocated: host.allocated,
            host_reserved: host.reserved,
            host_peak_allocated: host.peak_allocated,
            host_peak_reserved: host.peak_reserved,
        }
    }

    fn reset_memory_peaks(self) {
        if let Ok(data) = DeviceData::of(self) {
            data.pools().into_iter().for_each(Pool::reset_peaks);
        }
    }

    fn memory_info(self) -> Result<MemoryInfo> {
        extension::check_backend(self.device_type())?;
        let info = if self.memory_is_host() { host_memory_info()? } else { memory::info(self)? };
        let unreserved = info.total.saturating_sub(self.memory_stats().reserved);
        Ok(MemoryInfo::new(info.free.min(unreserved), info.total))
    }

    fn set_memory_limit(self, limit: Option<usize>) {
        if let Ok(data) = DeviceData::of(self) {
            data.device_pool.set_limit(limit);
        }
    }

    fn empty_cache(self) -> Result<()> {
        extension::check_backend(self.device_type())?;
        DeviceData::of(self)?.pools().into_iter().try_for_each(Pool::empty)
    }
}

#[cfg(target_os = "linux")]
fn host_memory_info() -> Result<MemoryInfo> {
    // SAFETY: the call takes no pointer.
    let ask = |name| usize::try_from(unsafe { libc::sysconf(name) }).unwrap_or(0);
    let page = ask(libc::_SC_PAGESIZE);
    Ok(MemoryInfo::new(ask(libc::_SC_AVPHYS_PAGES) * page, ask(libc::_SC_PHYS_PAGES) * page))
}

#[cfg(not(target_os = "linux"))]
fn host_memory_info() -> Result<MemoryInfo> {
    Err(Error::driver(
        "memory_info",
        0,
        "no figures, as the host's memory is measured on Linux only",
    ))
}
