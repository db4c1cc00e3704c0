//! The dispatch table: [`DeviceGuardImpl`] with its associated types erased.
//!
//! Every call from core to a backend goes through here, and none unwinds. A backend's panic becomes
//! an [`Error::Driver`] for that call, or the cautious answer where the method cannot fail.

use std::any::Any;
use std::ffi::c_void;
use std::ops::RangeInclusive;
use std::task::Waker;
use std::time::Instant;

use super::{
    BoxedHandle, DeviceGuardImpl, Error, HostFn, NativeGate, NativeGraph, NativeHandle, Result,
    erase,
};
use crate::threading::catch_panic;
use crate::values::{
    Address, Capabilities, DeviceUuid, EventOptions, IpcHandle, MemoryInfo, MemoryKind,
    MemoryModel, Progress, RecordOutcome, SavedDevice, StreamOptions,
};

/// Makes a backend's call, with a panic as its error.
#[inline(always)]
pub(crate) fn guarded<T>(name: &str, call: impl FnOnce() -> Result<T>) -> Result<T> {
    // The error is kept out of the caught value. That value is copied several times on its way out,
    // which would double the cost of a guard.
    let mut failure = None;
    match catch_panic(|| call().map_err(|error| failure = Some(error))) {
        Ok(Ok(value)) => {
            // It is `None`, but dropping it would take a call to find that out.
            std::mem::forget(failure);
            Ok(value)
        }
        Ok(Err(())) => Err(failure.unwrap_or_else(|| unreachable!("the call has failed"))),
        Err(message) => Err(Error::backend_panic(name, &message)),
    }
}

/// Declares each entry once, for both the erased trait and its blanket implementation. An entry
/// calls the backend's method of the same name with the arguments after `=`, and gives the result
/// to `then`.
macro_rules! table {
    (
        infallible { $(fn $getter:ident() -> $value:ty = $after_panic:expr;)* }
        unsafe {
            $(fn $risky:ident($($risky_arg:ident: $risky_ty:ty),*) -> $risky_out:ty = ($($risky_passed:expr),*);)*
        }
        $(fn $name:ident($($arg:ident: $ty:ty),*) -> $out:ty = ($($passed:expr),*) $(then $then:expr)?;)*
    ) => {
        pub(crate) trait DynBackend: Any + Send + Sync {
            fn name(&self) -> &str;

            $(
                /// # Safety
                ///
                /// As for the backend's method of the same name.
                unsafe fn $risky(&self, $($risky_arg: $risky_ty),*) -> Result<$risky_out>;
            )*

            /// # Safety
            ///
            /// As for [`DeviceGuardImpl::on_exit`].
            unsafe fn on_exit(&self);

            $(fn $getter(&self) -> $value;)*
            $(fn $name(&self, $($arg: $ty),*) -> Result<$out>;)*
        }

        impl<B: DeviceGuardImpl> DynBackend for B {
            fn name(&self) -> &str {
                catch_panic(|| DeviceGuardImpl::name(self)).unwrap_or("an unnamed runtime")
            }

            $(unsafe fn $risky(&self, $($risky_arg: $risky_ty),*) -> Result<$risky_out> {
                // SAFETY: the caller's promise is the one needed.
                guarded(stringify!($risky), || unsafe { DeviceGuardImpl::$risky(self, $($risky_passed),*) })
            })*

            unsafe fn on_exit(&self) {
                // SAFETY: the caller's promise is the one needed.
                let _ = catch_panic(|| unsafe { DeviceGuardImpl::on_exit(self) });
            }

            $(fn $getter(&self) -> $value {
                catch_panic(|| DeviceGuardImpl::$getter(self)).unwrap_or($after_panic)
            })*

            $(#[inline] fn $name(&self, $($arg: $ty),*) -> Result<$out> {
                guarded(stringify!($name), || $($then)?(DeviceGuardImpl::$name(self, $($passed),*)))
            })*
        }
    };
}

table! {
    infallible {
        fn is_gpu() -> bool = false;
        fn has_driver() -> bool = true;
        fn pools_events() -> bool = true;
        fn may_trim_events() -> bool = false;
        fn runs_host_work_without_threads() -> bool = false;
        fn has_device_fence() -> bool = false;
        fn prepare_worker() -> () = ();
        fn finish_release() -> () = ();
        fn driver_version() -> Option<String> = None;
        fn visibility() -> Option<String> = None;
    }

    unsafe {
        fn restore_device(saved: SavedDevice) -> () = (saved);
        fn free_memory(device: usize, kind: MemoryKind, allocation: usize) -> () = (device, kind, allocation);
        fn queue_copy(stream: &NativeHandle, from: Address, to: Address, bytes: usize) -> () =
            (stream.get()?, from, to, bytes);
        fn queue_fill(stream: &NativeHandle, to: Address, bytes: usize, pattern: [u8; 4]) -> () =
            (stream.get()?, to, bytes, pattern);
        fn begin_capture(stream: &NativeHandle) -> () = (stream.get()?);
        fn end_capture(stream: &NativeHandle) -> NativeGraph = (stream.get()?);
        fn capture_host_fn(stream: &NativeHandle, call: unsafe extern "C" fn(*mut c_void), data: *mut c_void) -> () =
            (stream.get()?, call, data);
        fn capture_record(event: &NativeHandle, stream: &NativeHandle) -> () = (event.get()?, stream.get()?);
        fn capture_graph(graph: &NativeHandle, stream: &NativeHandle) -> () = (graph.get()?, stream.get()?);
        fn launch_graph(graph: &NativeHandle, stream: &NativeHandle) -> () = (graph.get()?, stream.get()?);
    }

    fn has_native_graphs(device: usize) -> bool = (device) then Ok;
    fn memory_model(device: usize) -> MemoryModel = (device) then Ok;
    fn allocate_memory(device: usize, kind: MemoryKind, bytes: usize) -> Option<usize> = (device, kind, bytes);
    fn memory_info(device: usize) -> MemoryInfo = (device);

    fn device_count() -> usize = ();
    fn check_running() -> () = ();
    fn device_name(device: usize) -> String = (device);
    fn capabilities(device: usize) -> Capabilities = (device) then Ok;
    fn why_unsupported(device: usize, missing: Capabilities) -> Option<String> = (device, missing) then Ok;
    fn device_uuid(device: usize) -> Option<DeviceUuid> = (device);
    fn priority_range(device: usize) -> Option<RangeInclusive<i32>> = (device);
    fn current_device() -> Option<usize> = ();
    fn exchange_device(device: usize) -> SavedDevice = (device);
    fn synchronize_device(device: usize) -> () = (device);
    fn fence_device(device: usize) -> () = (device);

    fn create_stream(device: usize, options: &StreamOptions) -> BoxedHandle = (device, options) then erased;
    fn query_stream(stream: &NativeHandle) -> Progress = (stream.get()?);
    fn synchronize_stream(stream: &NativeHandle) -> () = (stream.get()?);
    fn launch_host_fn(stream: &NativeHandle, work: HostFn) -> () = (stream.get()?, work);
    fn hold(stream: &NativeHandle) -> Box<dyn NativeGate> = (stream.get()?);
    fn stream_handle(stream: &NativeHandle) -> Option<*mut c_void> = (stream.get()?);
    fn stream_identity(stream: &NativeHandle) -> Option<u64> = (stream.get()?) then Ok;
    fn stream_priority(stream: &NativeHandle) -> Option<i32> = (stream.get()?);
    fn is_capturing(stream: &NativeHandle) -> bool = (stream.get()?);
    fn join_streams(waiter: &NativeHandle, source: &NativeHandle, scratch: &NativeHandle) -> () =
        (waiter.get()?, source.get()?, scratch.get()?);

    fn create_event(device: usize, options: &EventOptions) -> BoxedHandle = (device, options) then erased;
    fn record_event(event: &NativeHandle, stream: &NativeHandle) -> RecordOutcome = (event.get()?, stream.get()?);
    fn block_event(event: &NativeHandle, stream: &NativeHandle) -> () = (event.get()?, stream.get()?);
    fn query_event(event: &NativeHandle) -> Progress = (event.get()?);
    fn wait_event(event: &NativeHandle, deadline: Option<Instant>) -> Progress = (event.get()?, deadline);
    fn notify_event(event: &NativeHandle, waker: Waker) -> () = (event.get()?, waker);
    fn ipc_handle(event: &NativeHandle) -> IpcHandle = (event.get()?);
    fn open_ipc_event(device: usize, handle: &IpcHandle) -> BoxedHandle = (device, handle) then erased;
    fn elapsed_ms(start: &NativeHandle, end: &NativeHandle) -> f64 = (start.get()?, end.get()?);
}

fn erased(created: Result<impl Any + Send + Sync>) -> Result<BoxedHandle> {
    Ok(erase(created?))
}

/// Calls go through the dispatch table, so the backend is chosen at run time. The default.
#[derive(Debug)]
pub enum Dyn {}

/// How an [`Event`](crate::Event) reaches its backend: [`Dyn`], or a backend's own type.
#[expect(private_bounds, reason = "that is what seals it")]
pub trait Dispatch: SealedDispatch {}

impl<D: SealedDispatch> Dispatch for D {}

pub(crate) trait SealedDispatch: 'static {
    type Table: DynBackend + ?Sized;
}

impl SealedDispatch for Dyn {
    type Table = dyn DynBackend;
}

impl<B: DeviceGuardImpl> SealedDispatch for B {
    type Table = B;
}
