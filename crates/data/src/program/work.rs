//! The nodes of a graph.

use std::collections::VecDeque;
use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{mem, ptr};

use device_sync_core::backend::Address;
use device_sync_core::extension::graph::{self, Replay};
use device_sync_core::extension::memory;
use device_sync_core::sync::Mutex;
use device_sync_core::{Device, Error, Event, EventFlags, Result, Stream};

use super::{Body, Program};
use crate::order::Site;

/// A node comes after the one before it on its stream.
pub(crate) struct Node {
    /// An index into the capture's streams.
    pub(crate) stream: usize,
    /// The name and the source line of its use. A wait has none.
    pub(crate) label: Option<(&'static str, Site)>,
    pub(crate) work: Work,
}

#[derive(Clone)]
pub(crate) enum Work {
    /// Whatever a `launch` has queued, which only the driver knows.
    Native,
    Host(Arc<HostNode>),
    Command(Command),
    Timestamp(Arc<Timestamp>),
    Graph(Arc<Program>),
    /// A wait for the node with this index.
    Wait(usize),
}

impl Work {
    /// Adds it to the driver's capture of `stream`.
    ///
    /// # Safety
    ///
    /// It, and all that it touches, outlives every replay.
    pub(crate) unsafe fn capture_natively(&self, stream: &Stream) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Host(node) => graph::capture_host_fn(
                    stream,
                    HostNode::call,
                    Arc::as_ptr(node).cast_mut().cast(),
                ),
                Self::Command(command) => command.queue(stream),
                Self::Timestamp(it) => graph::capture_record(&it.event.lock(), stream),
                Self::Graph(program) => match &program.body {
                    Body::Native(graph) => graph.capture(stream),
                    Body::Recorded(_) => Err(Error::NoNativeGraphs),
                },
                Self::Native | Self::Wait(_) => Ok(()),
            }
        }
    }
}

/// Work for the driver's copy engine.
#[derive(Clone, Copy)]
pub(crate) enum Command {
    Copy { from: Address, to: Address, bytes: usize },
    Fill { to: Address, bytes: usize, pattern: [u8; 4] },
}

impl Command {
    /// # Safety
    ///
    /// As for the backend's `queue_copy` or `queue_fill`.
    #[inline]
    pub(crate) unsafe fn queue(self, stream: &Stream) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Copy { from, to, bytes } => memory::copy(stream, from, to, bytes),
                Self::Fill { to, bytes, pattern } => memory::fill(stream, to, bytes, pattern),
            }
        }
    }
}

/// Host work that copies between two addresses. A driver's copy would block the caller.
///
/// # Safety
///
/// Whenever the work runs, both ranges are valid and apart, and nothing else writes the first or
/// touches the second.
pub(crate) unsafe fn copy_on_host(from: usize, to: usize, bytes: usize) -> impl FnMut() + Send {
    let (source, target) = (ptr::with_exposed_provenance::<u8>, ptr::with_exposed_provenance_mut);
    // SAFETY: the caller's promise.
    move || unsafe { ptr::copy_nonoverlapping(source(from), target(to), bytes) }
}

/// A closure that every replay calls.
pub(crate) struct HostNode {
    work: Mutex<Box<dyn FnMut() + Send>>,
    /// In a native graph: the replays that have yet to reach it, oldest first. They run one after
    /// another, since each writes the graph.
    expected: Mutex<VecDeque<Arc<Replay>>>,
}

impl HostNode {
    pub(crate) fn new(work: impl FnMut() + Send + 'static) -> Arc<Self> {
        Arc::new(Self { work: Mutex::new(Box::new(work)), expected: Mutex::default() })
    }

    pub(crate) fn run(&self) {
        (self.work.lock())();
    }

    pub(super) fn expect_call(&self, replay: &Arc<Replay>) {
        self.expected.lock().push_back(Arc::clone(replay));
    }

    pub(super) fn cancel_call(&self) {
        self.expected.lock().pop_back();
    }

    /// What the driver calls.
    unsafe extern "C" fn call(node: *mut c_void) {
        let node = node.cast::<Self>();
        // SAFETY: the node lives for as long as a call is expected.
        let replay = unsafe { &*node }.expected.lock().pop_front();
        if let Some(replay) = replay {
            // SAFETY: this runs only while the replay counts as pending, so its program is alive.
            replay.run(|| unsafe { &*node }.run());
        }
    }

    /// For a node whose replays a fault has ended. Nothing shows that the driver will not still make
    /// a missing call, so the node is leaked, and only its closure is dropped.
    pub(super) fn outlive_missing_calls(self: &Arc<Self>) {
        if !self.expected.lock().is_empty() {
            mem::forget(Arc::clone(self));
            let _dropped_unlocked = mem::replace(&mut *self.work.lock(), Box::new(|| ()));
        }
    }
}

/// One end of a timed span.
pub(crate) struct Timestamp {
    event: Mutex<Event>,
    /// Relaxed: the uses of its stopwatch order it.
    is_recorded: AtomicBool,
}

impl Timestamp {
    pub(crate) fn new(device: Device) -> Result<Arc<Self>> {
        let event = Mutex::new(Event::on(device, EventFlags::TIMING)?);
        Ok(Arc::new(Self { event, is_recorded: AtomicBool::new(false) }))
    }

    pub(crate) fn record(&self, stream: &Stream) -> Result<()> {
        self.event.lock().record(stream).map(|()| self.note_recorded())
    }

    pub(super) fn note_recorded(&self) {
        self.is_recorded.store(true, Ordering::Relaxed);
    }

    /// The time from this to `end`, whose work has ended.
    pub(crate) fn until(&self, end: &Self) -> Result<Duration> {
        if ![self, end].iter().all(|it| it.is_recorded.load(Ordering::Relaxed)) {
            return Err(Error::NotRecorded);
        }
        graph::elapsed_time(&self.event.lock(), &end.event.lock())
    }
}
