//! The native stream.

use std::mem::ManuallyDrop;
use std::panic::UnwindSafe;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use cl3::command_queue as queue;
use cl3::types::{cl_command_queue, cl_context, cl_event, cl_int};
use device_sync_core::backend::{Job, Member, Progress, ThreadPool, unless_exiting};
use device_sync_core::sync::Mutex;
use device_sync_core::{Error, Result};

use crate::driver::check;
use crate::event::{Gate, Handle};
use crate::release::{Purpose, Releases};

/// How long a marker is given to pass through a queue that may be empty.
const PROBE: Duration = Duration::from_millis(2);

/// One of the `clEnqueue` calls, given the queue and the length and start of a wait list.
pub(crate) trait Enqueue:
    FnOnce(cl_command_queue, u32, *const cl_event) -> Result<cl_event, cl_int>
{
}

impl<F: FnOnce(cl_command_queue, u32, *const cl_event) -> Result<cl_event, cl_int>> Enqueue for F {}

/// The OpenCL backend's native stream: one reference to an in-order queue.
#[derive(Debug)]
pub struct OpenClQueue {
    raw: cl_command_queue,
    context: cl_context,
    releases: Arc<Releases>,
    /// Our last command. Its lock keeps the two commands of a piece of host work together.
    last: Mutex<Option<Arc<Handle>>>,
    /// Others have the handle, so that `last` may not be the queue's last.
    is_shared: AtomicBool,
}

// SAFETY: OpenCL's handles may be used from any thread.
unsafe impl Send for OpenClQueue {}
// SAFETY: as above.
unsafe impl Sync for OpenClQueue {}
// A queue shares only `releases`, and no user's code runs under its lock.
impl UnwindSafe for OpenClQueue {}

impl OpenClQueue {
    /// # Safety
    ///
    /// `raw` is an in-order queue of `context`, and this takes over one reference to it.
    pub(crate) unsafe fn new(
        raw: cl_command_queue,
        context: cl_context,
        releases: &Arc<Releases>,
        is_shared: bool,
    ) -> Self {
        let releases = Arc::clone(releases);
        Self { raw, context, releases, last: Mutex::default(), is_shared: is_shared.into() }
    }

    /// The handle's address, which no other queue can have while this reference lives.
    pub(crate) fn identity(&self) -> u64 {
        self.raw.addr() as u64
    }

    /// Makes later commands wait for `after`.
    fn push_wait(&self, last: &mut Option<Arc<Handle>>, after: Option<&Handle>) -> Result<()> {
        // Anyone can call the backend's methods, and one vendor's driver cannot read another's
        // event.
        if after.is_some_and(|event| event.1 != self.context) {
            return Err(Error::InvalidHandle { problem: "the event is of another context".into() });
        }
        let list = wait_list(last, after);
        self.append_marker(last, &list)?;
        check("clFlush", queue::flush(self.raw))
    }

    /// A command whose end shows that all work so far has ended, and that is sent to the device.
    fn push_marker(&self, last: &mut Option<Arc<Handle>>, is_timed: bool) -> Result<Arc<Handle>> {
        let marker = match last.as_ref() {
            // Our last command serves if it is the queue's last. That matters on NVIDIA, whose own
            // thread spins for 40 ms for each command that is queued behind a user event.
            Some(last) if !is_timed && !self.is_shared() && last.status().is_ok() => {
                Arc::clone(last)
            }
            // NVIDIA gives no time to a marker that has a wait list, so the list goes on its own.
            _ => {
                let list = wait_list(last, None);
                if !list.is_empty() {
                    self.append_marker(last, &list)?;
                }
                self.append_marker(last, &[])?
            }
        };
        check("clFlush", queue::flush(self.raw)).map(|()| marker)
    }

    fn is_shared(&self) -> bool {
        self.is_shared.load(Ordering::Relaxed)
    }

    fn append_marker(
        &self,
        last: &mut Option<Arc<Handle>>,
        list: &[cl_event],
    ) -> Result<Arc<Handle>> {
        self.append(last, list, "clEnqueueMarkerWithWaitList", |raw, count, list| {
            // SAFETY: the queue and the listed events are live.
            unsafe { queue::enqueue_marker_with_wait_list(raw, count, list) }
        })
    }

    /// Has `enqueue` queue a command that also waits for `list`, and makes that the last.
    fn append(
        &self,
        last: &mut Option<Arc<Handle>>,
        list: &[cl_event],
        call: &str,
        enqueue: impl Enqueue,
    ) -> Result<Arc<Handle>> {
        let first = if list.is_empty() { ptr::null() } else { list.as_ptr() };
        let event = check(call, enqueue(self.raw, list.len() as u32, first))?;
        Ok(Arc::clone(last.insert(Arc::new(Handle(event, self.context)))))
    }

    /// Has `enqueue` queue a copy or a fill, and sends it to the device.
    pub(crate) fn transfer(&self, call: &str, enqueue: impl Enqueue) -> Result<()> {
        let mut last = self.last.lock();
        let list = wait_list(&last, None);
        self.append(&mut last, &list, call, enqueue)?;
        drop(last);
        // An error would tell the caller that nothing uses the memory. The next marker flushes too,
        // and reports it.
        let _ = queue::flush(self.raw);
        Ok(())
    }

    pub(crate) fn mark(&self) -> Result<Arc<Handle>> {
        self.push_marker(&mut self.last.lock(), false)
    }

    /// As `mark`, with a command of its own that takes the time.
    pub(crate) fn mark_timed(&self) -> Result<Arc<Handle>> {
        self.push_marker(&mut self.last.lock(), true)
    }

    pub(crate) fn wait_for(&self, event: Option<&Handle>) -> Result<()> {
        self.push_wait(&mut self.last.lock(), event)
    }

    pub(crate) fn gate(&self, purpose: Purpose) -> Result<Gate> {
        Gate::new(self.context, &self.releases, purpose)
    }

    /// Shuts a gate behind the work so far, and has the runtime call `then` once that has ended.
    fn stop(&self, then: impl FnOnce(Stop) + Send + 'static) -> Result<()> {
        let (gate, mut last) = (self.gate(Purpose::HostWork)?, self.last.lock());
        let start = self.push_marker(&mut last, false)?;
        self.push_wait(&mut last, Some(&gate.event))?;
        drop(last);
        let handles = (Arc::clone(&start), gate);
        start.when_ended(move |status| then(Stop { status, handles }))
    }

    /// A marker sets the work off, and a gate holds the queue until it has returned. Few devices
    /// have native kernels, and the runtime's callbacks must not block.
    pub(crate) fn launch(
        &self,
        work: impl FnOnce(Result<()>) + Send + 'static,
        threads: &Arc<ThreadPool>,
    ) -> Result<()> {
        let threads = Arc::clone(threads);
        self.stop(move |stop| threads.spawn(move || stop.run(work)))
    }

    /// Keeps later commands on the host until earlier ones have ended.
    ///
    /// A driver may stage an upload's source as it hands the command to the device, as CUDA does with
    /// pageable memory, though an earlier download has yet to write it. NVIDIA's OpenCL hands nothing
    /// over while a user event is unset.
    pub(crate) fn hold_back(&self, threads: &Arc<ThreadPool>) -> Result<()> {
        let is_idle = !self.is_shared() && wait_list(&self.last.lock(), None).is_empty();
        if is_idle {
            return Ok(());
        }
        let threads = Arc::clone(threads);
        self.stop(move |stop| {
            let resume = Arc::new(Resume(Mutex::new(Some(stop))));
            // Core does not know of this work, and so keeps no thread to ask for a worker again.
            // The callback may open the gate itself, but a worker is the way proved on NVIDIA.
            if threads.run(Arc::clone(&resume) as _).is_err()
                && let Some(stop) = resume.take()
            {
                open(ManuallyDrop::new(stop.handles));
            }
        })
    }

    /// OpenCL cannot query a queue. To find other libraries' commands, this queues a marker and
    /// sees whether it ends soon.
    pub(crate) fn query(&self) -> Result<Progress> {
        let last = self.last.lock().clone();
        let ours = last.map_or(Ok(Progress::Done), |last| last.query())?;
        if ours == Progress::Pending || !self.is_shared() {
            return Ok(ours);
        }
        let (probe, start) = (self.mark()?, Instant::now());
        while probe.status()? == Progress::Pending && start.elapsed() < PROBE {
            std::thread::yield_now();
        }
        probe.query()
    }
}

/// A queue that has come to a gate of ours.
struct Stop {
    /// How the work before the gate has ended.
    status: Result<()>,
    /// The last command of that work, and the gate.
    handles: (Arc<Handle>, Gate),
}

impl Stop {
    /// Runs `work`, and lets the queue go on. The runtime's callbacks may not call this.
    fn run(self, work: impl FnOnce(Result<()>)) {
        let handles = ManuallyDrop::new(self.handles);
        work(self.status.and_then(|()| unless_exiting(|| handles.0.acquire()).unwrap_or(Ok(()))));
        open(handles);
    }
}

/// Lets a stopped queue go on, unless the process is exiting.
fn open(handles: ManuallyDrop<(Arc<Handle>, Gate)>) {
    let _ = unless_exiting(|| drop(ManuallyDrop::into_inner(handles)));
}

/// The job of letting a queue go on, which can be taken back if no worker is to be had.
struct Resume(Mutex<Option<Stop>>);

impl Resume {
    fn take(&self) -> Option<Stop> {
        self.0.lock().take()
    }
}

impl Job for Resume {
    fn run(self: Arc<Self>) {
        if let Some(stop) = self.take() {
            stop.run(drop);
        }
    }
}

/// The events that a queue's next command must name: `after`, and our last command if that is
/// pending. PoCL ends a failed command at once, and then lets later ones pass those before it.
fn wait_list(last: &Option<Arc<Handle>>, after: Option<&Handle>) -> Vec<cl_event> {
    let pending = last.as_deref().filter(|last| last.status() == Ok(Progress::Pending));
    pending.into_iter().chain(after).map(|event| event.0).collect()
}

/// The queue, once it waits for what the default stream implies.
pub(crate) fn after_implied_waits(stream: &Member<OpenClQueue>) -> Result<&OpenClQueue> {
    stream.implied().iter().try_for_each(|other| stream.wait_for(Some(&*other.mark()?)))?;
    Ok(stream)
}

/// The queue's handle, for a command of the user's that comes next.
pub(crate) fn share(stream: &Member<OpenClQueue>) -> Result<cl_command_queue> {
    let queue = after_implied_waits(stream)?;
    // Relaxed: the handle reaches others only through the caller.
    queue.is_shared.store(true, Ordering::Relaxed);
    Ok(queue.raw)
}

/// Waits for the work that is now queued on each of them.
pub(crate) fn finish(queues: &[Arc<OpenClQueue>]) -> Result<()> {
    let markers = queues.iter().map(|queue| queue.mark()).collect::<Result<Vec<_>>>()?;
    markers.iter().try_for_each(|marker| marker.wait())
}

impl Drop for OpenClQueue {
    fn drop(&mut self) {
        let raw = self.raw.expose_provenance();
        self.releases.when_allowed(move || {
            // SAFETY: the reference is ours, and not used again.
            let _ = unsafe { queue::release_command_queue(ptr::with_exposed_provenance_mut(raw)) };
        });
    }
}
