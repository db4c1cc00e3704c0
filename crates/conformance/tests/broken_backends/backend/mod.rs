//! A backend with kernels, memory, faults and native graphs, which is correct but for the one flaw
//! that is planted in its process. Each `has(..)` is such a flaw.

mod event;
mod fence;
mod graph;
pub(crate) mod kernels;
mod memory;
mod stream;

use std::ffi::c_void;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use device_sync_core::backend::*;
use device_sync_core::{Error, Result};
use event::BrokenEvent;
use fence::Fence;
use graph::{Action, Graph, HostNode};
use stream::{BrokenStream, DeviceState, Kind, Queue};

use crate::flaws::Flaw::*;
use crate::flaws::has;

#[derive(Default)]
pub(crate) struct Broken {
    current: CurrentDevice,
    devices: [Arc<DeviceState>; 2],
}

impl Broken {
    /// The device, if it exists and has not faulted.
    fn device(&self, index: usize) -> Result<&Arc<DeviceState>> {
        if index >= self.devices.len() && has(DeviceIndexIsNotChecked) {
            // This stands for a driver that crashes on the index.
            std::process::abort();
        }
        let missing = || Error::driver("a device", 101, "it does not exist");
        let device = self.devices.get(index).ok_or_else(missing)?;
        device.health().map(|()| device)
    }
}

fn progress(is_done: bool) -> Progress {
    if is_done { Progress::Done } else { Progress::Pending }
}

// SAFETY: with no flaw, each operation waits for the fences of all that comes before it, and a fence
// is signalled under a lock after its work has returned. With one it is unsound on purpose, in a
// process that does nothing else.
unsafe impl DeviceGuardImpl for Broken {
    type Stream = BrokenStream;
    type Event = BrokenEvent;

    fn name(&self) -> &str {
        "broken"
    }

    fn device_count(&self) -> Result<usize> {
        Ok(self.devices.len())
    }

    fn capabilities(&self, _device: usize) -> Capabilities {
        Capabilities::GATES
            | Capabilities::TIMING
            | Capabilities::SLEEPING_WAIT
            | Capabilities::NOTIFY
            | Capabilities::CAPTURE
    }

    fn current_device(&self) -> Result<Option<usize>> {
        Ok(self.current.get())
    }

    fn exchange_device(&self, device: usize) -> Result<SavedDevice> {
        Ok(self.current.exchange(device))
    }

    unsafe fn restore_device(&self, saved: SavedDevice) -> Result<()> {
        if has(RestoreLeavesDeviceZero) {
            self.current.exchange(saved.device().unwrap_or(0));
        } else if !has(RestoreDoesNothing) {
            self.current.restore(saved);
        }
        Ok(())
    }

    fn create_stream(&self, device: usize, options: &StreamOptions) -> Result<BrokenStream> {
        let kind = match options.kind {
            StreamKind::Blocking if has(BlockingFlagIsIgnored) => StreamKind::NonBlocking,
            StreamKind::NonBlocking if has(EveryStreamBlocks) => StreamKind::Blocking,
            kind => kind,
        };
        let device = Arc::clone(self.device(device)?);
        let queue = device.streams.add(Queue::default(), kind);
        Ok(BrokenStream { queue, kind, device, dropped: Fence::default() })
    }

    fn query_stream(&self, stream: &BrokenStream) -> Result<Progress> {
        let is_idle = stream.backlog().iter().all(Fence::is_signalled);
        stream.check_live().map(|()| progress(is_idle || has(StreamIsAlwaysIdle)))
    }

    fn synchronize_stream(&self, stream: &BrokenStream) -> Result<()> {
        stream.check_live()?;
        if !has(SynchronizeDoesNothing) {
            stream.backlog().iter().for_each(|fence| fence.wait(None));
        }
        stream.device.health()
    }

    fn synchronize_device(&self, device: usize) -> Result<()> {
        let device = self.device(device)?;
        if !has(DeviceSynchronizeDoesNothing) {
            device.end().wait(None);
        }
        device.health()
    }

    fn launch_host_fn(&self, stream: &BrokenStream, work: HostFn) -> Result<()> {
        stream.check_live()?;
        let device = Arc::clone(&stream.device);
        let run = move || match device.health() {
            Err(_) if has(HostWorkIsLostAfterAFault) => std::mem::forget(work),
            Err(_) if has(HostWorkIsNotToldOfAFault) => _ = work.run(Ok(())),
            status => _ = work.run(status),
        };
        if has(HostWorkRunsInline) {
            run();
            return Ok(());
        }
        stream.submit(Kind::Host, |after| {
            let end = Fence::of_work(after.clone(), run);
            if has(HostWorkIsNotWaitedFor) { Fence::of_all(after) } else { end }
        });
        Ok(())
    }

    fn hold(&self, stream: &BrokenStream) -> Result<Box<dyn NativeGate>> {
        stream.check_live()?;
        let gate = if has(GateDoesNothing) { Fence::signalled() } else { Fence::default() };
        stream.device.fault.signals(&gate);
        stream.submit(Kind::Gate, |mut after| {
            if has(GateOpensEarlierGates) {
                after.iter().for_each(|earlier| gate.signals(earlier));
            }
            after.push(gate.clone());
            Fence::of_all(after)
        });
        Ok(Box::new(gate))
    }

    fn create_event(&self, device: usize, _options: &EventOptions) -> Result<BrokenEvent> {
        self.device(device).cloned().map(BrokenEvent::new)
    }

    fn record_event(&self, event: &BrokenEvent, stream: &BrokenStream) -> Result<RecordOutcome> {
        event.record(stream)
    }

    fn block_event(&self, event: &BrokenEvent, stream: &BrokenStream) -> Result<()> {
        event.block(stream)
    }

    fn join_streams(
        &self,
        waiter: &BrokenStream,
        source: &BrokenStream,
        scratch: &BrokenEvent,
    ) -> Result<()> {
        let (waiter, source) =
            if has(JoinGoesTheWrongWay) { (source, waiter) } else { (waiter, source) };
        scratch.record(source).and_then(|_| scratch.block(waiter))
    }

    fn query_event(&self, event: &BrokenEvent) -> Result<Progress> {
        let is_done = event.fence()?.is_signalled() || has(EventIsAlwaysDone);
        event.device.health().map(|()| progress(is_done))
    }

    fn wait_event(&self, event: &BrokenEvent, deadline: Option<Instant>) -> Result<Progress> {
        if has(SleepingWaitReturnsAtOnce) {
            return Ok(Progress::Done);
        }
        let fence = event.fence()?;
        fence.wait(deadline.filter(|_| !has(SleepingWaitIgnoresItsDeadline)));
        let is_done = fence.is_signalled() || has(TimeoutCountsAsDone);
        event.device.health().map(|()| progress(is_done))
    }

    fn notify_event(&self, event: &BrokenEvent, waker: Waker) -> Result<()> {
        let newest = Arc::clone(&event.newest);
        event.fence()?.then(move || {
            if has(NotifyTakesTheNewestVersion) {
                let newest = newest.lock().fence();
                _ = newest.map(|fence| fence.then(|| waker.wake()));
            } else if !has(NotifyNeverWakes) {
                waker.wake();
            }
        });
        Ok(())
    }

    fn elapsed_ms(&self, start: &BrokenEvent, end: &BrokenEvent) -> Result<f64> {
        start.elapsed_ms(end)
    }

    fn memory_model(&self, _device: usize) -> MemoryModel {
        MemoryModel::Pointers
    }

    fn allocate_memory(
        &self,
        device: usize,
        kind: MemoryKind,
        bytes: usize,
    ) -> Result<Option<usize>> {
        let device = self.device(device)?;
        if has(AllocationWaitsForTheDevice) {
            device.end().wait(None);
        }
        memory::allocate(kind, bytes)
    }

    unsafe fn free_memory(&self, _: usize, _: MemoryKind, allocation: usize) -> Result<()> {
        memory::free(allocation);
        Ok(())
    }

    fn memory_info(&self, device: usize) -> Result<MemoryInfo> {
        self.device(device).map(|_| memory::info())
    }

    unsafe fn queue_copy(
        &self,
        stream: &BrokenStream,
        from: Address,
        to: Address,
        bytes: usize,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { memory::copy(stream, from, to, bytes) }
    }

    unsafe fn queue_fill(
        &self,
        stream: &BrokenStream,
        to: Address,
        bytes: usize,
        pattern: [u8; 4],
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { memory::fill(stream, to, bytes, pattern) }
    }

    fn is_capturing(&self, stream: &BrokenStream) -> Result<bool> {
        let is_default = stream.kind == StreamKind::Default;
        if is_default && stream.queue.implied().iter().any(|queue| queue.capture().is_some()) {
            return Err(Error::Capturing);
        }
        Ok(stream.queue.capture().is_some() && !has(CaptureIsDenied))
    }

    fn has_native_graphs(&self, _device: usize) -> bool {
        true
    }

    unsafe fn begin_capture(&self, stream: &BrokenStream) -> Result<()> {
        stream.begin_capture()
    }

    unsafe fn end_capture(&self, stream: &BrokenStream) -> Result<NativeGraph> {
        stream.end_capture()
    }

    unsafe fn capture_host_fn(
        &self,
        stream: &BrokenStream,
        call: unsafe extern "C" fn(*mut c_void),
        data: *mut c_void,
    ) -> Result<()> {
        let node = HostNode(call, data.expose_provenance());
        if has(CaptureRunsItsHostNodes) {
            stream.submit(Kind::Host, |after| Fence::of_work(after, move || node.call()));
        }
        stream.add_node(Action::Host(node))
    }

    unsafe fn capture_record(&self, event: &BrokenEvent, stream: &BrokenStream) -> Result<()> {
        stream.add_node(Action::Record(Arc::clone(&event.newest)))
    }

    unsafe fn capture_graph(&self, graph: &NativeGraph, stream: &BrokenStream) -> Result<()> {
        stream.add_node(Action::Graph(Graph::of(graph).clone()))
    }

    unsafe fn launch_graph(&self, graph: &NativeGraph, stream: &BrokenStream) -> Result<()> {
        stream.launch(Graph::of(graph))
    }
}

impl NativeGate for Fence {
    fn open(self: Box<Self>) {
        self.signal();
    }
}
