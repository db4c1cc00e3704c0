//! Finding the driver, and reading its return codes.

use std::ffi::{CStr, c_char, c_int};
use std::ptr;
use std::sync::OnceLock;

use cudarc::driver::sys::CUdevice;
use device_sync_core::backend::Progress;
use device_sync_core::{Capabilities, Error, Result};
use device_sync_driver_api::{Library, call};

use crate::abi::{Code, Table};

/// In cudarc's order, so that both find the same file.
const LIBRARIES: &[&str] =
    if cfg!(windows) { &["nvcuda.dll"] } else { &["libcuda.so", "libcuda.so.1"] };

const STUB_LIBRARY: Code = 34;
const NO_DEVICE: Code = 100;
const NOT_READY: Code = 600;
/// `CUDA_ERROR_STREAM_CAPTURE_IMPLICIT`: the legacy stream, while a blocking stream is captured.
const CAPTURE_IMPLICIT: Code = 906;

/// Codes after which NVIDIA documents the context as unusable: memory and link errors, and every
/// kind of exception in a kernel.
const FAULTS: &[Code] =
    &[214, 220, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911];

/// A loaded driver that has every required call. It is never unloaded.
pub(crate) struct Driver {
    library: Library,
    pub(crate) table: Table,
}

impl Driver {
    #[inline]
    pub(crate) fn get() -> Result<&'static Self> {
        static DRIVER: OnceLock<Result<Driver>> = OnceLock::new();
        DRIVER.get_or_init(Self::load).as_ref().map_err(Error::clone)
    }

    fn load() -> Result<Self> {
        let library = open()?;
        // SAFETY: the library is the CUDA driver.
        let mut table = unsafe { Table::load(&library) }?;
        table.cuEventElapsedTime = table.cuEventElapsedTime_v2.or(table.cuEventElapsedTime);
        // Only the second version tells a MIG instance from its GPU.
        table.cuDeviceGetUuid = table.cuDeviceGetUuid_v2.or(table.cuDeviceGetUuid);
        Ok(Self { library, table })
    }

    /// Starts the driver and counts its devices.
    pub(crate) fn start(&self) -> Result<usize> {
        // SAFETY: the call takes no pointer.
        match unsafe { (self.table.cuInit)(0) } {
            STUB_LIBRARY => return Err(Error::StubDriver { library: self.library.name.clone() }),
            NO_DEVICE => return Ok(0),
            code => self.check("cuInit", code)?,
        }
        let mut count = 0;
        // SAFETY: `count` is valid to write.
        unsafe { call!(self, cuDeviceGetCount(&mut count)) }?;
        Ok(usize::try_from(count).unwrap_or(0))
    }

    /// The newest CUDA version that the driver supports.
    pub(crate) fn version(&self) -> Option<String> {
        let mut version = 0;
        // SAFETY: `version` is valid to write.
        unsafe { call!(self, cuDriverGetVersion(&mut version)) }.ok()?;
        Some(format!("{}.{}", version / 1000, version % 1000 / 10))
    }

    /// What it has the calls for. A device may still lack gates and interprocess events.
    pub(crate) fn capabilities(&self) -> Capabilities {
        let (table, mut all) = (&self.table, Capabilities::CAPTURE);
        let has_memory = table.cuMemHostAlloc.zip(table.cuMemHostGetDevicePointer_v2).is_some();
        all.set(Capabilities::GATES, table.cuStreamWaitValue64_v2.is_some() && has_memory);
        all.set(Capabilities::TIMING, table.cuEventElapsedTime.is_some());
        all.set(
            Capabilities::IPC,
            table.cuIpcGetEventHandle.zip(table.cuIpcOpenEventHandle).is_some(),
        );
        all.set(
            Capabilities::PRIORITIES,
            table.cuStreamCreateWithPriority.zip(table.cuStreamGetPriority).is_some(),
        );
        all
    }

    /// Whether a yes-or-no attribute is set, or `None` if the driver does not know it.
    pub(crate) fn attribute(&self, device: CUdevice, attribute: c_int) -> Option<bool> {
        let mut value = 0;
        // SAFETY: `value` is valid to write, and the driver checks the rest.
        let code = unsafe { (self.table.cuDeviceGetAttribute)(&mut value, attribute, device) };
        (code == 0).then_some(value != 0)
    }

    #[inline]
    pub(crate) fn check(&self, call: &str, code: Code) -> Result<()> {
        if code == 0 { Ok(()) } else { Err(self.error(call, code)) }
    }

    #[inline]
    pub(crate) fn progress(&self, call: &str, code: Code) -> Result<Progress> {
        if code == NOT_READY {
            Ok(Progress::Pending)
        } else {
            self.check(call, code).map(|()| Progress::Done)
        }
    }

    #[cold]
    pub(crate) fn error(&self, call: &str, code: Code) -> Error {
        let text = |describe: unsafe extern "C" fn(Code, *mut *const c_char) -> Code| {
            let mut text = ptr::null();
            // SAFETY: `text` is valid to write, and on success points to a static C string.
            unsafe {
                let known = describe(code, &mut text) == 0 && !text.is_null();
                known.then(|| CStr::from_ptr(text).to_string_lossy())
            }
        };
        let message = match (text(self.table.cuGetErrorName), text(self.table.cuGetErrorString)) {
            (Some(name), Some(meaning)) => format!("{name}: {meaning}"),
            _ => "an error that the driver has no name for".into(),
        };
        match code {
            CAPTURE_IMPLICIT => Error::Capturing,
            code if FAULTS.contains(&code) => Error::fault(call, code.into(), message),
            code => Error::driver(call, code.into(), message),
        }
    }
}

fn open() -> Result<Library> {
    let (mut library, mut why) = ("", String::new());
    for &name in LIBRARIES {
        // SAFETY: this runs the driver's initializers, as linking to it would.
        match unsafe { Library::open(name.as_ref()) } {
            Ok(found) => return Ok(found),
            Err(message) => (library, why) = (name, message),
        }
    }
    let detail = format!("{why}; is an NVIDIA driver installed?");
    Err(Error::DriverNotFound { library: library.into(), detail: detail.into() })
}
