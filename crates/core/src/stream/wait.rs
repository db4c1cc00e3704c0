//! One stream's waits for another.

use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::fence;

use super::{Capture, GatedWait, Stream, scratch_event};
use crate::device::{DynBackend, Error, NativeHandle, Result, Status, in_host_fn, lease_timer};
use crate::marker::Marker;
use crate::observe::{self, Observation};
use crate::progress::{LoggedWait, Point, Record, Timeline, Version, WatchAction};
use crate::threading::sync::Ordering;
use crate::values::{RecordSite, Site};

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
        self.check_usable()?;
        observe::report(|| Some(Observation::WaitedForNothing { stream: self, site }));
        Ok(())
    }

    #[inline]
    fn report_wait(&self, version: &Version, is_for_data: bool, site: Site) {
        observe::report(|| {
            Some(Observation::Waited {
                stream: self,
                point: version.point_id()?,
                is_for_data,
                site,
            })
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
        self.check_usable()?;
        self.0.refuse_capture()?;
        if Capture::device() == Some(self.device()) {
            return Err(Error::Capturing);
        }
        let foreign =
            |version: &&Arc<Version>| version.device().device_type() != self.device().device_type();
        let Some(version) = marker.version().filter(foreign) else { return self.wait(marker) };
        if version.status()? != Status::Pending {
            // This is not `wait`, which would tell observers that the host has seen the end.
            self.add_wait(self.device().table(), version)?;
            self.report_wait(version, false, Location::caller());
            return Ok(());
        }
        // While this is held the watch cannot be refused. A refusal would drop the gate, and so
        // open it.
        let _lease = lease_timer()?;
        let (timeline, gate) = (self.0.timeline(), self.shut_gate(None)?);
        if let Some(record) = version.record() {
            log_wait(&timeline, &record.timeline, record.point, Some(record.origin));
        }
        self.report_wait(version, false, Location::caller());
        let (wait, unresolved) =
            (GatedWait::new(&self.0.state, version), timeline.unresolved_wait());
        let (waiter, source) = (Arc::clone(&timeline), marker.stream_id());
        let open = move |ended: Result<Status>| {
            wait.end(&ended);
            if let (Err(_), Some(source)) = (&ended, source) {
                let stream = waiter.stream();
                stream.wait_log.forget_waits_for(source, stream.next_position(), waiter.ended());
            }
            unresolved.resolve(ended.and_then(Status::into_result).err());
            gate.open();
        };
        version.watch(WatchAction::Call(Box::new(open))).map(drop)
    }

    /// Makes later work on this stream wait for all work now queued on `other`. It behaves as
    /// `self.wait(&other.mark()?)`, and within one backend creates and allocates nothing.
    #[track_caller]
    #[doc(alias = "join")]
    pub fn wait_stream(&self, other: &Stream) -> Result<()> {
        let (here, source) = (self.device(), other.device());
        // The usual case needs only one backend call. That keeps it within a quarter of the
        // driver's cost.
        let is_usual = |stream: &Stream| {
            stream.has_live_explicit_handle() && !stream.0.error_was_cleared.load(Ordering::Acquire)
        };
        if here == source
            && self != other
            && is_usual(self)
            && is_usual(other)
            && !(in_host_fn() || observe::is_active() || Capture::device().is_some())
            && !self.0.is_capturing()?
        {
            let (origin, (ours, theirs)) =
                (RecordSite::first(), (&self.0.initial_timeline, &other.0.initial_timeline));
            self.0.record_uses()?;
            let _calls = (self.0.announce_call(), other.0.announce_call());
            fence(Ordering::SeqCst);
            if !self.0.capture_lock.is_captured() && !other.0.capture_lock.is_captured() {
                let _operations = (other.0.begin_operation(), self.0.begin_operation());
                let awaited = end_of(theirs);
                scratch_event::with(here, |event| {
                    here.call(|table| table.join_streams(self.native(), other.native(), event))
                })?;
                after_join(ours, theirs, awaited, origin);
                return Ok(());
            }
        }
        self.wait_stream_slow(other)
    }

    #[inline(never)]
    #[track_caller]
    fn wait_stream_slow(&self, other: &Stream) -> Result<()> {
        self.check_usable()?;
        other.check_usable()?;
        let (here, source) = (self.device(), other.device());
        if self == other && !self.is_default() && !observe::is_active() {
            return Ok(());
        }
        match self.wait_stream_by_event(other) {
            // The other's fault fails this stream, as a marker of it would.
            Err(fault @ Error::DeviceFault(_))
                if source.fault().is_some() && here.fault().is_none() =>
            {
                self.0.state.depend_on_faulted(&other.0.state);
                self.0.timeline().fail(fault);
                Ok(())
            }
            outcome => outcome,
        }
    }

    /// Within one backend this uses the scratch event and not a mark, so that it allocates nothing.
    #[inline]
    #[track_caller]
    fn wait_stream_by_event(&self, other: &Stream) -> Result<()> {
        let (here, source, origin) = (self.device(), other.device(), RecordSite::first());
        let is_in_our_capture = Capture::device().is_some()
            || [self, other].iter().any(|it| it.0.capture_lock.is_captured());
        if source.device_type() != here.device_type() || is_in_our_capture || observe::is_active() {
            return self.wait(&other.mark()?);
        }
        let (operation, theirs) = (other.0.begin_operation(), other.0.timeline());
        let (awaited, capturing) = (end_of(&theirs), self.0.is_capturing()?);
        scratch_event::with(source, |event| {
            if other.0.begin_call().and_then(|_call| other.0.record(here.table(), event))?.captured
            {
                return self.join_capture(here.table(), event);
            }
            drop(operation);
            if capturing {
                return self.wait(&Marker::new(Some(other.0.mark(origin)?)));
            }
            let _operation = self.0.begin_operation();
            self.driver_wait(here.table(), event)?;
            after_join(&self.0.timeline(), &theirs, awaited, origin);
            Ok(())
        })
    }

    /// Whether a wait for `version`, which has finished, would do nothing and could not fail.
    #[inline(always)]
    pub(crate) fn can_skip_finished_wait(&self, version: &Version) -> bool {
        let has_upstream = |record: &Record| record.timeline.stream().has_upstream();
        self.has_live_explicit_handle() && !version.record().is_some_and(has_upstream)
    }

    /// `table` is that of the version's backend.
    #[inline(never)]
    #[track_caller]
    pub(crate) fn wait_version<T: DynBackend + ?Sized>(
        &self,
        table: &T,
        version: &Version,
    ) -> Result<()> {
        if !(version.is_known_finished() && self.can_skip_finished_wait(version)) {
            self.add_wait(table, version)?;
        }
        // A wait for another backend has blocked the caller until the end.
        let is_foreign = || version.device().device_type() != self.device().device_type();
        observe::report(|| {
            Some(Observation::Seen { point: version.point_id().filter(|_| is_foreign())? })
        });
        self.report_wait(version, false, Location::caller());
        Ok(())
    }

    #[inline(always)]
    fn has_live_explicit_handle(&self) -> bool {
        self.0.has_explicit_handle() && self.native().is_current()
    }

    fn add_wait<T: DynBackend + ?Sized>(&self, table: &T, version: &Version) -> Result<()> {
        self.queue_wait(table, version)?;
        if !version.is_captured() {
            self.0.state.depend_on_version(version);
        }
        // A wait on a default stream must also order the blocking streams. A wait on the host does
        // not, and on some drivers nor does a wait for a destroyed stream's event. A record always
        // does.
        if self.is_default() {
            self.0.mark(RecordSite::first())?;
        }
        Ok(())
    }

    fn queue_wait<T: DynBackend + ?Sized>(&self, table: &T, version: &Version) -> Result<()> {
        self.check_usable()?;
        version.native().check_usable()?;
        if self.wait_in_capture(version)? {
            return Ok(());
        }
        // On a default stream a wait is also a barrier between the blocking streams.
        if version.has_finished() && !self.is_default() {
            return Ok(());
        }
        let (here, source) = (self.device(), version.device());
        // A faulted device's events cannot be handed to the driver, but their status is known.
        let has_faulted = source != here && source.fault().is_some();
        if source.device_type() != here.device_type() || has_faulted || version.has_finished() {
            return self.wait_on_host(version);
        }
        if version.is_shared() && self.0.is_capturing()? {
            return self.wait_shared_in_capture(version);
        }
        if version.is_captured() {
            return self.join_capture(table, version.native());
        }
        let timeline = self.0.timeline();
        let own =
            version.own_record().is_some_and(|record| Arc::ptr_eq(&record.timeline, &timeline));
        if own && !self.is_default() {
            return Ok(());
        }
        // A graph cannot wait for work outside it, and to try would ruin the capture.
        if !version.is_shared() && self.0.is_capturing()? {
            return self.wait_on_host(version);
        }
        let _operation = self.0.begin_operation();
        self.driver_wait(table, version.native())?;
        let stream = &self.0.state;
        match version.own_record() {
            Some(it) => log_wait(&timeline, &it.timeline, it.point, Some(it.origin)),
            None => stream.wait_log.log_unknown_wait(stream.take_position(), timeline.ended()),
        }
        if let Some(record) = version.record() {
            timeline.add_dependency(&record.timeline, record.point);
        }
        Ok(())
    }

    /// Waits for an event that was recorded inside a capture, which draws this stream into it.
    fn join_capture<T: DynBackend + ?Sized>(&self, table: &T, event: &NativeHandle) -> Result<()> {
        if self.is_default() {
            return Err(Error::Capturing);
        }
        self.driver_wait(table, event)
    }

    /// Waits for a shared event while this stream is being captured. No driver call says whether
    /// another library's record is inside the capture, and either wrong guess ruins it. But a fresh
    /// stream may wait for both kinds of record, and it joins the capture only if the record is
    /// inside.
    fn wait_shared_in_capture(&self, version: &Version) -> Result<()> {
        let probe = Stream::new(self.device())?;
        probe.driver_wait(self.device().table(), version.native())?;
        if !probe.0.is_capturing()? {
            return self.wait_on_host(version);
        }
        self.join_capture(self.device().table(), probe.0.mark(RecordSite::first())?.native())
    }

    /// Makes the driver's wait. If the event's device has faulted, that fails this stream instead.
    #[inline]
    fn driver_wait<T: DynBackend + ?Sized>(&self, table: &T, event: &NativeHandle) -> Result<()> {
        if let Some(fault) = self.try_driver_wait(table, event)? {
            self.0.timeline().fail(fault);
        }
        Ok(())
    }

    /// If the event's device turns out to have faulted, this queues nothing and gives that fault.
    #[inline]
    fn try_driver_wait<T: DynBackend + ?Sized>(
        &self,
        table: &T,
        event: &NativeHandle,
    ) -> Result<Option<Error>> {
        self.0.record_uses()?;
        if event.device() == self.device() {
            return self.0.call(|_, stream| table.block_event(event, stream)).map(|()| None);
        }
        // Two devices take part, so a fault is charged to this one only if a query of this stream
        // shows it too.
        match self.0.call(|_, stream| Ok(table.block_event(event, stream)))? {
            fault @ Err(Error::DeviceFault(_)) => {
                self.0.query()?;
                Ok(event.device().record_fault(fault).err())
            }
            outcome => outcome.map(|()| None),
        }
    }

    /// As `wait`, but this stream does not fail if `version` does. It must not be capturing.
    pub(crate) fn wait_for_order(&self, version: &Version, site: Site) -> Result<()> {
        version.native().check_usable()?;
        let (here, source) = (self.device(), version.device());
        let is_foreign = source.device_type() != here.device_type();
        if let Some(record) = version.record().filter(|_| !version.has_finished()) {
            let _operation = self.0.begin_operation();
            if is_foreign
                || (source != here && source.fault().is_some())
                || self.try_driver_wait(here.table(), version.native())?.is_some()
            {
                version.wait(None)?;
            } else {
                log_wait(&self.0.timeline(), &record.timeline, record.point, Some(record.origin));
            }
        }
        self.0.state.depend_on_version(version);
        observe::report(|| {
            Some(Observation::Seen { point: version.point_id().filter(|_| is_foreign)? })
        });
        self.report_wait(version, true, site);
        Ok(())
    }

    pub(super) fn wait_on_host(&self, version: &Version) -> Result<()> {
        if let Status::Failed(error) = version.wait(None)? {
            self.0.timeline().fail(error);
        }
        Ok(())
    }
}

/// The point after all that is now queued on `source`, for a stream to wait for.
#[inline(always)]
fn end_of(source: &Timeline) -> Point {
    let end = source.end();
    // If something may fail, the position is taken, so that a failure in later host work does not
    // fail this point.
    if source.may_fail_before(end) { source.point(source.stream().take_position()) } else { end }
}

/// Core's bookkeeping once the driver has made `waiter` wait for `awaited` on `source`.
#[inline(always)]
fn after_join(waiter: &Arc<Timeline>, source: &Timeline, awaited: Point, origin: RecordSite) {
    log_wait(waiter, source, awaited, Some(origin));
    waiter.add_dependency(source, awaited);
    waiter.stream().depend_on(source.stream(), awaited.position);
}

/// Notes that the default stream makes `waiter` wait for all that is now queued on `source`.
pub(super) fn log_implied_wait(waiter: &Timeline, source: &Timeline) {
    log_wait(waiter, source, end_of(source), None);
}

#[inline(always)]
fn log_wait(waiter: &Timeline, source: &Timeline, awaited: Point, origin: Option<RecordSite>) {
    let (device_type, source) = (source.device_type(), source.stream().id);
    let wait = LoggedWait {
        position: waiter.stream().take_position(),
        device_type,
        source,
        awaited,
        origin,
    };
    waiter.stream().wait_log.log_wait(wait, waiter.ended());
}
