//! A native event together with its newest record.

use std::sync::Arc;
use std::time::Instant;

use super::{Point, Timeline, on_poller_thread};
use crate::device::{Device, DynBackend, Error, NativeHandle, Result, Status, in_host_fn};
use crate::observe::{self, Observation, PointId};
use crate::threading::sync::{AtomicBool, AtomicU64, Ordering};
use crate::threading::{Backoff, shared_workers};
use crate::values::{Capabilities, EventFlags, Position, Progress, RecordSite};

/// An `Event` and its `Marker`s share a version through an `Arc`. While a marker holds it, it never
/// changes, and the event's next record makes a new one. Otherwise the event records into it again.
pub(crate) struct Version {
    native: NativeHandle,
    flags: EventFlags,
    record: Option<Record>,
    /// The handle epoch in which the record was found finished, or `NEVER`. It repeats what the
    /// timeline knows, because a finished query must be 50 times faster than the driver's.
    finished_in: AtomicU64,
    /// The driver itself has said that this record was reached, so its time can be read.
    timestamp_ready: AtomicBool,
    /// Others can re-record the native event, so `record` may be out of date.
    shared: AtomicBool,
}

pub(crate) struct Record {
    pub(crate) timeline: Arc<Timeline>,
    pub(crate) point: Point,
    /// The stream's last position at the moment when the driver had accepted this record. Records
    /// on other threads with positions up to here may be ahead of this one in the driver's queue,
    /// and so may be reached first.
    pub(crate) race_window_end: Position,
    pub(crate) origin: RecordSite,
}

const NEVER: u64 = u64::MAX;

impl Record {
    #[inline]
    pub(crate) fn position(&self) -> Position {
        self.point.position
    }
}

impl Version {
    pub(crate) fn new(native: NativeHandle, flags: EventFlags) -> Self {
        let [timestamp_ready, shared] = [false; 2].map(AtomicBool::new);
        Self {
            native,
            flags,
            record: None,
            finished_in: AtomicU64::new(NEVER),
            timestamp_ready,
            shared,
        }
    }

    /// A version to record into. Until then it must not be queried, because its native event comes
    /// from the pool and may carry someone else's record.
    pub(crate) fn pooled(device: Device, flags: EventFlags) -> Result<Self> {
        Ok(Self::new(device.take_event(flags)?, flags))
    }

    #[inline]
    pub(crate) fn native(&self) -> &NativeHandle {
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
    pub(crate) fn set_record(&mut self, on: &Arc<Timeline>, point: Point, origin: RecordSite) {
        // Relaxed: `&mut self` is exclusive.
        self.timestamp_ready.store(false, Ordering::Relaxed);
        self.finished_in.store(NEVER, Ordering::Relaxed);
        let race_window_end = on.stream().next_position() - 1;
        // An old reference to the same timeline is used again, which spares two atomic operations.
        let old = self.record.take().map(|old| old.timeline).filter(|old| Arc::ptr_eq(old, on));
        let timeline = old.unwrap_or_else(|| Arc::clone(on));
        self.record = Some(Record { timeline, point, race_window_end, origin });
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

    /// For a record that was captured into a graph: whether a query would be about that record. It
    /// would not if the capture has ended and others can re-record the native event.
    #[cold]
    fn is_in_capture(&self) -> bool {
        !self.is_shared()
            || self.record().and_then(|it| it.timeline.stream().is_capturing()) != Some(false)
    }

    /// Whether the work before it is already known to have finished.
    #[inline]
    pub(crate) fn has_finished(&self) -> bool {
        self.own_record().is_some_and(|record| record.timeline.has_finished(record.position()))
    }

    /// The id by which observers know its record.
    pub(crate) fn point_id(&self) -> Option<PointId> {
        let record = self.record().filter(|_| !self.is_captured())?;
        Some(PointId::on(record.timeline.stream().id, record.position()))
    }

    /// Returns an `answer` that a user is about to get, and tells observers if it shows an end.
    #[inline(always)]
    pub(crate) fn report_seen(&self, answer: Result<Status>) -> Result<Status> {
        observe::report(|| {
            let ended = matches!(answer, Ok(Status::Finished | Status::Failed(_)));
            Some(Observation::Seen { point: self.point_id().filter(|_| ended)? })
        });
        answer
    }

    /// Whether a query or a wait can succeed at once, with no driver call.
    #[inline]
    pub(crate) fn is_known_finished(&self) -> bool {
        let finished = self.has_finished() && !self.needs_timestamp() && self.native.is_usable();
        // It is written only once, so that threads which share the version share its cache line.
        if finished && self.finished_in.load(Ordering::Relaxed) == NEVER {
            self.finished_in.store(self.native.epoch.into(), Ordering::Release);
        }
        finished
    }

    /// The fast path: `is_known_finished` has said so and would again, and no observer needs
    /// telling. It means nothing once the version is shared.
    #[inline(always)]
    pub(crate) fn is_cached_finished(&self) -> bool {
        // Acquire makes the work's effects visible here, through the thread that found it finished.
        self.finished_in.load(Ordering::Acquire) == self.native.ty.epoch().into()
            && !in_host_fn()
            && !observe::is_active()
    }

    /// Whether only the driver can answer for this timed event. It may be reached a moment after
    /// later positions are, and has no time until then.
    #[inline]
    fn needs_timestamp(&self) -> bool {
        // Acquire: pairs with `status_from_answer`, though the driver orders the stamp itself.
        self.flags.contains(EventFlags::TIMING) && !self.timestamp_ready.load(Ordering::Acquire)
    }

    #[inline]
    pub(crate) fn status(&self) -> Result<Status> {
        if self.is_known_finished() {
            Ok(Status::Finished)
        } else {
            self.ask_driver(self.device().table())
        }
    }

    /// A user's query, with a failure as the error. `table` is that of the version's backend.
    #[inline(never)]
    pub(crate) fn query<T: DynBackend + ?Sized>(&self, table: &T) -> Result<bool> {
        let status =
            if self.is_known_finished() { Ok(Status::Finished) } else { self.ask_driver(table) };
        self.report_seen(status)?.into_result()
    }

    /// A user's wait until the work has ended. Returns its failure if it had one.
    #[inline(never)]
    pub(crate) fn synchronize(&self) -> Result<()> {
        self.report_seen(self.wait(None))?.into_result().map(drop)
    }

    /// Blocks until the work has ended, or until `deadline`, which gives `Pending`.
    #[inline]
    pub(crate) fn wait(&self, deadline: Option<Instant>) -> Result<Status> {
        match self.status()? {
            Status::Pending => self.wait_slow(deadline, self.flags.contains(EventFlags::BLOCKING)),
            ended => Ok(ended),
        }
    }

    /// As `wait`, for work that was just found pending. If `sleeps`, it does not spin first.
    pub(crate) fn wait_slow(&self, deadline: Option<Instant>, sleeps: bool) -> Result<Status> {
        let device = self.device();
        if device.capabilities().contains(Capabilities::SLEEPING_WAIT) {
            while device.fault().is_none() {
                let answer = device.call(|table| table.wait_event(&self.native, deadline));
                match self.status_from_answer(answer)? {
                    Status::Pending if deadline.is_none_or(|at| Instant::now() < at) => {}
                    status => return Ok(status),
                }
            }
        }
        let backoff = if sleeps { Backoff::sleeping() } else { Backoff::spinning() };
        let stream = self.record().map(|it| it.timeline.stream());
        let stream = stream.filter(|_| !self.flags.contains(EventFlags::BLOCKING));
        let backoff = backoff.expecting(stream.map(|it| it.last_wait()).unwrap_or_default());
        let mut status = Status::Pending;
        while matches!(status, Status::Pending) && backoff.pause(deadline) {
            status = self.ask_driver(device.table())?;
        }
        if let (Some(stream), Status::Finished) = (stream, &status) {
            stream.set_last_wait(backoff.elapsed());
        }
        Ok(status)
    }

    #[inline(always)]
    fn ask_driver<T: DynBackend + ?Sized>(&self, table: &T) -> Result<Status> {
        self.native.check_usable()?;
        if self.is_captured() && self.is_in_capture() {
            // The driver would answer by ruining the capture.
            return Err(Error::Capturing);
        }
        match self.own_record() {
            Some(Record { timeline, point, .. })
                if timeline.has_ended(point.position) && !self.needs_timestamp() =>
            {
                Ok(timeline.mark_reached(point.position))
            }
            _ => match self.device().call(|_| table.query_event(&self.native)) {
                Ok(Progress::Pending) => Ok(Status::Pending),
                answer => self.status_from_answer(answer),
            },
        }
    }

    /// Turns the backend's answer about this event into a status.
    fn status_from_answer(&self, answer: Result<Progress>) -> Result<Status> {
        let fault = match answer {
            Ok(Progress::Pending) => return Ok(Status::Pending),
            Ok(Progress::Done) => None,
            Err(Error::DeviceFault(_)) if !self.device().running_host_work_has_returned() => {
                return Ok(Status::Pending);
            }
            Err(fault @ Error::DeviceFault(_)) => Some(fault),
            Err(error) => return Err(error),
        };
        self.timestamp_ready.store(true, Ordering::Release);
        if let Some(record) = self.own_record() {
            let status = record.timeline.mark_reached(record.position());
            if let Some(later) = record.timeline.query_ahead_of(record.position()) {
                let _ = later.status();
            }
            return Ok(status);
        }
        // The event is shared, so the answer may be about someone else's record and says nothing of
        // our stream's progress. A failure before our own last record is still reported, so that it
        // is not lost.
        let failure = self.record().and_then(|own| own.timeline.failure_before(own.position()));
        Ok(failure.or(fault).map_or(Status::Finished, Status::Failed))
    }
}

impl Drop for Version {
    fn drop(&mut self) {
        let native = self.native.take();
        if let Some(point) = observe::is_active().then(|| self.point_id()).flatten() {
            let report = move || observe::report(|| Some(Observation::Forgotten { point }));
            // An observer may call the library and wait for the poller, so it must not run on that
            // thread.
            if on_poller_thread() { shared_workers().spawn(report) } else { report() }
        }
        if !native.is_live() {
            // The handle was released or inherited through a fork. There is nothing to destroy, and
            // no lock may be touched.
        } else if self.flags.contains(EventFlags::INTERPROCESS) {
            // Some drivers synchronize the device to destroy one of these.
            native.device().device_type().spawn_cleanup(move || drop(native));
        } else if !self.is_shared() {
            native.device().return_event(native, self.flags);
        }
    }
}
