//! The native event.

use std::ptr;

use device_sync_core::backend::{IpcHandle, Progress};
use device_sync_core::sync::Mutex;
use device_sync_core::{Capabilities, Error, EventFlags, Result};

use crate::PluginStream;
use crate::device::PluginDevice;
use crate::driver::Raw;

/// A plugin's event. [`PluginEventExt`](crate::PluginEventExt) gives its handle.
#[derive(Debug)]
pub struct PluginEvent {
    pub(crate) raw: Raw,
    pub(crate) device: PluginDevice,
    flags: EventFlags,
    /// Held while it is recorded or its time is read.
    recording: Mutex<()>,
}

impl PluginEvent {
    pub(crate) fn create(device: PluginDevice, flags: EventFlags) -> Result<Self> {
        let table = device.table;
        let mut needed = Capabilities::empty();
        needed.set(Capabilities::TIMING, flags.contains(EventFlags::TIMING));
        needed.set(Capabilities::IPC, flags.contains(EventFlags::INTERPROCESS));
        if !table.capabilities().contains(needed) {
            return Err(Error::unsupported(needed - table.capabilities()));
        }
        let (flags, _current) = (flags & EventFlags::all(), device.make_current()?);
        // SAFETY: the header's flags are core's, bit for bit.
        let raw = table.make("create_event", |raw| unsafe {
            (table.create_event)(device.index, flags.bits(), raw)
        })?;
        Ok(Self { raw, device, flags, recording: Mutex::default() })
    }

    pub(crate) fn open(device: PluginDevice, handle: &IpcHandle) -> Result<Self> {
        let open = device.table.open_ipc_event.ok_or(Error::unsupported(Capabilities::IPC))?;
        let _current = device.make_current()?;
        // SAFETY: the plugin checks the bytes.
        let raw = device
            .table
            .make("open_ipc_event", |raw| unsafe { open(device.index, handle, raw) })?;
        Ok(Self { raw, device, flags: EventFlags::INTERPROCESS, recording: Mutex::default() })
    }

    pub(crate) fn ipc_handle(&self) -> Result<IpcHandle> {
        let table = self.device.table;
        let export = table.ipc_handle.ok_or(Error::unsupported(Capabilities::IPC))?;
        if !self.flags.contains(EventFlags::INTERPROCESS) {
            return Err(Error::InvalidHandle { problem: "the event is not interprocess".into() });
        }
        // SAFETY: a live handle.
        table.get("ipc_handle", [0; 64], |handle| unsafe { export(self.raw, handle) })
    }

    pub(crate) fn record(&self, stream: &PluginStream) -> Result<()> {
        self.device.require_same(stream.device)?;
        let (table, _recording) = (self.device.table, self.recording.lock());
        // SAFETY: live handles of one device.
        table.check("record_event", unsafe { (table.record_event)(self.raw, stream.raw) })
    }

    pub(crate) fn query(&self) -> Result<Progress> {
        let table = self.device.table;
        // SAFETY: a live handle.
        table.ask("query_event", |done| unsafe { (table.query_event)(self.raw, done) })
    }

    /// `stream` is of the same plugin.
    pub(crate) fn block(&self, stream: &PluginStream) -> Result<()> {
        let table = self.device.table;
        // SAFETY: live handles.
        table.check("block_event", unsafe { (table.block_event)(self.raw, stream.raw) })
    }

    pub(crate) fn elapsed_ms(&self, end: &Self) -> Result<f64> {
        let table = self.device.table;
        let elapsed = table.elapsed_ms.ok_or(Error::unsupported(Capabilities::TIMING))?;
        self.device.require_same(end.device)?;
        if !(self.flags & end.flags).contains(EventFlags::TIMING) {
            return Err(Error::NotTimed);
        }
        // Locked in the order of their addresses, so that two such calls cannot deadlock.
        let (low, high) =
            if ptr::from_ref(self) < ptr::from_ref(end) { (self, end) } else { (end, self) };
        let _unchanged =
            (low.recording.lock(), (!ptr::eq(low, high)).then(|| high.recording.lock()));
        if [self.query()?, end.query()?].contains(&Progress::Pending) {
            return Err(Error::NotFinished);
        }
        // SAFETY: live handles of one device, both timed and finished.
        table.get("elapsed_ms", 0.0, |ms| unsafe { elapsed(self.raw, end.raw, ms) })
    }
}

/// It is leaked where the header's promises about its destruction cannot be kept.
impl Drop for PluginEvent {
    fn drop(&mut self) {
        if let Ok(_current) = self.device.make_current() {
            // SAFETY: the event is ours, and not used again.
            unsafe { (self.device.table.destroy_event)(self.raw) }
        }
    }
}
