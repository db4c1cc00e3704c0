//! Awaiting a marker.

use std::pin::Pin;
use std::task::{Context, Poll};

use crate::poller::{self, Action, Key};
use crate::{Marker, Result};

/// The future of a [`Marker`]: `Ok` when its work has finished, or its failure.
///
/// It needs no particular executor. A helper thread wakes it, so wakers must not block.
///
/// # Cancel safety
///
/// Dropping or forgetting it never blocks and changes nothing about the work.
#[derive(Debug)]
#[must_use = "a future does nothing unless it is polled"]
pub struct MarkerFuture {
    marker: Marker,
    /// Its place with the poller, which may since have woken it.
    watch: Option<Key>,
}

impl MarkerFuture {
    fn unwatch(&mut self) {
        if let Some((version, key)) = self.marker.version().zip(self.watch.take()) {
            poller::unwatch(version, key);
        }
    }
}

impl Future for MarkerFuture {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        let this = &mut *self;
        let answer = this.marker.query();
        let (Ok(false), Some(version)) = (&answer, this.marker.version()) else {
            this.unwatch();
            return Poll::Ready(answer.map(drop));
        };
        // No wake-up is lost: the poller asks about a new watch itself, however late it comes.
        if !this.watch.is_some_and(|key| poller::set_waker(version, key, context.waker())) {
            this.watch = Some(poller::watch(version, Action::Wake(context.waker().clone()))?);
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
        MarkerFuture { marker: self, watch: None }
    }
}

impl IntoFuture for &Marker {
    type Output = Result<()>;
    type IntoFuture = MarkerFuture;

    fn into_future(self) -> MarkerFuture {
        self.clone().into_future()
    }
}
