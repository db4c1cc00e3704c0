//! Ordering memory that another library owns.

mod release;
mod tracking;

use std::panic::Location;
use std::{fmt, mem};

use device_sync_core::{Error, Result};
pub(crate) use tracking::Tracking;

use crate::order::{Mode, Ready};

/// A handle to memory that someone else owns, such as a `CudaSlice` or a tensor, which orders the
/// work that names it as a buffer does. `Tracked<()>` orders work that shares something with no
/// handle at all.
///
/// Dropping it never blocks. A worker drops the value once all work that named it has ended and no
/// [`Graph`](crate::Graph) holds it. If that can never be shown, the value is leaked.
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
    pub(crate) tracking: Tracking,
}

impl<T: Send + 'static> Tracked<T> {
    /// Starts to track `value`, on which no work may be pending.
    #[track_caller]
    pub fn new(value: T) -> Self {
        let tracking = Tracking::new("Tracked", Location::caller(), mem::needs_drop::<T>());
        Self { value: Some(value), replaced: Vec::new(), tracking }
    }

    /// The value, with no wait, for what does not depend on its memory, such as its shape.
    pub fn get(&self) -> &T {
        self.value.as_ref().unwrap_or_else(|| unreachable!("only a drop takes the value"))
    }

    /// Blocks until the work that last wrote it has ended, and lends it. If that work failed, this
    /// gives the failure. The borrow does not keep a graph that holds it from being replayed.
    #[track_caller]
    pub fn read(&self) -> Result<&T> {
        self.tracking.wait(Mode::Read).map(|()| self.get())
    }

    /// Blocks until all work that has named it has ended, and lends it to be changed. That makes it
    /// good again if its last writer failed.
    ///
    /// While a graph holds the value this is [`Error::InUse`], since it could free the memory.
    #[track_caller]
    pub fn write(&mut self) -> Result<&mut T> {
        self.tracking.check_host_access(Mode::Write)?;
        if self.tracking.is_held() {
            let problem = "a graph holds it; drop the graph, or use launch or clear_error";
            return Err(Error::InUse { made_at: self.tracking.made_at, problem });
        }
        self.tracking.wait(Mode::Overwrite)?;
        Ok(self.parts().0)
    }

    /// Blocks until all work that has named it has ended, and makes it good again if its last writer
    /// failed. Unlike [`write`](Self::write), it works while a graph holds the value.
    #[track_caller]
    pub fn clear_error(&mut self) -> Result<()> {
        self.tracking.wait(Mode::Overwrite)
    }

    /// Blocks until all work that has named it has ended, and gives it back. It fails as `read` and
    /// `write` do, and the value is then dropped as the `Tracked` would be.
    #[track_caller]
    pub fn into_inner(mut self) -> Result<T> {
        self.read()?;
        self.write()?;
        Ok(self.value.take().unwrap_or_else(|| unreachable!("only a drop takes the value")))
    }

    /// A future that ends when all work that has named it so far has. It gives the failure of the
    /// work that last wrote it, if that failed.
    pub fn ready(&self) -> Ready {
        let checked = self.tracking.check_host_access(Mode::Write);
        checked.map_or_else(|error| Ready::new(Err(error)), |()| self.tracking.history().ready())
    }

    /// The value, and the list for values that are replaced.
    pub(crate) fn parts(&mut self) -> (&mut T, &mut Vec<T>) {
        (
            self.value.as_mut().unwrap_or_else(|| unreachable!("only a drop takes the value")),
            &mut self.replaced,
        )
    }

    /// Hands the replaced values to a worker. Call it once the use that replaced them is in the
    /// history.
    #[inline]
    pub(crate) fn release_replaced(&mut self) {
        if !self.replaced.is_empty() {
            let replaced = mem::take(&mut self.replaced);
            self.tracking.release(replaced);
        }
    }
}

impl<T: Send + 'static> Drop for Tracked<T> {
    fn drop(&mut self) {
        if mem::needs_drop::<T>() && self.value.is_some() {
            self.tracking.release((self.value.take(), mem::take(&mut self.replaced)));
        }
    }
}

impl<T: Send + fmt::Debug + 'static> fmt::Debug for Tracked<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tracked").field(self.get()).finish()
    }
}

impl<T: Send + std::panic::UnwindSafe + 'static> std::panic::UnwindSafe for Tracked<T> {}
impl<T: Send + std::panic::RefUnwindSafe + 'static> std::panic::RefUnwindSafe for Tracked<T> {}
