//! Our streams as cudarc's, with cudarc's own tracking in force.
//!
//! cudarc's safe calls are sound across streams only while it tracks each slice's uses with events,
//! and it does that only once its context has made a stream. A view does not own its stream, so a
//! stream that we are done with is kept for as long as a view names it.

use std::cell::Cell;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, LazyLock};
use std::{iter, mem};

use cudarc::driver::{CudaContext, DriverError};
use device_sync_core::backend::{Progress, StreamOptions};
use device_sync_core::sync::Mutex;
use device_sync_core::{Error, Result};
use device_sync_driver_api::call;

use crate::device::Gpu;
use crate::stream::CudaStream;

pub(crate) type View = Arc<cudarc::driver::CudaStream>;

/// How many of `STILL_VIEWED` are checked each time that a stream is created or dropped.
const CHECKED_AT_ONCE: usize = 4;

/// Streams that we are done with and that cudarc may still be using, with the next to check first.
static STILL_VIEWED: LazyLock<Mutex<VecDeque<(View, CudaStream)>>> = LazyLock::new(Mutex::default);

impl Gpu {
    /// The context of all views on this GPU.
    pub(crate) fn cudarc_context(&'static self) -> Result<&'static Arc<CudaContext>> {
        if let Some(context) = self.cudarc.get() {
            return Ok(context);
        }
        let context = self.beside_captures(|| self.new_tracking_context())?;
        Ok(self.cudarc.get_or_init(|| context))
    }

    /// `new_stream` would switch tracking on too, but it waits for the whole device to do so, which
    /// hangs behind a gate and ruins captures. `fork` only counts its stream.
    fn new_tracking_context(&'static self) -> Result<Arc<CudaContext>> {
        let convert = |error: DriverError| -> Error { self.driver.error("cudarc", error.0 as u32) };
        let context = CudaContext::new(self.index).map_err(convert)?;
        // Never dropped, even by the loser of a race: that would call the driver.
        mem::forget(Arc::clone(&context));
        let unused = CudaStream::create(self, &StreamOptions::default())?;
        // SAFETY: the stream is of this context, and outlives this view of it.
        let counted =
            unsafe { context.wrap_borrowed_stream(unused.raw) }.fork().map_err(convert)?;
        let raw = counted.cu_stream();
        mem::forget(counted);
        // SAFETY: cudarc has forgotten the stream, and nobody else knows it.
        unsafe { call!(self.driver, cuStreamDestroy_v2(raw)) }?;
        Ok(context)
    }
}

/// Keeps `stream` until nobody has its view and the work queued through that has ended.
pub(crate) fn keep_while_viewed(view: View, stream: CudaStream) {
    STILL_VIEWED.lock().push_back((view, stream));
}

/// Whether anyone else can still reach the stream through cudarc.
pub(crate) fn is_shared(view: &mut View) -> bool {
    Arc::get_mut(view).is_none()
}

/// Checks a few of the kept streams, and drops those that are idle and have no other view.
pub(crate) fn release_unviewed() {
    // Dropping one of them comes back here, and a long list must not become a deep recursion.
    thread_local!(static IS_RELEASING: Cell<bool> = const { Cell::new(false) });
    let count = STILL_VIEWED.lock().len().min(CHECKED_AT_ONCE);
    if count == 0 || IS_RELEASING.replace(true) {
        return;
    }
    for (mut view, stream) in iter::from_fn(|| STILL_VIEWED.lock().pop_front()).take(count) {
        if is_shared(&mut view) || !is_idle(&stream) {
            keep_while_viewed(view, stream);
            continue;
        }
        // An owner's drop may switch context, as cudarc's does, or panic.
        let gpu = stream.gpu;
        let release = move || {
            drop(stream);
            Ok(())
        };
        let _ = catch_unwind(AssertUnwindSafe(|| gpu.in_context(release)));
    }
    IS_RELEASING.set(false);
}

fn is_idle(stream: &CudaStream) -> bool {
    let progress = stream.is_capturing().and_then(|captured| match captured {
        true => Ok(Progress::Pending),
        false => stream.query(),
    });
    matches!(progress, Ok(Progress::Done) | Err(Error::DeviceFault(_)))
}
