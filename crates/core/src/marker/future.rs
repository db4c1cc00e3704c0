//! Awaiting a marker.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Instant;

use super::Marker;
use crate::device::Result;
use crate::progress::{WatchAction, WatchKey};
use crate::threading::sync::HAS_CLOCK;
use crate::threading::{AWAIT_SPIN, SHORT_AWAIT};
use crate::values::Capabilities;

/// The future of a [`Marker`]: `Ok` when its work has finished, or its failure.
///
/// It needs no particular executor. A helper thread wakes it, so wakers must not block. On a GPU
/// stream whose last await was over at once, the first poll spins for up to 25 microseconds.
///
/// # Cancel safety
///
/// Dropping or forgetting it never blocks and changes nothing about the work.
#[derive(Debug)]
#[must_use = "a future does nothing unless it is polled"]
pub struct MarkerFuture {
    marker: Marker,
    /// The key of its watch. The poller may since have run and removed that.
    watch: Option<WatchKey>,
    /// When it first found the work pending, on a backend that is polled.
    since: Option<Instant>,
}

impl MarkerFuture {
    pub(crate) fn marker(&self) -> &Marker {
        &self.marker
    }

    /// Whether the work has finished. On the first poll it spins briefly, if the stream's last
    /// await was short.
    fn query(&mut self) -> Result<bool> {
        let mut answer = self.marker.query();
        let Some(stream) = self.marker.record().map(|record| record.timeline.stream()) else {
            return answer;
        };
        let is_pending = |answer: &Result<bool>| matches!(answer, Ok(false));
        let polled = HAS_CLOCK && !stream.device.capabilities().contains(Capabilities::NOTIFY);
        if polled && is_pending(&answer) && self.since.is_none() {
            let start = *self.since.insert(Instant::now());
            if stream.set_last_await_was_short(false) {
                while is_pending(&answer) && start.elapsed() < AWAIT_SPIN {
                    answer = self.marker.query();
                }
            }
        }
        if matches!(answer, Ok(true))
            && self.since.is_some_and(|start| start.elapsed() < SHORT_AWAIT)
        {
            stream.set_last_await_was_short(true);
        }
        answer
    }

    fn unwatch(&mut self) {
        if let Some((version, key)) = self.marker.version().zip(self.watch.take()) {
            version.unwatch(key);
        }
    }
}

impl Future for MarkerFuture {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        let this = &mut *self;
        let answer = this.query();
        let (Ok(false), Some(version)) = (&answer, this.marker.version()) else {
            this.unwatch();
            return Poll::Ready(answer.map(drop));
        };
        // No wake-up can be lost here, even if the work has ended since the query. The poller
        // queries a new watch at once if it could end first, and otherwise when those before it
        // have gone.
        if !this.watch.is_some_and(|key| version.set_waker(key, context.waker())) {
            this.watch = Some(version.watch(WatchAction::Wake(context.waker().clone()))?);
        }
        Poll::Pending
    }
}

impl Drop for MarkerFuture {
    fn drop(&mut self) {
        self.unwatch();
    }
}

impl IntoFuture for Marker {
    type Output = Result<()>;
    type IntoFuture = MarkerFuture;

    fn into_future(self) -> MarkerFuture {
        MarkerFuture { marker: self, watch: None, since: None }
    }
}

impl IntoFuture for &Marker {
    type Output = Result<()>;
    type IntoFuture = MarkerFuture;

    fn into_future(self) -> MarkerFuture {
        self.clone().into_future()
    }
}
