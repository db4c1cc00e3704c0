//! The native event.

use device_sync_core::backend::Progress;
use device_sync_core::{EventFlags, Result};

use crate::PluginStream;
use crate::driver::{Raw, Table};

/// A plugin's event. [`PluginEventExt`](crate::PluginEventExt) gives its handle.
#[derive(Debug)]
pub struct PluginEvent {
    pub(crate) raw: Raw,
    pub(crate) table: &'static Table,
}

impl PluginEvent {
    pub(crate) fn create(table: &'static Table, device: u32, flags: EventFlags) -> Result<Self> {
        // SAFETY: the header's flags are core's, bit for bit.
        let raw = table.make("create_event", |raw| unsafe {
            (table.create_event)(device, flags.bits(), raw)
        })?;
        Ok(Self { raw, table })
    }

    pub(crate) fn record(&self, stream: &PluginStream) -> Result<()> {
        // SAFETY: live handles.
        self.table.check("record_event", unsafe { (self.table.record_event)(self.raw, stream.raw) })
    }

    pub(crate) fn query(&self) -> Result<Progress> {
        // SAFETY: a live handle.
        self.table.ask("query_event", |done| unsafe { (self.table.query_event)(self.raw, done) })
    }

    pub(crate) fn block(&self, stream: &PluginStream) -> Result<()> {
        // SAFETY: live handles.
        self.table.check("block_event", unsafe { (self.table.block_event)(self.raw, stream.raw) })
    }
}

impl Drop for PluginEvent {
    fn drop(&mut self) {
        // SAFETY: the event is ours, and not used again.
        unsafe { (self.table.destroy_event)(self.raw) }
    }
}
