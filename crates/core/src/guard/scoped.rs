//! A current stream that follows a task.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::StreamGuard;
use crate::device::{Error, Result};
use crate::stream::Stream;

impl Stream {
    /// Wraps `future` so that this stream and its device are current whenever it is polled or
    /// dropped, on whichever thread that is. Other tasks on the thread do not see them.
    ///
    /// The result is an error only if the stream cannot be made current. Use this in place of a
    /// guard that would be held across an `await`.
    ///
    /// ```
    /// # use device_sync_core::*;
    /// # let device = registry::register("doc", device_sync_cpu::Cpu::new())?.device(0)?;
    /// # pollster::block_on(async {
    /// let stream = Stream::new(device)?;
    /// let current = stream.scope(async { device.current_stream() }).await??;
    /// assert_eq!(current, stream);
    /// # Ok::<(), Error>(()) })?;
    /// # Ok::<(), Error>(())
    /// ```
    pub fn scope<F: IntoFuture>(&self, future: F) -> Scoped<F::IntoFuture> {
        Scoped { stream: self.clone(), future: Some(Box::pin(future.into_future())) }
    }
}

/// The future of [`Stream::scope`]. It is as safe to cancel as the future inside it.
#[must_use = "a future does nothing unless it is polled"]
pub struct Scoped<F> {
    stream: Stream,
    /// `None` once it has given its output.
    future: Option<Pin<Box<F>>>,
}

impl<F: Future> Future for Scoped<F> {
    type Output = Result<F::Output>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let _current = StreamGuard::new(&self.stream)?;
        let future = self.future.as_mut().ok_or(Error::PolledAfterEnd)?;
        let output = std::task::ready!(future.as_mut().poll(context));
        self.future = None;
        Poll::Ready(Ok(output))
    }
}

impl<F> Drop for Scoped<F> {
    fn drop(&mut self) {
        if let Some(future) = self.future.take() {
            let _current = StreamGuard::new(&self.stream);
            drop(future);
        }
    }
}

impl<F> fmt::Debug for Scoped<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scoped").field("stream", &self.stream).finish_non_exhaustive()
    }
}
