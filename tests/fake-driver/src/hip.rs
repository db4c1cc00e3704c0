//! The HIP face. Each call is counted under its CUDA twin's name, and where AMD's runtime differs,
//! as read from its source, the difference is acted out here.

use std::cell::Cell;
use std::ffi::{c_char, c_void};
use std::sync::atomic::AtomicU64;
use std::thread;
use std::time::Duration;

use crate::capture::*;
use crate::devices::*;
use crate::engine::{
    CURRENT, Callback, Code, INVALID_HANDLE, INVALID_VALUE, NOT_READY, Work, call, lock, wait_for,
};
use crate::events::*;
use crate::graphs::*;
use crate::ipc::*;
use crate::kernels::*;
use crate::memory::*;
use crate::streams::*;

const LEGACY: usize = 1;
const PER_THREAD: usize = 2;
const SIGNAL_MEMORY: u32 = 2;

thread_local! {
    /// A thread always has a device, and choosing one initialises nothing.
    static DEVICE: Cell<i32> = const { Cell::new(0) };
    static LAST_ERROR: Cell<Code> = const { Cell::new(0) };
}

/// An error stays until it is read.
fn kept(code: Code) -> Code {
    if code != 0 {
        LAST_ERROR.set(code);
    }
    code
}

/// Makes a call on the thread's device, which that initialises.
fn on_device(call: impl FnOnce() -> Code) -> Code {
    let outer = CURRENT.replace(primary(&mut lock(), DEVICE.get()));
    let code = call();
    CURRENT.set(outer);
    kept(code)
}

/// Only a handle that is not explicit uses the thread's device. Older runtimes crash on the legacy one.
fn on_stream(stream: usize, call: impl FnOnce() -> Code) -> Code {
    match stream {
        LEGACY => {
            lock().violations += 1;
            kept(INVALID_HANDLE)
        }
        0 | PER_THREAD => on_device(call),
        _ => kept(call()),
    }
}

fn pause_while(holds: impl Fn() -> bool) {
    while holds() {
        thread::sleep(Duration::from_micros(50));
    }
}

/// Another thread's `hipEventSynchronize` keeps the event locked.
fn wait_for_lock(event: usize) {
    pause_while(|| lock().events.get(&event).is_some_and(|event| event.locked));
}

fn is_interprocess(event: usize) -> bool {
    lock().events.get(&event).is_some_and(|event| event.page.is_some())
}

macro_rules! exports {
    ($($name:ident($($argument:ident: $ty:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $ty),*) -> Code $body
    )*};
}

exports! {
    hipGetLastError() { LAST_ERROR.take() }
    hipPeekAtLastError() { LAST_ERROR.get() }
    hipRuntimeGetVersion(out: &mut i32) {
        call("hipRuntimeGetVersion", |driver| put(out, driver.hip_version.unwrap_or(70_051_831)))
    }
    hipGetDeviceCount(out: &mut i32) {
        kept(call("cuDeviceGetCount", |driver| match count(driver) {
            0 => Err(NO_DEVICE),
            count => put(out, count),
        }))
    }
    hipDeviceGetName(out: &mut [u8; 9], len: i32, device: i32) { kept(cuDeviceGetName(out, len, device)) }
    hipDeviceGetAttribute(out: &mut i32, attribute: i32, device: i32) {
        kept(cuDeviceGetAttribute(out, attribute, device))
    }
    hipGetDevice(out: &mut i32) { kept(call("cuCtxGetCurrent", |_| put(out, DEVICE.get()))) }
    hipSetDevice(device: i32) {
        kept(call("cuCtxSetCurrent", |driver| {
            (0..count(driver)).contains(&device).then(|| DEVICE.set(device)).ok_or(INVALID_DEVICE)
        }))
    }
    hipDeviceSynchronize() { on_device(|| cuCtxSynchronize()) }

    hipStreamCreateWithFlags(out: &mut usize, flags: u32) { on_device(|| cuStreamCreate(out, flags)) }
    hipStreamCreateWithPriority(out: &mut usize, flags: u32, priority: i32) {
        on_device(|| {
            call("cuStreamCreateWithPriority", |driver| create(driver, out, flags, priority.clamp(-1, 1)))
        })
    }
    hipStreamDestroy(stream: usize) {
        let mut driver = lock();
        let own = driver.streams.get(&stream).copied();
        let work = driver.tails(|queue, _| Some(queue) == own);
        wait_for(&mut driver, &work);
        drop(driver);
        kept(cuStreamDestroy_v2(stream))
    }
    hipStreamGetDevice(stream: usize, out: &mut i32) {
        on_stream(stream, || call("cuStreamGetCtx", |driver| {
            let queue = driver.queue(stream)?;
            put(out, driver.contexts[&driver.queues[queue].context].device)
        }))
    }
    hipStreamGetFlags(stream: usize, out: &mut u32) { on_stream(stream, || cuStreamGetFlags(stream, out)) }
    hipStreamGetPriority(stream: usize, out: &mut i32) { on_stream(stream, || cuStreamGetPriority(stream, out)) }
    hipStreamQuery(stream: usize) { on_stream(stream, || cuStreamQuery(stream)) }
    hipStreamSynchronize(stream: usize) { on_stream(stream, || cuStreamSynchronize(stream)) }
    hipStreamAddCallback(stream: usize, callback: Callback, data: *mut c_void, _flags: u32) {
        extern "C" fn report_success(stream: usize, _status: Code, both: *mut c_void) {
            // SAFETY: it is the box from below.
            let (callback, data) = *unsafe { Box::from_raw(both.cast::<(Callback, *mut c_void)>()) };
            callback(stream, 0, data);
        }
        let both = Box::into_raw(Box::new((callback, data))).cast();
        on_stream(stream, || cuStreamAddCallback(stream, report_success, both, 0))
    }
    hipStreamWaitEvent(stream: usize, event: usize, flags: u32) {
        if is_interprocess(event) {
            pause_while(|| cuEventQuery(event) == NOT_READY);
        }
        let mut driver = lock();
        driver.list_branch(stream, event);
        let recorded_on = driver.events.get(&event).and_then(|event| event.record);
        let is_gone = recorded_on.is_some_and(|(queue, _)| driver.queues[queue].destroyed);
        drop(driver);
        on_stream(stream, || if is_gone { 0 } else { cuStreamWaitEvent(stream, event, flags) })
    }
    hipStreamWaitValue64(stream: usize, word: &'static AtomicU64, value: u64, flags: u32, mask: u64) {
        if !lock().signals.contains(&word.as_ptr().addr()) || mask != u64::MAX || flags != 0 {
            return kept(INVALID_VALUE);
        }
        on_stream(stream, || submit("cuStreamWaitValue64", stream, Work::AtLeast(word, value)))
    }

    hipEventCreateWithFlags(out: &mut usize, flags: u32) { on_device(|| cuEventCreate(out, flags)) }
    hipEventDestroy(event: usize) {
        if is_interprocess(event) {
            on_device(|| cuCtxSynchronize());
        }
        lock().unlist_from_last_stream(event);
        kept(cuEventDestroy_v2(event))
    }
    hipEventRecord(event: usize, stream: usize) {
        wait_for_lock(event);
        on_stream(stream, || cuEventRecord(event, stream))
    }
    hipEventQuery(event: usize) {
        wait_for_lock(event);
        kept(cuEventQuery(event))
    }
    hipEventSynchronize(event: usize) {
        let set_lock = |locked| _ = lock().events.entry(event).and_modify(|event| event.locked = locked);
        set_lock(true);
        let code = cuEventSynchronize(event);
        set_lock(false);
        kept(code)
    }
    hipEventElapsedTime(out: &mut f32, start: usize, end: usize) { kept(cuEventElapsedTime(out, start, end)) }
    hipIpcGetEventHandle(out: &mut Handle, event: usize) { kept(cuIpcGetEventHandle(out, event)) }
    hipIpcOpenEventHandle(out: &mut usize, handle: Handle) { on_device(|| cuIpcOpenEventHandle(out, handle)) }

    hipThreadExchangeStreamCaptureMode(mode: &mut u32) { kept(cuThreadExchangeStreamCaptureMode(mode)) }
    hipStreamIsCapturing(stream: usize, out: &mut u32) { on_stream(stream, || cuStreamIsCapturing(stream, out)) }
    hipStreamBeginCapture(stream: usize, mode: u32) { on_stream(stream, || cuStreamBeginCapture_v2(stream, mode)) }
    hipStreamEndCapture(stream: usize, graph: &mut usize) { on_stream(stream, || cuStreamEndCapture(stream, graph)) }
    hipStreamGetCaptureInfo_v2(
        stream: usize, status: &mut u32, id: Option<&mut u64>, graph: Option<&mut usize>,
        nodes: Option<&mut *const usize>, count: Option<&mut usize>
    ) {
        on_stream(stream, || cuStreamGetCaptureInfo_v2(stream, status, id, graph, nodes, count))
    }
    hipStreamUpdateCaptureDependencies(stream: usize, nodes: *const usize, count: usize, flags: u32) {
        // SAFETY: the caller's promise is the twin's.
        on_stream(stream, || unsafe { cuStreamUpdateCaptureDependencies(stream, nodes, count, flags) })
    }

    hipGraphAddEmptyNode(out: &mut usize, graph: usize, after: *const usize, count: usize) {
        // SAFETY: as above.
        kept(unsafe { cuGraphAddEmptyNode(out, graph, after, count) })
    }
    hipGraphAddHostNode(out: &mut usize, graph: usize, after: *const usize, count: usize, host: &HostNodeParams) {
        // SAFETY: as above.
        kept(unsafe { cuGraphAddHostNode(out, graph, after, count, host) })
    }
    hipGraphAddEventRecordNode(out: &mut usize, graph: usize, after: *const usize, count: usize, event: usize) {
        // SAFETY: as above.
        kept(unsafe { cuGraphAddEventRecordNode(out, graph, after, count, event) })
    }
    hipGraphAddChildGraphNode(out: &mut usize, graph: usize, after: *const usize, count: usize, inner: usize) {
        let mut driver = lock();
        driver.violations += u64::from(is_unfit_for_amd(&driver, inner));
        drop(driver);
        // SAFETY: as above.
        kept(unsafe { cuGraphAddChildGraphNode(out, graph, after, count, inner) })
    }
    hipGraphGetNodes(graph: usize, nodes: *mut usize, count: &mut usize) {
        // SAFETY: as above.
        kept(unsafe { cuGraphGetNodes(graph, nodes, count) })
    }
    hipGraphNodeGetType(node: usize, out: &mut u32) { kept(cuGraphNodeGetType(node, out)) }
    hipGraphInstantiateWithFlags(out: &mut usize, graph: usize, flags: u64) {
        on_device(|| cuGraphInstantiateWithFlags(out, graph, flags))
    }
    hipGraphLaunch(exec: usize, stream: usize) { on_stream(stream, || cuGraphLaunch(exec, stream)) }
    hipGraphExecDestroy(exec: usize) { kept(cuGraphExecDestroy(exec)) }
    hipGraphDestroy(graph: usize) { kept(cuGraphDestroy(graph)) }

    hipMallocAsync(out: &mut usize, bytes: usize, stream: usize) {
        on_stream(stream, || cuMemAllocAsync(out, bytes, stream))
    }
    hipMalloc(out: &mut usize, bytes: usize) { on_device(|| cuMemAlloc_v2(out, bytes)) }
    hipHostMalloc(out: &mut usize, bytes: usize, flags: u32) { on_device(|| cuMemHostAlloc(out, bytes, flags)) }
    hipExtMallocWithFlags(out: &mut usize, bytes: usize, flags: u32) {
        if (bytes, flags) != (size_of::<u64>(), SIGNAL_MEMORY) {
            return kept(INVALID_VALUE);
        }
        let code = on_device(|| cuMemAlloc_v2(out, bytes));
        lock().signals.push(*out);
        code
    }
    hipFree(address: usize) { on_device(|| cuMemFree_v2(address)) }
    hipHostFree(address: usize) { on_device(|| cuMemFreeHost(address)) }
    hipMemGetInfo(free: &mut usize, total: &mut usize) { on_device(|| cuMemGetInfo_v2(free, total)) }
    hipMemcpyAsync(to: usize, from: usize, bytes: usize, _kind: u32, stream: usize) {
        // SAFETY: the caller's promise is the twin's.
        unsafe { hipMemcpyDtoHAsync(to, from, bytes, stream) }
    }
    hipMemcpyDtoHAsync(to: usize, from: usize, bytes: usize, stream: usize) {
        // SAFETY: as above.
        on_stream(stream, || unsafe { cuMemcpyDtoHAsync_v2(to, from, bytes, stream) })
    }
    hipMemsetD8Async(to: usize, value: u8, bytes: usize, stream: usize) {
        // SAFETY: as above.
        on_stream(stream, || unsafe { cuMemsetD8Async(to, value, bytes, stream) })
    }
    hipMemsetD32Async(to: usize, value: u32, len: usize, stream: usize) {
        // SAFETY: as above.
        on_stream(stream, || unsafe { cuMemsetD32Async(to, value, len, stream) })
    }
    hipModuleLoadData(out: &mut usize, image: usize) { on_device(|| cuModuleLoadData(out, image)) }
    hipModuleGetFunction(out: &mut usize, module: usize, name: *const c_char) {
        // SAFETY: as above.
        kept(unsafe { cuModuleGetFunction(out, module, name) })
    }
    hipModuleLaunchKernel(
        kernel: usize, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32, shared: u32,
        stream: usize, parameters: *const *const usize, extra: usize
    ) {
        // SAFETY: as above.
        on_device(|| unsafe { cuLaunchKernel(kernel, gx, gy, gz, bx, by, bz, shared, stream, parameters, extra) })
    }

    // Kernels are known by name, so their code is empty.
    hiprtcCreateProgram(_out: usize, _source: usize, _name: usize, _count: i32, _headers: usize, _names: usize) { 0 }
    hiprtcCompileProgram(_program: usize, _count: i32, _options: usize) { 0 }
    hiprtcGetCodeSize(_program: usize, out: &mut usize) { call("hiprtcGetCodeSize", |_| put(out, 0)) }
    hiprtcGetCode(_program: usize, _out: usize) { 0 }
}

#[unsafe(no_mangle)]
extern "C" fn hipGetErrorName(code: Code) -> *const c_char {
    if code == 2 { c"hipErrorOutOfMemory" } else { c"hipErrorFake" }.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn hipGetErrorString(_code: Code) -> *const c_char {
    c"said by the fake driver".as_ptr()
}
