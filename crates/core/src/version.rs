//! A native event together with its newest record.

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::time::Instant;

use crate::backend::Progress;
use crate::backoff::Backoff;
use crate::native::Native;
use crate::notes::Origin;
use crate::observe::{self, Observation, PointId};
use crate::sync::{AtomicBool, AtomicU64, Ordering};
use crate::table::Table;
use crate::timeline::{Point, Timeline};
use crate::track::Position;
use crate::{
    Capabilities, Device, Error, EventFlags, Result, Status, event_pool, host, poller, process,
};

/// An `Event` and its `Marker`s share one of these. While they do it never changes, and the event
/// records into another; once alone, the event records into it again.
pub(crate) struct Version {
    /// Taken only by `drop`.
    native: ManuallyDrop<Native>,
    flags: EventFlags,
    record: Option<Record>,
    /// The backend's generation in which it was found finished, so that one comparison can say so
    /// again. It means nothing once the version is shared.
    finished_in: AtomicU64,
    /// The driver itself has said that this record was reached, so its time can be read.
    stamped: AtomicBool,
    /// Others can re-record the native event, so `record` may be out of date.
    shared: AtomicBool,
}

pub(crate) struct Record {
    pub(crate) timeline: Arc<Timeline>,
    pub(crate) point: Point,
    /// The last position taken when the driver had accepted it. Racing records with positions up to
    /// here may be ahead of this one in the driver's queue, and so be reached first.
    pub(crate) landed_by: Position,
    pub(crate) origin: Origin,
}

const NEVER: u64 = u64::MAX;

impl Record {
    #[inline]
    pub(crate) fn position(&self) -> Position {
        self.point.position
    }
}

impl Version {
    pub(crate) fn new(native: Native, flags: EventFlags) -> Self {
        Self {
            native: ManuallyDrop::new(native),
            flags,
            record: None,
            finished_in: AtomicU64::new(NEVER),
            stamped: AtomicBool::new(false),
            shared: AtomicBool::new(false),
        }
    }

    /// One that is good only for recording into: its native event may carry a stranger's record.
    pub(crate) fn pooled(device: Device, flags: EventFlags) -> Result<Self> {
        Ok(Self::new(event_pool::take(device, flags)?, flags))
    }

    #[inline]
    pub(crate) fn native(&self) -> &Native {
        &self.native
    }

    #[inline]
    pub(crate) fn device(&self) -> Device {
        self.native.device()
    }

    #[inline]
    pub(crate) fn record(&self) -> Option<&Record> {
        self.record.as_ref()
    }

    /// Notes a record that the driver has accepted.
    #[inline]
    pub(crate) fn set_record(&mut self, timeline: &Arc<Timeline>, point: Point, origin: Origin) {
        // Relaxed: `&mut self` is exclusive.
        self.stamped.store(false, Ordering::Relaxed);
        self.finished_in.store(NEVER, Ordering::Relaxed);
        let landed_by = timeline.track().peek() - 1;
        match &mut self.record {
            Some(record) if Arc::ptr_eq(&record.timeline, timeline) => {
                (record.point, record.landed_by, record.origin) = (point, landed_by, origin)
            }
            record => {
                *record = Some(Record { timeline: Arc::clone(timeline), point, landed_by, origin })
            }
        }
    }

    pub(crate) fn share(&self) {
        // Relaxed, here and below: the handle reaches others only through the caller.
        self.shared.store(true, Ordering::Relaxed);
    }

    /// The record, where it is certain to be the native event's newest.
    #[inline]
    pub(crate) fn own_record(&self) -> Option<&Record> {
        self.record().filter(|_| !self.is_shared())
    }

    #[inline]
    pub(crate) fn is_captured(&self) -> bool {
        self.record().is_some_and(|record| record.position() == Point::CAPTURED.position)
    }

    #[inline]
    pub(crate) fn is_shared(&self) -> bool {
        self.shared.load(Ordering::Relaxed)
    }

    /// Whether a question about a captured record could ruin the capture. Once that has ended, others may have re-recorded.
    #[cold]
    fn is_in_capture(&self) -> bool {
        let has_ended = |record: &Record| {
            let listed = self.device().device_type().roster().get(record.timeline.track().id());
            listed
                .and_then(|listed| listed.stream())
                .is_some_and(|stream| stream.is_capturing() == Ok(false))
        };
        !(self.is_shared() && self.record().is_some_and(has_ended))
    }

    /// Whether the work before it is already known to have finished.
    #[inline]
    pub(crate) fn has_finished(&self) -> bool {
        self.own_record().is_some_and(|record| record.timeline.has_finished(record.position()))
    }

    /// Whether a stream that waits for it has something to inherit, even once it has finished.
    #[inline]
    pub(crate) fn has_upstream(&self) -> bool {
        self.record().is_some_and(|record| record.timeline.track().has_upstream())
    }

    /// How observers know its record.
    pub(crate) fn point_id(&self) -> Option<PointId> {
        let record = self.record().filter(|_| !self.is_captured())?;
        Some(PointId::on(record.timeline.track().id(), record.position()))
    }

    /// Passes on an answer that a user is about to get, and tells observers if it shows an end.
    #[inline(always)]
    pub(crate) fn told(&self, answer: Result<Status>) -> Result<Status> {
        observe::report(|| {
            let ended = matches!(answer, Ok(Status::Finished | Status::Failed(_)));
            Some(Observation::Seen { point: self.point_id().filter(|_| ended)? })
        });
        answer
    }

    /// Whether a question or a wait can be answered with success at once.
    #[inline]
    pub(crate) fn is_plainly_finished(&self) -> bool {
        let finished = self.native.is_ready() && self.has_finished() && !self.awaits_stamp();
        // Written once, so that threads which share the version share its cache line.
        if finished && self.finished_in.load(Ordering::Relaxed) == NEVER {
            self.finished_in.store(self.native.generation().into(), Ordering::Release);
        }
        finished
    }

    /// Whether `is_plainly_finished` has said so, and would again. Not for a shared version.
    #[inline(always)]
    pub(crate) fn was_found_finished(&self) -> bool {
        // Acquire: the work's effects reach us through the thread that found it.
        self.finished_in.load(Ordering::Acquire) == self.native.backend().generation().into()
            && !host::is_in_stream_order()
            && !observe::is_active()
    }

    /// What a marker needs to answer by itself, unless this version always has more to ask.
    pub(crate) fn shortcut(&self) -> Option<(&Timeline, Position)> {
        let record = self.own_record().filter(|_| !self.flags.contains(EventFlags::TIMING))?;
        Some((&record.timeline, record.position()))
    }

    /// A timed event may be reached a moment after later positions, and has no time until then.
    #[inline]
    fn awaits_stamp(&self) -> bool {
        // Acquire: pairs with `conclude`, though the driver orders the stamp itself.
        self.flags.contains(EventFlags::TIMING) && !self.stamped.load(Ordering::Acquire)
    }

    #[inline]
    pub(crate) fn status(&self) -> Result<Status> {
        if self.is_plainly_finished() {
            Ok(Status::Finished)
        } else {
            self.ask(self.device().table())
        }
    }

    /// A user's question, with a failure as the error. `table` is that of its backend.
    #[inline(always)]
    pub(crate) fn query<T: Table + ?Sized>(&self, table: &T) -> Result<bool> {
        self.told(if self.is_plainly_finished() { Ok(Status::Finished) } else { self.ask(table) })?
            .into_result()
    }

    /// A user's wait until the work has ended. Returns its failure if it had one.
    #[inline(never)]
    pub(crate) fn synchronize(&self) -> Result<()> {
        self.told(self.wait(None))?.into_result().map(drop)
    }

    /// Blocks until the work has ended, or until `deadline`, which gives `Pending`.
    #[inline]
    pub(crate) fn wait(&self, deadline: Option<Instant>) -> Result<Status> {
        match self.status()? {
            Status::Pending => {
                self.wait_pending(deadline, self.flags.contains(EventFlags::BLOCKING))
            }
            ended => Ok(ended),
        }
    }

    /// As `synchronize`, for a caller that has done its spinning.
    pub(crate) fn wait_asleep(&self) -> Result<()> {
        self.wait_pending(None, true)?.into_result().map(drop)
    }

    fn wait_pending(&self, deadline: Option<Instant>, sleeps: bool) -> Result<Status> {
        let device = self.device();
        if device.capabilities().contains(Capabilities::SLEEPING_WAIT) {
            while device.fault().is_none() {
                let answer = device.call(|table| table.wait_event(&self.native, deadline));
                match self.conclude(answer)? {
                    Status::Pending if deadline.is_none_or(|at| Instant::now() < at) => {}
                    status => return Ok(status),
                }
            }
        }
        let mut backoff = if sleeps { Backoff::sleeping() } else { Backoff::spinning() };
        let track = self.record().map(|record| record.timeline.track());
        backoff.expect(track.map(|track| track.last_long_wait()).unwrap_or_default());
        let mut status = Status::Pending;
        while matches!(status, Status::Pending) && backoff.pause(deadline) {
            status = self.ask(device.table())?;
        }
        if let Some(track) = track.filter(|_| !matches!(status, Status::Pending)) {
            track.note_wait(backoff.waited());
        }
        Ok(status)
    }

    #[inline(always)]
    fn ask<T: Table + ?Sized>(&self, table: &T) -> Result<Status> {
        self.native.enter()?;
        if self.is_captured() && self.is_in_capture() {
            // The driver would answer by ruining the capture.
            return Err(Error::Capturing);
        }
        match self.own_record() {
            Some(Record { timeline, point, .. })
                if timeline.has_ended(point.position) && !self.awaits_stamp() =>
            {
                Ok(timeline.settle(point.position))
            }
            _ => match self.device().call(|_| table.query_event(&self.native)) {
                Ok(Progress::Pending) => Ok(Status::Pending),
                answer => self.conclude(answer),
            },
        }
    }

    /// Turns the backend's answer about this event into a status.
    fn conclude(&self, answer: Result<Progress>) -> Result<Status> {
        let fault = match answer {
            Ok(Progress::Pending) => return Ok(Status::Pending),
            Ok(Progress::Done) => None,
            Err(Error::DeviceFault(_)) if !self.device().is_still() => return Ok(Status::Pending),
            Err(fault @ Error::DeviceFault(_)) => Some(fault),
            Err(error) => return Err(error),
        };
        self.stamped.store(true, Ordering::Release);
        if let Some(record) = self.own_record() {
            let status = record.timeline.settle(record.position());
            if let Some(later) = record.timeline.lookout_past(record.position()) {
                let _ = later.status();
            }
            return Ok(status);
        }
        // The answer may be about another's record, so it shows nothing of our stream's progress.
        // A failure before our own last record is still reported rather than lost.
        let failure = self.record().and_then(|own| own.timeline.failure_before(own.position()));
        Ok(failure.or(fault).map_or(Status::Finished, Status::Failed))
    }
}

impl Drop for Version {
    fn drop(&mut self) {
        // SAFETY: nothing uses the field after this.
        let native = unsafe { ManuallyDrop::take(&mut self.native) };
        if let Some(point) = observe::is_active().then(|| self.point_id()).flatten() {
            let report = move || observe::report(|| Some(Observation::Forgotten { point }));
            // An observer may call the library, and so wait for the poller.
            if poller::is_this_thread() { process::workers().spawn(report) } else { report() }
        }
        if !native.is_live() {
            // Released or forked: there is nothing to destroy, and no lock may be touched.
        } else if self.flags.contains(EventFlags::INTERPROCESS) {
            // Some drivers synchronize the device to destroy one of these.
            native.device().device_type().reap(move || drop(native));
        } else if !self.is_shared() {
            event_pool::give_back(native, self.flags);
        }
    }
}
