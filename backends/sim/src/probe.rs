//! Whether another thread is blocked on a lock, a channel or the like.

use std::time::{Duration, Instant};

/// The time between two samples of a thread's state.
pub(crate) const INTERVAL: Duration = Duration::from_micros(300);
/// A thread may wait a moment for any lock, so it must be found blocked this often in a row.
const BLOCKED_SAMPLES: u32 = 4;

/// A thread, as the system knows it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Thread(std::thread::ThreadId, i64);

impl Thread {
    pub(crate) fn current() -> Self {
        thread_local!(static ME: Thread = Thread(std::thread::current().id(), system::id()));
        ME.with(|me| *me)
    }

    /// `None` where the system does not tell. A sleep does not count: it ends by itself.
    pub(crate) fn is_blocked(self) -> Option<bool> {
        system::is_blocked(self.1)
    }
}

/// Measures how long a progress count has not changed, and whether a thread is blocked meanwhile.
pub(crate) struct StallTimer {
    count: u64,
    since: Instant,
    blocked_samples: u32,
}

impl StallTimer {
    pub(crate) fn new() -> Self {
        Self { count: u64::MAX, since: Instant::now(), blocked_samples: 0 }
    }

    /// How long `count` has had its present value.
    pub(crate) fn unchanged_for(&mut self, count: u64) -> Duration {
        if count != self.count {
            *self = Self { count, ..Self::new() };
        }
        self.since.elapsed()
    }

    /// Forgets the samples so far, so that the thread must be found blocked all over again.
    pub(crate) fn restart_samples(&mut self) {
        self.blocked_samples = 0;
    }

    /// Whether the thread is blocked, or `count` has not changed for `patience`. Call it once in each `INTERVAL`.
    pub(crate) fn is_stuck(
        &mut self,
        count: u64,
        thread: Option<Thread>,
        patience: Duration,
    ) -> bool {
        let is_new = count != self.count;
        let waited = self.unchanged_for(count);
        let blocked = !is_new && thread.and_then(Thread::is_blocked) == Some(true);
        self.blocked_samples = if blocked { self.blocked_samples + 1 } else { 0 };
        self.blocked_samples >= BLOCKED_SAMPLES || waited >= patience
    }
}

#[cfg(target_os = "linux")]
mod system {
    pub(super) fn id() -> i64 {
        // SAFETY: the call has no precondition.
        unsafe { libc::gettid() }.into()
    }

    pub(super) fn is_blocked(thread: i64) -> Option<bool> {
        let state = std::fs::read_to_string(format!("/proc/self/task/{thread}/syscall")).ok()?;
        let call = state.split(' ').next()?.parse();
        Some(
            [libc::SYS_futex, libc::SYS_epoll_pwait]
                .into_iter()
                .chain(EPOLL_WAIT)
                .any(|it| call == Ok(it)),
        )
    }

    #[cfg(target_arch = "x86_64")]
    const EPOLL_WAIT: Option<libc::c_long> = Some(libc::SYS_epoll_wait);
    #[cfg(not(target_arch = "x86_64"))]
    const EPOLL_WAIT: Option<libc::c_long> = None;
}

#[cfg(not(target_os = "linux"))]
mod system {
    pub(super) fn id() -> i64 {
        0
    }

    pub(super) fn is_blocked(_thread: i64) -> Option<bool> {
        None
    }
}
