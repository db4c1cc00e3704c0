//! The part of HIP's C interface that this crate uses, which is the same from version 5 on.
//!
//! `header.rs` checks all of it against AMD's header, and `linked.rs` against hip-sys.

#![allow(non_upper_case_globals, non_snake_case, reason = "the runtime's names")]

use std::ffi::{c_char, c_int, c_uint, c_ulonglong, c_void};

pub(crate) use device_sync_driver_api::HostNodeParams;
use device_sync_driver_api::function_table;

/// A `hipStream_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct RawStream(pub *mut c_void);

/// A `hipEvent_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct RawEvent(pub *mut c_void);

// SAFETY: for all four, a handle is only an address, and the runtime takes it from any thread.
unsafe impl Send for RawStream {}
// SAFETY: as above.
unsafe impl Sync for RawStream {}
// SAFETY: as above.
unsafe impl Send for RawEvent {}
// SAFETY: as above.
unsafe impl Sync for RawEvent {}

/// A `hipGraph_t`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct RawGraph(pub(crate) *mut c_void);

/// A `hipGraphExec_t`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct RawExec(pub(crate) *mut c_void);

/// A `hipGraphNode_t`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct RawNode(pub(crate) *mut c_void);

/// A `hipError_t`. Not an enum, since newer runtimes have codes that older headers lack.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Code(pub(crate) u32);

#[repr(transparent)]
pub(crate) struct Attribute(pub(crate) u32);

#[repr(transparent)]
pub(crate) struct CaptureMode(pub(crate) u32);

#[repr(transparent)]
pub(crate) struct CaptureStatus(pub(crate) u32);

#[repr(transparent)]
pub(crate) struct CopyKind(pub(crate) u32);

#[repr(transparent)]
pub(crate) struct NodeType(pub(crate) u32);

#[repr(C)]
pub(crate) struct RawIpcHandle(pub(crate) [u8; 64]);

#[repr(C)]
pub(crate) struct RawUuid(pub(crate) [u8; 16]);

#[repr(transparent)]
pub(crate) struct Callback(pub(crate) unsafe extern "C" fn(RawStream, Code, *mut c_void));

macro_rules! constants {
    ($($name:ident = $value:literal,)*) => {
        $(pub(crate) const $name: u32 = $value;)*
        #[cfg(test)]
        pub(crate) const CONSTANTS: &[(&str, u32)] = &[$((stringify!($name), $name)),*];
    };
}

constants! {
    hipSuccess = 0,
    hipErrorOutOfMemory = 2,
    hipErrorNoDevice = 100,
    hipErrorInvalidDevice = 101,
    hipErrorECCNotCorrectable = 214,
    hipErrorInvalidHandle = 400,
    hipErrorIllegalState = 401,
    hipErrorNotReady = 600,
    hipErrorIllegalAddress = 700,
    hipErrorLaunchTimeOut = 702,
    hipErrorAssert = 710,
    hipErrorLaunchFailure = 719,
    hipErrorNotSupported = 801,
    hipErrorStreamCaptureUnsupported = 900,
    hipErrorStreamCaptureInvalidated = 901,
    hipErrorStreamCaptureUnjoined = 904,
    hipErrorStreamCaptureIsolation = 905,
    hipErrorStreamCaptureImplicit = 906,
    hipDeviceAttributeCanUseStreamWaitValue = 10013,
    hipEventBlockingSync = 1,
    hipEventDisableTiming = 2,
    hipEventInterprocess = 4,
    hipGraphInstantiateFlagAutoFreeOnLaunch = 1,
    hipHostMallocPortable = 1,
    hipHostMallocMapped = 2,
    hipHostMallocCoherent = 0x4000_0000,
    hipMallocSignalMemory = 2,
    hipMemcpyHostToDevice = 1,
    hipMemcpyDeviceToHost = 2,
    hipMemcpyDeviceToDevice = 3,
    hipStreamCaptureModeRelaxed = 2,
    hipStreamCaptureStatusNone = 0,
    hipStreamCaptureStatusActive = 1,
    hipStreamNonBlocking = 1,
    hipStreamSetCaptureDependencies = 1,
    hipStreamWaitValueGte = 0,
}

/// Hands the list of functions to another macro, so that it stands once.
macro_rules! functions {
    ($then:ident) => {
        $then! {
            required {
                hipDeviceGetName(*mut c_char, c_int, c_int) -> Code;
                hipDeviceSynchronize() -> Code;
                hipEventCreateWithFlags(*mut RawEvent, c_uint) -> Code;
                hipEventDestroy(RawEvent) -> Code;
                hipEventQuery(RawEvent) -> Code;
                hipEventRecord(RawEvent, RawStream) -> Code;
                hipGetDevice(*mut c_int) -> Code;
                hipGetDeviceCount(*mut c_int) -> Code;
                hipGetErrorName(Code) -> *const c_char;
                hipGetErrorString(Code) -> *const c_char;
                hipGetLastError() -> Code;
                hipPeekAtLastError() -> Code;
                hipRuntimeGetVersion(*mut c_int) -> Code;
                hipSetDevice(c_int) -> Code;
                hipStreamAddCallback(RawStream, Callback, *mut c_void, c_uint) -> Code;
                hipStreamCreateWithFlags(*mut RawStream, c_uint) -> Code;
                hipStreamDestroy(RawStream) -> Code;
                hipStreamGetFlags(RawStream, *mut c_uint) -> Code;
                hipStreamQuery(RawStream) -> Code;
                hipStreamSynchronize(RawStream) -> Code;
                hipStreamWaitEvent(RawStream, RawEvent, c_uint) -> Code;
            }
            optional {
                hipDeviceGetAttribute(*mut c_int, Attribute, c_int) -> Code;
                hipDeviceGetStreamPriorityRange(*mut c_int, *mut c_int) -> Code;
                hipDeviceGetUuid(*mut RawUuid, c_int) -> Code;
                hipEventElapsedTime(*mut f32, RawEvent, RawEvent) -> Code;
                hipExtMallocWithFlags(*mut *mut c_void, usize, c_uint) -> Code;
                hipFree(*mut c_void) -> Code;
                hipGraphAddChildGraphNode(*mut RawNode, RawGraph, *const RawNode, usize, RawGraph) -> Code;
                hipGraphAddEmptyNode(*mut RawNode, RawGraph, *const RawNode, usize) -> Code;
                hipGraphAddEventRecordNode(*mut RawNode, RawGraph, *const RawNode, usize, RawEvent) -> Code;
                hipGraphAddEventWaitNode(*mut RawNode, RawGraph, *const RawNode, usize, RawEvent) -> Code;
                hipGraphAddHostNode(*mut RawNode, RawGraph, *const RawNode, usize, *const HostNodeParams) -> Code;
                hipGraphCreate(*mut RawGraph, c_uint) -> Code;
                hipGraphDestroy(RawGraph) -> Code;
                hipGraphExecDestroy(RawExec) -> Code;
                hipGraphGetNodes(RawGraph, *mut RawNode, *mut usize) -> Code;
                hipGraphInstantiateWithFlags(*mut RawExec, RawGraph, c_ulonglong) -> Code;
                hipGraphLaunch(RawExec, RawStream) -> Code;
                hipGraphNodeGetType(RawNode, *mut NodeType) -> Code;
                hipHostFree(*mut c_void) -> Code;
                hipHostGetDevicePointer(*mut *mut c_void, *mut c_void, c_uint) -> Code;
                hipHostMalloc(*mut *mut c_void, usize, c_uint) -> Code;
                hipIpcGetEventHandle(*mut RawIpcHandle, RawEvent) -> Code;
                hipIpcOpenEventHandle(*mut RawEvent, RawIpcHandle) -> Code;
                hipMalloc(*mut *mut c_void, usize) -> Code;
                hipMemGetInfo(*mut usize, *mut usize) -> Code;
                hipMemcpyAsync(*mut c_void, *const c_void, usize, CopyKind, RawStream) -> Code;
                hipMemsetD32Async(*mut c_void, c_int, usize, RawStream) -> Code;
                hipMemsetD8Async(*mut c_void, u8, usize, RawStream) -> Code;
                hipStreamBeginCapture(RawStream, CaptureMode) -> Code;
                hipStreamCreateWithPriority(*mut RawStream, c_uint, c_int) -> Code;
                hipStreamEndCapture(RawStream, *mut RawGraph) -> Code;
                hipStreamGetCaptureInfo_v2(RawStream, *mut CaptureStatus, *mut c_ulonglong, *mut RawGraph, *mut *const RawNode, *mut usize) -> Code;
                hipStreamGetPriority(RawStream, *mut c_int) -> Code;
                hipStreamIsCapturing(RawStream, *mut CaptureStatus) -> Code;
                hipStreamUpdateCaptureDependencies(RawStream, *mut RawNode, usize, c_uint) -> Code;
                hipStreamWaitValue64(RawStream, *mut c_void, u64, c_uint, u64) -> Code;
                hipThreadExchangeStreamCaptureMode(*mut CaptureMode) -> Code;
            }
        }
    };
}
#[cfg(any(test, feature = "hip-sys"))]
pub(crate) use functions;

functions!(function_table);

/// Newer than Debian's header and than hip-sys, so it is always looked up by name.
pub(crate) type StreamGetDevice = unsafe extern "C" fn(RawStream, *mut c_int) -> Code;
