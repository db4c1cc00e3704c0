//! Awaiting the uses of a piece of data.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use device_sync_core::{Error, Result, TimeoutFuture};

use super::Use;
use super::shared_history::with_timeout;

/// The future of `ready` on a buffer or a [`Tracked`](crate::Tracked) value. It ends when all uses
/// that were queued before it have, and gives the failure of the work that last wrote the data, if
/// any.
///
/// It needs no particular executor, and does not borrow the data.
///
/// # Cancel safety
///
/// Dropping or forgetting it never blocks, and changes nothing about the data or the work.
#[must_use = "a future does nothing unless it is polled"]
pub struct Ready {
    /// The uses that are left, and the last write. It is an error once the output has been given.
    state: Result<(Vec<Use>, Option<Use>)>,
    /// The wait for the last of those uses.
    current: Option<TimeoutFuture>,
    start: Instant,
    timeout: Duration,
}

impl Ready {
    pub(crate) fn new(state: Result<(Vec<Use>, Option<Use>)>) -> Self {
        Self { state, current: None, start: Instant::now(), timeout: Duration::MAX }
    }

    /// Gives up after `timeout` from now, with an [`Error::Timeout`] that says what the work is
    /// stuck behind.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { current: None, start: Instant::now(), timeout, ..self }
    }

    fn poll_outcome(&mut self, context: &mut Context<'_>) -> Poll<Result<()>> {
        let (pending, write) = self.state.as_mut().map_err(|error| error.clone())?;
        while let Some(last) = pending.last() {
            if self.current.is_none() {
                let left = self.timeout.saturating_sub(self.start.elapsed());
                let Poll::Ready(marker) = last.poll_marker()? else {
                    let waker = context.waker().clone();
                    last.poll_later(self.start, self.timeout, || waker.wake())?;
                    return Poll::Pending;
                };
                self.current = marker.map(|marker| marker.timeout(left));
            }
            let waited = match &mut self.current {
                Some(future) => ready!(Pin::new(future).poll(context)),
                None => Ok(()),
            };
            self.current = None;
            last.after_wait(waited).map_err(|error| with_timeout(error, self.timeout))?;
            pending.pop();
        }
        Poll::Ready(write.as_ref().map_or(Ok(()), Use::outcome))
    }
}

impl Future for Ready {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        let outcome = ready!(self.poll_outcome(context));
        self.state = Err(Error::PolledAfterEnd);
        Poll::Ready(outcome)
    }
}

impl fmt::Debug for Ready {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ready").finish_non_exhaustive()
    }
}
