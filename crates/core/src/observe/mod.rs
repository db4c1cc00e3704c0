//! A hook that is told of everything that orders work, for race checkers and tracers.
//!
//! With no observer, each operation pays one relaxed load. With one, operations that a fast path
//! would skip are reported all the same, and the questions that the library asks for itself are
//! not.
//!
//! ```
//! # use device_sync_core::*;
//! use std::sync::Arc;
//! use device_sync_core::observe::{self, Observation};
//!
//! # let device = registry::register("doc", device_sync_cpu::Cpu::new())?.device(0)?;
//! let (sender, lines) = std::sync::mpsc::channel();
//! let _subscription = observe::subscribe(Arc::new(move |seen: &Observation<'_>| {
//!     if let Observation::Recorded { site, .. } = seen {
//!         sender.send(site.line()).unwrap();
//!     }
//! }));
//! Stream::new(device)?.mark()?;
//! assert_eq!(lines.try_iter().count(), 1);
//! # Ok::<(), Error>(())
//! ```

mod observation;
mod spans;

use std::cell::Cell;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

pub use observation::{Data, Observation, PointId, TaskId, TaskKind};
pub(crate) use spans::{QuerySpan, SignalSpan, TaskSpan, as_task};

use crate::threading::sync::{Mutex, PerProcess};
use crate::threading::{ForkEpoch, catch_panic, on_fork};

type Observers = Vec<Arc<dyn Observer>>;

static ACTIVE: AtomicBool = AtomicBool::new(false);
/// Replaced whole, so that no lock is held while an observer runs.
static OBSERVERS: PerProcess<Mutex<Arc<Observers>>> = PerProcess::new();

thread_local!(static QUIET: Cell<bool> = const { Cell::new(false) });

/// Is told of what happens on every backend, on the thread where it happens.
///
/// It may call the library, unless the thread is in host work, and those calls are not reported. A
/// panic in it goes to the panic hook and no further.
pub trait Observer: Send + Sync + 'static {
    /// Takes in one observation.
    fn observe(&self, observation: &Observation<'_>);
}

impl<F: Fn(&Observation<'_>) + Send + Sync + 'static> Observer for F {
    fn observe(&self, observation: &Observation<'_>) {
        self(observation);
    }
}

/// Tells `observer` of everything from now until the result is dropped. It may hear of points and
/// tasks whose start it has missed. In a forked child it hears nothing.
pub fn subscribe(observer: Arc<dyn Observer>) -> Subscription {
    extern "C" fn in_child() {
        ACTIVE.store(false, Ordering::Relaxed);
    }
    static INSTALLED: AtomicBool = AtomicBool::new(false);
    on_fork(&INSTALLED, in_child);
    change(|all| all.push(Arc::clone(&observer)));
    Subscription { observer, epoch: ForkEpoch::current() }
}

/// An observer's place. Dropping it removes the observer.
#[must_use = "dropping it removes the observer"]
pub struct Subscription {
    observer: Arc<dyn Observer>,
    epoch: ForkEpoch,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        if self.epoch.is_current() {
            change(|all| {
                if let Some(index) = all.iter().position(|other| Arc::ptr_eq(other, &self.observer))
                {
                    all.remove(index);
                }
            });
        }
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription").finish_non_exhaustive()
    }
}

fn change(edit: impl FnOnce(&mut Observers)) {
    let mut current = OBSERVERS.get().lock();
    let mut all = Observers::clone(&current);
    edit(&mut all);
    ACTIVE.store(!all.is_empty(), Ordering::Relaxed);
    let _dropped_unlocked = std::mem::replace(&mut *current, Arc::new(all));
    drop(current);
}

/// Runs `body` with this thread's calls hidden from observers, for a tool's own records and waits.
pub fn unobserved<T>(body: impl FnOnce() -> T) -> T {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            QUIET.set(self.0);
        }
    }
    let _restore = Restore(QUIET.replace(true));
    body()
}

#[inline(always)]
pub(crate) fn is_active() -> bool {
    // Relaxed: the list itself is behind a lock.
    ACTIVE.load(Ordering::Relaxed)
}

#[inline(always)]
pub(crate) fn report<'a>(observation: impl FnOnce() -> Option<Observation<'a>>) {
    if is_active()
        && let Some(observation) = observation()
    {
        tell(&observation);
    }
}

#[cold]
fn tell(observation: &Observation<'_>) {
    if !QUIET.get() {
        let observers = Arc::clone(&OBSERVERS.get().lock());
        for observer in observers.iter() {
            let _ = unobserved(|| catch_panic(|| observer.observe(observation)));
        }
    }
}
