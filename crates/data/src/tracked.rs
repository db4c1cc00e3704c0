//! Ordering memory that another library owns.

use std::fmt;
use std::mem::{self, ManuallyDrop};
use std::panic::Location;
use std::sync::{Arc, OnceLock};
use std::task::Poll;
use std::time::{Duration, Instant};

use device_sync_core::extension::{self, TimerLease};
use device_sync_core::sync::{Mutex, PerProcess};
use device_sync_core::{DeviceType, Result};

use crate::order::{History, Mode, Ready, SharedHistory, Site, Use};

/// A handle to memory that someone else owns, such as a `CudaSlice` or a tensor, which orders the
/// work that names it as a buffer does. `Tracked<()>` orders work that shares something with no
/// handle at all.
///
/// Dropping it never blocks. A worker drops the value once all work that named it has ended, and if
/// that can never be shown, the value is leaked.
///
/// ```
/// # use device_sync_core::*;
/// # use device_sync_data::*;
/// # let device = registry::register("doc", device_sync_cpu::Cpu::new())?.device(0)?;
/// # struct TheirTensor;
/// # fn their_op(_: &TheirTensor, _: &Stream) {}
/// let (first, second) = (Stream::new(device)?, Stream::new(device)?);
/// let mut cache = Tracked::new(TheirTensor);
/// first.access(&mut cache).launch(|tensor| their_op(&tensor, &first))?;
/// second.access(&cache).launch(|tensor| their_op(tensor, &second))?; // waits for the first
/// # Ok::<(), Error>(())
/// ```
pub struct Tracked<T: Send + 'static> {
    /// `None` only once `into_inner` or `drop` has taken it.
    value: Option<T>,
    /// Values that the present use has replaced.
    replaced: Vec<T>,
    /// A forked child starts with an empty one, since its parent's may be locked for good.
    history: PerProcess<SharedHistory>,
    made_at: Site,
    /// The backend of the first stream that used it.
    backend: OnceLock<DeviceType>,
    /// Taken at its first use, so that its drop gets a worker even if the system refuses one at
    /// first.
    timer: OnceLock<TimerLease>,
}

impl<T: Send + 'static> Tracked<T> {
    /// Starts to track `value`, on which no work may be pending.
    #[track_caller]
    pub fn new(value: T) -> Self {
        let (replaced, history, backend, timer) = Default::default();
        Self { value: Some(value), replaced, history, made_at: Location::caller(), backend, timer }
    }

    /// The value, with no wait, for what does not depend on its memory, such as its shape.
    pub fn get(&self) -> &T {
        self.value.as_ref().unwrap_or_else(|| unreachable!("only a drop takes the value"))
    }

    /// Blocks until the work that last wrote it has ended, and lends it. If that work failed, this
    /// gives the failure.
    #[track_caller]
    pub fn read(&self) -> Result<&T> {
        self.wait(Mode::Read).map(|()| self.get())
    }

    /// Blocks until all work that has named it has ended, and lends it to be changed. That makes it
    /// good again if its last writer failed.
    #[track_caller]
    pub fn write(&mut self) -> Result<&mut T> {
        self.wait(Mode::Overwrite)?;
        Ok(self.parts().0)
    }

    /// Blocks until all work that has named it has ended, and gives it back. On an error it is
    /// dropped as the `Tracked` would be.
    #[track_caller]
    pub fn into_inner(mut self) -> Result<T> {
        self.wait(Mode::Read).and_then(|()| self.wait(Mode::Overwrite))?;
        Ok(self.value.take().unwrap_or_else(|| unreachable!("only a drop takes the value")))
    }

    /// A future that ends when all work that has named it so far has. It gives the failure of the
    /// work that last wrote it, if that failed.
    pub fn ready(&self) -> Ready {
        self.check_usable().map_or_else(|error| Ready::new(Err(error)), |()| self.history().ready())
    }

    /// In a forked child this refuses a value that the parent used, since that work may be pending.
    fn check_usable(&self) -> Result<()> {
        self.backend.get().map_or_else(extension::check_thread, |&it| extension::check_backend(it))
    }

    #[track_caller]
    fn wait(&self, mode: Mode) -> Result<()> {
        self.check_usable()?;
        self.history().wait_on_host(mode, Duration::MAX, 0..usize::MAX, Location::caller())
    }

    #[inline]
    pub(crate) fn history(&self) -> &SharedHistory {
        self.history.get_or_init(|| SharedHistory::new(History::default(), "Tracked", self.made_at))
    }

    #[inline]
    pub(crate) fn timer(&self) -> Option<&OnceLock<TimerLease>> {
        mem::needs_drop::<T>().then_some(&self.timer)
    }

    /// The value, and the list for values that are replaced.
    pub(crate) fn parts(&mut self) -> (&mut T, &mut Vec<T>) {
        (
            self.value.as_mut().unwrap_or_else(|| unreachable!("only a drop takes the value")),
            &mut self.replaced,
        )
    }

    /// Call it before work on one of `backend`'s streams is given the value.
    #[inline]
    pub(crate) fn note_use_on(&self, backend: DeviceType) {
        self.backend.get_or_init(|| backend);
    }

    /// Hands the replaced values to a worker. Call it once the use that replaced them is in the
    /// history.
    #[inline]
    pub(crate) fn release_replaced(&mut self) {
        if !self.replaced.is_empty() {
            let replaced = mem::take(&mut self.replaced);
            self.release(replaced);
        }
    }

    /// Has `value` dropped once all uses so far have ended.
    fn release(&self, value: impl Send + 'static) {
        match self.backend.get() {
            Some(&backend) if !extension::is_forked_or_exiting(backend) => {
                let pending = Release {
                    uses: self.history().uses(),
                    start: Instant::now(),
                    value: Some(ManuallyDrop::new(value)),
                };
                continue_on_worker(backend, Arc::new(Mutex::new(pending)));
            }
            // The work that used it was a parent's, or its driver is being torn down.
            Some(_) => mem::forget(value),
            // Its drop may call a driver, which host work must not.
            _ if extension::check_thread().is_err() => device_sync_core::defer(move || drop(value)),
            _ => drop(value),
        }
    }
}

impl<T: Send + 'static> Drop for Tracked<T> {
    fn drop(&mut self) {
        if mem::needs_drop::<T>() && self.value.is_some() {
            let values = (self.value.take(), mem::take(&mut self.replaced));
            self.release(values);
        }
        self.history().report_drop();
    }
}

/// A value that waits for its last uses. If this is dropped first, the value is leaked.
struct Release<T> {
    uses: Vec<Use>,
    start: Instant,
    value: Option<ManuallyDrop<T>>,
}

/// Has a worker drop the value if its uses have ended, and else come back when the next one has.
fn continue_on_worker<T: Send + 'static>(backend: DeviceType, release: Arc<Mutex<Release<T>>>) {
    extension::retry_on_worker(backend, move || {
        while let Some(last) = { release.lock().uses.last().cloned() } {
            if !last.query()? {
                let again = Arc::clone(&release);
                let again = move || continue_on_worker(backend, again);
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
        drop(value.map(ManuallyDrop::into_inner));
        Ok(())
    });
}

impl<T: Send + fmt::Debug + 'static> fmt::Debug for Tracked<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tracked").field(self.get()).finish()
    }
}

impl<T: Send + std::panic::UnwindSafe + 'static> std::panic::UnwindSafe for Tracked<T> {}
impl<T: Send + std::panic::RefUnwindSafe + 'static> std::panic::RefUnwindSafe for Tracked<T> {}
