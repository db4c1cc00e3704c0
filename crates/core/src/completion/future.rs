//! Awaiting a completion.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use super::{Completion, Resolution, Round, report_seen};
use crate::device::{Result, SimulatedWait};
use crate::marker::{Marker, MarkerFuture};

/// The future of a [`Completion`], which gives what [`Completion::finish`] would.
///
/// It keeps to the outcome that was to come when it was made, whatever resets follow.
///
/// # Cancel safety
///
/// Dropping it never blocks and changes nothing. A forgotten one still counts as waiting, until the
/// completion is recorded or finished.
#[must_use = "a future does nothing unless it is polled"]
pub struct CompletionFuture {
    round: Arc<Round>,
    /// The key of its waker in the round.
    key: Option<u64>,
    recorded: Option<MarkerFuture>,
    /// Set while the round is unresolved, if a simulator is in charge.
    simulated: Option<SimulatedWait>,
}

impl CompletionFuture {
    /// The marker that it waits for, once a poll has found the completion recorded.
    pub(crate) fn marker(&self) -> Option<&Marker> {
        self.recorded.as_ref().map(MarkerFuture::marker)
    }

    /// Tells the simulator, if there is one, of a timed wait for this future.
    pub(crate) fn begin_simulated_wait(&self, deadline: Option<Instant>) -> Option<SimulatedWait> {
        match self.marker() {
            Some(marker) => marker.begin_simulated_wait(deadline),
            None => self.round.begin_simulated_wait(deadline),
        }
    }
}

impl Future for CompletionFuture {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        let this = &mut *self;
        let simulated = this.simulated.take();
        let recorded = match &mut this.recorded {
            Some(recorded) => recorded,
            none => match this.round.poll(&mut this.key, context.waker()) {
                None => {
                    this.simulated = simulated.or_else(|| this.round.begin_simulated_wait(None));
                    if let Some(wait) = &this.simulated {
                        wait.has_run_out(Some(context.waker()))?;
                    }
                    return Poll::Pending;
                }
                Some(Resolution::Set(outcome, signal)) => {
                    return Poll::Ready(report_seen(outcome, signal));
                }
                Some(Resolution::Recorded(marker)) => none.insert(marker.into_future()),
            },
        };
        Pin::new(recorded).poll(context)
    }
}

impl Drop for CompletionFuture {
    fn drop(&mut self) {
        if let Some(key) = self.key {
            self.round.forget_waker(key);
        }
    }
}

impl fmt::Debug for CompletionFuture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CompletionFuture").finish_non_exhaustive()
    }
}

impl IntoFuture for &Completion {
    type Output = Result<()>;
    type IntoFuture = CompletionFuture;

    fn into_future(self) -> CompletionFuture {
        CompletionFuture { round: self.round(), key: None, recorded: None, simulated: None }
    }
}

impl IntoFuture for Completion {
    type Output = Result<()>;
    type IntoFuture = CompletionFuture;

    fn into_future(self) -> CompletionFuture {
        (&self).into_future()
    }
}
