//! What the library has accepted, and what it must never do.

use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use device_sync::Result;
use parking_lot::Mutex;

/// How long something that must happen is given. It is spent only by a run that fails.
const PATIENCE: Duration = Duration::from_secs(20);

/// Ends the process as a failure, from any thread.
pub(crate) fn violation(what: impl fmt::Display) -> ! {
    eprintln!("{what}");
    // SAFETY: the call has no precondition.
    unsafe { libc::_exit(1) }
}

/// Waits until `holds`, and fails the process if that takes far too long.
pub fn eventually(what: impl fmt::Display, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        if start.elapsed() > PATIENCE {
            violation(format_args!("it never happened that {what}"));
        }
        thread::sleep(Duration::from_millis(1));
    }
}

/// Memory that work uses. It counts as freed once its [`owner`](Self::owner) has been dropped.
#[derive(Clone, Debug, Default)]
pub struct Buffer(Arc<AtomicBool>);

impl Buffer {
    /// The value to give to the library.
    pub fn owner(&self) -> impl Send + Sync + 'static {
        struct Owner(Buffer);
        impl Drop for Owner {
            fn drop(&mut self) {
                self.0.0.store(true, SeqCst);
            }
        }
        Owner(self.clone())
    }

    /// Whether its owner has been dropped.
    pub fn is_freed(&self) -> bool {
        self.0.load(SeqCst)
    }

    /// Fails the process if it has been freed.
    pub fn touch(&self) {
        if self.is_freed() {
            violation("work used a buffer that had been freed");
        }
    }
}

/// How many threads wait at a latch.
static AT_LATCHES: AtomicU32 = AtomicU32::new(0);

/// Keeps host code from returning.
#[derive(Clone, Debug, Default)]
pub struct Latch(Arc<AtomicBool>);

impl Latch {
    /// Lets every waiter go on.
    pub fn open(&self) {
        self.0.store(true, SeqCst);
    }

    /// Blocks until it is open.
    pub fn wait(&self) {
        AT_LATCHES.fetch_add(1, SeqCst);
        eventually("a latch was opened", || self.0.load(SeqCst));
        AT_LATCHES.fetch_sub(1, SeqCst);
    }

    pub(crate) fn is_any_awaited() -> bool {
        AT_LATCHES.load(SeqCst) > 0
    }
}

struct Entry {
    site: &'static Location<'static>,
    runs: AtomicU32,
    is_accepted: AtomicBool,
}

static ENTRIES: Mutex<Vec<Arc<Entry>>> = Mutex::new(Vec::new());

/// Proof that something handed to the library has run.
pub(crate) struct Ticket(Arc<Entry>);

impl Ticket {
    pub(crate) fn run(&self) {
        self.0.runs.fetch_add(1, SeqCst);
    }
}

/// Runs its ticket when it is dropped.
pub(crate) struct OnDrop(pub(crate) Ticket);

impl Drop for OnDrop {
    fn drop(&mut self) {
        self.0.run();
    }
}

/// If `hand_over` succeeds its ticket must be run exactly once, and if it fails, never.
#[track_caller]
pub(crate) fn exactly_once(hand_over: impl FnOnce(Ticket) -> Result<()>) -> Result<()> {
    let (site, (runs, is_accepted)) = (Location::caller(), Default::default());
    let entry = Arc::new(Entry { site, runs, is_accepted });
    ENTRIES.lock().push(Arc::clone(&entry));
    hand_over(Ticket(Arc::clone(&entry))).inspect(|()| entry.is_accepted.store(true, SeqCst))
}

/// Waits for all that has been accepted, without calling the library, and checks the counts.
pub(crate) fn balance() {
    let mut checked = 0;
    // What runs may hand over more.
    while let Some(entry) = { ENTRIES.lock().get(checked).cloned() } {
        let is_owed = || entry.is_accepted.load(SeqCst) && entry.runs.load(SeqCst) == 0;
        eventually(format_args!("what was accepted at {} ended", entry.site), || !is_owed());
        checked += 1;
    }
}

/// Checks that nothing ran twice, or after it was refused. Nothing may be running.
pub(crate) fn audit() {
    for entry in ENTRIES.lock().iter() {
        let (runs, is_accepted) = (entry.runs.load(SeqCst), entry.is_accepted.load(SeqCst));
        if runs != u32::from(is_accepted) {
            violation(format_args!("{} ran {runs} times; accepted: {is_accepted}", entry.site));
        }
    }
}
