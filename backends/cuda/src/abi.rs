//! The driver's functions, as this crate declares them.
//!
//! cudarc's own declarations return Rust enums, and a newer driver's code that an enum lacks would
//! be undefined behaviour. Its loader also panics on a missing symbol, and some of its names depend
//! on version features that are the application's to choose. So only its handle types are used
//! here.

use std::ffi::{c_char, c_int, c_uint, c_void};

use cudarc::driver::sys::{
    CUcontext, CUdevice, CUdeviceptr, CUevent, CUgraph, CUgraphExec, CUgraphNode, CUipcEventHandle,
    CUstream,
};
use device_sync_driver_api::HostNodeParams;

/// A `CUresult`.
pub(crate) type Code = u32;

pub(crate) type Callback = unsafe extern "C" fn(CUstream, Code, *mut c_void);

device_sync_driver_api::function_table! {
    required {
        cuInit(c_uint) -> Code;
        cuDriverGetVersion(*mut c_int) -> Code;
        cuGetErrorName(Code, *mut *const c_char) -> Code;
        cuGetErrorString(Code, *mut *const c_char) -> Code;
        cuDeviceGet(*mut CUdevice, c_int) -> Code;
        cuDeviceGetAttribute(*mut c_int, c_int, CUdevice) -> Code;
        cuDeviceGetCount(*mut c_int) -> Code;
        cuDeviceGetName(*mut c_char, c_int, CUdevice) -> Code;
        cuDevicePrimaryCtxRetain(*mut CUcontext, CUdevice) -> Code;
        cuCtxGetCurrent(*mut CUcontext) -> Code;
        cuCtxGetDevice(*mut CUdevice) -> Code;
        cuCtxSetCurrent(CUcontext) -> Code;
        cuCtxSynchronize() -> Code;
        cuStreamAddCallback(CUstream, Callback, *mut c_void, c_uint) -> Code;
        cuStreamCreate(*mut CUstream, c_uint) -> Code;
        cuStreamDestroy_v2(CUstream) -> Code;
        cuStreamGetCtx(CUstream, *mut CUcontext) -> Code;
        cuStreamGetFlags(CUstream, *mut c_uint) -> Code;
        cuStreamIsCapturing(CUstream, *mut c_uint) -> Code;
        cuStreamQuery(CUstream) -> Code;
        cuStreamSynchronize(CUstream) -> Code;
        cuStreamWaitEvent(CUstream, CUevent, c_uint) -> Code;
        cuEventCreate(*mut CUevent, c_uint) -> Code;
        cuEventDestroy_v2(CUevent) -> Code;
        cuEventQuery(CUevent) -> Code;
        cuEventRecord(CUevent, CUstream) -> Code;
        cuThreadExchangeStreamCaptureMode(*mut c_uint) -> Code;
    }
    optional {
        cuCtxGetStreamPriorityRange(*mut c_int, *mut c_int) -> Code;
        cuDeviceGetUuid(*mut [u8; 16], CUdevice) -> Code;
        cuDeviceGetUuid_v2(*mut [u8; 16], CUdevice) -> Code;
        cuEventElapsedTime(*mut f32, CUevent, CUevent) -> Code;
        cuEventElapsedTime_v2(*mut f32, CUevent, CUevent) -> Code;
        cuGraphAddChildGraphNode(*mut CUgraphNode, CUgraph, *const CUgraphNode, usize, CUgraph) -> Code;
        cuGraphAddEventRecordNode(*mut CUgraphNode, CUgraph, *const CUgraphNode, usize, CUevent) -> Code;
        cuGraphAddHostNode(*mut CUgraphNode, CUgraph, *const CUgraphNode, usize, *const HostNodeParams) -> Code;
        cuGraphDestroy(CUgraph) -> Code;
        cuGraphExecDestroy(CUgraphExec) -> Code;
        cuGraphInstantiateWithFlags(*mut CUgraphExec, CUgraph, u64) -> Code;
        cuGraphLaunch(CUgraphExec, CUstream) -> Code;
        cuIpcGetEventHandle(*mut CUipcEventHandle, CUevent) -> Code;
        cuIpcOpenEventHandle(*mut CUevent, CUipcEventHandle) -> Code;
        cuMemAlloc_v2(*mut CUdeviceptr, usize) -> Code;
        cuMemFree_v2(CUdeviceptr) -> Code;
        cuMemFreeHost(*mut c_void) -> Code;
        cuMemGetInfo_v2(*mut usize, *mut usize) -> Code;
        cuMemHostAlloc(*mut *mut c_void, usize, c_uint) -> Code;
        cuMemHostGetDevicePointer_v2(*mut CUdeviceptr, *mut c_void, c_uint) -> Code;
        cuMemcpyDtoDAsync_v2(CUdeviceptr, CUdeviceptr, usize, CUstream) -> Code;
        cuMemcpyDtoHAsync_v2(*mut c_void, CUdeviceptr, usize, CUstream) -> Code;
        cuMemcpyHtoDAsync_v2(CUdeviceptr, *const c_void, usize, CUstream) -> Code;
        cuMemsetD32Async(CUdeviceptr, c_uint, usize, CUstream) -> Code;
        cuMemsetD8Async(CUdeviceptr, u8, usize, CUstream) -> Code;
        cuStreamBeginCapture_v2(CUstream, c_uint) -> Code;
        cuStreamCreateWithPriority(*mut CUstream, c_uint, c_int) -> Code;
        cuStreamEndCapture(CUstream, *mut CUgraph) -> Code;
        cuStreamGetCaptureInfo_v2(CUstream, *mut c_uint, *mut u64, *mut CUgraph, *mut *const CUgraphNode, *mut usize) -> Code;
        cuStreamGetGreenCtx(CUstream, *mut *mut c_void) -> Code;
        cuStreamGetPriority(CUstream, *mut c_int) -> Code;
        cuStreamUpdateCaptureDependencies(CUstream, *mut CUgraphNode, usize, c_uint) -> Code;
        cuStreamWaitValue64_v2(CUstream, CUdeviceptr, u64, c_uint) -> Code;
    }
}
