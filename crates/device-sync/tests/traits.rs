//! The traits that the handles promise. The guards' `!Send` is checked in their docs.

use std::fmt::Debug;
use std::hash::Hash;
use std::panic::{RefUnwindSafe, UnwindSafe};

use device_sync::*;

const fn handle<T: Send + Sync + Debug + UnwindSafe + RefUnwindSafe + 'static>() {}
const fn key<T: Clone + Eq + Hash>() {}

const fn future<T: Future + Send + Unpin>() {}

const _: () = {
    handle::<Completion>();
    handle::<Event<cpu::Cpu>>();
    handle::<PendingWork>();
    future::<MarkerFuture>();
    future::<CompletionFuture>();
    future::<TimeoutFuture>();
    future::<Scoped<MarkerFuture>>();
    handle::<Device>();
    handle::<DeviceType>();
    handle::<Stream>();
    handle::<Event>();
    handle::<Marker>();
    handle::<Gate>();
    handle::<Error>();
    key::<Device>();
    key::<Stream>();
    key::<Marker>();
    key::<DeviceSpec>();
};

#[test]
fn a_result_stays_small() {
    assert!(size_of::<Result<()>>() <= 40, "{}", size_of::<Result<()>>());
}
