//! Finding the driver, and reading its return codes.
//!
//! cudarc panics on a missing library or symbol, so everything is looked up here first. The few
//! calls whose names or types depend on cudarc's version features, which are the application's to
//! choose, go through pointers of our own.

use std::ffi::{CStr, c_char, c_int, c_uint};
use std::ptr;
use std::sync::OnceLock;

use cudarc::driver::sys::{self, CUdevice, CUdeviceptr, CUevent, CUstream};
use device_sync_core::backend::Progress;
use device_sync_core::{Error, Result};
use libloading::Library;

/// In cudarc's order, so that both find the same file.
const LIBRARIES: &[&str] =
    if cfg!(windows) { &["nvcuda.dll"] } else { &["libcuda.so", "libcuda.so.1"] };

/// Every call that this crate makes through cudarc without checking for it first.
const REQUIRED: &[&str] = &[
    "cuInit",
    "cuDriverGetVersion",
    "cuGetErrorName",
    "cuGetErrorString",
    "cuDeviceGet",
    "cuDeviceGetAttribute",
    "cuDeviceGetCount",
    "cuDeviceGetName",
    "cuDevicePrimaryCtxRetain",
    "cuCtxGetCurrent",
    "cuCtxGetDevice",
    "cuCtxSetCurrent",
    "cuCtxSynchronize",
    "cuStreamAddCallback",
    "cuStreamCreate",
    "cuStreamDestroy_v2",
    "cuStreamGetCtx",
    "cuStreamGetFlags",
    "cuStreamIsCapturing",
    "cuStreamQuery",
    "cuStreamSynchronize",
    "cuStreamWaitEvent",
    "cuEventCreate",
    "cuEventDestroy_v2",
    "cuEventQuery",
    "cuEventRecord",
    "cuThreadExchangeStreamCaptureMode",
];

const STUB_LIBRARY: u32 = 34;
const NO_DEVICE: u32 = 100;
const NOT_READY: u32 = 600;

/// Codes after which NVIDIA documents the context as unusable: memory and link errors, and every
/// kind of exception in a kernel.
const FAULTS: &[u32] = &[214, 220, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911];

type GetAttribute = unsafe extern "C" fn(*mut c_int, c_int, CUdevice) -> u32;
pub(crate) type ElapsedTime = unsafe extern "C" fn(*mut f32, CUevent, CUevent) -> u32;
pub(crate) type WaitValue = unsafe extern "C" fn(CUstream, CUdeviceptr, u64, c_uint) -> u32;

/// A loaded driver that has every required call. It is never unloaded.
pub(crate) struct Driver {
    name: &'static str,
    get_attribute: GetAttribute,
    pub(crate) elapsed_time: Option<ElapsedTime>,
    /// Present only together with the calls that gates get their memory from.
    pub(crate) wait_value: Option<WaitValue>,
    pub(crate) has_priorities: bool,
    pub(crate) has_ipc: bool,
    library: Library,
}

impl Driver {
    pub(crate) fn get() -> Result<&'static Self> {
        static DRIVER: OnceLock<Result<Driver>> = OnceLock::new();
        DRIVER.get_or_init(Self::load).as_ref().map_err(Error::clone)
    }

    fn load() -> Result<Self> {
        let (name, library) = open()?;
        let has = |symbol: &str| find::<unsafe extern "C" fn()>(&library, symbol).is_some();
        let missing =
            |symbol: &str| Error::MissingSymbol { library: name.into(), symbol: symbol.into() };
        if let Some(symbol) = REQUIRED.iter().find(|symbol| !has(symbol)) {
            return Err(missing(symbol));
        }
        let attribute = "cuDeviceGetAttribute";
        Ok(Self {
            name,
            get_attribute: find(&library, attribute).ok_or_else(|| missing(attribute))?,
            elapsed_time: find(&library, "cuEventElapsedTime_v2")
                .or_else(|| find(&library, "cuEventElapsedTime")),
            wait_value: find(&library, "cuStreamWaitValue64_v2")
                .filter(|_| has("cuMemHostAlloc") && has("cuMemHostGetDevicePointer_v2")),
            has_ipc: has("cuIpcGetEventHandle") && has("cuIpcOpenEventHandle"),
            has_priorities: has("cuStreamCreateWithPriority") && has("cuStreamGetPriority"),
            library,
        })
    }

    /// Starts the driver and counts its devices.
    pub(crate) fn start(&self) -> Result<usize> {
        // SAFETY: the call takes no pointer.
        match unsafe { sys::cuInit(0) } as u32 {
            STUB_LIBRARY => return Err(Error::StubDriver { library: self.name.into() }),
            NO_DEVICE => return Ok(0),
            code => check("cuInit", code)?,
        }
        let mut count = 0;
        // SAFETY: `count` is valid to write.
        unsafe { call!(cuDeviceGetCount(&mut count)) }?;
        Ok(usize::try_from(count).unwrap_or(0))
    }

    /// The newest CUDA version that the driver supports.
    pub(crate) fn version(&self) -> Option<String> {
        let mut version = 0;
        // SAFETY: `version` is valid to write.
        unsafe { call!(cuDriverGetVersion(&mut version)) }.ok()?;
        Some(format!("{}.{}", version / 1000, version % 1000 / 10))
    }

    /// Whether a yes-or-no attribute is set. One that the driver does not know is not.
    pub(crate) fn has_attribute(&self, device: CUdevice, attribute: c_int) -> bool {
        let mut value = 0;
        // SAFETY: `value` is valid to write, and the driver checks the rest.
        unsafe { (self.get_attribute)(&mut value, attribute, device) == 0 && value != 0 }
    }
}

fn open() -> Result<(&'static str, Library)> {
    let (mut library, mut details) = ("", Vec::new());
    for &name in LIBRARIES {
        // SAFETY: this runs the driver's initializers, as linking to it would.
        match unsafe { Library::new(name) } {
            Ok(found) => return Ok((name, found)),
            Err(error) => {
                let cause = std::error::Error::source(&error).unwrap_or(&error);
                details.push(cause.to_string());
                library = name;
            }
        }
    }
    let detail = format!("{}; is an NVIDIA driver installed?", details.pop().unwrap_or_default());
    Err(Error::DriverNotFound { library: library.into(), detail: detail.into() })
}

/// `F` is the type of the function pointer that the driver declares for `symbol`.
fn find<F: Copy>(library: &Library, symbol: &str) -> Option<F> {
    // SAFETY: callers give the declared type, and the library is never unloaded while `F` is used.
    unsafe { library.get::<F>(symbol) }.ok().map(|found| *found)
}

/// Makes a driver call through cudarc, and gives its `Result`.
macro_rules! call {
    ($name:ident($($argument:expr),*)) => {
        $crate::driver::check(stringify!($name), cudarc::driver::sys::$name($($argument),*) as u32)
    };
}
pub(crate) use call;

#[inline]
pub(crate) fn check(call: &str, code: u32) -> Result<()> {
    if code == 0 { Ok(()) } else { Err(error(call, code)) }
}

#[inline]
pub(crate) fn progress(call: &str, code: u32) -> Result<Progress> {
    if code == NOT_READY {
        Ok(Progress::Pending)
    } else {
        check(call, code).map(|()| Progress::Done)
    }
}

#[cold]
pub(crate) fn error(call: &str, code: u32) -> Error {
    let make = if FAULTS.contains(&code) { Error::fault } else { Error::driver };
    make(call, code.into(), describe(code))
}

fn describe(code: u32) -> String {
    type Describe = unsafe extern "C" fn(u32, *mut *const c_char) -> u32;
    let text = |symbol| {
        let describe: Describe = find(&Driver::get().ok()?.library, symbol)?;
        let mut text = ptr::null();
        // SAFETY: `text` is valid to write, and on success points to a static C string.
        unsafe {
            let known = describe(code, &mut text) == 0 && !text.is_null();
            known.then(|| CStr::from_ptr(text).to_string_lossy())
        }
    };
    match (text("cuGetErrorName"), text("cuGetErrorString")) {
        (Some(name), Some(meaning)) => format!("{name}: {meaning}"),
        _ => "an error that the driver has no name for".into(),
    }
}
