//! The event that `wait_stream` records and at once waits for. Each thread has one, so it needs no
//! lock.

use std::cell::Cell;

use crate::device::{Device, NativeHandle, Result};
use crate::progress::Version;
use crate::threading::sync::thread_local;
use crate::values::EventFlags;

thread_local! {
    static SCRATCH: Cell<Option<Box<Version>>> = const { Cell::new(None) };
}

/// Lends `body` an event of `device`, which may carry any record.
#[inline(always)]
pub(super) fn with(device: Device, body: impl FnOnce(&NativeHandle) -> Result<()>) -> Result<()> {
    let event = match SCRATCH.try_with(Cell::take).ok().flatten() {
        Some(event)
            if event.device() == device && event.native().is_live() && device.pools_events() =>
        {
            event
        }
        old => replace(old, device)?,
    };
    let outcome = body(event.native());
    let _ = SCRATCH.try_with(|slot| slot.set(Some(event)));
    outcome
}

#[cold]
fn replace(old: Option<Box<Version>>, device: Device) -> Result<Box<Version>> {
    let new = Version::pooled(device, EventFlags::empty())?;
    let Some(mut reused) = old else { return Ok(Box::new(new)) };
    *reused = new;
    Ok(reused)
}

/// Gives this thread's event back to the pool.
pub(crate) fn give_back() {
    let _ = SCRATCH.try_with(Cell::take);
}
