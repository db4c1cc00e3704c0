//! The native event.
//!
//! From version 6.2, AMD's `hipEventQuery` looks at the stream that the event was last recorded on.
//! It reads freed memory if that has been destroyed, and up to 7.2.0 it ruins a capture that the
//! stream has begun since. `hipEventElapsedTime` from an event to itself gives the same answer and
//! looks at no stream (`Event::elapsedTime`). So on AMD's runtime all of our events keep time, and
//! are asked in that way.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::{fmt, ptr};

use device_sync_core::backend::{IpcHandle, Progress};
use device_sync_core::{Capabilities, Error, EventFlags, Result};
use device_sync_driver_api::{Owner, call};

use crate::abi::{self, RawEvent, RawIpcHandle, RawStream};
use crate::capture::CapturedRecord;
use crate::driver::Runtime;
use crate::stream::HipStream;

/// The HIP backend's native event. [`HipEventExt`](crate::HipEventExt) gives its handle.
pub struct HipEvent {
    pub(crate) raw: RawEvent,
    pub(crate) runtime: &'static Runtime,
    pub(crate) captured: CapturedRecord,
    is_asked_by_time: bool,
    /// `None` unless some call on this event would follow the runtime's pointer to its last stream.
    last_stream: Option<Mutex<Option<LastStream>>>,
    /// `None` if the event is ours to destroy.
    owner: Option<Owner>,
}

/// The stream of our latest record, if that was outside a capture and on an explicit stream.
struct LastStream {
    raw: RawStream,
    /// `None` if the stream is never destroyed.
    owner: Option<Weak<Owner>>,
    /// Keeps the stream for an event that only `hipEventQuery` can ask.
    _kept: Option<Arc<Owner>>,
}

impl HipEvent {
    fn new(runtime: &'static Runtime, raw: RawEvent, is_timed: bool, owner: Option<Owner>) -> Self {
        let release = runtime.release();
        let is_asked_by_time = is_timed && runtime.asks_by_time();
        let follows_pointer =
            release.waits_read_dead_streams() || (release.is_amd() && !is_asked_by_time);
        let last_stream = follows_pointer.then(Mutex::default);
        let captured = CapturedRecord::default();
        Self { raw, runtime, captured, is_asked_by_time, last_stream, owner }
    }

    /// Creates an event on the current device.
    pub(crate) fn create(runtime: &'static Runtime, mut flags: EventFlags) -> Result<Self> {
        if flags.contains(EventFlags::INTERPROCESS) {
            runtime.refuse_if_broken(Capabilities::IPC)?;
        } else if runtime.asks_by_time() {
            flags |= EventFlags::TIMING;
        }
        let bits = flags.to_native(
            abi::hipEventDisableTiming,
            abi::hipEventBlockingSync,
            abi::hipEventInterprocess,
        );
        let mut raw = RawEvent(ptr::null_mut());
        // SAFETY: `raw` is valid to write.
        unsafe { call!(runtime, hipEventCreateWithFlags(&mut raw, bits)) }?;
        Ok(Self::new(runtime, raw, flags.contains(EventFlags::TIMING), None))
    }

    pub(crate) fn ipc_handle(&self) -> Result<IpcHandle> {
        let (runtime, mut handle) = (self.runtime, RawIpcHandle([0; 64]));
        runtime.refuse_if_broken(Capabilities::IPC)?;
        // SAFETY: a live event, and `handle` is valid to write.
        runtime.relaxed(|| unsafe {
            call!(runtime, hipIpcGetEventHandle(&mut handle, self.raw) for IPC)
        })?;
        Ok(handle.0)
    }

    /// Opens another process's event on the current device.
    pub(crate) fn open(runtime: &'static Runtime, handle: &IpcHandle) -> Result<Self> {
        let (mut raw, handle) = (RawEvent(ptr::null_mut()), RawIpcHandle(*handle));
        runtime.refuse_if_broken(Capabilities::IPC)?;
        // SAFETY: `raw` is valid to write, and a runtime that is not refused checks the bytes.
        runtime.relaxed(|| unsafe {
            call!(runtime, hipIpcOpenEventHandle(&mut raw, handle) for IPC)
        })?;
        Ok(Self::new(runtime, raw, false, None))
    }

    /// # Safety
    ///
    /// `raw` was created with `flags`, and stays valid for as long as the result.
    pub(crate) unsafe fn borrowed(
        runtime: &'static Runtime,
        raw: RawEvent,
        flags: EventFlags,
        owner: Owner,
    ) -> Self {
        let event = Self::new(runtime, raw, flags.contains(EventFlags::TIMING), Some(owner));
        event.captured.share();
        event
    }

    /// Whether a query leaves the event's last stream alone.
    pub(crate) fn is_asked_by_time(&self) -> bool {
        self.is_asked_by_time
    }

    /// Notes that the runtime has accepted a record on `stream`.
    #[inline]
    pub(crate) fn note_record(&self, stream: &HipStream, is_captured: bool) {
        if self.last_stream.is_none() {
            return;
        }
        let new = (!is_captured && !stream.raw.0.is_null()).then(|| {
            let lifeline = stream.lifeline();
            let owner = lifeline.as_ref().map(|it| Arc::downgrade(&it.value));
            let kept = lifeline.filter(|it| it.keeps_stream && !self.is_asked_by_time);
            LastStream { raw: stream.raw, owner, _kept: kept.map(|it| it.value) }
        });
        let _dropped_unlocked =
            self.lock_last_stream().map(|mut last| std::mem::replace(&mut *last, new));
    }

    /// `None` if the last stream needs no care. Otherwise it is that stream's owner, if that lives.
    #[inline]
    pub(crate) fn owner_of_last_stream(&self) -> Option<Option<Arc<Owner>>> {
        Some(self.lock_last_stream()?.as_ref()?.owner.as_ref()?.upgrade())
    }

    #[inline]
    fn lock_last_stream(&self) -> Option<MutexGuard<'_, Option<LastStream>>> {
        Some(self.last_stream.as_ref()?.lock().unwrap_or_else(PoisonError::into_inner))
    }

    #[inline]
    pub(crate) fn query(&self) -> Result<Progress> {
        let runtime = self.runtime;
        if let Some(time) = runtime.table.hipEventElapsedTime.filter(|_| self.is_asked_by_time) {
            // SAFETY: a live handle, and the number is valid to write.
            let code = unsafe { time(&mut 0.0, self.raw, self.raw) };
            if code.0 != abi::hipErrorInvalidHandle {
                return runtime.progress("hipEventElapsedTime", code);
            }
            // The event has never been recorded.
            runtime.forget(code);
            return Ok(Progress::Done);
        }
        if runtime.release().queries_ruin_later_captures() && self.last_stream_is_captured() {
            return Err(Error::Capturing);
        }
        // SAFETY: a live handle.
        let ask = || unsafe { (runtime.table.hipEventQuery)(self.raw) };
        runtime.relaxed(|| runtime.progress("hipEventQuery", ask()))
    }

    fn last_stream_is_captured(&self) -> bool {
        let stream = self.lock_last_stream().and_then(|last| Some(last.as_ref()?.raw));
        // SAFETY: for this call AMD's runtime checks that the stream lives.
        stream.is_some_and(|stream| unsafe { self.runtime.is_capturing(stream) } == Ok(true))
    }

    /// AMD's runtime locks the first event and then the second, so two threads that name them in
    /// opposite orders would deadlock. They are therefore always named in the order of their addresses.
    pub(crate) fn ms_until(&self, end: &Self) -> Result<f64> {
        let (runtime, mut ms) = (self.runtime, 0.0);
        let is_reversed = runtime.release().is_amd() && end.raw.0 < self.raw.0;
        let (first, second) = if is_reversed { (end, self) } else { (self, end) };
        // SAFETY: live handles, and `ms` is valid to write.
        runtime.relaxed(|| unsafe {
            call!(runtime, hipEventElapsedTime(&mut ms, first.raw, second.raw) for TIMING)
        })?;
        // A subtraction, unlike a negation, gives no negative zero.
        Ok(f64::from(if is_reversed { 0.0 - ms } else { ms }))
    }
}

impl Runtime {
    fn asks_by_time(&self) -> bool {
        self.release().is_amd() && self.table.hipEventElapsedTime.is_some()
    }
}

impl Drop for HipEvent {
    fn drop(&mut self) {
        if self.owner.is_none() {
            // SAFETY: the event is ours, and not used again.
            let _ = unsafe { call!(self.runtime, hipEventDestroy(self.raw)) };
        }
    }
}

impl fmt::Debug for HipEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("HipEvent").field(&self.raw.0).finish()
    }
}
