//! Forks, exit, and the workers that belong to no backend.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use crate::sync::per_process;
use crate::thread_pool::{MAX_WORKERS, ThreadPool};
use crate::{DeviceType, Error, Result, observe, registry};

/// How long exit waits for helper threads to come out of a driver.
const EXIT_PATIENCE: Duration = Duration::from_millis(200);

/// Users' threads are not counted, which would slow every call. One that is in a driver gets this long.
const EXIT_PAUSE: Duration = Duration::from_millis(2);

static FORKS: AtomicUsize = AtomicUsize::new(0);
static EXITING: AtomicBool = AtomicBool::new(false);
static HELPERS_IN_DRIVER: AtomicUsize = AtomicUsize::new(0);

/// Tells a process from the one that it was forked from.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ForkEpoch(usize);

// Relaxed: the count changes only while the process has one thread.
impl ForkEpoch {
    pub(crate) fn current() -> Self {
        watch_forks();
        Self(FORKS.load(Ordering::Relaxed))
    }

    #[inline]
    pub(crate) fn is_current(self) -> bool {
        self.0 == FORKS.load(Ordering::Relaxed)
    }
}

/// The pool for callbacks that have no stream.
pub(crate) fn workers() -> &'static ThreadPool {
    per_process!(
        static WORKERS: ThreadPool;
    );
    WORKERS.get_or_init(|| ThreadPool::new("dsync-worker", MAX_WORKERS))
}

/// Has every later fork mark the backends that were started. Drivers do not tell: in a child,
/// CUDA reports an inherited event as finished.
pub(crate) fn watch_forks() {
    extern "C" fn in_child() {
        registry::all().for_each(DeviceType::note_fork);
        observe::note_fork();
        // Relaxed: the child has one thread.
        FORKS.fetch_add(1, Ordering::Relaxed);
        HELPERS_IN_DRIVER.store(0, Ordering::Relaxed);
    }
    // Not a `Once`, which a child could inherit half done. A handler that runs twice does no harm.
    static WATCHING: AtomicBool = AtomicBool::new(false);
    if !WATCHING.load(Ordering::Acquire) {
        // SAFETY: the handler only reads and writes atomics, as a child of a threaded process may.
        #[cfg(unix)]
        unsafe {
            libc::pthread_atfork(None, None, Some(in_child));
        }
        #[cfg(not(unix))]
        let _ = in_child;
        WATCHING.store(true, Ordering::Release);
    }
}

/// Keeps threads out of a driver that is being torn down: helpers stop, and users get an error. Exit
/// handlers run in reverse, so this is called whenever a driver may have registered its own.
pub(crate) fn watch_exit() {
    extern "C" fn at_exit() {
        // SeqCst, here and in `unless_exiting`: either we see the helper, or it sees the flag.
        if EXITING.swap(true, Ordering::SeqCst) {
            return;
        }
        let in_use: Vec<_> = registry::all().filter(|ty| ty.note_exit()).collect();
        std::thread::sleep(EXIT_PAUSE);
        let start = Instant::now();
        while HELPERS_IN_DRIVER.load(Ordering::SeqCst) > 0 && start.elapsed() < EXIT_PATIENCE {
            std::thread::yield_now();
        }
        // SAFETY: the process is exiting, and neither users nor helpers call these backends any more.
        in_use.into_iter().for_each(|ty| unsafe { ty.table().on_exit() });
    }
    // SAFETY: the handler is a plain function that cannot unwind.
    #[cfg(unix)]
    unsafe {
        libc::atexit(at_exit);
    }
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
                HELPERS_IN_DRIVER.fetch_sub(1, Ordering::SeqCst);
            }
        }
    }
    HELPERS_IN_DRIVER.fetch_add(1, Ordering::SeqCst);
    let _inside = Inside(ForkEpoch::current());
    if EXITING.load(Ordering::SeqCst) { Err(Error::Exiting) } else { Ok(calls()) }
}

/// Makes a helper thread's driver calls, or stops the thread if the process is exiting.
pub(crate) fn helper_call<T>(ty: DeviceType, call: impl FnOnce() -> T) -> T {
    if !ty.has_driver() {
        return call();
    }
    // Kept out here, since to drop it unrun could call the driver too.
    let mut call = Some(call);
    match unless_exiting(|| call.take().map(|call| call())) {
        Ok(Some(output)) => output,
        _ => loop {
            std::thread::park();
        },
    }
}
