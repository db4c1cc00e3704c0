//! What a stream's handles share, and the backend calls on its native stream.

use std::borrow::Cow;
use std::hint::cold_path;
use std::sync::{Arc, Weak};

use super::capture_lock::CaptureLock;
use super::uses::OpenUses;
use crate::device::{DynBackend, Error, NativeHandle, Result};
use crate::progress::{Point, StreamProbe, StreamState, Timeline, TimelineOwner, Version};
use crate::threading::sync::{AtomicBool, Mutex, Ordering, thread};
use crate::values::{
    Capabilities, EventFlags, Position, Progress, RecordOutcome, RecordSite, StreamKind,
    StreamOptions,
};

/// A stream's native handle and timelines. `DeferredDrop` wraps it, and decides when it is dropped.
pub(crate) struct StreamInner {
    pub(super) native: NativeHandle,
    pub(crate) state: Arc<StreamState>,
    pub(super) kind: StreamKind,
    pub(crate) is_imported: bool,
    /// The stream's timeline until `clear_error`, which most streams never call. Using it takes no
    /// lock.
    pub(super) initial_timeline: TimelineOwner,
    pub(super) error_was_cleared: AtomicBool,
    pub(super) open_uses: OpenUses,
    pub(super) capture_lock: CaptureLock,
    pub(super) current_timeline: Mutex<TimelineOwner>,
}

impl StreamInner {
    pub(super) fn new(
        native: NativeHandle,
        options: StreamOptions,
        probe: Option<Weak<dyn StreamProbe>>,
        is_imported: bool,
    ) -> Self {
        let kind = options.kind;
        let state = Arc::new(StreamState::new(native.device(), options, probe));
        let timeline = TimelineOwner::new(Arc::clone(&state), 0);
        Self {
            native,
            state,
            kind,
            is_imported,
            initial_timeline: timeline.clone(),
            error_was_cleared: AtomicBool::new(false),
            open_uses: OpenUses::default(),
            capture_lock: CaptureLock::default(),
            current_timeline: Mutex::new(timeline),
        }
    }

    #[inline]
    pub(super) fn check_usable(&self) -> Result<()> {
        if self.is_usable() { Ok(()) } else { self.check_usable_slow() }
    }

    /// Whether `check_usable` is sure to pass.
    #[inline]
    pub(crate) fn is_usable(&self) -> bool {
        self.native.is_usable() && self.kind != StreamKind::PerThread
    }

    #[cold]
    fn check_usable_slow(&self) -> Result<()> {
        self.native.check_usable()?;
        if self.state.owner_thread().is_some_and(|owner| owner != thread::current().id()) {
            return Err(Error::WrongThread { stream: self.state.id });
        }
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn timeline(&self) -> Cow<'_, TimelineOwner> {
        if self.error_was_cleared.load(Ordering::Acquire) {
            Cow::Owned(self.replacement_timeline())
        } else {
            Cow::Borrowed(&self.initial_timeline)
        }
    }

    #[inline(always)]
    pub(crate) fn has_cleared_error(&self) -> bool {
        self.error_was_cleared.load(Ordering::Acquire)
    }

    #[cold]
    fn replacement_timeline(&self) -> TimelineOwner {
        self.current_timeline.lock().clone()
    }

    /// Makes a backend call on this stream. Its device is made current only if the handle is not
    /// explicit.
    #[inline(always)]
    pub(super) fn call<T>(
        &self,
        call: impl FnOnce(&dyn DynBackend, &NativeHandle) -> Result<T>,
    ) -> Result<T> {
        let _call = self.begin_call()?;
        self.ask(call)
    }

    /// As `call`, for a question that any thread may ask during a capture.
    #[inline(always)]
    pub(super) fn ask<T>(
        &self,
        call: impl FnOnce(&dyn DynBackend, &NativeHandle) -> Result<T>,
    ) -> Result<T> {
        let device = self.native.device();
        if self.has_explicit_handle() {
            device.call(|table| call(table, &self.native))
        } else {
            device.with_device_current(|table| call(table, &self.native))
        }
    }

    /// Whether its native handle means this stream on any thread, whichever device is current.
    #[inline]
    pub(super) fn has_explicit_handle(&self) -> bool {
        matches!(self.kind, StreamKind::NonBlocking | StreamKind::Blocking)
    }

    #[inline(always)]
    pub(super) fn is_capturing(&self) -> Result<bool> {
        let device = self.native.device();
        if self.capture_lock.is_captured() {
            return Ok(true);
        }
        // Relaxed: a call that races with the start of a capture may count as before it.
        if self.kind == StreamKind::Default
            && device.captures().blocking_streams.load(Ordering::Relaxed) > 0
        {
            return Err(Error::Capturing);
        }
        let possible = device.capabilities().contains(Capabilities::CAPTURE);
        Ok(possible && self.ask(|table, stream| table.is_capturing(stream))?)
    }

    /// For calls that have no meaning in a graph, and that the driver would answer by ruining it.
    #[inline]
    pub(crate) fn refuse_capture(&self) -> Result<()> {
        if self.is_capturing()? { Err(Error::Capturing) } else { Ok(()) }
    }

    pub(super) fn query(&self) -> Result<Progress> {
        self.refuse_capture()?;
        self.call(|table, stream| table.query_stream(stream))
    }

    /// Records that the stream was found idle after `position` was taken, and returns the stream's
    /// error.
    pub(super) fn mark_idle(&self, timeline: &Timeline, position: Position) -> Result<()> {
        if self.kind == StreamKind::NonBlocking {
            return timeline.mark_reached(position).into_result().map(drop);
        }
        // No position is marked as reached. Another thread's record may not have got to the driver
        // yet, and on this kind of stream it also covers other streams' work, which may still be
        // pending.
        timeline.failure_before(position).map_or(Ok(()), Err)
    }

    /// Makes the driver's record, and nothing else. The call has been announced.
    #[inline(always)]
    pub(super) fn record<T: DynBackend + ?Sized>(
        &self,
        table: &T,
        event: &NativeHandle,
    ) -> Result<RecordOutcome> {
        if self.kind == StreamKind::Default {
            // The default stream is never captured itself, but a record on it would ruin a blocking
            // stream's capture.
            self.refuse_capture()?;
        }
        self.ask(|_, stream| table.record_event(event, stream))
    }

    #[inline]
    pub(crate) fn record_into<T: DynBackend + ?Sized>(
        &self,
        table: &T,
        version: &mut Version,
        origin: RecordSite,
    ) -> Result<()> {
        if self.error_was_cleared.load(Ordering::Acquire) {
            cold_path();
            return self.record_on(&self.replacement_timeline(), table, version, origin);
        }
        self.record_on(&self.initial_timeline, table, version, origin)
    }

    #[inline(always)]
    fn record_on<T: DynBackend + ?Sized>(
        &self,
        timeline: &TimelineOwner,
        table: &T,
        version: &mut Version,
        origin: RecordSite,
    ) -> Result<()> {
        let (_operation, _call) = (self.begin_operation(), self.announce_call());
        let point = timeline.point(self.state.take_position());
        if self.capture_lock.is_captured() {
            let point = self.record_in_capture(table, version.native())?;
            version.set_record(timeline, point, origin);
            return Ok(());
        }
        if self.record(table, version.native())?.captured {
            version.set_record(timeline, Point::CAPTURED, origin);
        } else {
            version.set_record(timeline, point, origin);
            self.state.wait_log.log_record(point.position, origin);
        }
        Ok(())
    }

    pub(super) fn mark(&self, origin: RecordSite) -> Result<Arc<Version>> {
        let device = self.native.device();
        let mut version = Version::pooled(device, EventFlags::empty())?;
        self.record_into(device.table(), &mut version, origin)?;
        let version = Arc::new(version);
        // Querying ahead pays only where a query is a driver call. A backend with `NOTIFY` gets
        // only the queries that the user makes.
        let polled = !device.capabilities().contains(Capabilities::NOTIFY);
        if let Some(record) = version.record().filter(|_| polled && !version.is_captured()) {
            record.timeline.offer_for_query_ahead(&version, record.position());
        }
        Ok(version)
    }
}
