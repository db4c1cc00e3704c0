//! Filling the table from hip-sys, at link time. Each signature is checked against that crate's.

use std::ffi::{c_char, c_int, c_uint, c_ulonglong, c_void};
use std::mem::transmute;

use device_sync_core::{Error, Result};
use device_sync_driver_api::Library;
use hip_sys::hiprt;

use crate::abi::{
    Attribute, Callback, CaptureMode, CaptureStatus, Code, CopyKind, HostNodeParams, NodeType,
    RawEvent, RawExec, RawGraph, RawIpcHandle, RawNode, RawStream, RawUuid, Table, functions,
};

/// One of our types, and hip-sys's for the same C type.
trait Twin {
    type Theirs;
}

impl<T: Twin> Twin for *mut T {
    type Theirs = *mut T::Theirs;
}

impl<T: Twin> Twin for *const T {
    type Theirs = *const T::Theirs;
}

macro_rules! twins {
    ($($ours:ty => $theirs:ty,)*) => {$(
        impl Twin for $ours {
            type Theirs = $theirs;
        }
        const _: () = assert!(
            size_of::<$ours>() == size_of::<$theirs>() && align_of::<$ours>() == align_of::<$theirs>()
        );
    )*};
}

twins! {
    Attribute => hiprt::hipDeviceAttribute_t,
    Callback => hiprt::hipStreamCallback_t,
    CaptureMode => hiprt::hipStreamCaptureMode,
    CaptureStatus => hiprt::hipStreamCaptureStatus,
    Code => hiprt::hipError_t,
    CopyKind => hiprt::hipMemcpyKind,
    HostNodeParams => hiprt::hipHostNodeParams,
    NodeType => hiprt::hipGraphNodeType,
    RawEvent => hiprt::hipEvent_t,
    RawExec => hiprt::hipGraphExec_t,
    RawGraph => hiprt::hipGraph_t,
    RawIpcHandle => hiprt::hipIpcEventHandle_t,
    RawNode => hiprt::hipGraphNode_t,
    RawStream => hiprt::hipStream_t,
    RawUuid => hiprt::hipUUID,
    c_char => c_char,
    c_int => c_int,
    c_uint => c_uint,
    c_void => c_void,
    f32 => f32,
    u8 => u8,
    u64 => u64,
    usize => usize,
}

/// Called with our types, a code that hip-sys's enum lacks is still a valid value.
macro_rules! adopt {
    ($name:ident($($argument:ty),*) -> $out:ty) => {{
        type Theirs = unsafe extern "C" fn($(<$argument as Twin>::Theirs),*) -> <$out as Twin>::Theirs;
        // SAFETY: the two types name the same C function.
        unsafe { transmute::<Theirs, unsafe extern "C" fn($($argument),*) -> $out>(hiprt::$name) }
    }};
}

pub(crate) fn load() -> Result<(Library, Table)> {
    macro_rules! fill {
        (required { $($must:ident $a:tt -> $out:ty;)* } optional { $($may:ident $b:tt -> Code;)* }) => {
            Table { $($must: adopt!($must $a -> $out),)* $($may: Some(adopt!($may $b -> Code)),)* }
        };
    }
    const NAME: &str = "libamdhip64";
    #[cfg(unix)]
    let process = Ok::<_, libloading::Error>(libloading::os::unix::Library::this());
    #[cfg(windows)]
    let process = libloading::os::windows::Library::this();
    let process = process.map_err(|why| Error::DriverNotFound {
        library: NAME.into(),
        detail: why.to_string().into(),
    })?;
    Ok((Library::new(NAME, process.into()), functions!(fill)))
}

macro_rules! conversions {
    ($($ours:ident <=> $theirs:ty,)*) => {$(
        impl From<$theirs> for $ours {
            fn from(raw: $theirs) -> Self {
                Self(raw.cast())
            }
        }

        impl From<$ours> for $theirs {
            fn from(raw: $ours) -> Self {
                raw.0.cast()
            }
        }
    )*};
}

conversions! {
    RawEvent <=> hiprt::hipEvent_t,
    RawStream <=> hiprt::hipStream_t,
}

#[cfg(test)]
mod tests {
    use hiprt::hipDeviceAttribute_t::*;
    use hiprt::hipError_t::*;
    use hiprt::hipGraphInstantiateFlags::*;
    use hiprt::hipMemcpyKind::*;
    use hiprt::hipStreamCaptureMode::*;
    use hiprt::hipStreamCaptureStatus::*;
    use hiprt::hipStreamUpdateCaptureDependenciesFlags::*;
    use hiprt::*;

    use super::{RawEvent, RawStream, hiprt};

    #[test]
    fn constants_match_hip_sys() {
        macro_rules! theirs {
            ($($name:ident)*) => { [$((stringify!($name), $name as u32)),*] };
        }
        let theirs = theirs!(
            hipSuccess hipErrorOutOfMemory hipErrorNoDevice hipErrorInvalidDevice hipErrorECCNotCorrectable
            hipErrorInvalidHandle
            hipErrorIllegalState hipErrorNotReady hipErrorIllegalAddress hipErrorLaunchTimeOut hipErrorAssert
            hipErrorLaunchFailure hipErrorNotSupported hipErrorStreamCaptureUnsupported
            hipErrorStreamCaptureInvalidated hipErrorStreamCaptureUnjoined hipErrorStreamCaptureIsolation
            hipErrorStreamCaptureImplicit hipDeviceAttributeCanUseStreamWaitValue
            hipEventBlockingSync hipEventDisableTiming hipEventInterprocess
            hipGraphInstantiateFlagAutoFreeOnLaunch hipHostMallocPortable
            hipHostMallocMapped hipHostMallocCoherent hipMallocSignalMemory hipMemcpyHostToDevice
            hipMemcpyDeviceToHost hipMemcpyDeviceToDevice hipStreamCaptureModeRelaxed
            hipStreamCaptureStatusNone hipStreamCaptureStatusActive hipStreamNonBlocking
            hipStreamSetCaptureDependencies hipStreamWaitValueGte
        );
        assert_eq!(crate::abi::CONSTANTS, theirs);
    }

    #[test]
    fn handles_convert_both_ways() {
        let address = std::ptr::without_provenance_mut(0x1000);
        let (stream, event): (hipStream_t, hipEvent_t) =
            (RawStream(address).into(), RawEvent(address).into());
        assert_eq!((stream.addr(), event.addr()), (0x1000, 0x1000));
        assert_eq!((stream.into(), event.into()), (RawStream(address), RawEvent(address)));
    }
}
