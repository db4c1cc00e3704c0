//! Catching panics in users' and backends' code.

use std::any::Any;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

/// Runs `work` and never unwinds. A panic comes back as its message.
#[inline(always)]
pub(crate) fn catch_panic<T>(work: impl FnOnce() -> T) -> Result<T, Arc<str>> {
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

#[cfg(all(test, not(device_sync_loom)))]
mod tests {
    use std::panic::resume_unwind;

    use super::*;

    #[test]
    fn a_panic_comes_back_as_its_text() {
        let message =
            |payload: Box<dyn Any + Send>| catch_panic(|| resume_unwind(payload)).unwrap_err();
        assert_eq!(&*message(Box::new("a literal")), "a literal");
        assert_eq!(&*message(Box::new(String::from("formatted"))), "formatted");
        assert_eq!(&*message(Box::new(7)), "(the payload is not text)");
        assert_eq!(catch_panic(|| 7), Ok(7));
    }

    #[test]
    fn a_payload_whose_drop_panics_does_not_unwind() {
        struct Bomb;
        impl Drop for Bomb {
            fn drop(&mut self) {
                resume_unwind(Box::new(Bomb));
            }
        }
        assert!(catch_panic(|| resume_unwind(Box::new(Bomb))).is_err());
    }
}
