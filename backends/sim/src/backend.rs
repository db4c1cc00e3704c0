//! The backend trait, over the engine.

use std::cell::Cell;
use std::fmt;
use std::panic::Location;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::Waker;
use std::time::Instant;

use device_sync_core::backend::{
    CurrentDevice, EventOptions, HostFn, MemoryModel, NativeGate, Progress, RecordOutcome,
    SavedDevice, StreamKind, StreamOptions, signed_ms,
};
use device_sync_core::registry::simulation::adopt_thread;
use device_sync_core::sync::Mutex;
use device_sync_core::{Capabilities, DeviceGuardImpl, Error, EventFlags, Result, Stream};

use crate::engine::{Engine, Guard, take_site};
use crate::options::Sim;
use crate::plan::Site;
use crate::probe::Thread;
use crate::schedule::Schedule;
use crate::world::{Operation, Point};

thread_local! {
    /// Whether this is one of core's workers, whose calls never move the schedule.
    static IS_WORKER: Cell<bool> = const { Cell::new(false) };
}

/// The simulator's backend, from [`Sim::backend`]. [`Sim::run`] has its own.
pub struct SimBackend {
    pub(crate) engine: Arc<Engine>,
    /// Tells its handles from another simulator's.
    id: u64,
    current: CurrentDevice,
    /// The seed of a standing backend's next schedule.
    next_seed: Option<Mutex<u64>>,
}

/// The simulator's native stream.
#[derive(Debug)]
pub struct SimStream {
    backend_id: u64,
    device: usize,
    /// Its schedule and its queue. `None` for a default stream, which every schedule has.
    place: Option<(u64, usize)>,
}

/// The simulator's native event.
pub struct SimEvent {
    backend_id: u64,
    device: usize,
    timed: bool,
    record: Mutex<Option<Record>>,
}

#[derive(Clone)]
struct Record {
    epoch: u64,
    point: Point,
    time: Option<Arc<OnceLock<Instant>>>,
}

impl SimEvent {
    /// What there is to wait for. All of an earlier schedule's work has ended.
    fn points(&self, state: &Guard<'_>) -> Vec<Point> {
        self.record
            .lock()
            .iter()
            .filter(|record| record.epoch == state.epoch)
            .map(|it| it.point)
            .collect()
    }

    fn time(&self) -> Result<Instant> {
        let time = self.record.lock().as_ref().and_then(|record| record.time.clone());
        time.ok_or(Error::NotRecorded)?.get().copied().ok_or(Error::NotFinished)
    }
}

/// Queues a kernel that faults the stream's device for the rest of the schedule.
#[track_caller]
pub fn queue_fault(stream: &Stream) -> Result<()> {
    let backend = stream.device().device_type().downcast::<SimBackend>()?;
    backend.launch(backend.native_stream(stream)?, None, Location::caller())
}

impl Sim {
    /// The simulator as an ordinary backend, to register. Each new thread that finds it idle gets
    /// the next schedule. Nothing checks it for panics, its callbacks run when the system lets them,
    /// and it has no [`stalls`](Self::stalls).
    pub fn backend(&self) -> SimBackend {
        SimBackend { next_seed: Some(Mutex::new(self.seeds.start)), ..SimBackend::for_runs(self) }
    }
}

impl SimBackend {
    pub(crate) fn for_runs(options: &Sim) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        // Relaxed: only uniqueness matters.
        let id = NEXT.fetch_add(1, Ordering::Relaxed);
        Self {
            engine: Engine::new(options),
            id,
            current: CurrentDevice::default(),
            next_seed: None,
        }
    }

    /// The state, for a call about `device`.
    fn enter(&self, device: usize) -> Result<Guard<'_>> {
        let state = self.engine.enter();
        if state.ty.is_some() && !state.is_host() {
            // Another of the test's threads. Its completions can now be part of a deadlock too.
            adopt_thread(state.ty);
        }
        if device >= state.options.devices {
            return Err(Error::driver("the simulator", 101, "no such device"));
        }
        state.world.health(device).map(|()| state)
    }

    /// Anyone can call the backend's methods, with any simulator's handles.
    fn require_own(&self, backend_id: u64) -> Result<()> {
        let foreign = || Error::InvalidHandle { problem: "it is another simulator's".into() };
        (backend_id == self.id).then_some(()).ok_or_else(foreign)
    }

    fn enter_event(&self, event: &SimEvent) -> Result<Guard<'_>> {
        self.require_own(event.backend_id)?;
        self.enter(event.device)
    }

    fn enter_stream(&self, stream: &SimStream) -> Result<(Guard<'_>, usize)> {
        self.require_own(stream.backend_id)?;
        let state = self.enter(stream.device)?;
        match stream.place {
            None => Ok((state, stream.device)),
            Some((epoch, queue)) if epoch == state.epoch => Ok((state, queue)),
            Some(_) => Err(Error::InvalidHandle {
                problem: "the stream is from an earlier schedule; make it inside the closure"
                    .into(),
            }),
        }
    }

    /// As `enter_stream`, once the stream has room for another operation.
    fn enter_to_push(&self, stream: &SimStream) -> Result<(Guard<'_>, usize)> {
        let (mut state, queue) = self.enter_stream(stream)?;
        let Some(depth) = state.options.queue_depth.filter(|_| !is_worker()) else {
            return Ok((state, queue));
        };
        let room = state.world.room(queue, depth);
        self.engine.reach(&mut state, &[room], None)?;
        drop(state);
        self.enter_stream(stream)
    }

    /// Makes the calling thread the one whose calls move the schedule.
    fn become_host(&self, state: &mut Guard<'_>) {
        if !is_worker() && !state.is_host() {
            state.stats.host = Some(Thread::current());
            if let Some(mut seed) =
                self.next_seed.as_ref().filter(|_| state.world.is_idle()).map(Mutex::lock)
            {
                state.world.schedule = Schedule::new(*seed);
                *seed += 1;
            }
        }
    }

    fn launch(&self, stream: &SimStream, work: Option<HostFn>, site: Site) -> Result<()> {
        let (mut state, queue) = self.enter_to_push(stream)?;
        self.become_host(&mut state);
        state.world.push_work(queue, work, site);
        self.engine.advance_after_change(&mut state);
        Ok(())
    }

    fn poll(&self, mut state: Guard<'_>, device: usize, points: &Arc<[Point]>) -> Result<Progress> {
        let progress = self.engine.poll(&mut state, points)?;
        state.world.health(device).map(|()| progress)
    }

    fn wait(
        &self,
        mut state: Guard<'_>,
        device: usize,
        points: &[Point],
        deadline: Option<Instant>,
    ) -> Result<Progress> {
        let progress = self.engine.reach(&mut state, points, deadline)?;
        state.world.health(device).map(|()| progress)
    }
}

/// Whether this thread runs callbacks or host work, whose calls do not count as the host's.
fn is_worker() -> bool {
    IS_WORKER.get() || Engine::is_in_item()
}

fn out_of_memory(call: &str) -> Error {
    Error::driver(call, 2, "an injected failure: out of memory")
}

// SAFETY: a queue starts an operation only when the one before is done, under one lock, which every
// answer also takes. Points are copied when they are waited for. Queues outlive their handles.
unsafe impl DeviceGuardImpl for SimBackend {
    type Stream = SimStream;
    type Event = SimEvent;

    fn name(&self) -> &str {
        "simulator"
    }

    fn device_count(&self) -> Result<usize> {
        Ok(self.engine.lock().options.devices)
    }

    fn capabilities(&self, _device: usize) -> Capabilities {
        Capabilities::PRIORITIES
            | Capabilities::TIMING
            | Capabilities::GATES
            | Capabilities::SLEEPING_WAIT
            | Capabilities::NOTIFY
    }

    /// So that the same request fails in every run of a seed.
    fn pools_events(&self) -> bool {
        false
    }

    fn memory_model(&self, _device: usize) -> MemoryModel {
        MemoryModel::HostWithJunk
    }

    fn prepare_worker(&self) {
        // With no thread to be had, a job runs on the program's own, which is no worker afterwards.
        IS_WORKER.set(!Engine::is_in_item());
    }

    fn current_device(&self) -> Result<Option<usize>> {
        Ok(self.current.get())
    }

    fn exchange_device(&self, device: usize) -> Result<SavedDevice> {
        Ok(self.current.exchange(device))
    }

    unsafe fn restore_device(&self, saved: SavedDevice) -> Result<()> {
        self.current.restore(saved);
        Ok(())
    }

    fn create_stream(&self, device: usize, options: &StreamOptions) -> Result<SimStream> {
        if options.kind == StreamKind::Default {
            return Ok(SimStream { backend_id: self.id, device, place: None });
        }
        let mut state = self.enter(device)?;
        self.become_host(&mut state);
        state.stats.streams += 1;
        if state.options.failing_stream == Some(state.stats.streams) {
            return Err(out_of_memory("creating a stream"));
        }
        Ok(SimStream {
            backend_id: self.id,
            device,
            place: Some((
                state.epoch,
                state.world.add_queue(device, options.kind, options.name.as_deref()),
            )),
        })
    }

    fn query_stream(&self, stream: &SimStream) -> Result<Progress> {
        self.require_own(stream.backend_id)?;
        let (mut state, queue) = match self.enter_stream(stream) {
            Err(Error::InvalidHandle { .. }) => return Ok(Progress::Done),
            entered => entered?,
        };
        let backlog = state.world.backlog(queue);
        self.poll(state, stream.device, &backlog)
    }

    fn synchronize_stream(&self, stream: &SimStream) -> Result<()> {
        let (mut state, queue) = self.enter_stream(stream)?;
        let backlog = state.world.backlog(queue);
        self.wait(state, stream.device, &backlog, None).map(drop)
    }

    fn synchronize_device(&self, device: usize) -> Result<()> {
        let state = self.enter(device)?;
        let tails = state.world.tails(|other| other == device);
        self.wait(state, device, &tails, None).map(drop)
    }

    fn launch_host_fn(&self, stream: &SimStream, work: HostFn) -> Result<()> {
        self.launch(stream, Some(work), take_site().unwrap_or(Location::caller()))
    }

    fn hold(&self, stream: &SimStream) -> Result<Box<dyn NativeGate>> {
        let (mut state, queue) = self.enter_to_push(stream)?;
        let (engine, epoch) = (Arc::clone(&self.engine), state.epoch);
        Ok(Box::new(SimGate { engine, epoch, gate: state.world.shut_gate(queue) }))
    }

    fn create_event(&self, device: usize, options: &EventOptions) -> Result<SimEvent> {
        let mut state = self.enter(device)?;
        state.stats.events += u64::from(!is_worker());
        if state.options.failing_event == Some(state.stats.events) && !is_worker() {
            return Err(out_of_memory("creating an event"));
        }
        Ok(SimEvent {
            backend_id: self.id,
            device,
            timed: options.flags.contains(EventFlags::TIMING),
            record: Mutex::default(),
        })
    }

    fn record_event(&self, event: &SimEvent, stream: &SimStream) -> Result<RecordOutcome> {
        self.require_own(event.backend_id)?;
        let (mut state, queue) = self.enter_to_push(stream)?;
        let time = event.timed.then(Arc::default);
        state.world.push(queue, Operation::Stamp(time.clone()));
        *event.record.lock() =
            Some(Record { epoch: state.epoch, point: state.world.tail(queue), time });
        Ok(RecordOutcome::default())
    }

    fn block_event(&self, event: &SimEvent, stream: &SimStream) -> Result<()> {
        self.require_own(event.backend_id)?;
        let (mut state, queue) = self.enter_to_push(stream)?;
        for point in event.points(&state) {
            state.world.push(queue, Operation::Wait(point));
        }
        Ok(())
    }

    fn query_event(&self, event: &SimEvent) -> Result<Progress> {
        let state = self.enter_event(event)?;
        let points = event.points(&state);
        self.poll(state, event.device, &points.into())
    }

    fn wait_event(&self, event: &SimEvent, deadline: Option<Instant>) -> Result<Progress> {
        let state = self.enter_event(event)?;
        let points = event.points(&state);
        self.wait(state, event.device, &points, deadline)
    }

    fn notify_event(&self, event: &SimEvent, waker: Waker) -> Result<()> {
        self.require_own(event.backend_id)?;
        let mut state = self.engine.lock();
        let point = event.points(&state).pop().unwrap_or(Point { queue: event.device, count: 0 });
        state.world.subscribe(point, waker);
        self.engine.notify_change(&mut state);
        Ok(())
    }

    fn elapsed_ms(&self, start: &SimEvent, end: &SimEvent) -> Result<f64> {
        Ok(signed_ms(start.time()?, end.time()?))
    }
}

struct SimGate {
    engine: Arc<Engine>,
    epoch: u64,
    gate: u64,
}

impl NativeGate for SimGate {
    fn open(self: Box<Self>) {
        let mut state = self.engine.lock();
        if state.epoch == self.epoch {
            state.world.open_gate(self.gate);
            self.engine.advance_after_change(&mut state);
        }
    }
}

impl fmt::Debug for SimBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SimBackend").finish_non_exhaustive()
    }
}

impl fmt::Debug for SimEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SimEvent").field("device", &self.device).finish_non_exhaustive()
    }
}
