//! Running users' code: whether this thread is inside a host function, and catching panics.

use std::any::Any;
use std::cell::Cell;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;
use std::sync::Arc;

use crate::Error;
use crate::sync::thread_local;
use crate::track::Track;

thread_local! {
    /// The stream whose host work this thread is running. It points into `in_stream_order`'s frame.
    static RUNNING: Cell<Option<NonNull<Track>>> = const { Cell::new(None) };
}

/// Whether this thread is running host work in stream order, where drivers forbid calls.
#[inline]
pub(crate) fn is_in_stream_order() -> bool {
    RUNNING.with(Cell::get).is_some()
}

#[inline]
pub(crate) fn refuse_in_stream_order() -> Result<(), Error> {
    if is_in_stream_order() { Err(Error::InsideHostFunction) } else { Ok(()) }
}

/// Shows `look` the stream whose host work this thread is running, if any.
pub(crate) fn with_running<T>(look: impl FnOnce(Option<&Track>) -> T) -> T {
    // SAFETY: `in_stream_order` is further up this stack, and borrows the track throughout.
    look(RUNNING.with(Cell::get).map(|track| unsafe { track.as_ref() }))
}

/// Runs `work` as host work of `track`. A panic comes back as its message.
#[inline]
pub(crate) fn in_stream_order(track: &Track, work: impl FnOnce()) -> Result<(), Arc<str>> {
    let outer = RUNNING.with(|running| running.replace(Some(track.into())));
    let outcome = contain(work);
    RUNNING.with(|running| running.set(outer));
    outcome
}

/// Runs `work` and never unwinds. A panic comes back as its message.
#[inline(always)]
pub(crate) fn contain<T>(work: impl FnOnce() -> T) -> Result<T, Arc<str>> {
    catch_unwind(AssertUnwindSafe(work)).map_err(into_message)
}

#[cold]
fn into_message(payload: Box<dyn Any + Send>) -> Arc<str> {
    let message = message_of(&*payload).into();
    // A payload's own drop may panic too.
    if let Err(second) = catch_unwind(AssertUnwindSafe(|| drop(payload))) {
        mem::forget(second);
    }
    message
}

fn message_of(payload: &(dyn Any + Send)) -> &str {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    text.or_else(|| payload.downcast_ref::<&str>().copied()).unwrap_or("(the payload is not text)")
}
