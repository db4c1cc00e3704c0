//! The HIP face. Each call is counted under its CUDA twin's name, and where AMD's runtime differs,
//! as read from its source, the difference is acted out here, by version. A misuse that the real
//! runtime would punish with a crash, a hang or a read of freed memory aborts the process.

mod events;
pub(crate) mod release;
mod streams;

use std::cell::Cell;
use std::ffi::{c_char, c_void};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

pub(crate) use streams::LeftInCapture;

use self::release::{HIDES_STATUS, IS_STARTED, STOPPED, is_amd};
use crate::capture::*;
use crate::devices::*;
use crate::engine::{CURRENT, Callback, Code, INVALID_VALUE, Work, call, lock};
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
        LEGACY => release::abort("the legacy stream's handle is taken for a pointer"),
        0 => on_device(call),
        PER_THREAD => on_device(|| {
            if let Ok(queue) = lock().queue(stream) {
                streams::note_own_stream(queue);
            }
            call()
        }),
        _ => kept(call()),
    }
}

/// The most and the least urgent level of a stream.
fn levels() -> (i32, i32) {
    if is_amd() { (-1, 1) } else { (-5, 0) }
}

fn pause_while(holds: impl Fn() -> bool) {
    while holds() {
        thread::sleep(Duration::from_micros(50));
    }
}

macro_rules! exports {
    ($($name:ident($($argument:ident: $ty:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $ty),*) -> Code {
            release::unless_stopped(|| $body)
        }
    )*};
}

exports! {
    hipGetLastError() { LAST_ERROR.take() }
    hipPeekAtLastError() { LAST_ERROR.get() }
    hipGetDeviceCount(out: &mut i32) {
        IS_STARTED.store(true, SeqCst);
        kept(call("cuDeviceGetCount", |driver| match count(driver) {
            0 => Err(NO_DEVICE),
            count => put(out, count),
        }))
    }
    hipDeviceGetName(out: &mut [u8; 9], len: i32, device: i32) { kept(cuDeviceGetName(out, len, device)) }
    hipDeviceGetAttribute(out: &mut i32, attribute: i32, device: i32) {
        kept(cuDeviceGetAttribute(out, attribute, device))
    }
    hipDeviceGetUuid(out: &mut [u8; 16], device: i32) {
        // AMD's runtime gives digits as text, and the third GPU here has none.
        let mut uuid = if is_amd() { *b"0123456789abcde0" } else { [0; 16] };
        uuid[15] += device as u8;
        if is_amd() && device == 2 {
            uuid = *b"XX\0\0\0\0\0\0\0\0\0\0\0\0\0\0";
        }
        kept(call("cuDeviceGetUuid", |_| put(out, uuid)))
    }
    hipDeviceGetStreamPriorityRange(least: &mut i32, most: &mut i32) {
        (*most, *least) = levels();
        kept(call("cuCtxGetStreamPriorityRange", |_| Ok(())))
    }
    hipGetDevice(out: &mut i32) { kept(call("cuCtxGetCurrent", |_| put(out, DEVICE.get()))) }
    hipSetDevice(device: i32) {
        kept(call("cuCtxSetCurrent", |driver| {
            (0..count(driver)).contains(&device).then(|| DEVICE.set(device)).ok_or(INVALID_DEVICE)
        }))
    }
    hipDeviceSynchronize() { on_device(streams::synchronize_device) }

    hipStreamCreateWithFlags(out: &mut usize, flags: u32) { on_device(|| cuStreamCreate(out, flags)) }
    hipStreamCreateWithPriority(out: &mut usize, flags: u32, priority: i32) {
        let level = priority.clamp(levels().0, levels().1);
        on_device(|| call("cuStreamCreateWithPriority", |driver| create(driver, out, flags, level)))
    }
    hipStreamDestroy(stream: usize) { kept(streams::destroy(stream)) }
    hipStreamGetDevice(stream: usize, out: &mut i32) {
        on_stream(stream, || call("cuStreamGetCtx", |driver| {
            let queue = driver.queue(stream)?;
            put(out, driver.contexts[&driver.queues[queue].context].device)
        }))
    }
    hipStreamGetFlags(stream: usize, out: &mut u32) { on_stream(stream, || cuStreamGetFlags(stream, out)) }
    hipStreamGetPriority(stream: usize, out: &mut i32) { on_stream(stream, || cuStreamGetPriority(stream, out)) }
    hipStreamQuery(stream: usize) { on_stream(stream, || streams::ask(stream, cuStreamQuery)) }
    hipStreamSynchronize(stream: usize) { on_stream(stream, || streams::ask(stream, cuStreamSynchronize)) }
    hipStreamAddCallback(stream: usize, callback: Callback, data: *mut c_void, _flags: u32) {
        extern "C" fn report(stream: usize, status: Code, both: *mut c_void) {
            // SAFETY: it is the box from below.
            let (callback, data) = *unsafe { Box::from_raw(both.cast::<(Callback, *mut c_void)>()) };
            callback(stream, if is_amd() || HIDES_STATUS.load(SeqCst) { 0 } else { status }, data);
        }
        let both = Box::into_raw(Box::new((callback, data))).cast();
        let code = on_stream(stream, || cuStreamAddCallback(stream, report, both, 0));
        // A test can have the runtime stop just after it has accepted the callback.
        STOPPED.fetch_max(call("after hipStreamAddCallback", |_| Ok(())), SeqCst);
        code
    }
    hipStreamWaitEvent(stream: usize, event: usize, flags: u32) { events::wait(stream, event, flags) }
    hipStreamWaitValue64(stream: usize, word: &'static AtomicU64, value: u64, flags: u32, mask: u64) {
        if !lock().signals.contains(&word.as_ptr().addr()) || mask != u64::MAX || flags != 0 {
            return kept(INVALID_VALUE);
        }
        on_stream(stream, || submit("cuStreamWaitValue64", stream, Work::AtLeast(word, value)))
    }

    hipEventCreateWithFlags(out: &mut usize, flags: u32) { on_device(|| cuEventCreate(out, flags)) }
    hipEventDestroy(event: usize) {
        // The layer does not do this, but it is the only runtime on which the backend has such events.
        if events::is_interprocess(event) {
            on_device(|| cuCtxSynchronize());
        }
        lock().unlist_from_last_stream(event);
        kept(cuEventDestroy_v2(event))
    }
    hipEventRecord(event: usize, stream: usize) { events::record(event, stream) }
    hipEventQuery(event: usize) { kept(events::query(event)) }
    hipEventSynchronize(event: usize) {
        events::set_lock(event, true);
        let code = cuEventSynchronize(event);
        events::set_lock(event, false);
        kept(code)
    }
    hipEventElapsedTime(out: &mut f32, start: usize, end: usize) { kept(events::elapsed(out, start, end)) }
    hipIpcGetEventHandle(out: &mut Handle, event: usize) { kept(cuIpcGetEventHandle(out, event)) }
    hipIpcOpenEventHandle(out: &mut usize, handle: Handle) {
        on_device(|| match cuIpcOpenEventHandle(out, handle) {
            // AMD's runtime takes any bytes for the name of a page, and makes the page if there is none.
            INVALID_VALUE if is_amd() => cuEventCreate(out, DISABLE_TIMING | INTERPROCESS),
            code => code,
        })
    }

    hipThreadExchangeStreamCaptureMode(mode: &mut u32) { kept(cuThreadExchangeStreamCaptureMode(mode)) }
    hipStreamIsCapturing(stream: usize, out: &mut u32) { on_stream(stream, || streams::is_capturing(stream, out)) }
    hipStreamBeginCapture(stream: usize, mode: u32) { on_stream(stream, || streams::begin_capture(stream, mode)) }
    hipStreamEndCapture(stream: usize, graph: &mut usize) { on_stream(stream, || streams::end_capture(stream, graph)) }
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

    hipGraphCreate(out: &mut usize, _flags: u32) { kept(call("cuGraphCreate", |driver| put(out, driver.create_graph()))) }
    hipGraphAddEventWaitNode(out: &mut usize, graph: usize, _after: usize, count: usize, event: usize) {
        assert_eq!(count, 0, "the fake has wait nodes only at the start of a graph");
        kept(call("cuGraphAddEventWaitNode", |driver| put(out, driver.add_wait_node(graph, event)?)))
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
        if is_unfit_for_amd(&lock(), inner) {
            release::abort("a nested graph is empty or allocates");
        }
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
        if is_amd() && KERNELS[kernel] == c"fault" {
            return on_device(|| release::queue_fault(stream));
        }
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
extern "C" fn hipRuntimeGetVersion(out: &mut i32) -> Code {
    call("hipRuntimeGetVersion", |_| put(out, release::version()))
}

#[unsafe(no_mangle)]
extern "C" fn hipGetErrorName(code: Code) -> *const c_char {
    let name = match (is_amd(), code) {
        (true, 2) => c"hipErrorOutOfMemory",
        (true, _) => c"hipErrorFake",
        (false, 0) => c"cudaSuccess",
        (false, _) => c"cudaErrorFake",
    };
    name.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn hipGetErrorString(_code: Code) -> *const c_char {
    c"said by the fake driver".as_ptr()
}
