//! The driver with nothing in between: function pointers straight from the library.

use std::ffi::{CString, c_void};
use std::ptr;

use cudarc::driver::sys::{CUcontext, CUdeviceptr, CUfunction, CUgraphExec, CUstream};
use cudarc::driver::{result, sys};
use libloading::Library;

use crate::Result;

pub(super) const PTX: &str = include_str!("kernels.ptx");
pub(super) const NOT_READY: u32 = 600;

/// A handle of a stream or an event that outlives the benchmark's rows.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Handle(pub(super) usize);

/// Its calls are safe as long as the handles are live, which all of them stay.
pub(super) struct Bare {
    pub(super) record: extern "C" fn(Handle, Handle) -> u32,
    pub(super) query: extern "C" fn(Handle) -> u32,
    pub(super) synchronize: extern "C" fn(Handle) -> u32,
    pub(super) drain: extern "C" fn(Handle) -> u32,
    pub(super) wait: extern "C" fn(Handle, Handle, u32) -> u32,
    pub(super) current: extern "C" fn(&mut CUcontext) -> u32,
    pub(super) is_capturing: extern "C" fn(Handle, &mut u32) -> u32,
    pub(super) launch_graph: unsafe extern "C" fn(CUgraphExec, Handle) -> u32,
    pub(super) host_function:
        unsafe extern "C" fn(Handle, unsafe extern "C" fn(*const c_void), *const c_void) -> u32,
    kernel: usize,
    add_words: usize,
    _library: Library,
}

impl Bare {
    /// Needs a current context.
    pub(super) fn load() -> Result<Self> {
        let ptx = CString::new(PTX)?;
        // SAFETY: the driver is already loaded, these are its declared types, and the PTX is terminated.
        unsafe {
            let library = Library::new("libcuda.so.1")?;
            let module = result::module::load_data(ptx.as_ptr().cast())?;
            Ok(Self {
                record: *library.get("cuEventRecord")?,
                query: *library.get("cuEventQuery")?,
                synchronize: *library.get("cuEventSynchronize")?,
                drain: *library.get("cuStreamSynchronize")?,
                wait: *library.get("cuStreamWaitEvent")?,
                current: *library.get("cuCtxGetCurrent")?,
                is_capturing: *library.get("cuStreamIsCapturing")?,
                launch_graph: *library.get("cuGraphLaunch")?,
                host_function: *library.get("cuLaunchHostFunc")?,
                kernel: result::module::get_function(module, c"run_for".into())? as usize,
                add_words: result::module::get_function(module, c"add_words".into())? as usize,
                _library: library,
            })
        }
    }

    /// An untimed event, which is never destroyed.
    pub(super) fn event(sleeping: bool) -> Result<Handle> {
        let (mut event, untimed) =
            (ptr::null_mut(), sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32);
        // SAFETY: `event` is valid to write. The lowest bit asks for a sleeping wait.
        unsafe { sys::cuEventCreate(&mut event, untimed | u32::from(sleeping)) }.result()?;
        Ok(Handle(event as usize))
    }

    /// Launches a kernel that runs for `ns`.
    pub(super) fn launch(&self, stream: Handle, mut ns: u64) -> bool {
        let (kernel, stream, one) = (self.kernel as CUfunction, stream.0 as CUstream, (1, 1, 1));
        // SAFETY: that is the kernel's one parameter.
        unsafe { result::launch_kernel(kernel, one, one, 0, stream, &mut [(&raw mut ns).cast()]) }
            .is_ok()
    }

    /// Launches a kernel that adds the words at the first two addresses into the third.
    ///
    /// # Safety
    ///
    /// Each is a word of device memory until the kernel has run.
    #[inline]
    pub(super) unsafe fn add(&self, stream: Handle, mut addresses: [CUdeviceptr; 3]) -> bool {
        let (kernel, stream, one) = (self.add_words as CUfunction, stream.0 as CUstream, (1, 1, 1));
        let parameters = &mut addresses.each_mut().map(|it| ptr::from_mut(it).cast());
        // SAFETY: those are the kernel's parameters, and the caller's promise.
        unsafe { result::launch_kernel(kernel, one, one, 0, stream, parameters) }.is_ok()
    }
}
