//! One stream's waits for another.

use std::panic::Location;
use std::sync::Arc;

use super::{Stream, scratch};
use crate::ended::GatedWait;
use crate::native::Native;
use crate::notes::{Origin, Site, WaitNote};
use crate::observe::{self, Observation};
use crate::poller::{self, Action};
use crate::sync::Ordering;
use crate::table::Table;
use crate::timeline::{Point, Timeline};
use crate::timer::Standby;
use crate::version::Version;
use crate::{Error, Marker, Result, Status, host};

impl Stream {
    /// Makes later work on this stream wait for `marker`, which may be of any device.
    ///
    /// Returns at once, with two exceptions in which it blocks the caller until the marker has
    /// ended: the marker is of *another backend*, or this stream is being captured into a graph and
    /// the marker is from outside it. If the marker fails, this stream fails from here on; that is
    /// reported by the stream, not by this call. The exception is a fault of another device that
    /// comes after this call, which reaches this stream only if the driver passes it on.
    #[inline]
    #[track_caller]
    #[doc(alias = "wait_event", alias = "WaitEvent")]
    pub fn wait(&self, marker: &Marker) -> Result<()> {
        match marker.version() {
            Some(version) => self.wait_version(self.device().table(), version),
            None => self.wait_for_nothing(),
        }
    }

    #[track_caller]
    pub(crate) fn wait_for_nothing(&self) -> Result<()> {
        let site = Location::caller();
        self.enter()?;
        observe::report(|| Some(Observation::WaitedForNothing { stream: self, site }));
        Ok(())
    }

    #[inline]
    fn report_wait(&self, version: &Version, site: Site) {
        observe::report(|| {
            Some(Observation::Waited { stream: self, point: version.point_id()?, site })
        });
    }

    /// As [`wait`](Self::wait), but never blocks the caller: for another backend's marker it holds
    /// this stream with a gate, which a helper thread opens.
    ///
    /// That needs [`Capabilities::GATES`](crate::Capabilities::GATES), and until the marker ends,
    /// **some CUDA calls stall on every thread**: the first launch of each kernel, `cuMemFree`,
    /// `cuMemFreeHost`, creating many streams, and about the 1,020th operation behind the gate. If
    /// the marker's work needs one of them, that is a deadlock.
    ///
    /// If the marker's driver cannot be asked, this stream fails with that error and is let go.
    #[track_caller]
    pub fn wait_gated(&self, marker: &Marker) -> Result<()> {
        self.enter()?;
        self.0.refuse_capture()?;
        let foreign =
            |version: &&Arc<Version>| version.device().device_type() != self.device().device_type();
        let Some(version) = marker.version().filter(foreign) else { return self.wait(marker) };
        if version.status()? != Status::Pending {
            self.wait_unfinished(self.device().table(), version)?;
            self.report_wait(version, Location::caller());
            return Ok(());
        }
        // With this the watch cannot be refused, which would open the gate.
        let _standby = Standby::new().map_err(Error::no_thread)?;
        let (life, gate) = (self.0.life(), self.shut_gate(None)?);
        if let Some(record) = version.record() {
            note_wait(&life, &record.timeline, record.point, Some(record.origin));
        }
        self.report_wait(version, Location::caller());
        let (wait, risk) = (GatedWait::new(&self.0.track, version), life.risk());
        let (waiter, source) = (Arc::clone(&life), marker.stream_id());
        let open = move |ended: Result<Status>| {
            wait.end(&ended);
            if let (Err(_), Some(source)) = (&ended, source) {
                waiter.track().notes().doubt_waits_for(
                    source,
                    waiter.track().peek(),
                    waiter.ended(),
                );
            }
            risk.resolve(ended.and_then(Status::into_result).err());
            gate.open();
        };
        poller::watch(version, Action::Call(Box::new(open))).map(drop)
    }

    /// Makes later work on this stream wait for all work now queued on `other`. It behaves as
    /// `self.wait(&other.mark()?)`, and within one backend creates and allocates nothing.
    #[track_caller]
    #[doc(alias = "join")]
    pub fn wait_stream(&self, other: &Stream) -> Result<()> {
        let (here, source) = (self.device(), other.device());
        let is_usual =
            |stream: &Stream| stream.skips_finished() && !stream.0.revived.load(Ordering::Acquire);
        if here == source
            && self != other
            && is_usual(self)
            && is_usual(other)
            && !(host::is_in_stream_order() || observe::is_active() || self.0.is_capturing()?)
        {
            let (origin, (ours, theirs)) =
                (Origin::first(), (&self.0.first_life, &other.0.first_life));
            let _operations = (other.0.begin_operation(), self.0.begin_operation());
            let awaited = end_of(theirs);
            scratch::with(here, |event| {
                here.call(|table| table.join_streams(self.native(), other.native(), event))
            })?;
            note_and_follow(ours, theirs, awaited, origin);
            self.0.track.depend_on(&other.0.track, awaited.position);
            return Ok(());
        }
        self.wait_stream_with_care(other)
    }

    #[inline(never)]
    #[track_caller]
    fn wait_stream_with_care(&self, other: &Stream) -> Result<()> {
        self.enter()?;
        other.enter()?;
        let (here, source) = (self.device(), other.device());
        if self == other && !self.is_default() && !observe::is_active() {
            return Ok(());
        }
        match self.wait_for_other(other) {
            // The other's fault fails this stream, as a marker of it would.
            Err(fault @ Error::DeviceFault(_))
                if source.fault().is_some() && here.fault().is_none() =>
            {
                self.0.track.depend_on_faulted(&other.0.track);
                self.0.life().fail(fault);
                Ok(())
            }
            outcome => outcome,
        }
    }

    #[inline]
    #[track_caller]
    fn wait_for_other(&self, other: &Stream) -> Result<()> {
        let (here, source, origin) = (self.device(), other.device(), Origin::first());
        if source.device_type() != here.device_type() || observe::is_active() {
            return self.wait(&other.mark()?);
        }
        let (operation, theirs) = (other.0.begin_operation(), other.0.life());
        let (awaited, capturing) = (end_of(&theirs), self.0.is_capturing()?);
        scratch::with(source, |event| {
            if other.0.record(here.table(), event)?.captured {
                return self.join_capture(here.table(), event);
            }
            drop(operation);
            if capturing {
                return self.wait(&other.mark_at(origin)?);
            }
            let _operation = self.0.begin_operation();
            self.block_on(here.table(), event)?;
            note_and_follow(&self.0.life(), &theirs, awaited, origin);
            self.0.track.depend_on(&other.0.track, awaited.position);
            Ok(())
        })
    }

    /// `table` is that of the version's backend.
    #[inline]
    #[track_caller]
    pub(crate) fn wait_version<T: Table + ?Sized>(
        &self,
        table: &T,
        version: &Version,
    ) -> Result<()> {
        if !(version.is_plainly_finished() && !version.has_upstream() && self.skips_finished()) {
            self.wait_unfinished(table, version)?;
        }
        // A wait for another backend has blocked the caller until the end.
        let abroad = || version.device().device_type() != self.device().device_type();
        observe::report(|| {
            Some(Observation::Seen { point: version.point_id().filter(|_| abroad())? })
        });
        self.report_wait(version, Location::caller());
        Ok(())
    }

    /// Whether a wait for a finished version is sure to be nothing, on a thread that may make it.
    #[inline(always)]
    pub(crate) fn skips_finished(&self) -> bool {
        self.0.is_explicit() && self.native().is_current()
    }

    fn wait_unfinished<T: Table + ?Sized>(&self, table: &T, version: &Version) -> Result<()> {
        self.queue_wait(table, version)?;
        if !version.is_captured() {
            self.0.track.depend_on_version(version);
        }
        self.be_a_barrier()
    }

    fn queue_wait<T: Table + ?Sized>(&self, table: &T, version: &Version) -> Result<()> {
        self.enter()?;
        version.native().enter()?;
        // On a default stream a wait is also a barrier between the blocking streams.
        if version.has_finished() && !self.is_default() {
            return Ok(());
        }
        let (here, source) = (self.device(), version.device());
        // A faulted device's events cannot be handed to the driver, but their status is known.
        if source.device_type() != here.device_type()
            || (source != here && source.fault().is_some())
        {
            return self.wait_on_host(version);
        }
        if version.has_finished() {
            return self.wait_on_host(version);
        }
        if version.is_shared() && self.0.is_capturing()? {
            return self.wait_shared_in_capture(version);
        }
        if version.is_captured() {
            return self.join_capture(table, version.native());
        }
        let life = self.0.life();
        let own = version.own_record().is_some_and(|record| Arc::ptr_eq(&record.timeline, &life));
        if own && !self.is_default() {
            return Ok(());
        }
        // A graph cannot wait for work outside it, and to try would ruin the capture.
        if !version.is_shared() && self.0.is_capturing()? {
            return self.wait_on_host(version);
        }
        let _operation = self.0.begin_operation();
        self.block_on(table, version.native())?;
        match version.own_record() {
            Some(record) => note_wait(&life, &record.timeline, record.point, Some(record.origin)),
            None => self.0.track.notes().waited_for_unknown(self.0.track.tick(), life.ended()),
        }
        if let Some(record) = version.record() {
            life.follow(&record.timeline, record.point);
        }
        Ok(())
    }

    /// Waits for an event that was recorded inside a capture, which draws this stream into it.
    fn join_capture<T: Table + ?Sized>(&self, table: &T, event: &Native) -> Result<()> {
        if self.is_default() {
            return Err(Error::Capturing);
        }
        self.block_on(table, event)
    }

    /// Nobody tells whether another library's record is inside the capture, and either wrong guess
    /// ruins it. But a fresh stream may wait for both kinds, and only one draws it in.
    fn wait_shared_in_capture(&self, version: &Version) -> Result<()> {
        let probe = Stream::new(self.device())?;
        probe.block_on(self.device().table(), version.native())?;
        if probe.0.is_capturing()? { self.wait_stream(&probe) } else { self.wait_on_host(version) }
    }

    /// The driver's wait.
    #[inline]
    fn block_on<T: Table + ?Sized>(&self, table: &T, event: &Native) -> Result<()> {
        if event.device() == self.device() {
            return self.0.call(|_, stream| table.block_event(event, stream));
        }
        // Two devices take part, so a fault is not charged to this one until it is shown to be its own.
        match self.0.call(|_, stream| Ok(table.block_event(event, stream)))? {
            fault @ Err(Error::DeviceFault(_)) => {
                self.0.query()?;
                event
                    .device()
                    .note(fault)
                    .err()
                    .into_iter()
                    .for_each(|fault| self.0.life().fail(fault));
                Ok(())
            }
            outcome => outcome,
        }
    }

    fn wait_on_host(&self, version: &Version) -> Result<()> {
        if let Status::Failed(error) = version.wait(None)? {
            self.0.life().fail(error);
        }
        Ok(())
    }

    /// Every wait on a default stream is a barrier. A wait on the host makes none, and nor do some
    /// drivers once the recording stream has been destroyed. A record always does.
    fn be_a_barrier(&self) -> Result<()> {
        if self.is_default() {
            self.0.mark(Origin::first())?;
        }
        Ok(())
    }
}

/// The point after all that is now queued on `source`, for a stream to wait for.
#[inline(always)]
fn end_of(source: &Timeline) -> Point {
    let end = source.end();
    // Where something may fail, the position is taken, so that later host work comes after it.
    if source.is_in_doubt(end) { source.point(source.track().tick()) } else { end }
}

#[inline(always)]
fn note_and_follow(waiter: &Arc<Timeline>, source: &Timeline, awaited: Point, origin: Origin) {
    note_wait(waiter, source, awaited, Some(origin));
    waiter.follow(source, awaited);
}

/// Notes that the default stream makes `waiter` wait for all that is now queued on `source`.
pub(super) fn note_implied_wait(waiter: &Timeline, source: &Timeline) {
    note_wait(waiter, source, end_of(source), None);
}

#[inline(always)]
fn note_wait(waiter: &Timeline, source: &Timeline, awaited: Point, origin: Option<Origin>) {
    let (backend, source) = (source.backend(), source.track().id());
    let note = WaitNote { position: waiter.track().tick(), backend, source, awaited, origin };
    waiter.track().notes().waited(note, waiter.ended());
}
