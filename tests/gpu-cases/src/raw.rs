//! Another library's view of the driver. For these calls CUDA and HIP differ only in the names.

use std::ffi::{CStr, c_char, c_void};
use std::ptr;
use std::sync::LazyLock;

use device_sync_core::{Device, DeviceGuard, Error, Event, EventFlags, Result, Stream};
use device_sync_cuda::{self as cuda, CudaEventExt, CudaStreamExt};
use device_sync_hip::{self as hip, HipEventExt, HipStreamExt, RawEvent, RawStream};
use libloading::Library;

pub(crate) type Handle = *mut c_void;

pub(crate) const NOT_READY: i64 = 600;

// SAFETY: the backend has already loaded this very library.
static DRIVER: LazyLock<Library> = LazyLock::new(|| unsafe {
    Library::new("libcuda.so").or_else(|_| Library::new("libcuda.so.1")).expect("it is loaded")
});

pub(crate) fn is_hip(device: Device) -> bool {
    device.device_type().downcast::<hip::Hip>().is_ok()
}

/// Whether the HIP runtime is AMD's layer over CUDA, which gives CUDA's names for errors.
pub(crate) fn hip_runs_on_cuda() -> bool {
    // SAFETY: the declared type, and the name is a static C string.
    unsafe {
        hip::symbol::<unsafe extern "C" fn(u32) -> *const c_char>("hipGetErrorName")
            .is_ok_and(|name| CStr::from_ptr(name(1)).to_bytes().starts_with(b"cuda"))
    }
}

/// # Safety
///
/// `F` is the type that the driver declares for `name`.
pub(crate) unsafe fn cuda_symbol<F: Copy>(name: &str) -> F {
    // SAFETY: the caller's promise.
    *unsafe { DRIVER.get(name) }.expect("every driver has it")
}

pub(crate) fn has_cuda_symbol(name: &str) -> bool {
    // SAFETY: the address is not used.
    unsafe { DRIVER.get::<Handle>(name) }.is_ok()
}

type Callback = unsafe extern "C" fn(Handle, u32, Handle);

macro_rules! calls {
    ($($name:ident = $cuda:ident | $hip:ident($($argument:ident: $ty:ty),*);)*) => {$(
        /// # Safety
        ///
        /// As for the driver's call.
        #[allow(clippy::allow_attributes, clippy::too_many_arguments, reason = "the driver's")]
        pub(crate) unsafe fn $name(device: Device, $($argument: $ty),*) -> Result<()> {
            let _current = DeviceGuard::new(device)?;
            // SAFETY: both drivers declare this type, and the rest is the caller's promise.
            let code = unsafe {
                let call: unsafe extern "C" fn($($ty),*) -> u32 = match is_hip(device) {
                    true => hip::symbol(stringify!($hip))?,
                    false => cuda_symbol(stringify!($cuda)),
                };
                call($($argument),*)
            };
            if code == 0 { Ok(()) } else { Err(Error::driver(stringify!($name), code.into(), "an error")) }
        }
    )*};
}

calls! {
    add_callback = cuStreamAddCallback | hipStreamAddCallback(stream: Handle, call: Callback, data: Handle, flags: u32);
    allocate = cuMemAlloc_v2 | hipMalloc(out: &mut Handle, bytes: usize);
    allocate_host = cuMemHostAlloc | hipHostMalloc(out: &mut Handle, bytes: usize, flags: u32);
    begin_capture = cuStreamBeginCapture_v2 | hipStreamBeginCapture(stream: Handle, mode: u32);
    create_event = cuEventCreate | hipEventCreateWithFlags(out: &mut Handle, flags: u32);
    create_stream = cuStreamCreate | hipStreamCreateWithFlags(out: &mut Handle, flags: u32);
    create_stream_at = cuStreamCreateWithPriority | hipStreamCreateWithPriority(out: &mut Handle, flags: u32, level: i32);
    download = cuMemcpyDtoHAsync_v2 | hipMemcpyDtoHAsync(to: Handle, from: Handle, bytes: usize, stream: Handle);
    end_capture = cuStreamEndCapture | hipStreamEndCapture(stream: Handle, graph: &mut Handle);
    fill = cuMemsetD8Async | hipMemsetD8Async(to: Handle, value: u8, bytes: usize, stream: Handle);
    free = cuMemFree_v2 | hipFree(address: Handle);
    function = cuModuleGetFunction | hipModuleGetFunction(out: &mut Handle, module: Handle, name: *const c_char);
    launch = cuLaunchKernel | hipModuleLaunchKernel(
        kernel: Handle, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32, shared: u32,
        stream: Handle, parameters: *mut Handle, extra: *mut Handle
    );
    load = cuModuleLoadData | hipModuleLoadData(out: &mut Handle, image: *const u8);
    query = cuEventQuery | hipEventQuery(event: Handle);
    record = cuEventRecord | hipEventRecord(event: Handle, stream: Handle);
    stream_flags = cuStreamGetFlags | hipStreamGetFlags(stream: Handle, out: &mut u32);
    stream_priority = cuStreamGetPriority | hipStreamGetPriority(stream: Handle, out: &mut i32);
    synchronize = cuStreamSynchronize | hipStreamSynchronize(stream: Handle);
}

/// The handle that `call` writes.
pub(crate) fn made(call: impl FnOnce(&mut Handle) -> Result<()>) -> Result<Handle> {
    let mut handle = ptr::null_mut();
    call(&mut handle).map(|()| handle)
}

pub(crate) fn stream(stream: &Stream) -> Result<Handle> {
    if is_hip(stream.device()) {
        Ok(stream.hip_stream()?.0)
    } else {
        Ok(stream.cuda_stream()?.cast())
    }
}

/// Queues `work` past the library, which knows as little of it as of a kernel.
pub fn unseen_work<F: FnOnce() + Send + 'static>(on: &Stream, work: F) -> Result<()> {
    unsafe extern "C" fn run<F: FnOnce()>(_: Handle, _: u32, work: Handle) {
        // SAFETY: this is the box from below, and the driver calls back once.
        let work = unsafe { Box::from_raw(work.cast::<F>()) };
        work();
    }
    // SAFETY: a live stream.
    unsafe {
        add_callback(on.device(), stream(on)?, run::<F>, Box::into_raw(Box::new(work)).cast(), 0)
    }
}

pub(crate) fn event(event: &Event) -> Result<Handle> {
    if event.device().is_some_and(is_hip) {
        Ok(event.hip_event()?.0)
    } else {
        Ok(event.cuda_event()?.cast())
    }
}

/// # Safety
///
/// As for the backend's own.
pub(crate) unsafe fn import_stream(
    device: Device,
    raw: Handle,
    owner: impl Send + Sync + 'static,
) -> Result<Stream> {
    // SAFETY: the caller's promise.
    unsafe {
        match is_hip(device) {
            true => hip::import_stream(device, RawStream(raw), owner),
            false => cuda::import_stream(device, raw.cast(), owner),
        }
    }
}

/// # Safety
///
/// As for the backend's own, with an untimed event.
pub(crate) unsafe fn import_event(
    device: Device,
    raw: Handle,
    owner: impl Send + Sync + 'static,
) -> Result<Event> {
    // SAFETY: the caller's promise.
    unsafe {
        match is_hip(device) {
            true => hip::import_event(device, RawEvent(raw), EventFlags::empty(), owner),
            false => cuda::import_event(device, raw.cast(), EventFlags::empty(), owner),
        }
    }
}
