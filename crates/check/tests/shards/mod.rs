//! Spreading a test's seeds over processes. Threads would not do, since a checker watches them all.

use std::num::NonZero;
use std::ops::Range;
use std::process::{Command, Stdio};
use std::{env, thread};

const VARIABLE: &str = "DEVICE_SYNC_CHECK_SHARD";

/// One process's part of the seeds.
pub(crate) struct Share {
    index: u64,
    count: u64,
}

impl Share {
    pub(crate) fn of(&self, seeds: u64) -> Range<u64> {
        seeds * self.index / self.count..seeds * (self.index + 1) / self.count
    }
}

/// In a child process, its share. Otherwise this runs the calling test in one child for each
/// processor, panics if any fails, and gives `None`.
pub(crate) fn share() -> Option<Share> {
    let count = thread::available_parallelism().map_or(1, NonZero::get).min(4) as u64;
    if let Some(index) = env::var(VARIABLE).ok().and_then(|index| index.parse().ok()) {
        return Some(Share { index, count });
    }
    // The harness names a test's thread after it, unless it runs the test on the main thread.
    let this = thread::current();
    let Some(test) = this.name().filter(|name| *name != "main") else {
        return Some(Share { index: 0, count: 1 });
    };
    let start = |index: u64| {
        let mut child = Command::new(env::current_exe().unwrap());
        child.args([test, "--exact"]).env(VARIABLE, index.to_string());
        child.stdout(Stdio::piped()).spawn().unwrap()
    };
    let children = Vec::from_iter((0..count).map(start));
    for output in Vec::from_iter(children.into_iter().map(|it| it.wait_with_output().unwrap())) {
        let text = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success() && text.contains("1 passed"), "{text}");
    }
    None
}
