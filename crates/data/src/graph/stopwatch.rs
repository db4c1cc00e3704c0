//! Timing a part of a graph.

use std::fmt;
use std::panic::{Location, RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::time::Duration;

use device_sync_core::{Device, Result, Stream};

use crate::access::{Named, OpenUse, Target, capture_use};
use crate::capture;
use crate::order::Mode;
use crate::program::{Timestamp, Work};
use crate::tracked::Tracking;

/// Times the work between two points on the device's own clock. Unlike an
/// [`Event`](device_sync_core::Event), it also works in a graph, where every replay sets it anew.
///
/// ```
/// # use device_sync_core::*;
/// # use device_sync_data::*;
/// # let device = registry::register("doc", device_sync_cpu::Cpu::new())?.device(0)?;
/// let (stream, mut watch) = (Stream::new(device)?, Stopwatch::new(device)?);
/// let mut x = DeviceBuffer::<f32>::new(&stream, 1024)?;
/// let mut graph = Graph::capture(&stream, || {
///     watch.start(&stream)?;
///     stream.fill(&mut x, 1.0)?;
///     watch.stop(&stream)
/// })?;
/// graph.launch(&stream)?;
/// println!("the fill took {:?}", watch.elapsed()?);
/// # Ok::<(), Error>(())
/// ```
pub struct Stopwatch {
    device: Device,
    tracking: Tracking,
    start: Arc<Timestamp>,
    stop: Arc<Timestamp>,
}

impl Stopwatch {
    /// One for `device`, which needs [`Capabilities::TIMING`](device_sync_core::Capabilities::TIMING).
    #[track_caller]
    pub fn new(device: Device) -> Result<Self> {
        let tracking = Tracking::new("Stopwatch", Location::caller(), false);
        tracking.prepare_use_on(device)?;
        Ok(Self { device, tracking, start: Timestamp::new(device)?, stop: Timestamp::new(device)? })
    }

    /// Queues the start, after the work now queued on `stream` and after the last stop.
    #[track_caller]
    pub fn start(&mut self, stream: &Stream) -> Result<()> {
        self.record(&self.start, "start", stream)
    }

    /// Queues the stop, after the work now queued on `stream` and after the start.
    #[track_caller]
    pub fn stop(&mut self, stream: &Stream) -> Result<()> {
        self.record(&self.stop, "stop", stream)
    }

    /// Blocks until the latest start and stop have been reached, and gives the time between them.
    ///
    /// It is [`Error::NotRecorded`](device_sync_core::Error::NotRecorded) until both have been
    /// queued, which in a graph takes a replay. If their stream has failed, it gives that failure.
    #[track_caller]
    pub fn elapsed(&self) -> Result<Duration> {
        self.tracking.wait(Mode::Read)?;
        self.start.until(&self.stop)
    }

    #[track_caller]
    fn record(
        &self,
        timestamp: &Arc<Timestamp>,
        name: &'static str,
        stream: &Stream,
    ) -> Result<()> {
        let item = Named { target: Target::Tracked(&self.tracking), mode: Mode::Overwrite };
        let site = Location::caller();
        if !capture::is_active() {
            return OpenUse::begin(stream, item, name, site, |_| Ok(()))?
                .keep_if(timestamp.record(stream));
        }
        let check = |_: &Target<'_>| capture::check_device(self.device);
        // SAFETY: the work touches only the stopwatch, which is of the capture's device.
        unsafe {
            capture_use(stream, &item, (name, site), &check, || {
                Work::Timestamp(Arc::clone(timestamp))
            })
        }
    }
}

impl UnwindSafe for Stopwatch {}
impl RefUnwindSafe for Stopwatch {}

impl fmt::Debug for Stopwatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stopwatch").field("device", &self.device).finish_non_exhaustive()
    }
}
