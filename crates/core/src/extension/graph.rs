//! Captures and replays, and the calls of a backend's own graphs.

use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::device::{Device, DynBackend, Error, FenceBlocker, NativeHandle, Result, lease_timer};
use crate::event::Event;
use crate::observe::TaskKind;
pub use crate::progress::Replay;
use crate::stream::Stream;
pub use crate::stream::{Capture, Edge};

/// A graph that the driver has captured. The unsafe calls here are those of
/// [`DeviceGuardImpl`](crate::DeviceGuardImpl), made with the device current.
pub struct DriverGraph(NativeHandle);

impl Capture {
    /// Joins all streams back and lets them go. Gives the driver's graph, if it has its own.
    pub fn end(mut self) -> Result<Option<DriverGraph>> {
        Ok(self.close()?.map(DriverGraph))
    }
}

impl DriverGraph {
    /// Whether its device is known to have faulted.
    pub fn has_faulted(&self) -> bool {
        self.0.device().fault().is_some()
    }

    /// # Safety
    ///
    /// As for `launch_graph`.
    #[inline]
    pub unsafe fn launch(&self, stream: &Stream) -> Result<()> {
        let _operation = stream.0.begin_operation();
        // SAFETY: the caller's promise.
        let launch =
            |table: &dyn DynBackend| unsafe { table.launch_graph(&self.0, stream.native()) };
        stream.device().with_device_current(launch)
    }

    /// # Safety
    ///
    /// As for `capture_graph`.
    pub unsafe fn capture(&self, stream: &Stream) -> Result<()> {
        // SAFETY: the caller's promise.
        let add = |table: &dyn DynBackend| unsafe { table.capture_graph(&self.0, stream.native()) };
        stream.device().with_device_current(add)
    }
}

impl fmt::Debug for DriverGraph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DriverGraph({})", self.0.device())
    }
}

/// # Safety
///
/// As for `capture_host_fn`.
pub unsafe fn capture_host_fn(
    stream: &Stream,
    call: unsafe extern "C" fn(*mut c_void),
    data: *mut c_void,
) -> Result<()> {
    // SAFETY: the caller's promise.
    let add =
        |table: &dyn DynBackend| unsafe { table.capture_host_fn(stream.native(), call, data) };
    stream.device().with_device_current(add)
}

/// This makes the event a shared one, so that it keeps its native event.
///
/// # Safety
///
/// As for `capture_record`.
pub unsafe fn capture_record(event: &Event, stream: &Stream) -> Result<()> {
    let event = event.export()?;
    // SAFETY: the caller's promise.
    let add = |table: &dyn DynBackend| unsafe { table.capture_record(event, stream.native()) };
    stream.device().with_device_current(add)
}

/// The time between two events that graphs may have recorded, in work that has ended.
pub fn elapsed_time(start: &Event, end: &Event) -> Result<Duration> {
    let Some(device) = start.device().filter(|it| it.has_native_graphs()) else {
        return start.synchronize().and(end.synchronize()).and_then(|()| start.elapsed_time(end));
    };
    // The events' own records say nothing of a graph's, so only the driver is asked.
    let (start, end) = (start.export()?, end.export()?);
    let ms = device.call(|table| table.elapsed_ms(start, end))?;
    Duration::try_from_secs_f64(ms / 1e3).map_err(|_| Error::NegativeElapsed { ms })
}

/// Calls `queue`, which queues a graph that has host nodes, and then queues the host work that
/// reports their panic. That is queued also if `queue` fails, as a part may have been accepted.
#[track_caller]
pub fn replay_host_nodes(
    stream: &Stream,
    queue: impl FnOnce(&Arc<Replay>) -> Result<()>,
) -> Result<()> {
    let device = stream.device();
    let _lease = device.needs_timer_lease().then(lease_timer).transpose()?;
    let _blocker = FenceBlocker::host_work(device.device_type());
    let replay = Arc::new(Replay::new(Arc::clone(&stream.0.timeline())));
    let queued = queue(&replay);
    queued.and(stream.launch(TaskKind::HostWork(stream), move |status| replay.end(status)))
}

/// Fails the stream from here on.
pub fn fail(stream: &Stream, error: Error) {
    stream.0.timeline().fail(error);
}

/// Calls `job` while none of our captures is under way on the device: now, or later on a worker.
pub fn between_captures(device: Device, job: impl FnOnce() + Send + 'static) {
    device.between_captures(job);
}
