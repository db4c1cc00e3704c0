//! Forks, exit, and the workers that belong to no backend.

use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use crate::thread_pool::{MAX_WORKERS, ThreadPool};
use crate::{DeviceType, observe, registry};

/// How long exit waits for helper threads to come out of a driver.
const EXIT_PATIENCE: Duration = Duration::from_millis(200);

/// Users' threads are not counted, which would slow every call. One that is in a driver gets this long.
const EXIT_PAUSE: Duration = Duration::from_millis(2);

static WORKERS: AtomicPtr<ThreadPool> = AtomicPtr::new(ptr::null_mut());
static FORKS: AtomicUsize = AtomicUsize::new(0);
static EXITING: AtomicBool = AtomicBool::new(false);
static HELPERS_IN_DRIVER: AtomicUsize = AtomicUsize::new(0);

/// Tells a process from the one that it was forked from. The default is this one.
#[derive(PartialEq)]
pub(crate) struct Process(usize);

impl Default for Process {
    fn default() -> Self {
        watch_forks();
        // Relaxed: it changes only while the process has one thread.
        Self(FORKS.load(Ordering::Relaxed))
    }
}

/// The pool for callbacks that have no stream. A forked child gets a new one.
pub(crate) fn workers() -> &'static ThreadPool {
    #[cfg(device_sync_loom)]
    if true {
        return crate::sync::pool_of_this_run();
    }
    // Acquire and AcqRel: the pool's contents travel with its address.
    let mut pool = WORKERS.load(Ordering::Acquire);
    if pool.is_null() {
        watch_forks();
        let new = Box::into_raw(Box::new(ThreadPool::new("dsync-worker", MAX_WORKERS)));
        let raced = WORKERS.compare_exchange(pool, new, Ordering::AcqRel, Ordering::Acquire);
        pool = raced.map_or_else(|winner| winner, |_| new);
    }
    // SAFETY: it came from `Box::into_raw`, and is never freed.
    unsafe { &*pool }
}

/// Has every later fork mark the backends that were started. Drivers do not tell: in a child,
/// CUDA reports an inherited event as finished.
pub(crate) fn watch_forks() {
    extern "C" fn in_child() {
        registry::all().for_each(DeviceType::note_fork);
        observe::note_fork();
        // Relaxed: the child has one thread.
        WORKERS.store(ptr::null_mut(), Ordering::Relaxed);
        FORKS.fetch_add(1, Ordering::Relaxed);
        HELPERS_IN_DRIVER.store(0, Ordering::Relaxed);
    }
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| {
        // SAFETY: the handler only reads and writes atomics, as a child of a threaded process may.
        #[cfg(unix)]
        unsafe {
            libc::pthread_atfork(None, None, Some(in_child));
        }
    });
}

/// Keeps threads out of a driver that is being torn down: helpers stop, and users get an error. Exit
/// handlers run in reverse, so this is called whenever a driver may have registered its own.
pub(crate) fn watch_exit() {
    extern "C" fn at_exit() {
        // SeqCst, here and in `helper_call`: either we see the helper, or it sees the flag.
        if EXITING.swap(true, Ordering::SeqCst) {
            return;
        }
        registry::all().for_each(DeviceType::note_exit);
        std::thread::sleep(EXIT_PAUSE);
        let start = Instant::now();
        while HELPERS_IN_DRIVER.load(Ordering::SeqCst) > 0 && start.elapsed() < EXIT_PATIENCE {
            std::thread::yield_now();
        }
    }
    // SAFETY: the handler is a plain function that cannot unwind.
    #[cfg(unix)]
    unsafe {
        libc::atexit(at_exit);
    }
}

/// Makes a helper thread's driver calls, or stops the thread if the process is exiting.
pub(crate) fn helper_call<T>(ty: DeviceType, call: impl FnOnce() -> T) -> T {
    struct Inside;
    impl Drop for Inside {
        fn drop(&mut self) {
            HELPERS_IN_DRIVER.fetch_sub(1, Ordering::SeqCst);
        }
    }
    if !ty.table().has_driver() {
        return call();
    }
    HELPERS_IN_DRIVER.fetch_add(1, Ordering::SeqCst);
    let inside = Inside;
    if EXITING.load(Ordering::SeqCst) {
        drop(inside);
        loop {
            std::thread::park();
        }
    }
    call()
}
