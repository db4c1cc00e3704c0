//! The driver with nothing in between: function pointers straight from the library.

use std::ffi::{CString, c_void};
use std::hint::black_box;
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering};

use cudarc::driver::sys::{CUcontext, CUdeviceptr, CUfunction, CUgraphExec, CUstream};
use cudarc::driver::{result, sys};
use libloading::Library;

use super::check;
use crate::Result;

pub(super) const PTX: &str = include_str!("kernels.ptx");
pub(super) const NOT_READY: u32 = 600;

/// A handle of a stream or an event that outlives the benchmark's rows.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Handle(pub(super) usize);

type Callback = unsafe extern "C" fn(Handle, u32, *const c_void);

/// Its calls are safe as long as the handles are live, which all of them stay.
pub(super) struct Bare {
    pub(super) record: extern "C" fn(Handle, Handle) -> u32,
    pub(super) query: extern "C" fn(Handle) -> u32,
    pub(super) synchronize: extern "C" fn(Handle) -> u32,
    pub(super) drain: extern "C" fn(Handle) -> u32,
    pub(super) query_stream: extern "C" fn(Handle) -> u32,
    pub(super) drain_context: extern "C" fn() -> u32,
    pub(super) wait: extern "C" fn(Handle, Handle, u32) -> u32,
    pub(super) current: extern "C" fn(&mut CUcontext) -> u32,
    pub(super) exchange_capture_mode: extern "C" fn(&mut u32) -> u32,
    pub(super) launch_graph: unsafe extern "C" fn(CUgraphExec, Handle) -> u32,
    pub(super) host_function:
        unsafe extern "C" fn(Handle, unsafe extern "C" fn(*const c_void), *const c_void) -> u32,
    pub(super) add_callback: unsafe extern "C" fn(Handle, Callback, *const c_void, u32) -> u32,
    is_capturing: extern "C" fn(Handle, &mut u32) -> u32,
    context_flags: extern "C" fn(&mut u32) -> u32,
    /// Drivers have it from CUDA 12.1.
    set_context_flags: Option<extern "C" fn(u32) -> u32>,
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
                query_stream: *library.get("cuStreamQuery")?,
                drain_context: *library.get("cuCtxSynchronize")?,
                wait: *library.get("cuStreamWaitEvent")?,
                current: *library.get("cuCtxGetCurrent")?,
                exchange_capture_mode: *library.get("cuThreadExchangeStreamCaptureMode")?,
                launch_graph: *library.get("cuGraphLaunch")?,
                host_function: *library.get("cuLaunchHostFunc")?,
                add_callback: *library.get("cuStreamAddCallback")?,
                is_capturing: *library.get("cuStreamIsCapturing")?,
                context_flags: *library.get("cuCtxGetFlags")?,
                set_context_flags: library.get("cuCtxSetFlags").ok().map(|it| *it),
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

    pub(super) fn can_sleep_in_context(&self) -> bool {
        self.set_context_flags.is_some()
    }

    /// Makes `calls` while the context is set to sleep in its waits, and not to spin.
    pub(super) fn sleeping_in_context<T>(&self, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        use sys::CUctx_flags::{CU_CTX_SCHED_BLOCKING_SYNC, CU_CTX_SCHED_MASK};
        let (set, mut flags) = (self.set_context_flags.ok_or("the driver is too old")?, 0);
        check((self.context_flags)(&mut flags) == 0)?;
        let usual = flags & CU_CTX_SCHED_MASK as u32;
        check(set(CU_CTX_SCHED_BLOCKING_SYNC as u32) == 0)?;
        let outcome = calls();
        check(set(usual) == 0).and(outcome)
    }

    /// Adds to `launch` the least that a launch of ours does besides: three calls of the driver,
    /// and uncontended atomic updates. Those are three for the stream, two for each buffer that it
    /// names, and two for each buffer that is allocated for it and later dropped.
    #[inline]
    pub(super) fn floor<T>(
        &self,
        stream: Handle,
        named: usize,
        allocated: usize,
        launch: impl FnOnce() -> T,
    ) -> Option<T> {
        update_atomically(3 + 2 * (named + allocated));
        let has_context = || (self.current)(&mut ptr::null_mut()) == 0;
        let may_launch = (self.is_capturing)(stream, &mut 0) == 0 && has_context();
        may_launch.then(launch).filter(|_| has_context())
    }

    /// Adds to `join`, a record on `from` and a wait for it, the least that ours does besides: it
    /// asks whether the record was captured, takes a position on each stream, and takes an event from
    /// a pool and gives it back.
    #[inline]
    pub(super) fn floor_of_crossing(&self, from: Handle, join: impl FnOnce() -> bool) -> bool {
        update_atomically(4);
        join() && (self.is_capturing)(from, &mut 0) == 0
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

/// Makes this many uncontended atomic updates.
#[inline]
fn update_atomically(count: usize) {
    static WORD: AtomicUsize = AtomicUsize::new(0);
    for _ in 0..count {
        black_box(&WORD).fetch_add(1, Ordering::AcqRel);
    }
}
