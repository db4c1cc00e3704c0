//! [`Completion`], the one-shot event that can be waited for before it is recorded.
//!
//! A completion points to its current *round*, which lasts from one reset to the next. A round is
//! *resolved* at most once, by a record or by a thread that sets its outcome. Waiters hold the
//! round and not the completion, so a reset never changes what they are waiting for.

mod future;
mod round;

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use arc_swap::ArcSwap;
pub use future::CompletionFuture;
use round::{Resolution, Round, report_seen};

use crate::device::{Error, Result, Status, refuse_in_host_fn};
use crate::observe::{self, TaskKind, as_task};
use crate::stream::Stream;
use crate::values::CompletionStatus;

/// A one-shot event that any thread can finish, fail, record or wait for, as Caffe2's `Event`.
///
/// Unlike an [`Event`](crate::Event) it belongs to no backend, and waiting for one that has not
/// been recorded waits until it is. It carries ordinary errors: [`set_failed`](Self::set_failed)
/// fails no stream. Clones share one state. If the last is dropped while it is `Initialized`, its
/// callbacks and futures get [`Error::Abandoned`]. A forked child has a copy of it, without the
/// parent's callbacks and waiters.
///
/// ```
/// # use device_sync_core::*;
/// # let device = registry::register("doc", device_sync_cpu::Cpu::new())?.device(0)?;
/// let (stream, done) = (Stream::new(device)?, Completion::new());
/// let reporter = done.clone();
/// stream.enqueue(move || reporter.set_failed("the input is empty").unwrap())?;
/// assert!(done.finish().is_err());
/// assert_eq!(done.error_message().as_deref(), Some("the input is empty"));
/// stream.synchronize()?;
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Default)]
pub struct Completion(Arc<Current>);

#[derive(Default)]
struct Current(ArcSwap<Round>);

impl Drop for Current {
    fn drop(&mut self) {
        let _ = self.0.load_full().resolve(Resolution::set(Err(Error::Abandoned)));
    }
}

impl Completion {
    /// A completion that is `Initialized`.
    pub fn new() -> Self {
        Self::default()
    }

    fn round(&self) -> Arc<Round> {
        self.0.0.load_full()
    }

    /// Has it end with the work now queued on `stream`. Valid from `Initialized` only.
    #[track_caller]
    #[doc(alias = "Record")]
    pub fn record(&self, stream: &Stream) -> Result<()> {
        let marker = stream.mark()?;
        if marker.version().is_some_and(|version| version.is_captured()) {
            return Err(Error::Capturing);
        }
        self.round().resolve(Resolution::Recorded(marker))
    }

    /// Ends it well. Valid from `Initialized` only, and allowed in host work.
    #[doc(alias = "SetFinished")]
    pub fn set_finished(&self) -> Result<()> {
        self.round().resolve(Resolution::set(Ok(())))
    }

    /// Ends it with [`Error::Failed`]. Valid from `Initialized` only, and allowed in host work.
    #[doc(alias = "SetFinishedWithException")]
    pub fn set_failed(&self, message: impl fmt::Display) -> Result<()> {
        let failure = Error::Failed { message: message.to_string().into() };
        self.round().resolve(Resolution::set(Err(failure)))
    }

    /// Makes it `Initialized` again. Earlier waits, futures and callbacks keep the outcome that
    /// they were waiting for. While anyone waits for an unrecorded one, this is
    /// [`Error::CompletionAwaited`].
    #[doc(alias = "Reset")]
    pub fn reset(&self) -> Result<()> {
        let current = self.round();
        if current.may_be_replaced()? {
            // If this fails, another thread's reset has done the same.
            self.0.0.compare_and_swap(&current, Arc::default());
        }
        Ok(())
    }

    /// Where it stands. Never blocks. It stays `Scheduled` while the driver cannot be asked.
    #[doc(alias = "Query", alias = "IsFinished", alias = "IsScheduled")]
    pub fn status(&self) -> CompletionStatus {
        self.round().status().0
    }

    /// Why it failed, if it has.
    #[doc(alias = "ErrorMessage")]
    pub fn error_message(&self) -> Option<String> {
        self.round().status().1.map(|error| error.to_string())
    }

    /// Blocks until it has left `Initialized` and then until it has ended. Returns its failure.
    #[doc(alias = "Finish")]
    pub fn finish(&self) -> Result<()> {
        refuse_in_host_fn()?;
        match self.round().wait() {
            Resolution::Recorded(marker) => marker.wait(),
            Resolution::Set(outcome, signal) => report_seen(outcome, signal),
        }
    }

    /// Blocks until it has left `Initialized`, and then makes `stream` [wait](Stream::wait) for
    /// its record, if it has one. Returns its failure, if that is known by then.
    #[track_caller]
    #[doc(alias = "Wait")]
    pub fn block(&self, stream: &Stream) -> Result<()> {
        stream.check_usable()?;
        match self.round().wait() {
            Resolution::Recorded(marker) => {
                stream.wait(&marker)?;
                // Unobserved, since the caller cannot tell a finished version from a pending one.
                let status = observe::unobserved(|| marker.status());
                if let Ok(Status::Failed(error)) = status { Err(error) } else { Ok(()) }
            }
            Resolution::Set(outcome, signal) => report_seen(outcome, signal),
        }
    }

    /// Runs `callback` on a worker thread once it has ended, as
    /// [`Marker::on_complete`](crate::Marker::on_complete) does. It may have any number of them.
    #[track_caller]
    #[doc(alias = "SetCallback")]
    pub fn on_complete(&self, callback: impl FnOnce(Result<()>) + Send + 'static) -> Result<()> {
        refuse_in_host_fn()?;
        self.round().on_complete(Box::new(as_task(TaskKind::Standby, callback)))
    }
}

impl UnwindSafe for Completion {}
impl RefUnwindSafe for Completion {}

impl fmt::Debug for Completion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Completion").finish_non_exhaustive()
    }
}
