//! The way out of host work.

use super::StreamState;
use crate::device::host_fn_stream;
use crate::observe::{TaskKind, as_task};
use crate::threading::{TimerLease, catch_panic, shared_workers};

/// Runs `work` soon on a worker thread, where the library may be called. Never blocks.
///
/// This is the way out of host work in stream order. What one stream's host work defers runs in
/// order, and [`Stream::wait_callbacks`](crate::Stream::wait_callbacks) waits for it. A panic in
/// `work` goes to the panic hook and no further.
///
/// If the library has no thread at all and the system refuses it one, `work` runs on the calling
/// thread, outside any host work, so that it is not lost.
///
/// ```
/// # use device_sync_core::*;
/// # let device = registry::register("doc", device_sync_cpu::Cpu::new())?.device(0)?;
/// let (first, second) = (Stream::new(device)?, Stream::new(device)?);
/// first.enqueue(move || defer(move || second.synchronize().unwrap()))?;
/// first.synchronize()?;
/// first.wait_callbacks()?;
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn defer(work: impl FnOnce() + Send + 'static) {
    // SAFETY: the pointer is null, or from `HostWork::run` further up this stack, whose ticket
    // keeps the stream's state alive.
    let stream = unsafe { host_fn_stream().cast::<StreamState>().as_ref() };
    let stream = stream.filter(|stream| !stream.device.device_type().is_forked());
    let kind = stream.map_or(TaskKind::Detached, |stream| TaskKind::Callback(stream.id));
    let task = as_task(kind, move |()| work());
    match (stream, TimerLease::new()) {
        (Some(stream), _) => stream.callbacks().reserve().run(Box::new(move || task(()))),
        (None, Ok(_lease)) => shared_workers().spawn(move || task(())),
        (None, Err(_)) => _ = catch_panic(|| task(())),
    }
}
