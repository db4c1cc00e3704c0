//! Graphs that own their data. Most cases use host buffers and host work, which every backend has.
//!
//! A GPU may stall a graph's first launch behind a shut gate, so a case replays a graph once before
//! it shuts one.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use device_sync_core::{Gate, Result, Stream};
use device_sync_data::{Graph, HostBuffer, StreamDataExt};
use parking_lot::Mutex;

use super::data::{LEN, MIB, assert_all, filled, on_host, streams};
use crate::rig::{Outcome, Rig, ignore, open_soon};

pub(super) mod arena;
pub(super) mod capture;
pub(super) mod edges;
pub(super) mod failure;
pub(super) mod guards;
pub(super) mod illegal;
pub(super) mod lifetime;
pub(super) mod nesting;
pub(super) mod pool;
pub(super) mod process;
pub(super) mod random;
pub(super) mod replay;
pub(super) mod reports;
pub(super) mod stopwatch;
pub(super) mod threads;

/// How long a gate or a piece of host work waits for the case, before it gives up.
const PATIENCE: Duration = Duration::from_secs(10);

/// Queues host work that adds `amount` to every element.
#[track_caller]
fn add(stream: &Stream, buffer: &mut HostBuffer<u32>, amount: u32) -> Result<()> {
    stream.access(buffer).run(move |all| all.iter_mut().for_each(|it| *it += amount))
}

/// Captures `body`, and replays it once to its end.
#[track_caller]
fn replayed_once(stream: &Stream, body: impl FnOnce() -> Result<()>) -> Outcome<Graph> {
    let mut graph = Graph::capture(stream, body)?;
    graph.launch(stream)?;
    stream.synchronize()?;
    Ok(graph)
}

pub(super) fn need_native_graphs(rig: &Rig) -> Outcome {
    match rig.device.has_native_graphs() {
        true => Ok(()),
        false => ignore("needs native graphs"),
    }
}

/// Counts how often a piece of host work has run.
#[derive(Clone, Default)]
struct Runs(Arc<AtomicUsize>);

impl Runs {
    /// Queues the work, as a writer of `buffer`.
    fn queue(&self, stream: &Stream, buffer: &mut HostBuffer<u32>) -> Result<()> {
        let runs = self.clone();
        stream.access(buffer).run(move |_| _ = runs.0.fetch_add(1, Ordering::SeqCst))
    }

    fn count(&self) -> usize {
        self.0.load(Ordering::SeqCst)
    }
}

/// A gate that opens by itself in the end, so that a call that stalls behind it fails one case only.
struct BoundedGate {
    gate: Arc<Mutex<Option<Gate>>>,
    _stops_the_timer: mpsc::Sender<()>,
}

impl BoundedGate {
    fn on(rig: &Rig, stream: &Stream) -> Outcome<Self> {
        let (gate, (sender, stopped)) =
            (Arc::new(Mutex::new(Some(rig.hold(stream)?))), mpsc::channel());
        let late = Arc::clone(&gate);
        thread::spawn(move || {
            stopped.recv_timeout(PATIENCE).unwrap_or_default();
            late.lock().take();
        });
        Ok(Self { gate, _stops_the_timer: sender })
    }

    #[track_caller]
    fn open(self) {
        assert!(self.gate.lock().take().is_some(), "a call stalled behind the gate");
    }

    /// Opens it in a moment, for a caller that is about to block.
    #[track_caller]
    fn open_soon(self) {
        open_soon(self.gate.lock().take().expect("no call stalls behind the gate"));
    }
}

/// A gate inside a graph: host work that waits, in each replay, until it is let through.
struct Turnstile(mpsc::Sender<()>);

impl Turnstile {
    /// Queues the work, as a writer of `buffer`.
    fn queue(stream: &Stream, buffer: &mut HostBuffer<u32>) -> Result<Self> {
        let (sender, passes) = mpsc::channel();
        stream.access(buffer).run(move |_| {
            let outcome = passes.recv_timeout(PATIENCE);
            assert_ne!(
                outcome,
                Err(mpsc::RecvTimeoutError::Timeout),
                "nobody let the work through"
            );
        })?;
        Ok(Self(sender))
    }

    fn let_one_through(&self) {
        self.0.send(()).unwrap_or_default();
    }
}

/// Captures a body that gives a value.
#[track_caller]
fn capture_with<T>(stream: &Stream, body: impl FnOnce() -> Result<T>) -> Outcome<(Graph, T)> {
    let mut value = None;
    let graph = Graph::capture(stream, || body().map(|it| value = Some(it)))?;
    Ok((graph, value.expect("the body has run")))
}
