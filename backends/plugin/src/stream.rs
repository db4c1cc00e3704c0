//! The native stream.

use std::ffi::c_void;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use device_sync_core::backend::{HostFn, Member, NativeGate, Progress};
use device_sync_core::{Capabilities, Error, EventFlags, Result};

use crate::PluginEvent;
use crate::device::{IN_HOST_FN, PluginDevice};
use crate::driver::{Raw, Status, Table};

/// A plugin's stream. [`PluginStreamExt`](crate::PluginStreamExt) gives its handle.
#[derive(Debug)]
pub struct PluginStream {
    pub(crate) raw: Raw,
    pub(crate) device: PluginDevice,
}

impl PluginStream {
    pub(crate) fn create(device: PluginDevice, level: i32) -> Result<Self> {
        let (table, _current) = (device.table, device.make_current()?);
        let raw = match (level, table.create_stream_with_priority) {
            (0, _) => {
                // SAFETY: `raw` is valid to write.
                table.make("create_stream", |raw| unsafe {
                    (table.create_stream)(device.index, raw)
                })
            }
            // SAFETY: as above.
            (_, Some(create)) => table.make("create_stream_with_priority", |raw| unsafe {
                create(device.index, level, raw)
            }),
            (_, None) => Err(Error::unsupported(Capabilities::PRIORITIES)),
        }?;
        Ok(Self { raw, device })
    }

    pub(crate) fn query(&self) -> Result<Progress> {
        // SAFETY: a live handle.
        self.device
            .table
            .ask("query_stream", |done| unsafe { (self.device.table.query_stream)(self.raw, done) })
    }

    fn synchronize(&self) -> Result<()> {
        // SAFETY: a live handle.
        self.device.table.check("synchronize_stream", unsafe {
            (self.device.table.synchronize_stream)(self.raw)
        })
    }

    /// The runtime's own handle, if the plugin gives one.
    pub(crate) fn handle(&self) -> Result<Option<*mut c_void>> {
        let table = self.device.table;
        let Some(ask) = table.stream_handle else { return Ok(None) };
        // SAFETY: a live handle, and `handle` is valid to write.
        Ok(Some(table.make("stream_handle", |handle| unsafe { ask(self.raw, handle) })?.0))
    }

    /// A new event at its present end.
    fn mark(&self) -> Result<PluginEvent> {
        let event = PluginEvent::create(self.device, EventFlags::empty())?;
        event.record(self).map(|()| event)
    }

    pub(crate) fn launch(&self, work: HostFn) -> Result<()> {
        type Data = (HostFn, &'static Table);
        unsafe extern "C" fn run(data: *mut c_void, status: Status) {
            // SAFETY: it is the box from below, and the plugin calls back once.
            let (work, table) = *unsafe { Box::from_raw(data.cast::<Data>()) };
            let outer = IN_HOST_FN.replace(true);
            work.run(table.check("earlier work on the stream", status));
            IN_HOST_FN.set(outer);
        }
        let data: *mut Data = Box::into_raw(Box::new((work, self.device.table)));
        // SAFETY: a live handle. If the plugin refuses the function, the box is still ours.
        unsafe {
            let queued = self.device.table.check(
                "launch_host_fn",
                (self.device.table.launch_host_fn)(self.raw, run, data.cast()),
            );
            queued.inspect_err(|_| drop(Box::from_raw(data)))
        }
    }

    pub(crate) fn hold(&self) -> Result<Box<dyn NativeGate>> {
        let (hold, open) = self
            .device
            .table
            .hold
            .zip(self.device.table.open_gate)
            .ok_or(Error::unsupported(Capabilities::GATES))?;
        // SAFETY: a live handle.
        Ok(Box::new(Gate(
            self.device.table.make("hold", |gate| unsafe { hold(self.raw, gate) })?,
            open,
        )))
    }
}

/// The stream, once it waits for what the default stream implies.
pub(crate) fn after_implied_waits(stream: &Member<PluginStream>) -> Result<&PluginStream> {
    for other in stream.implied() {
        other.mark()?.block(stream)?;
    }
    Ok(stream)
}

/// Waits for the work that is now queued on these streams of one device, and for none that comes
/// later.
pub(crate) fn finish(streams: &[Arc<PluginStream>]) -> Result<()> {
    if let [only] = streams {
        return only.synchronize();
    }
    let start = Instant::now();
    for event in streams.iter().map(|stream| stream.mark()).collect::<Result<Vec<_>>>()? {
        while event.query()? == Progress::Pending {
            thread::sleep((start.elapsed() / 16).min(Duration::from_millis(4)));
        }
    }
    Ok(())
}

/// It is leaked unless it can be shown to be idle.
impl Drop for PluginStream {
    fn drop(&mut self) {
        let Ok(_current) = self.device.make_current() else { return };
        // Core found it idle, but the default stream may since have put a record on it.
        if matches!(self.synchronize(), Ok(()) | Err(Error::DeviceFault(_))) {
            // SAFETY: the stream is ours and idle, and not used again.
            unsafe { (self.device.table.destroy_stream)(self.raw) }
        }
    }
}

struct Gate(Raw, unsafe extern "C" fn(Raw));

impl NativeGate for Gate {
    fn open(self: Box<Self>) {
        // SAFETY: the gate is opened once.
        unsafe { (self.1)(self.0) }
    }
}
