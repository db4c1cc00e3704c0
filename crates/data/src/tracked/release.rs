//! Dropping a value on a worker, once its uses have ended.

use std::mem::{self, ManuallyDrop};
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use device_sync_core::Device;
use device_sync_core::extension::{self, graph};
use device_sync_core::sync::Mutex;

use crate::order::{SharedHistory, Use};

/// A value that waits for its last uses. If this is dropped first, the value is leaked.
struct Release<T> {
    uses: Vec<Use>,
    start: Instant,
    value: Option<ManuallyDrop<T>>,
}

/// Has `value` dropped after the uses in `history`, and outside our captures on `device`.
pub(super) fn release_after(history: &SharedHistory, device: Device, value: impl Send + 'static) {
    if extension::is_forked_or_exiting(device.device_type()) {
        // The work that used it was a parent's, or its driver is being torn down.
        return mem::forget(value);
    }
    let value = Some(ManuallyDrop::new(value));
    let release = Release { uses: history.uses(), start: Instant::now(), value };
    continue_on_worker(device, Arc::new(Mutex::new(release)));
}

/// Has a worker drop the value if its uses have ended, and else come back when the next one has.
fn continue_on_worker<T: Send + 'static>(device: Device, release: Arc<Mutex<Release<T>>>) {
    extension::retry_on_worker(device.device_type(), move || {
        while let Some(last) = { release.lock().uses.last().cloned() } {
            if !last.query()? {
                let again = Arc::clone(&release);
                let again = move || continue_on_worker(device, again);
                match last.poll_marker()? {
                    Poll::Ready(Some(marker)) => return marker.on_complete(|_| again()),
                    Poll::Ready(None) => {}
                    Poll::Pending => {
                        let start = release.lock().start;
                        return last.poll_later(start, Duration::MAX, again);
                    }
                }
            }
            release.lock().uses.pop();
        }
        let value = release.lock().value.take();
        graph::between_captures(device, move || drop(value.map(ManuallyDrop::into_inner)));
        Ok(())
    });
}
