//! What a program does to the model, and asks of it, behind core's back.

use std::sync::Arc;

use device_sync::backend::{NativeGate, StreamImport};
use device_sync::{Device, DeviceType, Result, Stream};

use super::engine::{Engine, Operation};
use super::{Model, shut_gate};
use crate::Buffer;
use crate::ledger::violation;
use crate::memory::Work;

fn engine_of(ty: DeviceType) -> Arc<Engine> {
    Arc::clone(&ty.downcast::<Model>().unwrap_or_else(|error| violation(error)).engine)
}

/// Queues a kernel that uses `buffer`, behind core's back.
pub fn launch(stream: &Stream, buffer: &Buffer) -> Result<()> {
    push_natively(stream, Operation::Kernel(buffer.clone()))
}

/// Queues a kernel that uses memory, behind core's back.
pub(crate) fn queue(stream: &Stream, kernel: Work) -> Result<()> {
    push_natively(stream, Operation::Memory(kernel))
}

fn push_natively(stream: &Stream, operation: Operation) -> Result<()> {
    let native = stream.device().device_type().downcast::<Model>()?.native_stream(stream)?;
    let mut state = native.engine.lock();
    state.push(native.queue, operation);
    native.engine.publish(state);
    Ok(())
}

/// Holds the stream behind core's back, as a long kernel would, until the result is opened.
pub fn stall(stream: &Stream) -> Result<Box<dyn NativeGate>> {
    let native = stream.device().device_type().downcast::<Model>()?.native_stream(stream)?;
    Ok(shut_gate(native, native.engine.lock()))
}

/// A stream that core did not create. If it has a buffer, core is to destroy it once it is idle, and
/// that frees the buffer.
pub fn import(device: Device, owned: Option<&Buffer>) -> Result<Stream> {
    let backend = device.device_type().downcast::<Model>()?;
    let mut import = StreamImport::default();
    import.keeps_alive = owned.is_some();
    let mut native =
        backend.add_stream(&mut backend.engine.lock(), device.index(), import.options.kind);
    native._owner = owned.map(|buffer| Box::new(buffer.owner()) as _);
    // SAFETY: it is a new, non-blocking stream of the device.
    unsafe { backend.import_stream(device, native, import) }
}

/// Faults the device, and tells nobody.
pub fn fault(device: Device) {
    let engine = engine_of(device.device_type());
    let mut state = engine.lock();
    state.faulted[device.index()] = true;
    engine.publish(state);
}

/// Ends the device's fault, as a simulator does between two runs.
pub fn repair(device: Device) {
    engine_of(device.device_type()).lock().faulted[device.index()] = false;
}

/// Whether the device has faulted, whether or not core knows.
pub fn is_faulted(device: Device) -> bool {
    engine_of(device.device_type()).lock().faulted[device.index()]
}

/// How many streams the backend has made and not destroyed, but for default ones.
pub fn live_streams(ty: DeviceType) -> usize {
    engine_of(ty).lock().live_streams
}

/// How many native graphs the backend has made and not destroyed.
pub(crate) fn live_graphs(ty: DeviceType) -> usize {
    engine_of(ty).lock().live_graphs
}
