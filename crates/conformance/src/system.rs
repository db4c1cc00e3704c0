//! What the cases need of the operating system.

#[cfg(not(unix))]
pub(crate) use other::{cpu_time, fail_without_teardown, in_forked_child};
#[cfg(unix)]
pub(crate) use unix::{cpu_time, fail_without_teardown, in_forked_child};

#[cfg(unix)]
mod unix {
    use std::io;
    use std::panic::{AssertUnwindSafe, catch_unwind};
    use std::time::Duration;

    use crate::rig::Outcome;

    /// Runs `body` in a forked child, and says whether it returned `true`.
    pub(crate) fn in_forked_child(body: impl FnOnce() -> bool) -> Outcome<bool> {
        let mut status = 0;
        // SAFETY: the child runs `body` and exits, with an alarm in case it hangs.
        unsafe {
            match libc::fork() {
                0 => {
                    libc::alarm(30);
                    libc::_exit(i32::from(!catch_unwind(AssertUnwindSafe(body)).unwrap_or(false)))
                }
                child if child > 0 && libc::waitpid(child, &mut status, 0) == child => {
                    Ok(status == 0)
                }
                _ => Err(io::Error::last_os_error().into()),
            }
        }
    }

    /// Makes the coming exit a failure that tears down no driver, which may wait for stuck work.
    pub(crate) fn fail_without_teardown() {
        extern "C" fn leave() {
            // SAFETY: it takes no pointer, and may be called from an exit handler.
            unsafe { libc::_exit(101) }
        }
        // SAFETY: the handler cannot unwind. It is the newest, so it runs before any driver's.
        unsafe { libc::atexit(leave) };
    }

    /// The processor time that all of this process's threads have used.
    pub(crate) fn cpu_time() -> Outcome<Duration> {
        // SAFETY: all zeros is a valid `timespec`, and it is valid to write.
        unsafe {
            let mut time = std::mem::zeroed();
            if libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) != 0 {
                return Err(io::Error::last_os_error().into());
            }
            Ok(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
        }
    }
}

#[cfg(not(unix))]
mod other {
    use crate::rig::{Outcome, ignore};

    pub(crate) fn in_forked_child(_body: impl FnOnce() -> bool) -> Outcome<bool> {
        ignore("this system has no fork")
    }

    pub(crate) fn fail_without_teardown() {}

    pub(crate) fn cpu_time() -> Outcome<std::time::Duration> {
        ignore("the kit reads processor time on Unix only")
    }
}
