//! The backend trait, as calls through the plugin's table.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use device_sync_core::backend::{
    CurrentDevice, EventOptions, HostFn, IpcHandle, Member, NativeGate, Progress, RecordOutcome,
    SavedDevice, StreamOptions, StreamSet,
};
use device_sync_core::{Capabilities, DeviceGuardImpl, Error, Result};

use crate::driver::{Table, text};
use crate::stream::{coupled, finish};
use crate::{PluginEvent, PluginStream};

/// A backend from a shared library, to register under a name of your choice. `auto` never picks it.
#[derive(Debug)]
pub struct Plugin {
    table: &'static Table,
    /// Used if the plugin keeps none.
    current: CurrentDevice,
    streams: Mutex<HashMap<usize, StreamSet<PluginStream>>>,
}

impl Plugin {
    /// Loads the library at `path`, which must be absolute: no variable and no folder is searched.
    /// It is never unloaded.
    ///
    /// A file that does not load is [`Error::DriverNotFound`]. One that is no plugin, has another ABI
    /// version or lacks a required entry is [`Error::IncompatibleDriver`], which says which.
    ///
    /// # Safety
    ///
    /// This runs the library's code. If it is a plugin, it must hold what the header asks of one.
    pub unsafe fn load(path: impl AsRef<Path>) -> Result<Self> {
        // SAFETY: the caller's promise.
        let table = Box::leak(Box::new(unsafe { Table::load(path.as_ref()) }?));
        Ok(Self { table, current: CurrentDevice::default(), streams: Mutex::default() })
    }

    fn with_streams<T>(
        &self,
        device: usize,
        look: impl FnOnce(&StreamSet<PluginStream>) -> T,
    ) -> T {
        look(self.streams.lock().unwrap_or_else(PoisonError::into_inner).entry(device).or_default())
    }
}

// SAFETY: whoever loaded the plugin has promised that it holds the header's rules, which are these.
// The default stream's waits are added here.
unsafe impl DeviceGuardImpl for Plugin {
    type Stream = Member<PluginStream>;
    type Event = PluginEvent;

    fn name(&self) -> &str {
        &self.table.name
    }

    fn has_driver(&self) -> bool {
        true
    }

    fn driver_version(&self) -> Option<String> {
        self.table.version.clone()
    }

    fn device_count(&self) -> Result<usize> {
        // SAFETY: `count` is valid to write.
        Ok(self.table.get("device_count", 0, |count| unsafe { (self.table.device_count)(count) })?
            as usize)
    }

    fn device_name(&self, device: usize) -> Result<String> {
        // SAFETY: it gives null or a C string.
        let name = self.table.device_name.and_then(|name| unsafe { text(name(device as u32)) });
        Ok(name.unwrap_or_else(|| self.table.name.clone()))
    }

    fn capabilities(&self, _device: usize) -> Capabilities {
        let mut all = Capabilities::empty();
        all.set(Capabilities::PRIORITIES, self.table.create_stream_with_priority.is_some());
        all.set(Capabilities::TIMING, self.table.elapsed_ms.is_some());
        all.set(Capabilities::GATES, self.table.hold.is_some());
        all.set(Capabilities::IPC, self.table.ipc_handle.is_some());
        all
    }

    fn current_device(&self) -> Result<Option<usize>> {
        Ok(self
            .table
            .current_device()?
            .map_or_else(|| self.current.get(), |device| device.try_into().ok()))
    }

    fn exchange_device(&self, device: usize) -> Result<SavedDevice> {
        let found = self.table.exchange_device(device as i32)?;
        Ok(found.map_or_else(
            || self.current.exchange(device),
            |found| SavedDevice::new(0, found.try_into().ok()),
        ))
    }

    unsafe fn restore_device(&self, saved: SavedDevice) -> Result<()> {
        if self.table.exchange_device(saved.device().map_or(-1, |device| device as i32))?.is_none()
        {
            self.current.restore(saved);
        }
        Ok(())
    }

    fn create_stream(&self, device: usize, options: &StreamOptions) -> Result<Self::Stream> {
        let stream = PluginStream::create(self.table, device as u32, options.level())?;
        Ok(self.with_streams(device, |streams| streams.add(stream, options.kind)))
    }

    fn query_stream(&self, stream: &Self::Stream) -> Result<Progress> {
        stream.query_with(PluginStream::query)
    }

    fn synchronize_stream(&self, stream: &Self::Stream) -> Result<()> {
        finish(&stream.covered())
    }

    fn synchronize_device(&self, device: usize) -> Result<()> {
        finish(&self.with_streams(device, StreamSet::all))
    }

    fn launch_host_fn(&self, stream: &Self::Stream, work: HostFn) -> Result<()> {
        coupled(stream)?.launch(work)
    }

    fn hold(&self, stream: &Self::Stream) -> Result<Box<dyn NativeGate>> {
        coupled(stream)?.hold()
    }

    fn create_event(&self, device: usize, options: &EventOptions) -> Result<PluginEvent> {
        PluginEvent::create(self.table, device as u32, options.flags)
    }

    fn record_event(&self, event: &PluginEvent, stream: &Self::Stream) -> Result<RecordOutcome> {
        event.record(coupled(stream)?).map(|()| RecordOutcome::default())
    }

    fn block_event(&self, event: &PluginEvent, stream: &Self::Stream) -> Result<()> {
        event.block(coupled(stream)?)
    }

    fn query_event(&self, event: &PluginEvent) -> Result<Progress> {
        event.query()
    }

    fn elapsed_ms(&self, start: &PluginEvent, end: &PluginEvent) -> Result<f64> {
        let elapsed = self.table.elapsed_ms.ok_or(Error::unsupported(Capabilities::TIMING))?;
        // SAFETY: live handles.
        self.table.get("elapsed_ms", 0.0, |ms| unsafe { elapsed(start.raw, end.raw, ms) })
    }

    fn ipc_handle(&self, event: &PluginEvent) -> Result<IpcHandle> {
        let export = self.table.ipc_handle.ok_or(Error::unsupported(Capabilities::IPC))?;
        // SAFETY: a live handle.
        self.table.get("ipc_handle", [0; 64], |handle| unsafe { export(event.raw, handle) })
    }

    fn open_ipc_event(&self, device: usize, handle: &IpcHandle) -> Result<PluginEvent> {
        let open = self.table.open_ipc_event.ok_or(Error::unsupported(Capabilities::IPC))?;
        // SAFETY: the plugin checks the bytes.
        let raw =
            self.table.make("open_ipc_event", |raw| unsafe { open(device as u32, handle, raw) })?;
        Ok(PluginEvent { raw, table: self.table })
    }
}
