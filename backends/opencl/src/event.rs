//! Events. OpenCL's cannot be recorded again, so each record stands for another one.

use std::ffi::c_void;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use cl3::event::{self, CL_COMPLETE, CL_EVENT_COMMAND_EXECUTION_STATUS, CL_PROFILING_COMMAND_END};
use cl3::types::{cl_context, cl_event, cl_int};
use device_sync_core::backend::{NativeGate, Progress};
use device_sync_core::sync::Mutex;
use device_sync_core::{Error, Result};

use crate::driver::check;
use crate::release::{Purpose, Releases, Unset};

/// How often a sleeping wait looks at its command, in case a runtime loses the callback.
const LOOK_AGAIN: Duration = Duration::from_millis(100);

/// One reference to a `cl_event`, and its context.
#[derive(Debug)]
pub(crate) struct Handle(pub(crate) cl_event, pub(crate) cl_context);

// SAFETY: OpenCL's handles may be used from any thread.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

/// A failed command shows nothing of the device's other work, so it is not a fault.
fn progress(status: cl_int) -> Result<Progress> {
    match status {
        CL_COMPLETE => Ok(Progress::Done),
        1.. => Ok(Progress::Pending),
        code => check("earlier work on the queue", Err(code)),
    }
}

impl Handle {
    /// Whether the command has ended. That does not make its writes visible to this thread.
    pub(crate) fn status(&self) -> Result<Progress> {
        progress(
            check(
                "clGetEventInfo",
                event::get_event_info(self.0, CL_EVENT_COMMAND_EXECUTION_STATUS),
            )?
            .to_int(),
        )
    }

    /// Whether the command has ended, with its writes visible to this thread.
    pub(crate) fn query(&self) -> Result<Progress> {
        let progress = self.status()?;
        if progress == Progress::Done {
            self.acquire()?;
        }
        Ok(progress)
    }

    /// Makes the writes of a command that has ended visible to this thread. In OpenCL a wait is a
    /// synchronization point, and reading a status is not.
    pub(crate) fn acquire(&self) -> Result<()> {
        check("clWaitForEvents", event::wait_for_events(&[self.0]))
    }

    /// Sleeps until the command has ended. NVIDIA's own wait spins throughout.
    pub(crate) fn wait(&self) -> Result<()> {
        if self.query()? == Progress::Done {
            return Ok(());
        }
        let (sender, ended) = mpsc::channel::<()>();
        self.when_ended(move |_| drop(sender))?;
        while self.query()? == Progress::Pending {
            let _ = ended.recv_timeout(LOOK_AGAIN);
        }
        Ok(())
    }

    /// Has the runtime call `then` once the command has ended. It must not block or panic.
    pub(crate) fn when_ended<F: FnOnce(Result<()>) + Send + 'static>(&self, then: F) -> Result<()> {
        extern "C" fn call<F: FnOnce(Result<()>)>(_: cl_event, status: cl_int, then: *mut c_void) {
            // SAFETY: it is the box from below, and the runtime calls back once.
            let then = unsafe { Box::from_raw(then.cast::<F>()) };
            then(progress(status).map(drop));
        }
        let then = Box::into_raw(Box::new(then));
        check(
            "clSetEventCallback",
            event::set_event_callback(self.0, CL_COMPLETE, call::<F>, then.cast()),
        )
        // SAFETY: the runtime has refused the callback, so the box is still ours.
        .inspect_err(|_| drop(unsafe { Box::from_raw(then) }))
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: the reference is ours, and not used again.
        let _ = unsafe { event::release_event(self.0) };
    }
}

/// A user event, which is completed when this is dropped.
pub(crate) struct Gate {
    pub(crate) event: Handle,
    _unset: Unset,
}

impl Gate {
    pub(crate) fn new(
        context: cl_context,
        releases: &Arc<Releases>,
        purpose: Purpose,
    ) -> Result<Self> {
        let _unset = releases.count_unset(purpose);
        let event = check("clCreateUserEvent", event::create_user_event(context))?;
        Ok(Self { event: Handle(event, context), _unset })
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        let _ = event::set_user_event_status(self.event.0, CL_COMPLETE);
    }
}

impl NativeGate for Gate {
    fn open(self: Box<Self>) {}
}

/// The OpenCL backend's native event.
#[derive(Debug, Default)]
pub struct OpenClEvent {
    pub(crate) marker: Mutex<Option<Arc<Handle>>>,
    pub(crate) is_timed: bool,
}

impl OpenClEvent {
    pub(crate) fn marker(&self) -> Option<Arc<Handle>> {
        self.marker.lock().clone()
    }

    /// The device's clock, in nanoseconds.
    pub(crate) fn time(&self) -> Result<u64> {
        let marker = self.marker().ok_or(Error::NotRecorded)?;
        let time = event::get_event_profiling_info(marker.0, CL_PROFILING_COMMAND_END);
        Ok(check("clGetEventProfilingInfo", time)?.to_ulong())
    }
}
