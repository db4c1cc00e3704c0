//! One of a plugin's devices, and the checks that keep the header's promises.
//!
//! Core keeps those promises by itself. But the backend's methods are safe and public, so each
//! checks its arguments again before the plugin sees them.

use std::cell::Cell;
use std::ptr;

use device_sync_core::{Error, Result};

use crate::driver::{Status, Table};

thread_local! {
    /// Whether this thread is inside a plugin's host function.
    pub(crate) static IN_HOST_FN: Cell<bool> = const { Cell::new(false) };
}

/// A device that the plugin has.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PluginDevice {
    pub(crate) table: &'static Table,
    pub(crate) index: u32,
}

/// The check that every call to a plugin starts with.
pub(crate) fn refuse_in_host_fn() -> Result<()> {
    if IN_HOST_FN.get() { Err(Error::InsideHostFunction) } else { Ok(()) }
}

impl PluginDevice {
    /// Refuses a handle of this device that has been given to another plugin, or in host work.
    pub(crate) fn require_plugin(self, table: &Table) -> Result<()> {
        refuse_in_host_fn()?;
        let foreign = || Error::InvalidHandle { problem: "it is another plugin's".into() };
        ptr::eq(self.table, table).then_some(()).ok_or_else(foreign)
    }

    pub(crate) fn require_same(self, other: Self) -> Result<()> {
        other.require_plugin(self.table)?;
        let mismatch = || Error::InvalidHandle { problem: "it is another device's".into() };
        (self.index == other.index).then_some(()).ok_or_else(mismatch)
    }

    /// Makes it the thread's device, where the plugin has one, until the result is dropped.
    pub(crate) fn make_current(self) -> Result<RestoreDevice> {
        refuse_in_host_fn()?;
        let found = self.table.exchange_device(self.index as i32)?;
        Ok(RestoreDevice(self.table.set_device.zip(found)))
    }
}

/// Puts back the thread's device.
pub(crate) struct RestoreDevice(Option<(unsafe extern "C" fn(i32) -> Status, i32)>);

impl Drop for RestoreDevice {
    fn drop(&mut self) {
        if let Some((set, found)) = self.0 {
            // SAFETY: it is what `get_device` gave.
            unsafe { set(found) };
        }
    }
}
