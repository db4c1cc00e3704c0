//! Keeping threads out of a driver after a fork, and while the process exits.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use super::{DeviceType, Error, Result, registry};
use crate::threading::{ForkEpoch, on_fork};

/// How long exit waits for background threads to come out of a driver.
const EXIT_TIMEOUT: Duration = Duration::from_millis(200);

/// How long exit gives users' threads to come out of a driver. Counting them would slow every call.
const EXIT_PAUSE: Duration = Duration::from_millis(2);

// SeqCst on these two: either the exit handler sees the thread, or the thread sees the flag.
static EXITING: AtomicBool = AtomicBool::new(false);
static THREADS_IN_DRIVER: AtomicUsize = AtomicUsize::new(0);

/// Has every later fork mark the backends that were started. Drivers give no warning of their own:
/// in a child, CUDA reports an inherited event as finished.
pub(super) fn watch_forks() {
    extern "C" fn in_child() {
        registry::all().for_each(DeviceType::mark_forked);
        THREADS_IN_DRIVER.store(0, Ordering::Relaxed);
    }
    static INSTALLED: AtomicBool = AtomicBool::new(false);
    on_fork(&INSTALLED, in_child);
}

/// Has exit stop background threads and refuse users' calls before a driver is torn down. Exit
/// handlers run in reverse order, so this is called whenever a driver may have registered its own.
pub(super) fn watch_exit() {
    extern "C" fn at_exit() {
        if EXITING.swap(true, Ordering::SeqCst) {
            return;
        }
        let in_use: Vec<_> = registry::all().filter(|ty| ty.mark_exiting()).collect();
        std::thread::sleep(EXIT_PAUSE);
        let start = Instant::now();
        while THREADS_IN_DRIVER.load(Ordering::SeqCst) > 0 && start.elapsed() < EXIT_TIMEOUT {
            std::thread::yield_now();
        }
        for ty in in_use {
            // SAFETY: the process is exiting, and no thread calls this backend any more.
            unsafe { ty.table().on_exit() };
        }
    }
    // SAFETY: the handler is a safe function, and cannot unwind.
    #[cfg(unix)]
    unsafe {
        libc::atexit(at_exit);
    }
    // Windows stops all other threads before it unloads a driver, and has no handler here.
    #[cfg(not(unix))]
    let _ = at_exit;
}

/// Makes driver calls on one of a backend's own threads, unless the process has begun to exit.
///
/// A driver is torn down at exit while other threads still run, and a call then may crash. From the
/// moment that exit begins this gives [`Error::Exiting`], and the thread should stop. Exit waits
/// for calls that are under way, for 200 ms at most, so keep them short. It needs a backend whose
/// [`has_driver`](crate::DeviceGuardImpl::has_driver) is true.
pub fn unless_exiting<T>(calls: impl FnOnce() -> T) -> Result<T> {
    struct Inside(ForkEpoch);
    impl Drop for Inside {
        fn drop(&mut self) {
            if self.0.is_current() {
                THREADS_IN_DRIVER.fetch_sub(1, Ordering::SeqCst);
            }
        }
    }
    watch_forks();
    THREADS_IN_DRIVER.fetch_add(1, Ordering::SeqCst);
    let _inside = Inside(ForkEpoch::current());
    if EXITING.load(Ordering::SeqCst) { Err(Error::Exiting) } else { Ok(calls()) }
}

impl DeviceType {
    /// Makes a background thread's driver calls. If the process is exiting, it parks the thread for
    /// good.
    pub(crate) fn background_call<T>(self, call: impl FnOnce() -> T) -> T {
        if !self.has_driver() {
            return call();
        }
        // The closure stays out here, because dropping it unrun could call the driver too.
        let mut call = Some(call);
        match unless_exiting(|| call.take().map(|call| call())) {
            Ok(Some(output)) => output,
            _ => loop {
                std::thread::park();
            },
        }
    }
}
