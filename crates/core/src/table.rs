//! The dispatch table: [`DeviceGuardImpl`] with its associated types erased.

use std::any::Any;
use std::task::Waker;
use std::time::Instant;

use crate::Result;
use crate::backend::{
    Capabilities, DeviceGuardImpl, EventOptions, HostFn, IpcHandle, NativeGate, Progress,
    RecordOutcome, SavedDevice, StreamOptions,
};
use crate::native::{Erased, Native, erase};

/// Declares each entry once, for both the erased trait and its blanket implementation.
macro_rules! table {
    ($backend:ident; $(fn $name:ident($($arg:ident: $ty:ty),*) -> $out:ty $body:block)*) => {
        pub(crate) trait Table: Any + Send + Sync {
            fn name(&self) -> &str;

            /// # Safety
            ///
            /// As for [`DeviceGuardImpl::restore_device`].
            unsafe fn restore_device(&self, saved: SavedDevice) -> Result<()>;

            $(fn $name(&self, $($arg: $ty),*) -> $out;)*
        }

        impl<B: DeviceGuardImpl> Table for B {
            fn name(&self) -> &str {
                DeviceGuardImpl::name(self)
            }

            unsafe fn restore_device(&self, saved: SavedDevice) -> Result<()> {
                // SAFETY: the caller's promise is the one needed.
                unsafe { DeviceGuardImpl::restore_device(self, saved) }
            }

            $(#[inline] fn $name(&self, $($arg: $ty),*) -> $out {
                let $backend = self;
                $body
            })*
        }
    };
}

table! { b;
    fn is_gpu() -> bool { DeviceGuardImpl::is_gpu(b) }
    fn has_driver() -> bool { DeviceGuardImpl::has_driver(b) }
    fn pools_events() -> bool { DeviceGuardImpl::pools_events(b) }
    fn may_trim_events() -> bool { DeviceGuardImpl::may_trim_events(b) }
    fn prepare_worker() -> () { DeviceGuardImpl::prepare_worker(b) }
    fn driver_version() -> Option<String> { DeviceGuardImpl::driver_version(b) }
    fn visibility() -> Option<String> { DeviceGuardImpl::visibility(b) }
    fn device_count() -> Result<usize> { DeviceGuardImpl::device_count(b) }
    fn device_name(device: usize) -> Result<String> { DeviceGuardImpl::device_name(b, device) }
    fn capabilities(device: usize) -> Capabilities { DeviceGuardImpl::capabilities(b, device) }
    fn current_device() -> Result<Option<usize>> { DeviceGuardImpl::current_device(b) }
    fn exchange_device(device: usize) -> Result<SavedDevice> {
        DeviceGuardImpl::exchange_device(b, device)
    }
    fn synchronize_device(device: usize) -> Result<()> {
        DeviceGuardImpl::synchronize_device(b, device)
    }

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
