//! The driver with nothing in between: function pointers straight from the library.

use cudarc::driver::sys::{CUcontext, CUevent, CUstream};
use libloading::Library;

use crate::Result;

pub(crate) const NOT_READY: u32 = 600;

pub(crate) struct Bare {
    pub(crate) record: unsafe extern "C" fn(CUevent, CUstream) -> u32,
    pub(crate) query: unsafe extern "C" fn(CUevent) -> u32,
    pub(crate) wait: unsafe extern "C" fn(CUstream, CUevent, u32) -> u32,
    pub(crate) current: unsafe extern "C" fn(*mut CUcontext) -> u32,
    _library: Library,
}

impl Bare {
    pub(crate) fn load() -> Result<Self> {
        // SAFETY: the driver is already loaded, and these are its declared types.
        unsafe {
            let library = Library::new(if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" })?;
            Ok(Self {
                record: *library.get("cuEventRecord")?,
                query: *library.get("cuEventQuery")?,
                wait: *library.get("cuStreamWaitEvent")?,
                current: *library.get("cuCtxGetCurrent")?,
                _library: library,
            })
        }
    }
}
