//! Whether another thread is blocked on a lock, a channel or the like.

use std::time::{Duration, Instant};

/// The usual time between two samples of a thread's state.
pub(crate) const INTERVAL: Duration = Duration::from_micros(300);

/// A thread, as the system knows it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Thread(std::thread::ThreadId, i64);

/// A system call in which a thread waits for another. Two samples are equal if it has not moved on.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Block {
    digest: u64,
    /// It may be the wait for a mutex, which is usually over in a moment.
    may_be_lock: bool,
}

impl Thread {
    pub(crate) fn current() -> Self {
        thread_local!(static ME: Thread = Thread(std::thread::current().id(), system::id()));
        ME.with(|me| *me)
    }

    /// `None` also where the system does not tell. A sleep does not count: it ends by itself.
    pub(crate) fn block(self) -> Option<Block> {
        system::block(self.1)
    }

    pub(crate) fn has_exited(self) -> bool {
        system::has_exited(self.1)
    }
}

/// Measures how long a progress count has not changed, and whether a thread is blocked meanwhile.
pub(crate) struct StallTimer {
    count: u64,
    since: Instant,
    /// The block of the last samples, when it was first seen, and in how many.
    blocked: Option<(Block, Instant, u32)>,
}

impl StallTimer {
    pub(crate) fn new() -> Self {
        Self { count: u64::MAX, since: Instant::now(), blocked: None }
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
        self.blocked = None;
    }

    /// Samples the thread, and gives its block once that has lasted too long to be a passing one.
    /// That takes less time if the thread `is_expected` to block, because a future is pending.
    pub(crate) fn lasting_block(
        &mut self,
        count: u64,
        thread: Thread,
        is_expected: bool,
    ) -> Option<Block> {
        let is_new = count != self.count;
        self.unchanged_for(count);
        let earlier = self.blocked.take();
        let block = (is_expected || !is_new).then(|| thread.block())??;
        let (_, since, samples) =
            earlier.filter(|it| it.0 == block).unwrap_or((block, Instant::now(), 0));
        self.blocked = Some((block, since, samples + 1));
        let (millis, earlier_samples) = match (block.may_be_lock, is_expected) {
            (false, true) => (0, 0),
            (false, false) => (1, 1),
            (true, true) => (2, 3),
            (true, false) => (10, 3),
        };
        (samples >= earlier_samples && since.elapsed() >= Duration::from_millis(millis))
            .then_some(block)
    }
}

#[cfg(target_os = "linux")]
mod system {
    use std::fs::File;
    use std::hash::{DefaultHasher, Hasher};
    use std::io::Read;
    use std::path::Path;

    use super::Block;

    pub(super) fn id() -> i64 {
        // SAFETY: the call has no precondition.
        unsafe { libc::gettid() }.into()
    }

    /// The start of one of the thread's files.
    fn read<'a>(thread: i64, name: &str, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
        let length =
            File::open(format!("/proc/self/task/{thread}/{name}")).ok()?.read(buffer).ok()?;
        buffer.get(..length)
    }

    pub(super) fn block(thread: i64) -> Option<Block> {
        let mut buffer = [0; 256];
        // A thread that has been woken may show its old call until it runs, but it is not asleep.
        let status = read(thread, "stat", &mut buffer)?;
        if !status.rsplit(|&byte| byte == b')').next()?.starts_with(b" S") {
            return None;
        }
        let line = str::from_utf8(read(thread, "syscall", &mut buffer)?).ok()?;
        let mut fields = line.split(' ');
        let call = fields.next()?.parse().ok()?;
        // The mutexes of Rust and of the C library wait while their word is 2.
        let may_be_lock = call == libc::SYS_futex && fields.nth(2) == Some("0x2");
        let mut hasher = DefaultHasher::new();
        hasher.write(line.as_bytes());
        [Some(libc::SYS_futex), Some(libc::SYS_epoll_pwait), EPOLL_WAIT]
            .contains(&Some(call))
            .then(|| Block { digest: hasher.finish(), may_be_lock })
    }

    pub(super) fn has_exited(thread: i64) -> bool {
        let exists = |thread| Path::new(&format!("/proc/self/task/{thread}")).exists();
        !exists(thread) && exists(id())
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

    pub(super) fn block(_thread: i64) -> Option<super::Block> {
        None
    }

    pub(super) fn has_exited(_thread: i64) -> bool {
        false
    }
}
