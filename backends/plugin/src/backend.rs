//! The backend trait, as calls through the plugin's table.

use std::collections::HashMap;
use std::ffi::c_void;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::OnceLock;

use device_sync_core::backend::{
    Address, CurrentDevice, EventOptions, HostFn, IpcHandle, Member, MemoryInfo, MemoryKind,
    MemoryModel, NativeGate, Progress, RecordOutcome, SavedDevice, StreamOptions, StreamSet,
};
use device_sync_core::sync::Mutex;
use device_sync_core::{Capabilities, DeviceGuardImpl, DeviceUuid, Error, Result};

use crate::device::{PluginDevice, refuse_in_host_fn};
use crate::driver::{Table, text};
use crate::stream::{after_implied_waits, finish};
use crate::{PluginEvent, PluginStream};

/// A backend from a shared library, to register under a name of your choice. `auto` never picks it.
#[derive(Debug)]
pub struct Plugin {
    table: &'static Table,
    device_count: OnceLock<Result<u32>>,
    /// Used if the plugin keeps none.
    current: CurrentDevice,
    streams: Mutex<HashMap<usize, StreamSet<PluginStream>>>,
}

impl Plugin {
    /// Loads the library at `path`, which must be absolute: no variable and no folder is searched.
    /// It is never unloaded.
    ///
    /// A file that does not load is [`Error::DriverNotFound`]. One that is no plugin, has another
    /// ABI version or lacks an entry that it needs is [`Error::IncompatibleDriver`], which says
    /// which.
    ///
    /// # Safety
    ///
    /// This runs the library's code. If it is a plugin, it must hold what the header asks of one.
    pub unsafe fn load(path: impl AsRef<Path>) -> Result<Self> {
        // SAFETY: the caller's promise.
        let table = Box::leak(Box::new(unsafe { Table::load(path.as_ref()) }?));
        let (device_count, current, streams) = Default::default();
        Ok(Self { table, device_count, current, streams })
    }

    fn device(&self, index: usize) -> Result<PluginDevice> {
        match self.device_count()? {
            count if index < count => Ok(PluginDevice { table: self.table, index: index as u32 }),
            count => Err(Error::InvalidHandle {
                problem: format!("there is no device {index}, as the plugin has {count}").into(),
            }),
        }
    }

    fn own_stream<'a>(&self, stream: &'a Member<PluginStream>) -> Result<&'a Member<PluginStream>> {
        stream.device.require_plugin(self.table).map(|()| stream)
    }

    fn own_event<'a>(&self, event: &'a PluginEvent) -> Result<&'a PluginEvent> {
        event.device.require_plugin(self.table).map(|()| event)
    }

    fn with_streams<T>(
        &self,
        device: usize,
        look: impl FnOnce(&StreamSet<PluginStream>) -> T,
    ) -> T {
        look(self.streams.lock().entry(device).or_default())
    }
}

// SAFETY: whoever loaded the plugin has promised that it holds the header's rules, which are these.
// The default stream's waits are added here, and each method checks what the header promises.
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

    unsafe fn on_exit(&self) {
        if let Some(on_exit) = self.table.on_exit {
            // SAFETY: the caller's promise is the header's.
            unsafe { on_exit() }
        }
    }

    fn device_count(&self) -> Result<usize> {
        refuse_in_host_fn()?;
        // SAFETY: `count` is valid to write.
        let call = |count: &mut u32| unsafe { (self.table.device_count)(count) };
        let ask = || self.table.get("device_count", 0, call);
        self.device_count.get_or_init(ask).clone().map(|count| count as usize)
    }

    fn device_name(&self, device: usize) -> Result<String> {
        let index = self.device(device)?.index;
        // SAFETY: it gives null or a C string.
        let name = self.table.device_name.and_then(|name| unsafe { text(name(index)) });
        Ok(name.unwrap_or_else(|| self.table.name.clone()))
    }

    fn capabilities(&self, _device: usize) -> Capabilities {
        self.table.capabilities()
    }

    fn why_unsupported(&self, _device: usize, missing: Capabilities) -> Option<String> {
        let entry = match missing - self.table.capabilities() {
            Capabilities::PRIORITIES => "create_stream_with_priority",
            Capabilities::TIMING => "elapsed_ms",
            Capabilities::GATES => "hold",
            Capabilities::IPC => "ipc_handle",
            _ => return None,
        };
        Some(format!("the plugin's table has no {entry}"))
    }

    fn device_uuid(&self, device: usize) -> Result<Option<DeviceUuid>> {
        let index = self.device(device)?.index;
        let Some(ask) = self.table.device_uuid else { return Ok(None) };
        // SAFETY: `bytes` is valid to write.
        let bytes = self.table.get("device_uuid", [0; 16], |bytes| unsafe { ask(index, bytes) })?;
        Ok(Some(DeviceUuid::from_bytes(bytes)))
    }

    fn priority_range(&self, device: usize) -> Result<Option<RangeInclusive<i32>>> {
        let device = self.device(device)?;
        let Some(ask) = self.table.priority_range else { return Ok(None) };
        let _current = device.make_current()?;
        // SAFETY: both ends are valid to write.
        let call = |(most, least): &mut (i32, i32)| unsafe { ask(device.index, most, least) };
        self.table.get("priority_range", (0, 0), call).map(|(most, least)| Some(most..=least))
    }

    fn stream_priority(&self, stream: &Self::Stream) -> Result<Option<i32>> {
        let raw = self.own_stream(stream)?.raw;
        let Some(ask) = self.table.stream_priority else { return Ok(None) };
        // SAFETY: a live handle, and `level` is valid to write.
        self.table.get("stream_priority", 0, |level| unsafe { ask(raw, level) }).map(Some)
    }

    fn current_device(&self) -> Result<Option<usize>> {
        self.device_count()?;
        Ok(self
            .table
            .current_device()?
            .map_or_else(|| self.current.get(), |device| device.try_into().ok()))
    }

    fn exchange_device(&self, device: usize) -> Result<SavedDevice> {
        let found = self.table.exchange_device(self.device(device)?.index as i32)?;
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
        let stream = PluginStream::create(self.device(device)?, options.level())?;
        Ok(self.with_streams(device, |streams| streams.add(stream, options.kind)))
    }

    fn query_stream(&self, stream: &Self::Stream) -> Result<Progress> {
        self.own_stream(stream)?.query_with(PluginStream::query)
    }

    fn synchronize_stream(&self, stream: &Self::Stream) -> Result<()> {
        finish(&self.own_stream(stream)?.covered())
    }

    fn synchronize_device(&self, device: usize) -> Result<()> {
        self.device(device)?;
        finish(&self.with_streams(device, StreamSet::all))
    }

    fn launch_host_fn(&self, stream: &Self::Stream, work: HostFn) -> Result<()> {
        after_implied_waits(self.own_stream(stream)?)?.launch(work)
    }

    fn hold(&self, stream: &Self::Stream) -> Result<Box<dyn NativeGate>> {
        after_implied_waits(self.own_stream(stream)?)?.hold()
    }

    fn create_event(&self, device: usize, options: &EventOptions) -> Result<PluginEvent> {
        PluginEvent::create(self.device(device)?, options.flags)
    }

    fn record_event(&self, event: &PluginEvent, stream: &Self::Stream) -> Result<RecordOutcome> {
        event
            .record(after_implied_waits(self.own_stream(stream)?)?)
            .map(|()| RecordOutcome::default())
    }

    fn block_event(&self, event: &PluginEvent, stream: &Self::Stream) -> Result<()> {
        self.own_event(event)?.block(after_implied_waits(self.own_stream(stream)?)?)
    }

    fn query_event(&self, event: &PluginEvent) -> Result<Progress> {
        self.own_event(event)?.query()
    }

    fn elapsed_ms(&self, start: &PluginEvent, end: &PluginEvent) -> Result<f64> {
        self.own_event(start)?.elapsed_ms(end)
    }

    fn ipc_handle(&self, event: &PluginEvent) -> Result<IpcHandle> {
        self.own_event(event)?.ipc_handle()
    }

    fn open_ipc_event(&self, device: usize, handle: &IpcHandle) -> Result<PluginEvent> {
        PluginEvent::open(self.device(device)?, handle)
    }

    fn stream_handle(&self, stream: &Self::Stream) -> Result<Option<*mut c_void>> {
        after_implied_waits(self.own_stream(stream)?)?.handle()
    }

    fn memory_model(&self, _device: usize) -> MemoryModel {
        if self.table.memory.is_some() { MemoryModel::Pointers } else { MemoryModel::None }
    }

    fn allocate_memory(
        &self,
        device: usize,
        kind: MemoryKind,
        bytes: usize,
    ) -> Result<Option<usize>> {
        self.device(device)?.allocate(kind, bytes)
    }

    unsafe fn free_memory(&self, device: usize, kind: MemoryKind, allocation: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.device(device)?.free(kind, allocation) }
    }

    fn memory_info(&self, device: usize) -> Result<MemoryInfo> {
        self.device(device)?.memory_info()
    }

    unsafe fn queue_copy(
        &self,
        stream: &Self::Stream,
        from: Address,
        to: Address,
        bytes: usize,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { after_implied_waits(self.own_stream(stream)?)?.copy(from, to, bytes) }
    }

    unsafe fn queue_fill(
        &self,
        stream: &Self::Stream,
        to: Address,
        bytes: usize,
        pattern: [u8; 4],
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { after_implied_waits(self.own_stream(stream)?)?.fill(to, bytes, pattern) }
    }
}
