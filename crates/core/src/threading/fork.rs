//! Telling a forked child from its parent.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

/// Relaxed throughout, because it changes only while the process has one thread.
static FORKS: AtomicUsize = AtomicUsize::new(0);

/// Identifies the process in which it was taken. In a forked child it is no longer current.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ForkEpoch(usize);

impl ForkEpoch {
    pub(crate) fn current() -> Self {
        extern "C" fn in_child() {
            FORKS.fetch_add(1, Ordering::Relaxed);
        }
        static INSTALLED: AtomicBool = AtomicBool::new(false);
        on_fork(&INSTALLED, in_child);
        Self(FORKS.load(Ordering::Relaxed))
    }

    #[inline]
    pub(crate) fn is_current(self) -> bool {
        self.0 == FORKS.load(Ordering::Relaxed)
    }
}

/// Has `in_child` run in the child of every later fork, unless `installed` says that it already
/// does.
///
/// `in_child` may only read and write atomics. Racing threads can install it twice, so it must bear
/// running twice. A `Once` would prevent that, but a child could inherit it half done and hang.
pub(crate) fn on_fork(installed: &AtomicBool, in_child: extern "C" fn()) {
    if !installed.load(Ordering::Acquire) {
        // SAFETY: the handler is a safe function, and cannot unwind.
        #[cfg(unix)]
        unsafe {
            libc::pthread_atfork(None, None, Some(in_child));
        }
        #[cfg(not(unix))]
        let _ = in_child;
        installed.store(true, Ordering::Release);
    }
}
