//! Running users' code: whether this thread is inside a host function, and catching panics.

use std::any::Any;
use std::cell::Cell;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use crate::sync::thread_local;

thread_local! {
    static IN_STREAM_ORDER: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread is running host work in stream order, where drivers forbid calls.
#[inline]
pub(crate) fn is_in_stream_order() -> bool {
    IN_STREAM_ORDER.with(Cell::get)
}

/// Runs `work` as host work in stream order. A panic comes back as its message.
pub(crate) fn in_stream_order(work: impl FnOnce()) -> Result<(), Arc<str>> {
    let outer = IN_STREAM_ORDER.with(|flag| flag.replace(true));
    let outcome = contain(work);
    IN_STREAM_ORDER.with(|flag| flag.set(outer));
    outcome
}

/// Runs `work` and never unwinds. A panic comes back as its message.
pub(crate) fn contain<T>(work: impl FnOnce() -> T) -> Result<T, Arc<str>> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|payload| {
        let message = message_of(&*payload).into();
        // A payload's own drop may panic too.
        if let Err(second) = catch_unwind(AssertUnwindSafe(|| drop(payload))) {
            mem::forget(second);
        }
        message
    })
}

fn message_of(payload: &(dyn Any + Send)) -> &str {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    text.or_else(|| payload.downcast_ref::<&str>().copied()).unwrap_or("(the payload is not text)")
}
