//! An event: the end of a stream's queue at the time of a record.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::task::Waker;
use std::time::Instant;

use device_sync_core::backend::{Progress, signed_ms};
use device_sync_core::sync::Mutex;
use device_sync_core::{Error, EventFlags, Result};

use crate::command::Command;
use crate::counter::Point;
use crate::stream::CpuStream;

/// The CPU backend's native event.
pub struct CpuEvent {
    flags: EventFlags,
    record: Mutex<Record>,
}

#[derive(Default)]
struct Record {
    /// `None` if there was nothing to wait for.
    point: Option<Point>,
    /// Each timed record has its own, since the one before may still be queued.
    time: Option<Arc<OnceLock<Instant>>>,
}

impl CpuEvent {
    pub(crate) fn new(flags: EventFlags) -> Self {
        Self { flags, record: Mutex::default() }
    }

    pub(crate) fn record(&self, stream: &CpuStream) {
        let time = self.flags.contains(EventFlags::TIMING).then(Arc::default);
        let point = stream.record(time.clone().map(Command::stamp));
        *self.record.lock() = Record { point, time };
    }

    pub(crate) fn point(&self) -> Option<Point> {
        self.record.lock().point.clone()
    }

    pub(crate) fn query(&self) -> Progress {
        progress(self.record.lock().point.as_ref().is_none_or(Point::is_reached))
    }

    pub(crate) fn wait(&self, deadline: Option<Instant>) -> Progress {
        let sleeps = self.flags.contains(EventFlags::BLOCKING);
        let wait = if sleeps { Point::sleep } else { Point::wait };
        progress(self.point().is_none_or(|point| wait(&point, deadline)))
    }

    pub(crate) fn notify(&self, waker: Waker) {
        let Some(point) = self.point() else { return waker.wake() };
        if let Err(waker) = point.subscribe(waker) {
            waker.wake();
        }
    }

    pub(crate) fn elapsed_ms(&self, end: &Self) -> Result<f64> {
        Ok(signed_ms(self.time()?, end.time()?))
    }

    fn time(&self) -> Result<Instant> {
        let record = self.record.lock();
        record.time.as_ref().ok_or(Error::NotRecorded)?.get().copied().ok_or(Error::NotFinished)
    }
}

fn progress(reached: bool) -> Progress {
    if reached { Progress::Done } else { Progress::Pending }
}

impl fmt::Debug for CpuEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CpuEvent").field("flags", &self.flags).finish_non_exhaustive()
    }
}
