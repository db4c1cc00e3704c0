//! What `device-sync-data` needs of core beyond its public API. None of this is stable.

pub mod graph;
pub mod memory;
pub mod report;
mod timeline;

use std::any::Any;
use std::sync::atomic::Ordering;

pub use timeline::StreamTimeline;

pub use crate::device::DeviceExtension;
use crate::device::{Device, DeviceType, Result, refuse_in_host_fn};
use crate::marker::Marker;
pub use crate::progress::Point;
use crate::stream::Stream;
pub use crate::stream::{StreamExtension, UseGuard};
pub use crate::threading::TimerLease;
use crate::values::{RecordSite, Site};

/// The device's extension, which `new` makes on first use. It is `None` after a fork or at exit.
#[inline]
pub fn of_device<T: DeviceExtension>(
    device: Device,
    new: impl FnOnce() -> T,
) -> Option<&'static T> {
    let slot =
        (!device.device_type().is_forked_or_exiting()).then(|| &device.attached().extension)?;
    (&**slot.get_or_init(|| Box::new(new())) as &dyn Any).downcast_ref()
}

/// The stream's extension, which starts as the default. The stream must be usable.
#[inline]
pub fn of_stream<T: StreamExtension + Default>(stream: &Stream) -> &T {
    loop {
        match stream.0.extension().and_then(|extension| (extension as &dyn Any).downcast_ref()) {
            Some(extension) => return extension,
            None => stream
                .0
                .state
                .set_extension(Box::new(Box::<T>::default() as Box<dyn StreamExtension>)),
        }
    }
}

/// Refuses a call after a fork, at exit and in host work.
#[inline]
pub fn check_backend(ty: DeviceType) -> Result<()> {
    ty.check_usable()
}

/// Whether the backend's locks and driver may never be touched again.
#[inline]
pub fn is_forked_or_exiting(ty: DeviceType) -> bool {
    ty.is_forked_or_exiting()
}

/// Refuses a call in host work.
pub fn check_thread() -> Result<()> {
    refuse_in_host_fn()
}

/// Refuses a stream that this thread cannot use, or whose device is known to have faulted.
#[inline]
pub fn check_stream(stream: &Stream) -> Result<()> {
    stream.check_usable()?;
    stream.device().fault().map_or(Ok(()), Err)
}

/// Keeps the stream on its present timeline, and out of captures, while a use is being queued.
#[inline]
pub fn open_use(stream: &Stream) -> Result<UseGuard<'_>> {
    stream.0.open_use()
}

/// Refuses a stream that is being captured into a graph.
#[inline]
pub fn refuse_capture(stream: &Stream) -> Result<()> {
    stream.0.refuse_capture()
}

/// Whether only core queues gates and waits on the stream, so that a record of its uses can be put
/// off.
#[inline]
pub fn may_record_late(stream: &Stream) -> bool {
    !stream.is_blocking() && !stream.0.state.was_imported.load(Ordering::Relaxed)
}

/// Whether only one thread may use the stream.
pub fn is_per_thread(stream: &Stream) -> bool {
    stream.0.state.owner_thread().is_some()
}

/// Whether the stream has left its first timeline.
#[inline]
pub fn has_cleared_error(stream: &Stream) -> bool {
    stream.0.has_cleared_error()
}

/// Whether a gate is shut on any of the backend's devices.
pub fn has_shut_gate(ty: DeviceType) -> bool {
    ty.has_shut_gate()
}

/// Makes `stream` wait for `marker`, without failing if that does.
pub fn wait_for_order(stream: &Stream, marker: &Marker, site: Site) -> Result<()> {
    marker.version().map_or(Ok(()), |version| stream.wait_for_order(version, site))
}

/// A marker for the stream's work so far, which reports give as recorded at `site`.
pub fn mark(stream: &Stream, site: Site) -> Result<Marker> {
    stream.check_usable()?;
    let marker = stream.0.mark_outside_capture(RecordSite { number: 1, site })?;
    if let Some(version) = marker.version() {
        stream.report_record(version, None, site);
    }
    Ok(marker)
}

/// Keeps the timer thread alive. Take one before accepting work that will need a thread later.
pub fn lease_timer() -> Result<TimerLease> {
    crate::device::lease_timer()
}

/// Calls `attempt` on one of the backend's workers, again and again until it succeeds.
pub fn retry_on_worker(ty: DeviceType, attempt: impl FnMut() -> Result<()> + Send + 'static) {
    ty.spawn_cleanup(move || ty.retry_until_ok(attempt));
}
