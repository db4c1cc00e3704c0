//! The native stream.

use std::ffi::c_void;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};
use std::{fmt, ptr, thread};

use device_sync_core::backend::{HostFn, Progress, StreamKind, StreamOptions};
use device_sync_core::{Error, EventFlags, Result};
use device_sync_driver_api::{Owner, PER_THREAD, call};

use crate::abi::{self, Callback, Code, RawStream, StreamGetDevice};
use crate::device::Gpu;
use crate::driver::Runtime;
use crate::event::HipEvent;
use crate::spare_streams::SpareKey;
use crate::wait::PAUSE;

/// How long a query gives an idle stream to pass a marker, where it has no other way to ask.
const MARKER_TIME: Duration = Duration::from_millis(2);

thread_local! {
    /// Stands for the owner of the thread's own streams, which the runtime destroys as it exits.
    static THREAD: Arc<Owner> = new_token();
}

fn new_token() -> Arc<Owner> {
    Arc::new(Box::new(()))
}

/// The HIP backend's native stream. [`HipStreamExt`](crate::HipStreamExt) gives its handle.
pub struct HipStream {
    pub(crate) raw: RawStream,
    pub(crate) gpu: &'static Gpu,
    ownership: Ownership,
}

enum Ownership {
    /// The stream is ours to destroy.
    Owned,
    /// The stream is ours, and goes back to the device's spare streams.
    Spare(SpareKey),
    /// The stream is another library's, and lives at least as long as this owner.
    Kept(Arc<Owner>),
    /// The stream is another library's, and this value does nothing to keep it.
    Borrowed {
        /// Shows only that the import lives, and the stream with it.
        token: Arc<Owner>,
        /// The owners that came with other imports of the same stream.
        owners: Mutex<Vec<Weak<Owner>>>,
    },
}

/// A value whose end may be the end of another library's stream.
pub(crate) struct Lifeline {
    pub(crate) value: Arc<Owner>,
    /// Whether holding the value keeps the stream. If not, holding it would hide the stream's end.
    pub(crate) keeps_stream: bool,
}

impl HipStream {
    /// Creates a stream on the current device, which is `gpu`.
    pub(crate) fn create(gpu: &'static Gpu, options: &StreamOptions) -> Result<Self> {
        let mut raw = RawStream(ptr::null_mut());
        let flags = match options.kind {
            // SAFETY: the null stream is always valid. `hipStreamLegacy` is not, before version 6.2.
            StreamKind::Default => return Ok(unsafe { Self::borrowed(gpu, raw, None) }),
            StreamKind::NonBlocking => abi::hipStreamNonBlocking,
            _ => 0,
        };
        // SAFETY: `raw` is valid to write. The runtime clamps the priority to its range.
        let mut create = || unsafe {
            match options.level() {
                0 => call!(gpu.runtime, hipStreamCreateWithFlags(&mut raw, flags)),
                level => {
                    call!(gpu.runtime, hipStreamCreateWithPriority(&mut raw, flags, level) for PRIORITIES)
                }
            }
            .map(|()| raw)
        };
        if gpu.runtime.release().is_over_cuda {
            return Ok(Self { raw: create()?, gpu, ownership: Ownership::Owned });
        }
        let (key, raw) = gpu.spare_streams.take(flags, options.level(), create)?;
        Ok(Self { raw, gpu, ownership: Ownership::Spare(key) })
    }

    /// # Safety
    ///
    /// `raw` stays valid for as long as the result, and for as long as `owner` if there is one.
    pub(crate) unsafe fn borrowed(
        gpu: &'static Gpu,
        raw: RawStream,
        owner: Option<Arc<Owner>>,
    ) -> Self {
        let unowned = || Ownership::Borrowed { token: new_token(), owners: Mutex::default() };
        Self { raw, gpu, ownership: owner.map_or_else(unowned, Ownership::Kept) }
    }

    /// Notes the owner of another import of this stream, since core calls with one value for all.
    pub(crate) fn note_owner(&self, owner: Weak<Owner>) {
        if let Ownership::Borrowed { owners, .. } = &self.ownership {
            let mut owners = owners.lock().unwrap_or_else(PoisonError::into_inner);
            owners.retain(|owner| owner.strong_count() > 0);
            owners.push(owner);
        }
    }

    /// What shows that the stream lives, unless it is ours.
    pub(crate) fn lifeline(&self) -> Option<Lifeline> {
        let (value, keeps_stream) = match &self.ownership {
            Ownership::Owned | Ownership::Spare(_) => return None,
            _ if self.raw.0.addr() == PER_THREAD => {
                (THREAD.try_with(Arc::clone).unwrap_or_else(|_| new_token()), false)
            }
            Ownership::Kept(owner) => (Arc::clone(owner), true),
            Ownership::Borrowed { token, owners } => {
                let owners = owners.lock().unwrap_or_else(PoisonError::into_inner);
                let newest = owners.iter().rev().find_map(Weak::upgrade);
                newest.map_or_else(|| (Arc::clone(token), false), |owner| (owner, true))
            }
        };
        Some(Lifeline { value, keeps_stream })
    }

    /// Whether the runtime says that it is another device's. Before version 5.5 it cannot be asked.
    pub(crate) fn is_foreign(&self) -> Result<bool> {
        const NAME: &str = "hipStreamGetDevice";
        let (runtime, mut index) = (self.gpu.runtime, self.gpu.index);
        // SAFETY: this is the type that HIP declares for it.
        if let Ok(ask) = unsafe { runtime.library.function::<StreamGetDevice>(NAME) } {
            // SAFETY: the stream is live, and `index` is valid to write.
            runtime.check(NAME, unsafe { ask(self.raw, &mut index) })?;
        }
        Ok(index != self.gpu.index)
    }

    /// What the runtime says that the stream is.
    pub(crate) fn options(&self) -> Result<StreamOptions> {
        let mut flags = 0;
        // SAFETY: the stream is live, and `flags` is valid to write.
        unsafe { call!(self.gpu.runtime, hipStreamGetFlags(self.raw, &mut flags)) }?;
        let kind = StreamKind::blocking(flags & abi::hipStreamNonBlocking == 0);
        Ok(StreamOptions::new(kind, self.level()?.unwrap_or(0)))
    }

    /// The level of its priority, if the runtime can tell.
    pub(crate) fn level(&self) -> Result<Option<i32>> {
        let (runtime, mut level) = (self.gpu.runtime, 0);
        let Some(ask) = runtime.table.hipStreamGetPriority else { return Ok(None) };
        // SAFETY: the stream is live, and `level` is valid to write.
        runtime.check("hipStreamGetPriority", unsafe { ask(self.raw, &mut level) })?;
        Ok(Some(level))
    }

    #[inline]
    pub(crate) fn is_capturing(&self) -> Result<bool> {
        // SAFETY: the stream is live.
        unsafe { self.gpu.runtime.is_capturing(self.raw) }
    }

    #[inline]
    pub(crate) fn query(&self) -> Result<Progress> {
        let runtime = self.gpu.runtime;
        // SAFETY: a live handle.
        let ask = || unsafe { (runtime.table.hipStreamQuery)(self.raw) };
        runtime
            .relaxed(|| runtime.progress("hipStreamQuery", ask()))
            .or_else(|error| self.ask_by_marker(error, Some(Instant::now() + MARKER_TIME)))
    }

    pub(crate) fn synchronize(&self) -> Result<()> {
        let runtime = self.gpu.runtime;
        // SAFETY: a live handle.
        let wait = || unsafe { call!(runtime, hipStreamSynchronize(self.raw)) };
        runtime.relaxed(wait).or_else(|error| self.ask_by_marker(error, None).map(drop))
    }

    /// If a question was refused only because another stream is being captured, this records an event
    /// and waits for it until `deadline`. Otherwise it gives `error` back.
    #[cold]
    fn ask_by_marker(&self, error: Error, deadline: Option<Instant>) -> Result<Progress> {
        let (runtime, refused) = (self.gpu.runtime, abi::hipErrorStreamCaptureUnsupported.into());
        let is_refused = matches!(&error, Error::Driver(error) if error.code == refused);
        if !(is_refused && runtime.release().ignores_relaxed_mode()) || self.is_capturing()? {
            return Err(error);
        }
        let marker =
            self.gpu.with_device_current(|| HipEvent::create(runtime, EventFlags::empty()))?;
        // SAFETY: live handles.
        unsafe { call!(runtime, hipEventRecord(marker.raw, self.raw)) }?;
        if self.is_capturing()? {
            return Err(Error::Capturing);
        }
        loop {
            let is_late = deadline.is_some_and(|deadline| Instant::now() >= deadline);
            match marker.query()? {
                Progress::Pending if !is_late => thread::sleep(PAUSE),
                answer => return Ok(answer),
            }
        }
    }

    /// Queues `work` as a stream callback. Version 5.2 has no `hipLaunchHostFunc`.
    pub(crate) fn launch(&self, work: HostFn) -> Result<()> {
        type Slot = Mutex<Option<HostFn>>;
        fn take(slot: &Slot) -> Option<HostFn> {
            slot.lock().unwrap_or_else(PoisonError::into_inner).take()
        }
        unsafe extern "C" fn run(_: RawStream, status: Code, slot: *mut c_void) {
            // SAFETY: this is the pointer from below, and the runtime calls back once.
            let slot = unsafe { Arc::from_raw(slot.cast::<Slot>()) };
            take(&slot).map(|work| work.run(Runtime::status_in_callback(status)));
        }
        let (runtime, slot) = (self.gpu.runtime, Arc::new(Mutex::new(Some(work))));
        let theirs = Arc::into_raw(Arc::clone(&slot)).cast_mut();
        // SAFETY: the stream is live, and so is the slot until the callback has run.
        let queued = unsafe {
            call!(runtime, hipStreamAddCallback(self.raw, Callback(run), theirs.cast(), 0))
        };
        let Err(error) = queued else { return Ok(()) };
        // A runtime that has just stopped may hold the callback though it gave an error. Then the
        // slot is emptied and leaked.
        if runtime.stop_code().is_none() {
            // SAFETY: the runtime has refused the callback, and so never calls it.
            drop(unsafe { Arc::from_raw(theirs) });
        }
        take(&slot).map_or(Ok(()), |_unrun| Err(error))
    }
}

/// Core drops a stream only when it is idle.
impl Drop for HipStream {
    fn drop(&mut self) {
        match self.ownership {
            // SAFETY: the stream is ours, and not used again.
            Ownership::Owned => _ = unsafe { call!(self.gpu.runtime, hipStreamDestroy(self.raw)) },
            Ownership::Spare(key) if self.is_capturing() != Ok(true) => {
                self.gpu.spare_streams.put_back(key, self.raw);
            }
            Ownership::Spare(_) | Ownership::Kept(_) | Ownership::Borrowed { .. } => {}
        }
    }
}

impl fmt::Debug for HipStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("HipStream").field(&self.raw.0).finish()
    }
}
