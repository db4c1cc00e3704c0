//! The native stream.

use std::ffi::c_void;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use device_sync_core::backend::{HostFn, Member, NativeGate, Progress};
use device_sync_core::{Capabilities, Error, EventFlags, Result};

use crate::PluginEvent;
use crate::driver::{Raw, Status, Table};

/// A plugin's stream. [`PluginStreamExt`](crate::PluginStreamExt) gives its handle.
#[derive(Debug)]
pub struct PluginStream {
    pub(crate) raw: Raw,
    device: u32,
    table: &'static Table,
}

impl PluginStream {
    pub(crate) fn create(table: &'static Table, device: u32, level: i32) -> Result<Self> {
        let raw = match (level, table.create_stream_with_priority) {
            (0, _) => {
                // SAFETY: `raw` is valid to write.
                table.make("create_stream", |raw| unsafe { (table.create_stream)(device, raw) })
            }
            // SAFETY: as above.
            (_, Some(create)) => table
                .make("create_stream_with_priority", |raw| unsafe { create(device, level, raw) }),
            (_, None) => Err(Error::unsupported(Capabilities::PRIORITIES)),
        }?;
        Ok(Self { raw, device, table })
    }

    pub(crate) fn query(&self) -> Result<Progress> {
        // SAFETY: a live handle.
        self.table.ask("query_stream", |done| unsafe { (self.table.query_stream)(self.raw, done) })
    }

    fn synchronize(&self) -> Result<()> {
        // SAFETY: a live handle.
        self.table.check("synchronize_stream", unsafe { (self.table.synchronize_stream)(self.raw) })
    }

    /// A new event at its present end. Its device must be current.
    fn mark(&self) -> Result<PluginEvent> {
        let event = PluginEvent::create(self.table, self.device, EventFlags::empty())?;
        event.record(self).map(|()| event)
    }

    pub(crate) fn launch(&self, work: HostFn) -> Result<()> {
        type Data = (HostFn, &'static Table);
        unsafe extern "C" fn run(data: *mut c_void, status: Status) {
            // SAFETY: it is the box from below, and the plugin calls back once.
            let (work, table) = *unsafe { Box::from_raw(data.cast::<Data>()) };
            work.run(table.check("earlier work on the stream", status));
        }
        let data: *mut Data = Box::into_raw(Box::new((work, self.table)));
        // SAFETY: a live handle. If the plugin refuses the function, the box is still ours.
        unsafe {
            let queued = self
                .table
                .check("launch_host_fn", (self.table.launch_host_fn)(self.raw, run, data.cast()));
            queued.inspect_err(|_| drop(Box::from_raw(data)))
        }
    }

    pub(crate) fn hold(&self) -> Result<Box<dyn NativeGate>> {
        let (hold, open) = self
            .table
            .hold
            .zip(self.table.open_gate)
            .ok_or(Error::unsupported(Capabilities::GATES))?;
        // SAFETY: a live handle.
        Ok(Box::new(Gate(self.table.make("hold", |gate| unsafe { hold(self.raw, gate) })?, open)))
    }
}

/// The stream, once it waits for what the default stream implies.
pub(crate) fn coupled(stream: &Member<PluginStream>) -> Result<&PluginStream> {
    let implied = stream.implied();
    // An event is made and destroyed with its device current.
    let _current =
        (!implied.is_empty()).then(|| Current::switch(stream.table, stream.device)).transpose()?;
    for other in implied {
        other.mark()?.block(stream)?;
    }
    Ok(stream)
}

/// Waits for the work that is now queued on these streams of one device, and for none that comes later.
pub(crate) fn finish(streams: &[Arc<PluginStream>]) -> Result<()> {
    let [first, _, ..] = streams else {
        return streams.iter().try_for_each(|only| only.synchronize());
    };
    let _current = Current::switch(first.table, first.device)?;
    let start = Instant::now();
    for event in streams.iter().map(|stream| stream.mark()).collect::<Result<Vec<_>>>()? {
        while event.query()? == Progress::Pending {
            thread::sleep((start.elapsed() / 16).min(Duration::from_millis(4)));
        }
    }
    Ok(())
}

impl Drop for PluginStream {
    fn drop(&mut self) {
        // Core found it idle, but the default stream may since have put a record on it.
        let _ = self.synchronize();
        // SAFETY: the stream is ours and idle, and not used again.
        unsafe { (self.table.destroy_stream)(self.raw) }
    }
}

/// Puts back the thread's device, where the plugin has one.
struct Current(Option<(unsafe extern "C" fn(i32) -> Status, i32)>);

impl Current {
    fn switch(table: &Table, device: u32) -> Result<Self> {
        Ok(Self(table.set_device.zip(table.exchange_device(device as i32)?)))
    }
}

impl Drop for Current {
    fn drop(&mut self) {
        // SAFETY: it is what `get_device` gave.
        self.0.into_iter().for_each(|(set, found)| _ = unsafe { set(found) });
    }
}

struct Gate(Raw, unsafe extern "C" fn(Raw));

impl NativeGate for Gate {
    fn open(self: Box<Self>) {
        // SAFETY: the gate is opened once.
        unsafe { (self.1)(self.0) }
    }
}
