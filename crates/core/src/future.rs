//! Awaiting a marker.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use crate::poller::{self, Action, Key};
use crate::sync::HAS_CLOCK;
use crate::{Capabilities, Marker, Result};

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
    /// Its place with the poller, which may since have woken it.
    watch: Option<Key>,
    /// When it first found the work pending, on a backend that is polled.
    since: Option<Instant>,
}

/// About what it costs to have another thread ask and then wake the task.
const SPIN: Duration = Duration::from_micros(25);
/// An await that was over within this, wake-up included, would have been caught by the spin.
const BRIEF: Duration = Duration::from_micros(45);

impl MarkerFuture {
    pub(crate) fn marker(&self) -> &Marker {
        &self.marker
    }

    /// Whether the work has finished. The first time, it may be given a moment.
    fn ask(&mut self) -> Result<bool> {
        let mut answer = self.marker.query();
        let Some(track) = self.marker.record().map(|record| record.timeline.track()) else {
            return answer;
        };
        let is_pending = |answer: &Result<bool>| matches!(answer, Ok(false));
        let polled = HAS_CLOCK && !track.device().capabilities().contains(Capabilities::NOTIFY);
        if polled && is_pending(&answer) && self.since.is_none() {
            let start = *self.since.insert(Instant::now());
            if track.watches().set_brief(false) {
                while is_pending(&answer) && start.elapsed() < SPIN {
                    answer = self.marker.query();
                }
            }
        }
        if matches!(answer, Ok(true)) && self.since.is_some_and(|start| start.elapsed() < BRIEF) {
            track.watches().set_brief(true);
        }
        answer
    }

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
        let answer = this.ask();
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
