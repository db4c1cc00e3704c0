//! A backend that does nothing, and what `device` makes of its answers.

use super::*;
use crate::values::*;

/// Its streams are always idle, and it panics when it is asked for an event.
struct Idle;

/// A device of a backend that no other test uses.
pub(crate) fn idle_device() -> Device {
    DeviceType::new("idle", Box::new(Idle)).device(0).unwrap()
}

// SAFETY: it accepts no work.
unsafe impl DeviceGuardImpl for Idle {
    type Stream = ();
    type Event = ();

    fn name(&self) -> &str {
        "idle"
    }

    fn device_count(&self) -> Result<usize> {
        Ok(1)
    }

    fn current_device(&self) -> Result<Option<usize>> {
        Ok(Some(0))
    }

    fn exchange_device(&self, _: usize) -> Result<SavedDevice> {
        Ok(SavedDevice::new(0, Some(0)))
    }

    unsafe fn restore_device(&self, _: SavedDevice) -> Result<()> {
        Ok(())
    }

    fn create_stream(&self, _: usize, _: &StreamOptions) -> Result<()> {
        Ok(())
    }

    fn query_stream(&self, (): &()) -> Result<Progress> {
        Ok(Progress::Done)
    }

    fn synchronize_stream(&self, (): &()) -> Result<()> {
        Ok(())
    }

    fn synchronize_device(&self, _: usize) -> Result<()> {
        Ok(())
    }

    fn launch_host_fn(&self, (): &(), _: HostFn) -> Result<()> {
        Err(Error::driver("launch", 1, "no work is accepted"))
    }

    fn create_event(&self, _: usize, _: &EventOptions) -> Result<()> {
        std::panic::resume_unwind(Box::new("no events"))
    }

    fn record_event(&self, (): &(), (): &()) -> Result<RecordOutcome> {
        Ok(RecordOutcome::default())
    }

    fn block_event(&self, (): &(), (): &()) -> Result<()> {
        Ok(())
    }

    fn query_event(&self, (): &()) -> Result<Progress> {
        Ok(Progress::Done)
    }
}

#[test]
fn a_backends_panic_is_an_error_for_that_call_alone() {
    let device = idle_device();
    let error = device.create_event(EventFlags::empty()).err().unwrap();
    assert_eq!(error.to_string(), "create_event gave a panic: no events");
    assert_eq!(device.call(|table| table.synchronize_device(0)), Ok(()));
}

#[test]
fn the_first_fault_replaces_later_ones_and_keeps_calls_from_the_driver() {
    let (device, [first, second]) =
        (idle_device(), [1, 2].map(|code| Error::fault("call", code, "")));
    assert_eq!(device.record_fault::<()>(Err(Error::NotTimed)), Err(Error::NotTimed));
    assert_eq!(device.fault(), None);
    assert_eq!(device.record_fault::<()>(Err(first.clone())), Err(first.clone()));
    assert_eq!(device.record_fault::<()>(Err(second)), Err(first.clone()));
    assert_eq!(device.call::<()>(|_| unreachable!()), Err(first));
}

#[test]
fn a_native_handle_checks_its_type_and_destroys_its_value_once() {
    let value = std::sync::Arc::new(());
    let mut old = NativeHandle::new(idle_device(), erase(value.clone()));
    assert!(matches!(old.get::<u8>(), Err(Error::WrongBackend { .. })));
    let new = old.take();
    assert!(matches!(old.get::<std::sync::Arc<()>>(), Err(Error::Released { .. })));
    drop(old);
    assert_eq!(new.get::<std::sync::Arc<()>>().map(std::sync::Arc::strong_count), Ok(2));
    drop(new);
    assert_eq!(std::sync::Arc::strong_count(&value), 1);
}
