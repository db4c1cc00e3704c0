//! The loaded runtime, and reading its return codes.

use std::ffi::{CStr, c_char};
use std::sync::OnceLock;

use device_sync_core::backend::Progress;
use device_sync_core::{Capabilities, Error, Result};
use device_sync_driver_api::{Library, call};

use crate::abi::{self, CaptureMode, Code, Table};
use crate::release::Release;

/// Codes after which a device is unusable, from the layer over CUDA.
///
/// No code of AMD's own runtime means that. Before version 7 a fault aborts the process. From then
/// on it makes every call on every device fail with one code (`HIP_INIT_API`), while the kernels of
/// other devices and hardware queues run on. That is an ordinary error here, so core frees nothing.
const FAULTS: &[u32] = &[
    abi::hipErrorECCNotCorrectable,
    abi::hipErrorIllegalAddress,
    abi::hipErrorLaunchTimeOut,
    abi::hipErrorAssert,
    abi::hipErrorLaunchFailure,
];

const STOPPED: &str = "a GPU of this process has faulted, and the runtime now refuses every call \
    without saying which GPU it was; work may still be running, so nothing that it uses is freed";

/// A runtime that has every required call.
pub(crate) struct Runtime {
    pub(crate) library: Library,
    pub(crate) table: Table,
    release: OnceLock<Release>,
}

impl Runtime {
    #[inline]
    pub(crate) fn get() -> Result<&'static Self> {
        static RUNTIME: OnceLock<Result<Runtime>> = OnceLock::new();
        let new = |(library, table)| Self { library, table, release: OnceLock::new() };
        let load = || crate::source::load().map(new);
        RUNTIME.get_or_init(load).as_ref().map_err(Error::clone)
    }

    /// Starts the runtime and counts its devices. `hipInit` is left out: with no device, version 5
    /// answers it with another error than the later ones.
    pub(crate) fn device_count(&self) -> Result<usize> {
        let mut count = 0;
        // SAFETY: `count` is valid to write.
        match unsafe { call!(self, hipGetDeviceCount(&mut count)) } {
            Err(Error::Driver(error)) if error.code == abi::hipErrorNoDevice.into() => Ok(0),
            counted => counted.map(|()| usize::try_from(count).unwrap_or(0)),
        }
    }

    #[inline]
    pub(crate) fn release(&self) -> Release {
        *self.release.get_or_init(|| {
            let mut number = 0;
            // SAFETY: `number` is valid to write.
            let code = unsafe { (self.table.hipRuntimeGetVersion)(&mut number) };
            let version = (number / 10_000_000, number / 100_000 % 100);
            let version = (code.0 == abi::hipSuccess).then_some(version);
            Release { version, is_over_cuda: self.is_over_cuda() }
        })
    }

    pub(crate) fn version(&self) -> Option<String> {
        self.release().version.map(|(major, minor)| format!("{major}.{minor}"))
    }

    /// Whether this is AMD's layer over CUDA, which gives CUDA's names for its codes.
    fn is_over_cuda(&self) -> bool {
        // SAFETY: it takes any code, and gives null or a static C string.
        unsafe {
            let name = (self.table.hipGetErrorName)(Code(abi::hipSuccess));
            !name.is_null() && CStr::from_ptr(name) == c"cudaSuccess"
        }
    }

    /// What it has the calls for, and is not known to get wrong. A device may still lack gates.
    pub(crate) fn capabilities(&self) -> Capabilities {
        self.has_calls_for().iter().filter(|&it| self.release().why_broken(it).is_none()).collect()
    }

    pub(crate) fn refuse_if_broken(&self, capability: Capabilities) -> Result<()> {
        let why = self.release().why_broken(capability);
        why.map_or(Ok(()), |why| Err(Error::unsupported_because(capability, why)))
    }

    pub(crate) fn has_calls_for(&self) -> Capabilities {
        let (table, mut all) = (&self.table, Capabilities::empty());
        let has_memory = table.hipExtMallocWithFlags.is_some()
            || table.hipHostMalloc.zip(table.hipHostGetDevicePointer).is_some();
        all.set(Capabilities::GATES, table.hipStreamWaitValue64.is_some() && has_memory);
        all.set(Capabilities::TIMING, table.hipEventElapsedTime.is_some());
        all.set(
            Capabilities::IPC,
            table.hipIpcGetEventHandle.zip(table.hipIpcOpenEventHandle).is_some(),
        );
        all.set(
            Capabilities::PRIORITIES,
            table.hipStreamCreateWithPriority.zip(table.hipStreamGetPriority).is_some(),
        );
        all.set(
            Capabilities::CAPTURE,
            table.hipStreamIsCapturing.zip(table.hipThreadExchangeStreamCaptureMode).is_some(),
        );
        all
    }

    /// Gives this thread the capture mode in `mode`, and `mode` the one that it had.
    #[inline]
    pub(crate) fn swap_capture_mode(&self, mode: &mut u32) -> bool {
        let mode = std::ptr::from_mut(mode).cast::<CaptureMode>();
        let swap = self.table.hipThreadExchangeStreamCaptureMode;
        // SAFETY: `mode` is valid to read and write. A failure leaves it, and the thread, as they were.
        swap.is_some_and(|swap| unsafe { swap(mode) }.0 == abi::hipSuccess)
    }

    /// Makes calls that would otherwise ruin an unrelated capture.
    #[inline]
    pub(crate) fn relaxed<T>(&self, calls: impl FnOnce() -> T) -> T {
        let swap = |mode: &mut u32| self.swap_capture_mode(mode);
        device_sync_core::backend::in_capture_mode(abi::hipStreamCaptureModeRelaxed, swap, calls)
    }

    #[inline]
    pub(crate) fn check(&self, call: &str, code: Code) -> Result<()> {
        if code.0 == abi::hipSuccess {
            return Ok(());
        }
        self.forget(code);
        Err(self.error(call, code))
    }

    #[inline]
    pub(crate) fn progress(&self, call: &str, code: Code) -> Result<Progress> {
        if code.0 != abi::hipErrorNotReady {
            return self.check(call, code).map(|()| Progress::Done);
        }
        self.forget(code);
        Ok(Progress::Pending)
    }

    /// The runtime keeps a thread's last error until it is read, and another library's check after
    /// its next launch would take ours for its own. An older error of theirs stays.
    pub(crate) fn forget(&self, code: Code) {
        // SAFETY: neither call takes an argument.
        unsafe {
            if (self.table.hipPeekAtLastError)() == code {
                (self.table.hipGetLastError)();
            }
        }
    }

    /// The code with which AMD's runtime refuses every call, once a GPU has faulted. Such a call may
    /// have done its work all the same, since the fault also replaces its result (`HIP_RETURN`).
    #[cold]
    pub(crate) fn stop_code(&self) -> Option<Code> {
        let harmless = [abi::hipSuccess, abi::hipErrorNoDevice, abi::hipErrorInvalidDevice];
        // SAFETY: the count is valid to write.
        let count = || unsafe { (self.table.hipGetDeviceCount)(&mut 0) };
        self.release().is_amd().then(count).filter(|code| !harmless.contains(&code.0))
    }

    pub(crate) fn check_running(&self) -> Result<()> {
        self.stop_code().map_or(Ok(()), |code| Err(self.error("waiting for host work", code)))
    }

    #[cold]
    fn error(&self, call: &str, code: Code) -> Error {
        let text = |describe: unsafe extern "C" fn(Code) -> *const c_char| {
            // SAFETY: it takes any code, and gives null or a static C string.
            unsafe { describe(code).as_ref().map(|text| CStr::from_ptr(text).to_string_lossy()) }
        };
        let message = match (text(self.table.hipGetErrorName), text(self.table.hipGetErrorString)) {
            (Some(name), Some(meaning)) if name != meaning => format!("{name}: {meaning}"),
            (name, _) => name.unwrap_or("an error that the runtime has no name for".into()).into(),
        };
        match code.0 {
            // The default stream, while a blocking one is being captured.
            abi::hipErrorStreamCaptureImplicit => Error::Capturing,
            code if FAULTS.contains(&code) && self.release().is_over_cuda => {
                Error::fault(call, code.into(), message)
            }
            code if call != "hipGetDeviceCount" && self.stop_code().is_some() => {
                Error::driver(call, code.into(), format!("{message}; {STOPPED}"))
            }
            code => Error::driver(call, code.into(), message),
        }
    }

    /// A callback's status. It makes no call, as none is allowed there. AMD's runtime always
    /// reports success.
    pub(crate) fn status_in_callback(code: Code) -> Result<()> {
        let make = match code.0 {
            abi::hipSuccess => return Ok(()),
            code if FAULTS.contains(&code) => Error::fault,
            _ => Error::driver,
        };
        Err(make("earlier work on the stream", code.0.into(), "an error"))
    }
}
