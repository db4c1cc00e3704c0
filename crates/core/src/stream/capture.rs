//! A capture of ours: which streams have joined it, and the records and waits between them.
//!
//! It belongs to the thread that began it. On a device with native graphs the driver captures too.
//! On any other the backend hears nothing, and the data crate builds the graph from the [`Edge`]s.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::mem;
use std::rc::Rc;
use std::sync::atomic::{AtomicU32, Ordering};

use super::{Stream, StreamInner};
use crate::device::{
    Device, DynBackend, Error, NativeHandle, Result, RunningCapture, erase, lease_timer,
};
use crate::progress::{Point, Version};
use crate::threading::TimerLease;
use crate::threading::sync::thread_local;
use crate::values::{EventFlags, StreamId};

thread_local! {
    static CURRENT: RefCell<Option<State>> = const { RefCell::new(None) };
    /// The device of that capture. Every use reads this, so it has no destructor to check for.
    static DEVICE: Cell<Option<Device>> = const { Cell::new(None) };
}

/// A record or a wait inside a capture.
#[derive(Debug)]
pub enum Edge {
    /// The capture's next record. They are counted from 0.
    Record(StreamId),
    /// The stream waits for the record with this number.
    Wait(Stream, usize),
}

struct State {
    /// The high half of the numbers that its records are known by.
    serial: u32,
    records: u32,
    streams: BTreeMap<StreamId, Stream>,
    edges: Vec<Edge>,
    /// With native graphs, a record at the very start, for which each stream waits in order to join.
    start: Option<Rc<Version>>,
}

/// Lends this thread's capture to `change`, which must not call out. `None` if there is none.
fn with_state<T>(change: impl FnOnce(&mut State) -> T) -> Option<T> {
    CURRENT.try_with(|current| current.borrow_mut().as_mut().map(change)).ok().flatten()
}

/// Whether the stream is part of this thread's capture.
#[cold]
pub(super) fn has_joined(stream: StreamId) -> bool {
    with_state(|state| state.streams.contains_key(&stream)).unwrap_or(false)
}

/// This thread's capture. Dropping it ends it, and discards the graph.
#[derive(Debug)]
pub struct Capture {
    /// `None` once it has ended.
    open: Option<Open>,
    _thread: PhantomData<*const ()>,
}

struct Open {
    origin: Stream,
    _running: RunningCapture,
    /// The end of the capture may have jobs for workers.
    _lease: TimerLease,
}

impl Capture {
    /// The device on which this thread is capturing.
    #[inline(always)]
    pub fn device() -> Option<Device> {
        DEVICE.with(Cell::get)
    }

    /// Begins to capture `origin`.
    pub fn begin(origin: &Stream) -> Result<Self> {
        static SERIAL: AtomicU32 = AtomicU32::new(0);
        origin.check_usable()?;
        CURRENT.try_with(|_| ()).map_err(|_| Error::ThreadExiting)?;
        if Self::device().is_some() {
            return Err(Error::Capturing);
        }
        let device = origin.device();
        let start =
            device.has_native_graphs().then(|| Version::pooled(device, EventFlags::empty()));
        let (start, _lease) = (start.transpose()?.map(Rc::new), lease_timer()?);
        let _running = device.begin_capture()?;
        origin.0.lock_for_capture()?;
        if device.has_native_graphs() {
            // SAFETY: the lock keeps other threads off the stream.
            let begin = |table: &dyn DynBackend| unsafe { table.begin_capture(origin.native()) };
            device.with_device_current(begin).inspect_err(|_| origin.0.unlock_after_capture())?;
        }
        let state = State {
            // Relaxed: it only has to differ from recent ones, and from 0.
            serial: SERIAL.fetch_add(1, Ordering::Relaxed) | 1 << 31,
            records: 0,
            streams: [(origin.id(), origin.clone())].into(),
            edges: Vec::new(),
            start: start.clone(),
        };
        CURRENT.with(|current| *current.borrow_mut() = Some(state));
        DEVICE.with(|it| it.set(Some(device)));
        let open = Some(Open { origin: origin.clone(), _running, _lease });
        let capture = Self { open, _thread: PhantomData };
        if let Some(start) = start {
            origin.0.call(|table, stream| table.record_event(start.native(), stream))?;
        }
        Ok(capture)
    }

    /// Makes `stream` part of this thread's capture, after none of its work so far.
    pub fn join(stream: &Stream) -> Result<()> {
        stream.check_usable()?;
        if has_joined(stream.id()) {
            return Ok(());
        }
        let (graph, start) =
            Self::device().zip(with_state(|state| state.start.clone())).ok_or(Error::Capturing)?;
        if graph != stream.device() {
            return Err(Error::WrongGraphDevice { graph, found: stream.device() });
        }
        stream.0.lock_for_capture()?;
        with_state(|state| state.streams.insert(stream.id(), stream.clone()));
        let wait =
            |start: &Version| stream.0.call(|table, it| table.block_event(start.native(), it));
        start.as_deref().map_or(Ok(()), wait).inspect_err(|_| {
            with_state(|state| state.streams.remove(&stream.id()));
            stream.0.unlock_after_capture();
        })
    }

    /// The records and waits of this thread's capture since the last call.
    pub fn take_edges() -> Vec<Edge> {
        with_state(|state| mem::take(&mut state.edges)).unwrap_or_default()
    }

    /// Joins all streams back and lets them go. Gives the driver's graph, if it has its own.
    pub(crate) fn close(&mut self) -> Result<Option<NativeHandle>> {
        let Some(open) = self.open.take() else { return Ok(None) };
        let (origin, ty) = (&open.origin, open.origin.device().device_type());
        let start = with_state(|state| state.start.take()).flatten();
        let graph = start.map(|scratch| end_natively(origin, scratch.native())).transpose();
        let state = CURRENT.try_with(|current| current.borrow_mut().take()).ok().flatten();
        DEVICE.with(|it| it.set(None));
        if ty.is_forked_or_exiting() {
            mem::forget((open, state, graph));
            return ty.check_usable().and(Err(Error::Exiting));
        }
        state.iter().flat_map(|it| it.streams.values()).for_each(|it| it.0.unlock_after_capture());
        graph
    }
}

/// The driver's capture is ended whatever else fails, or it would never end.
fn end_natively(origin: &Stream, scratch: &NativeHandle) -> Result<NativeHandle> {
    origin.check_usable()?;
    let streams = with_state(|state| state.streams.values().cloned().collect::<Vec<_>>());
    let join_back = |side: &Stream| {
        side.0.call(|table, stream| table.record_event(scratch, stream))?;
        origin.0.call(|table, stream| table.block_event(scratch, stream))
    };
    let sides = streams.iter().flatten().filter(|it| *it != origin);
    let joined = sides.map(join_back).fold(Ok(()), Result::and);
    let device = origin.device();
    let _current = device.call(|_| device.make_current());
    // SAFETY: the locks keep other threads off the streams.
    let graph = device.record_fault(unsafe { device.table().end_capture(origin.native()) });
    joined.and(graph.map(|graph| NativeHandle::new(device, erase(graph))))
}

impl Drop for Capture {
    fn drop(&mut self) {
        let _ = self.close();
    }
}

impl std::fmt::Debug for Open {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.origin.fmt(f)
    }
}

impl StreamInner {
    /// Records on a stream that a capture of ours has.
    #[cold]
    pub(super) fn record_in_capture<T: DynBackend + ?Sized>(
        &self,
        table: &T,
        event: &NativeHandle,
    ) -> Result<Point> {
        if !has_joined(self.state.id) {
            return Err(Error::Capturing);
        }
        if self.native.device().has_native_graphs() {
            self.call(|_, stream| table.record_event(event, stream))?;
        }
        let add = |state: &mut State| {
            let index = state.records;
            state.records += 1;
            state.edges.push(Edge::Record(self.state.id));
            Point::captured_as(u64::from(state.serial) << 32 | u64::from(index))
        };
        with_state(add).ok_or(Error::Capturing)
    }
}

impl Stream {
    /// Waits for `version` if a capture of ours has a say in that, and returns whether it had.
    #[inline]
    pub(super) fn wait_in_capture(&self, version: &Version) -> Result<bool> {
        let is_concerned = self.0.capture_lock.is_captured()
            || version.is_captured()
            || Capture::device().is_some();
        if is_concerned { self.wait_in_capture_slow(version) } else { Ok(false) }
    }

    #[cold]
    fn wait_in_capture_slow(&self, version: &Version) -> Result<bool> {
        let number = version.record().and_then(|record| record.point.capture_number());
        let is_current = |number: &u64| with_state(|it| it.serial) == Some((number >> 32) as u32);
        if let Some(number) = number.filter(is_current) {
            Capture::join(self)?;
            if self.device().has_native_graphs() {
                self.0.call(|table, stream| table.block_event(version.native(), stream))?;
            }
            with_state(|state| state.edges.push(Edge::Wait(self.clone(), number as u32 as usize)));
            return Ok(true);
        }
        // A record in another capture cannot be waited for, nor one whose capture has ended.
        let is_ours = self.0.capture_lock.is_captured();
        let is_stray =
            version.is_captured() && !version.is_shared() && (is_ours || number.is_some());
        if is_stray || (is_ours && !has_joined(self.id())) {
            return Err(Error::Capturing);
        }
        // A replay would not come after outside work, be it the stream's own or what the stream has
        // waited for before it joined.
        let is_outside = !version.is_captured() && !version.is_shared() && !self.is_default();
        if is_outside && Capture::device() == Some(self.device()) {
            return self.wait_on_host(version).map(|()| true);
        }
        Ok(false)
    }
}
