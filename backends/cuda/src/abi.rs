//! The driver's functions, as this crate declares them.
//!
//! cudarc's own declarations return Rust enums, and a newer driver's code that an enum lacks would
//! be undefined behaviour. Its loader also panics on a missing symbol, and some of its names depend
//! on version features that are the application's to choose. So only its handle types are used here.

use std::ffi::{c_char, c_int, c_uint, c_void};

use cudarc::driver::sys::{CUcontext, CUdevice, CUdeviceptr, CUevent, CUipcEventHandle, CUstream};

/// A `CUresult`.
pub(crate) type Code = u32;

pub(crate) type Callback = unsafe extern "C" fn(CUstream, Code, *mut c_void);

macro_rules! table {
    (
        required { $($must:ident($($a:ty),*);)* }
        optional { $($may:ident($($b:ty),*);)* }
    ) => {
        #[expect(non_snake_case, reason = "the driver's names")]
        pub(crate) struct Table {
            $(pub(crate) $must: unsafe extern "C" fn($($a),*) -> Code,)*
            $(pub(crate) $may: Option<unsafe extern "C" fn($($b),*) -> Code>,)*
        }

        impl Table {
            /// Gives the name of the first required function that is missing, if any.
            ///
            /// # Safety
            ///
            /// `library` is the CUDA driver, and is not unloaded while the table is used.
            pub(crate) unsafe fn load(library: &libloading::Library) -> Result<Self, &'static str> {
                // SAFETY: the driver declares each with this type, and the rest is the caller's promise.
                unsafe {
                    Ok(Self {
                        $($must: *library.get(stringify!($must)).map_err(|_| stringify!($must))?,)*
                        $($may: library.get(stringify!($may)).ok().map(|found| *found),)*
                    })
                }
            }
        }
    };
}

table! {
    required {
        cuInit(c_uint);
        cuDriverGetVersion(*mut c_int);
        cuGetErrorName(Code, *mut *const c_char);
        cuGetErrorString(Code, *mut *const c_char);
        cuDeviceGet(*mut CUdevice, c_int);
        cuDeviceGetAttribute(*mut c_int, c_int, CUdevice);
        cuDeviceGetCount(*mut c_int);
        cuDeviceGetName(*mut c_char, c_int, CUdevice);
        cuDevicePrimaryCtxRetain(*mut CUcontext, CUdevice);
        cuCtxGetCurrent(*mut CUcontext);
        cuCtxGetDevice(*mut CUdevice);
        cuCtxSetCurrent(CUcontext);
        cuCtxSynchronize();
        cuStreamAddCallback(CUstream, Callback, *mut c_void, c_uint);
        cuStreamCreate(*mut CUstream, c_uint);
        cuStreamDestroy_v2(CUstream);
        cuStreamGetCtx(CUstream, *mut CUcontext);
        cuStreamGetFlags(CUstream, *mut c_uint);
        cuStreamIsCapturing(CUstream, *mut c_uint);
        cuStreamQuery(CUstream);
        cuStreamSynchronize(CUstream);
        cuStreamWaitEvent(CUstream, CUevent, c_uint);
        cuEventCreate(*mut CUevent, c_uint);
        cuEventDestroy_v2(CUevent);
        cuEventQuery(CUevent);
        cuEventRecord(CUevent, CUstream);
        cuThreadExchangeStreamCaptureMode(*mut c_uint);
    }
    optional {
        cuEventElapsedTime(*mut f32, CUevent, CUevent);
        cuEventElapsedTime_v2(*mut f32, CUevent, CUevent);
        cuIpcGetEventHandle(*mut CUipcEventHandle, CUevent);
        cuIpcOpenEventHandle(*mut CUevent, CUipcEventHandle);
        cuMemAlloc_v2(*mut CUdeviceptr, usize);
        cuMemFree_v2(CUdeviceptr);
        cuMemHostAlloc(*mut *mut c_void, usize, c_uint);
        cuMemHostGetDevicePointer_v2(*mut CUdeviceptr, *mut c_void, c_uint);
        cuStreamCreateWithPriority(*mut CUstream, c_uint, c_int);
        cuStreamGetPriority(CUstream, *mut c_int);
        cuStreamWaitValue64_v2(CUstream, CUdeviceptr, u64, c_uint);
    }
}
