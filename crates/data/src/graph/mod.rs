//! Work that is captured once and replayed many times.

mod arena;
mod picture;
mod stopwatch;

use std::fmt;
use std::mem::{self, ManuallyDrop};
use std::panic::{Location, RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

pub use arena::GraphArena;
use device_sync_core::extension::{self, graph, report};
use device_sync_core::sync::Mutex;
use device_sync_core::{Device, Error, Result, Stream};
use picture::Picture;
pub use stopwatch::Stopwatch;

use crate::access::{Named, check_capture};
use crate::capture::{self, Access, Data, Recorded};
use crate::device::DeviceData;
use crate::order::{GraphData, GraphItem, Held, Mode, Needs, Site, StreamOrder};
use crate::pool::Pool;
use crate::program::{HostNode, Program, Queued, Work};
use crate::tracked::Tracking;

/// How many levels of graphs there may be, each launched in the next one's body.
const MAX_DEPTH: usize = 32;

/// Work that was captured once, and that one call queues again. It owns the data that it uses.
///
/// On CUDA and HIP it is the driver's own graph, and can hold any kernel. On every other backend it
/// holds host work, copies and fills, under the same rules.
///
/// ```
/// # use device_sync_core::*;
/// # use device_sync_data::*;
/// # let device = registry::register("doc", device_sync_cpu::Cpu::new())?.device(0)?;
/// let stream = Stream::new(device)?;
/// let mut total = DeviceBuffer::<u32>::zeroed(&stream, 1)?;
/// let mut step = Graph::capture(&stream, || stream.access(&mut total).run(|it| it[0] += 2))?;
/// for _ in 0..3 {
///     step.launch(&stream)?;
/// }
/// assert_eq!(total.to_vec(&stream)?, [6]);
/// # Ok::<(), Error>(())
/// ```
///
/// Dropping it never blocks, and is safe while replays are pending.
#[doc(alias = "CUDAGraph")]
pub struct Graph(ManuallyDrop<Inner>);

struct Inner {
    /// It includes `tracking`, which every replay overwrites.
    data: GraphData,
    retained: Vec<Arc<dyn Held>>,
    arena: GraphArena,
    pools: Vec<(&'static Pool, u32)>,
    picture: Picture,
    /// It orders the three fields below, which a worker drops after the last replay.
    tracking: Tracking,
    program: Arc<Program>,
    reset: Option<Arc<HostNode>>,
    kept: Kept,
}

/// The values from `keep`. The lock is never taken, and only makes them `Sync`.
type Kept = Mutex<Vec<Box<dyn Send>>>;

impl Graph {
    /// Calls `body` once, and captures every use that it makes on this thread. Nothing runs.
    ///
    /// Other streams of the device join the capture as the body uses them, and stay parallel
    /// branches. A call that would ruin the capture on a GPU is [`Error::Capturing`] on every
    /// backend, and the capture goes on. If the body fails or panics, so does this, and every stream
    /// and buffer is as it was. [`Error::other`] carries another library's error out.
    ///
    /// Device buffers that the body makes and drops come from the graph's [arena](GraphArena). One
    /// that outlives the body is an ordinary buffer, which every replay writes.
    ///
    /// `stream` cannot be a default stream. This blocks until other threads' calls on the joined
    /// streams have returned, and from then on they get [`Error::Capturing`].
    #[track_caller]
    #[doc(alias = "begin_capture", alias = "capture_begin")]
    pub fn capture(stream: &Stream, body: impl FnOnce() -> Result<()>) -> Result<Self> {
        Self::capture_in(&GraphArena::new(stream.device()), stream, body)
    }

    /// As [`capture`](Self::capture), with the temporaries in an arena that other graphs share.
    #[track_caller]
    pub fn capture_in(
        arena: &GraphArena,
        stream: &Stream,
        body: impl FnOnce() -> Result<()>,
    ) -> Result<Self> {
        let (device, site) = (stream.device(), Location::caller());
        extension::check_stream(stream)?;
        if arena.device() != device {
            return Err(Error::WrongGraphDevice { graph: device, found: arena.device() });
        }
        let tracking = Tracking::new("Graph", site, true);
        tracking.prepare_use_on(device)?;
        let Recorded { program, reset, mut items, retained, pools, nodes, streams } =
            capture::record(stream, &arena.0, site, body)?;
        items.push((tracking.hold(device), Mode::Overwrite));
        Ok(Self(ManuallyDrop::new(Inner {
            data: GraphData::new(items),
            retained,
            arena: arena.clone(),
            pools,
            picture: Picture::new(&nodes, &streams),
            tracking,
            program: Arc::new(program),
            reset,
            kept: Kept::default(),
        })))
    }

    /// Queues a replay on any stream of its device. In another graph's body it becomes part of that.
    ///
    /// A replay is one use of all the graph's data, so it waits and is waited for as any use is. If
    /// its host work panics or an input has failed, the stream fails, and so does all that the graph
    /// writes. While a guard of one of its host buffers conflicts, this is [`Error::InUse`].
    #[track_caller]
    #[doc(alias = "replay")]
    pub fn launch(&mut self, stream: &Stream) -> Result<()> {
        let (this, site) = (&*self.0, Location::caller());
        extension::check_stream(stream)?;
        if stream.device() != self.device() {
            return Err(Error::WrongGraphDevice { graph: self.device(), found: stream.device() });
        }
        this.pools.iter().try_for_each(|(pool, generation)| pool.check_usable(*generation))?;
        if capture::is_active() { this.nest(stream, site) } else { this.replay(stream) }
    }

    /// Keeps `value` until the graph has been dropped and its last replay has ended. It is for what
    /// the captured work needs and no use names, such as a module or a cuBLAS workspace.
    pub fn keep(&mut self, value: impl Send + 'static) {
        self.0.kept.get_mut().push(Box::new(value));
    }

    /// The device that it was captured on.
    pub fn device(&self) -> Device {
        self.0.arena.device()
    }

    /// The memory of its temporaries.
    pub fn arena(&self) -> &GraphArena {
        &self.0.arena
    }

    /// The graph in Graphviz's DOT language, with the stream and the source line of each use.
    #[doc(alias = "debug_dump", alias = "debug_dot_str", alias = "graphviz")]
    pub fn dot(&self) -> impl fmt::Display {
        &self.0.picture
    }
}

impl Inner {
    #[track_caller]
    fn replay(&self, stream: &Stream) -> Result<()> {
        let (site, _open) = (Location::caller(), extension::open_use(stream)?);
        let (hot_sites, mut needs) = (&DeviceData::of(stream.device())?.hot_sites, Needs::new());
        let replay = self.data.begin_replay(stream, !capture::is_in_launch(), &mut needs)?;
        if !needs.is_empty() {
            StreamOrder::of(stream).wait_for(stream, &mut needs, site)?;
        }
        let observed_as = report::is_observed().then(|| {
            let id = report::use_began(stream, "graph", site);
            for (data, mode) in self.data.items() {
                data.history().report_touch(Some(stream), 0..data.size(), *mode, site);
            }
            id
        });
        let mut queued = Queued::default();
        let mut outcome = Ok(());
        if let Some(reset) = self.reset.clone() {
            outcome = stream.enqueue(move || reset.run());
            queued.has_work = outcome.is_ok();
        }
        if outcome.is_ok() {
            // SAFETY: this is that use, and `drop` keeps everything until it has ended.
            outcome = unsafe { self.program.replay(stream, &mut queued) };
        }
        if let Some(id) = observed_as {
            report::use_ended(stream, id);
        }
        match &outcome {
            Err(_) if !queued.has_work => return outcome,
            // A part of the work will run, so the outputs are bad.
            Err(error) => graph::fail(stream, error.clone()),
            Ok(()) => {}
        }
        let use_on = |stream: &Stream| StreamOrder::of(stream).add_use(stream, site, hot_sites);
        replay.end(&use_on(stream), queued.unjoined.iter().map(use_on).collect());
        outcome
    }

    /// Adds a replay to this thread's capture.
    fn nest(&self, stream: &Stream, site: Site) -> Result<()> {
        check_capture(stream, &[] as &[Named<'_>; 0])?;
        if capture::is_in_launch() {
            // That launch is in no history yet, so this could not be ordered against it.
            return Err(Error::Capturing);
        }
        if self.program.depth >= MAX_DEPTH {
            return Err(Error::NestedTooDeeply { limit: MAX_DEPTH });
        }
        let access =
            |(data, mode): &GraphItem| Access { data: Data::Held(Arc::clone(data)), mode: *mode };
        let accesses: Vec<_> = self.data.items().iter().map(access).collect();
        capture::with(|outer| {
            if let Some((arena, _)) = self.data.items().iter().find(|it| outer.is_own_arena(&*it.0))
            {
                let problem = "a graph cannot be launched in a capture that shares its arena";
                return Err(Error::InUse { made_at: arena.history().made_at, problem });
            }
            let reset = self.reset.clone().map(|it| ("fill", Work::Host(it)));
            for (name, work) in
                reset.into_iter().chain([("graph", Work::Graph(Arc::clone(&self.program)))])
            {
                // SAFETY: these are all the data that it touches.
                unsafe { outer.add_use(stream, &accesses, (name, site), &work) }?;
            }
            self.pools.iter().for_each(|(pool, _)| outer.add_pool(pool));
            self.retained.iter().for_each(|it| outer.retain(it));
            Ok(())
        })
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: nothing uses the field after this.
        let inner = unsafe { ManuallyDrop::take(&mut self.0) };
        if extension::is_forked_or_exiting(inner.arena.device().device_type()) {
            return mem::forget(inner);
        }
        let Inner { data, mut tracking, program, reset, kept, .. } = inner;
        data.unlink();
        tracking.release((program, reset, kept));
    }
}

impl UnwindSafe for Graph {}
impl RefUnwindSafe for Graph {}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Graph").field("arena", self.arena()).finish_non_exhaustive()
    }
}
