//! A backend that knows what is really pending, and fails where the plan says.
//!
//! It has two devices, and one thread for all host functions, as a GPU's driver has. A faulted
//! device drops its kernels, waits and gates, and still runs its host functions with the error.
//! The polled style has native graphs.

mod capture;
mod control;
mod engine;
mod event;
mod graph;
mod transfer;

use std::ffi::c_void;
use std::fmt;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use capture::Action;
pub use control::{fault, import, is_faulted, launch, live_streams, repair, stall};
pub(crate) use control::{live_graphs, queue};
use device_sync::backend::{
    Address, CurrentDevice, EventOptions, HostFn, IpcHandle, MemoryKind, MemoryModel, NativeGate,
    NativeGraph, Progress, RecordOutcome, SavedDevice, StreamKind, StreamOptions,
};
use device_sync::{Capabilities, Device, DeviceGuardImpl, Error, MemoryInfo, Result};
use engine::{Engine, HostCall, HostNode, Operation, Point, State};
pub use event::ModelEvent;
use event::Record;
use parking_lot::MutexGuard;

use crate::failure::{Site, strike};
use crate::ledger::violation;
use crate::{Way, memory};

/// How many bytes of memory each device has.
pub(crate) const CAPACITY: usize = 8 << 20;

/// How core learns that the model's events have been reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// It asks again and again, and the model has a driver and a fence, as with CUDA and HIP.
    Polled,
    /// The model tells it, as the CPU backend does.
    Notifying,
}

/// The backend.
pub struct Model {
    engine: Arc<Engine>,
    style: Style,
    current: CurrentDevice,
}

/// The model's stream.
pub struct ModelStream {
    engine: Arc<Engine>,
    device: usize,
    queue: usize,
    _owner: Option<Box<dyn Send + Sync>>,
}

/// Registers a model under `name`, and gives its devices.
pub fn register(name: &str, style: Style) -> Result<[Device; 2]> {
    let model = Model { engine: Engine::start(), style, current: CurrentDevice::default() };
    let ty = device_sync::register(name, model)?;
    Ok([ty.device(0)?, ty.device(1)?])
}

fn panic_if_planned() {
    if strike(Site::Infallible).is_some() {
        resume_unwind(Box::new("an injected panic"));
    }
}

fn progress(is_reached: bool) -> Progress {
    if is_reached { Progress::Done } else { Progress::Pending }
}

fn shut_gate(stream: &ModelStream, mut state: MutexGuard<'_, State>) -> Box<dyn NativeGate> {
    state.gates_made += 1;
    let gate = state.gates_made;
    state.shut.insert(gate);
    state.push(stream.queue, Operation::Gate(gate));
    stream.engine.publish(state);
    Box::new(ModelGate(Arc::clone(&stream.engine), gate))
}

impl Model {
    /// Fails here if the plan says so, or if the device has faulted.
    fn enter_at(&self, site: Site, device: usize) -> Result<MutexGuard<'_, State>> {
        let doomed = match strike(site) {
            None => None,
            Some(Way::Fault) => Some(device),
            Some(Way::FaultElsewhere) => Some(1 - device),
            Some(Way::Panic) => resume_unwind(Box::new("an injected panic")),
            Some(_) => return Err(Error::driver("the model", 2, "an injected error")),
        };
        if let Some(doomed) = doomed {
            let mut state = self.engine.lock();
            state.faulted[doomed] = true;
            self.engine.publish(state);
        }
        let state = self.engine.lock();
        state.health(device).map(|()| state)
    }

    fn enter(&self, device: usize) -> Result<MutexGuard<'_, State>> {
        self.enter_at(Site::Call, device)
    }

    fn add_stream(&self, state: &mut State, device: usize, kind: StreamKind) -> ModelStream {
        state.live_streams += usize::from(kind != StreamKind::Default);
        ModelStream {
            engine: Arc::clone(&self.engine),
            device,
            queue: state.add_queue(device, kind),
            _owner: None,
        }
    }

    /// How many more bytes the device can allocate.
    fn room(&self, device: usize) -> usize {
        CAPACITY - memory::in_use(|home| home == self.home(device, MemoryKind::Device))
    }

    fn push(&self, stream: &ModelStream, operation: Operation) -> Result<()> {
        let mut state = self.enter(stream.device)?;
        state.push(stream.queue, operation);
        self.engine.publish(state);
        Ok(())
    }

    fn add_node(&self, stream: &ModelStream, action: Action) -> Result<()> {
        self.enter(stream.device).map(|mut state| state.captures.add(stream.queue, action))
    }
}

/// What keeps the stream from being idle.
fn backlog(state: &State, stream: &ModelStream) -> Vec<Point> {
    state.captures.forbid(stream.queue, "a question about a stream");
    let is_default = state.queues[stream.queue].kind == StreamKind::Default;
    let blocking = if is_default { state.implied(stream.queue) } else { Vec::new() };
    blocking.into_iter().chain([state.tail(stream.queue)]).collect()
}

// SAFETY: a queue starts an operation only when the one before is done, under one lock, which every
// answer also takes. A call fails before it changes anything.
unsafe impl DeviceGuardImpl for Model {
    type Stream = ModelStream;
    type Event = ModelEvent;

    fn name(&self) -> &str {
        "model"
    }

    fn device_count(&self) -> Result<usize> {
        self.enter(0).map(|_| 2)
    }

    fn capabilities(&self, _device: usize) -> Capabilities {
        panic_if_planned();
        let shared = Capabilities::GATES
            | Capabilities::TIMING
            | Capabilities::IPC
            | Capabilities::PRIORITIES;
        match self.style {
            Style::Polled => shared | Capabilities::CAPTURE,
            Style::Notifying => shared | Capabilities::NOTIFY | Capabilities::SLEEPING_WAIT,
        }
    }

    fn has_driver(&self) -> bool {
        self.style == Style::Polled
    }

    fn has_device_fence(&self) -> bool {
        self.style == Style::Polled
    }

    fn may_trim_events(&self) -> bool {
        panic_if_planned();
        true
    }

    fn prepare_worker(&self) {
        panic_if_planned();
    }

    fn current_device(&self) -> Result<Option<usize>> {
        Ok(self.current.get())
    }

    fn exchange_device(&self, device: usize) -> Result<SavedDevice> {
        self.enter(device).map(|_| self.current.exchange(device))
    }

    unsafe fn restore_device(&self, saved: SavedDevice) -> Result<()> {
        self.current.restore(saved);
        panic_if_planned();
        Ok(())
    }

    fn create_stream(&self, device: usize, options: &StreamOptions) -> Result<ModelStream> {
        Ok(self.add_stream(&mut *self.enter(device)?, device, options.kind))
    }

    fn query_stream(&self, stream: &ModelStream) -> Result<Progress> {
        let state = self.enter(stream.device)?;
        Ok(progress(backlog(&state, stream).into_iter().all(|point| state.is_reached(point))))
    }

    fn synchronize_stream(&self, stream: &ModelStream) -> Result<()> {
        let state = self.enter(stream.device)?;
        let points = backlog(&state, stream);
        self.engine.wait_for(state, stream.device, &points)
    }

    fn synchronize_device(&self, device: usize) -> Result<()> {
        let state = self.enter(device)?;
        let points = state.tails(|queue| queue.device == device);
        points.iter().for_each(|&(queue, _)| state.captures.forbid(queue, "a wait for the device"));
        self.engine.wait_for(state, device, &points)
    }

    fn launch_host_fn(&self, stream: &ModelStream, work: HostFn) -> Result<()> {
        let queue = |raw: *mut c_void| {
            self.push(stream, Operation::Host(Some(HostCall::Once(raw.expose_provenance()))))
        };
        // SAFETY: the engine runs it once, and a `push` that fails has queued nothing.
        unsafe { work.queue_raw(queue) }
    }

    fn hold(&self, stream: &ModelStream) -> Result<Box<dyn NativeGate>> {
        let mut state = self.enter(stream.device)?;
        let next = state.gates_made + 1;
        state.cores_gates.insert(next);
        Ok(shut_gate(stream, state))
    }

    fn is_capturing(&self, stream: &ModelStream) -> Result<bool> {
        self.enter(stream.device).map(|state| state.captures.frontier(stream.queue).is_some())
    }

    fn create_event(&self, device: usize, _options: &EventOptions) -> Result<ModelEvent> {
        self.enter(device).map(|_| ModelEvent { device, record: Arc::default() })
    }

    fn record_event(&self, event: &ModelEvent, stream: &ModelStream) -> Result<RecordOutcome> {
        let mut state = self.enter(stream.device)?;
        if let Some(frontier) = state.captures.frontier(stream.queue) {
            *event.record.lock() = Record::Captured(frontier.clone());
            return Ok(RecordOutcome::new(true));
        }
        state.push(stream.queue, Operation::Record);
        *event.record.lock() = Record::Queued { point: state.tail(stream.queue), polls: 0 };
        self.engine.publish(state);
        Ok(RecordOutcome::default())
    }

    fn block_event(&self, event: &ModelEvent, stream: &ModelStream) -> Result<()> {
        let mut state = self.enter(stream.device)?;
        if let Record::Captured(frontier) = &*event.record.lock() {
            return state.captures.wait(stream.queue, frontier);
        }
        let wait = event.point(&state)?.map_or(Operation::Record, Operation::Wait);
        state.push(stream.queue, wait);
        self.engine.publish(state);
        Ok(())
    }

    fn query_event(&self, event: &ModelEvent) -> Result<Progress> {
        let polls = event.count_poll(&self.engine.lock());
        let site = if polls > 2 { Site::RepeatedPoll } else { Site::Call };
        let state = self.enter_at(site, event.device)?;
        Ok(progress(event.point(&state)?.is_none_or(|point| state.is_reached(point))))
    }

    fn wait_event(&self, event: &ModelEvent, deadline: Option<Instant>) -> Result<Progress> {
        loop {
            let answer = self.query_event(event)?;
            if answer == Progress::Done || deadline.is_some_and(|at| Instant::now() >= at) {
                return Ok(answer);
            }
            std::thread::sleep(Duration::from_micros(200));
        }
    }

    fn notify_event(&self, event: &ModelEvent, waker: Waker) -> Result<()> {
        let mut state = self.enter(event.device)?;
        let point = event.point(&state)?.unwrap_or((0, 0));
        state.wakers.push((point, waker));
        self.engine.publish(state);
        Ok(())
    }

    fn elapsed_ms(&self, start: &ModelEvent, _end: &ModelEvent) -> Result<f64> {
        self.enter(start.device).map(|_| 1.0)
    }

    fn ipc_handle(&self, event: &ModelEvent) -> Result<IpcHandle> {
        self.enter(event.device).map(|_| [0; 64])
    }

    fn open_ipc_event(&self, device: usize, _handle: &IpcHandle) -> Result<ModelEvent> {
        self.create_event(device, &EventOptions::default())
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
        let _state = self.enter(device)?;
        let fits = kind == MemoryKind::Pinned || bytes <= self.room(device);
        Ok(fits.then(|| memory::allocate(self.home(device, kind), bytes)))
    }

    unsafe fn free_memory(&self, device: usize, kind: MemoryKind, allocation: usize) -> Result<()> {
        let state = self.enter(device)?;
        if !state.shut.is_disjoint(&state.cores_gates) {
            violation("memory was freed while a gate was shut");
        }
        memory::free(self.home(device, kind), allocation);
        Ok(())
    }

    fn memory_info(&self, device: usize) -> Result<MemoryInfo> {
        self.enter(device).map(|_| MemoryInfo::new(self.room(device), CAPACITY))
    }

    unsafe fn queue_copy(
        &self,
        stream: &ModelStream,
        from: Address,
        to: Address,
        bytes: usize,
    ) -> Result<()> {
        self.push(stream, Operation::Memory(self.copy(stream, from, to, bytes)))
    }

    unsafe fn queue_fill(
        &self,
        stream: &ModelStream,
        to: Address,
        bytes: usize,
        pattern: [u8; 4],
    ) -> Result<()> {
        self.push(stream, Operation::Memory(self.fill(stream, to, bytes, pattern)))
    }

    fn has_native_graphs(&self, _device: usize) -> bool {
        self.style == Style::Polled
    }

    unsafe fn begin_capture(&self, stream: &ModelStream) -> Result<()> {
        self.enter(stream.device).map(|mut state| state.captures.begin(stream.queue))
    }

    unsafe fn end_capture(&self, stream: &ModelStream) -> Result<NativeGraph> {
        // The capture ends even if the call then fails.
        let nodes = self.engine.lock().captures.end(stream.queue);
        Ok(graph::new(&self.engine, &mut *self.enter(stream.device)?, nodes?))
    }

    unsafe fn capture_host_fn(
        &self,
        stream: &ModelStream,
        call: unsafe extern "C" fn(*mut c_void),
        data: *mut c_void,
    ) -> Result<()> {
        self.add_node(stream, Action::Host(HostNode(call, data.expose_provenance())))
    }

    unsafe fn capture_record(&self, event: &ModelEvent, stream: &ModelStream) -> Result<()> {
        self.add_node(stream, Action::Record(Arc::downgrade(&event.record)))
    }

    unsafe fn capture_graph(&self, graph: &NativeGraph, stream: &ModelStream) -> Result<()> {
        self.add_node(stream, Action::Graph(Arc::clone(graph::body_of(graph))))
    }

    unsafe fn launch_graph(&self, graph: &NativeGraph, stream: &ModelStream) -> Result<()> {
        let mut state = self.enter(stream.device)?;
        graph::body_of(graph).launch(&mut state, stream.queue);
        self.engine.publish(state);
        Ok(())
    }
}

impl Drop for ModelStream {
    fn drop(&mut self) {
        let mut state = self.engine.lock();
        state.captures.forbid(self.queue, "the destruction of a stream");
        // Core hears that a host function has returned a moment before its queue does, so that gets time.
        let is_idle = |state: &State| state.is_idle(self.queue);
        if !(is_idle(&state) || state.faulted[self.device] && self.engine.soon(&mut state, is_idle))
        {
            violation("a stream was destroyed while it had work");
        }
        state.live_streams -= usize::from(state.queues[self.queue].kind != StreamKind::Default);
        drop(state);
        panic_if_planned();
    }
}

struct ModelGate(Arc<Engine>, u64);

impl NativeGate for ModelGate {
    fn open(self: Box<Self>) {
        let mut state = self.0.lock();
        state.shut.remove(&self.1);
        self.0.publish(state);
        panic_if_planned();
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Model").field(&self.style).finish()
    }
}

impl fmt::Debug for ModelStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ModelStream").field(&self.queue).finish()
    }
}
