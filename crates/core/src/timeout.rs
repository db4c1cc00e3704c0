//! Awaiting with a deadline.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use crate::completion::{Completion, CompletionFuture};
use crate::device::{Error, Result, SimulatedWait, lease_timer};
use crate::diagnostics::timed_out;
use crate::marker::{Marker, MarkerFuture};
use crate::threading::Timer;

impl Marker {
    /// A future that gives what [`wait_timeout`](Self::wait_timeout) would, on any executor.
    ///
    /// The time counts from this call. When it runs out, [`Error::Timeout`] says what the marker is
    /// stuck behind. The work goes on, so give its buffers to
    /// [`keep_alive`](crate::Stream::keep_alive) first.
    ///
    /// ```
    /// # use device_sync_core::*;
    /// # use std::time::Duration;
    /// # let device = registry::register("doc", device_sync_cpu::Cpu::new())?.device(0)?;
    /// # pollster::block_on(async {
    /// let stream = Stream::new(device)?;
    /// let _gate = stream.hold()?;
    /// let late = stream.mark()?.timeout(Duration::from_millis(5)).await.unwrap_err();
    /// assert!(late.to_string().contains("is held by the gate"));
    /// # Ok::<(), Error>(()) })?;
    /// # Ok::<(), Error>(())
    /// ```
    pub fn timeout(&self, timeout: Duration) -> TimeoutFuture {
        TimeoutFuture::new(Awaited::Marker(self.into_future()), timeout)
    }
}

impl Completion {
    /// As [`Marker::timeout`]. If the completion is still `Initialized` when the time runs out, the
    /// error's `pending` is empty, and its message says so.
    pub fn timeout(&self, timeout: Duration) -> TimeoutFuture {
        TimeoutFuture::new(Awaited::Completion(self.into_future()), timeout)
    }
}

/// The future of [`Marker::timeout`] and [`Completion::timeout`].
///
/// It needs no timer from the executor. Work that has ended by the time that it is polled wins over
/// the deadline.
///
/// # Cancel safety
///
/// Dropping or forgetting it never blocks and changes nothing about the work.
#[must_use = "a future does nothing unless it is polled"]
pub struct TimeoutFuture {
    /// `None` once it has given its output.
    awaited: Option<Awaited>,
    timeout: Duration,
    /// `None` if it is too far off for the clock.
    deadline: Option<Instant>,
    /// Wakes the task that polled last.
    alarm: Option<Timer>,
    /// Set if a simulator decides when the time runs out, in place of the clock and the alarm.
    simulated: Option<SimulatedWait>,
}

enum Awaited {
    Marker(MarkerFuture),
    Completion(CompletionFuture),
}

impl Awaited {
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Result<()>> {
        match self {
            Self::Marker(future) => Pin::new(future).poll(context),
            Self::Completion(future) => Pin::new(future).poll(context),
        }
    }

    fn marker(&self) -> Option<&Marker> {
        match self {
            Self::Marker(future) => Some(future.marker()),
            Self::Completion(future) => future.marker(),
        }
    }

    fn begin_simulated_wait(&self, deadline: Instant) -> Option<SimulatedWait> {
        match self {
            Self::Marker(future) => future.marker().begin_simulated_wait(Some(deadline)),
            Self::Completion(future) => future.begin_simulated_wait(Some(deadline)),
        }
    }
}

impl TimeoutFuture {
    fn new(awaited: Awaited, timeout: Duration) -> Self {
        let deadline = Instant::now().checked_add(timeout);
        Self { awaited: Some(awaited), timeout, deadline, alarm: None, simulated: None }
    }

    fn poll_outcome(&mut self, context: &mut Context<'_>) -> Poll<Result<()>> {
        // The clock is read before the work is, so that work which ends before the deadline is
        // never reported as late.
        let is_late = self.deadline.is_some_and(|deadline| Instant::now() >= deadline);
        let awaited = self.awaited.as_mut().ok_or(Error::PolledAfterEnd)?;
        let outcome = awaited.poll(context);
        let Some(deadline) = self.deadline.filter(|_| outcome.is_pending()) else { return outcome };
        if self.simulated.is_none() {
            self.simulated = awaited.begin_simulated_wait(deadline);
        }
        let has_run_out = match &self.simulated {
            Some(wait) => wait.has_run_out(Some(context.waker()))?,
            None => None,
        };
        if has_run_out.unwrap_or(is_late) {
            let record = awaited.marker().and_then(Marker::record);
            return Poll::Ready(Err(timed_out(self.timeout, record)));
        }
        if has_run_out.is_none() {
            let (_lease, waker) = (lease_timer()?, context.waker().clone());
            self.alarm = Some(Timer::set(deadline, move || waker.wake()));
        }
        outcome
    }

    fn cancel_alarm(&mut self) {
        if let Some(alarm) = self.alarm.take() {
            alarm.cancel();
        }
    }
}

impl Future for TimeoutFuture {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        self.cancel_alarm();
        let outcome = self.poll_outcome(context);
        if outcome.is_ready() {
            (self.awaited, self.simulated) = (None, None);
        }
        outcome
    }
}

impl Drop for TimeoutFuture {
    fn drop(&mut self) {
        self.cancel_alarm();
    }
}

impl fmt::Debug for TimeoutFuture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TimeoutFuture").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}
