//! The dispatch table: [`DeviceGuardImpl`] with its associated types erased.
//!
//! Every call from core to a backend goes through here, and none unwinds. A backend's panic becomes
//! an [`Error::Driver`] for that call, or the cautious answer where the method cannot fail.

use std::any::Any;
use std::task::Waker;
use std::time::Instant;

use crate::backend::{
    Capabilities, DeviceGuardImpl, EventOptions, HostFn, IpcHandle, NativeGate, Progress,
    RecordOutcome, SavedDevice, StreamOptions,
};
use crate::native::{Erased, Native, erase};
use crate::{Error, Result, host};

/// Makes a backend's call, with a panic as its error.
#[inline(always)]
pub(crate) fn guarded<T>(name: &str, call: impl FnOnce() -> Result<T>) -> Result<T> {
    // The error is left out of the caught value, which is copied several times on its way.
    let mut failure = None;
    match host::contain(|| call().map_err(|error| failure = Some(error))) {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(())) => Err(failure.unwrap_or_else(|| unreachable!("the call has failed"))),
        Err(message) => Err(Error::backend_panic(name, &message)),
    }
}

/// Declares each entry once, for both the erased trait and its blanket implementation.
macro_rules! table {
    (
        $backend:ident;
        infallible { $(fn $getter:ident() -> $value:ty = $after_panic:expr;)* }
        $(fn $name:ident($($arg:ident: $ty:ty),*) -> $out:ty $body:block)*
    ) => {
        pub(crate) trait Table: Any + Send + Sync {
            fn name(&self) -> &str;

            /// # Safety
            ///
            /// As for [`DeviceGuardImpl::restore_device`].
            unsafe fn restore_device(&self, saved: SavedDevice) -> Result<()>;

            /// # Safety
            ///
            /// As for [`DeviceGuardImpl::on_exit`].
            unsafe fn on_exit(&self);

            $(fn $getter(&self) -> $value;)*
            $(fn $name(&self, $($arg: $ty),*) -> $out;)*
        }

        impl<B: DeviceGuardImpl> Table for B {
            fn name(&self) -> &str {
                host::contain(|| DeviceGuardImpl::name(self)).unwrap_or("an unnamed runtime")
            }

            unsafe fn restore_device(&self, saved: SavedDevice) -> Result<()> {
                // SAFETY: the caller's promise is the one needed.
                guarded("restore_device", || unsafe { DeviceGuardImpl::restore_device(self, saved) })
            }

            unsafe fn on_exit(&self) {
                // SAFETY: the caller's promise is the one needed.
                let _ = host::contain(|| unsafe { DeviceGuardImpl::on_exit(self) });
            }

            $(fn $getter(&self) -> $value {
                host::contain(|| DeviceGuardImpl::$getter(self)).unwrap_or($after_panic)
            })*

            $(#[inline] fn $name(&self, $($arg: $ty),*) -> $out {
                let $backend = self;
                guarded(stringify!($name), || $body)
            })*
        }
    };
}

table! { b;
    infallible {
        fn is_gpu() -> bool = false;
        fn has_driver() -> bool = true;
        fn pools_events() -> bool = true;
        fn may_trim_events() -> bool = false;
        fn runs_host_work_without_threads() -> bool = false;
        fn has_device_fence() -> bool = false;
        fn prepare_worker() -> () = ();
        fn driver_version() -> Option<String> = None;
        fn visibility() -> Option<String> = None;
    }

    fn device_count() -> Result<usize> { DeviceGuardImpl::device_count(b) }
    fn device_name(device: usize) -> Result<String> { DeviceGuardImpl::device_name(b, device) }
    fn capabilities(device: usize) -> Result<Capabilities> {
        Ok(DeviceGuardImpl::capabilities(b, device))
    }
    fn current_device() -> Result<Option<usize>> { DeviceGuardImpl::current_device(b) }
    fn exchange_device(device: usize) -> Result<SavedDevice> {
        DeviceGuardImpl::exchange_device(b, device)
    }
    fn synchronize_device(device: usize) -> Result<()> {
        DeviceGuardImpl::synchronize_device(b, device)
    }
    fn fence_device(device: usize) -> Result<()> { DeviceGuardImpl::fence_device(b, device) }

    fn create_stream(device: usize, options: &StreamOptions) -> Result<Erased> {
        Ok(erase(DeviceGuardImpl::create_stream(b, device, options)?))
    }
    fn query_stream(stream: &Native) -> Result<Progress> {
        DeviceGuardImpl::query_stream(b, stream.get()?)
    }
    fn synchronize_stream(stream: &Native) -> Result<()> {
        DeviceGuardImpl::synchronize_stream(b, stream.get()?)
    }
    fn launch_host_fn(stream: &Native, work: HostFn) -> Result<()> {
        DeviceGuardImpl::launch_host_fn(b, stream.get()?, work)
    }
    fn hold(stream: &Native) -> Result<Box<dyn NativeGate>> {
        DeviceGuardImpl::hold(b, stream.get()?)
    }

    fn create_event(device: usize, options: &EventOptions) -> Result<Erased> {
        Ok(erase(DeviceGuardImpl::create_event(b, device, options)?))
    }
    fn record_event(event: &Native, stream: &Native) -> Result<RecordOutcome> {
        DeviceGuardImpl::record_event(b, event.get()?, stream.get()?)
    }
    fn block_event(event: &Native, stream: &Native) -> Result<()> {
        DeviceGuardImpl::block_event(b, event.get()?, stream.get()?)
    }
    fn join_streams(waiter: &Native, source: &Native, scratch: &Native) -> Result<()> {
        DeviceGuardImpl::join_streams(b, waiter.get()?, source.get()?, scratch.get()?)
    }
    fn query_event(event: &Native) -> Result<Progress> {
        DeviceGuardImpl::query_event(b, event.get()?)
    }
    fn wait_event(event: &Native, deadline: Option<Instant>) -> Result<Progress> {
        DeviceGuardImpl::wait_event(b, event.get()?, deadline)
    }
    fn notify_event(event: &Native, waker: Waker) -> Result<()> {
        DeviceGuardImpl::notify_event(b, event.get()?, waker)
    }
    fn is_capturing(stream: &Native) -> Result<bool> {
        DeviceGuardImpl::is_capturing(b, stream.get()?)
    }
    fn ipc_handle(event: &Native) -> Result<IpcHandle> {
        DeviceGuardImpl::ipc_handle(b, event.get()?)
    }
    fn open_ipc_event(device: usize, handle: &IpcHandle) -> Result<Erased> {
        Ok(erase(DeviceGuardImpl::open_ipc_event(b, device, handle)?))
    }
    fn elapsed_ms(start: &Native, end: &Native) -> Result<f64> {
        DeviceGuardImpl::elapsed_ms(b, start.get()?, end.get()?)
    }
}
