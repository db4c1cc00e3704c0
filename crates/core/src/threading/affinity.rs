//! The CPUs on which the library's threads may run.

/// Lets the calling thread also run wherever the process may, which is where its main thread may.
///
/// On Linux a new thread is confined as the thread that started it is. A helper serves all threads,
/// so one pinned caller must not confine it, and nor must a pinned main thread. If the system
/// refuses, the thread stays as it is.
#[cfg(target_os = "linux")]
pub(super) fn take_process_affinity() {
    // A `cpu_set_t` has room for 1,024 CPUs, and the kernel refuses it on a larger machine.
    let (mut own, mut main): ([libc::c_ulong; 256], [libc::c_ulong; 256]) = ([0; 256], [0; 256]);
    let size = size_of_val(&own);
    // SAFETY: both masks are valid to read and write for `size` bytes.
    unsafe {
        if libc::sched_getaffinity(0, size, own.as_mut_ptr().cast()) == 0
            && libc::sched_getaffinity(libc::getpid(), size, main.as_mut_ptr().cast()) == 0
        {
            own.iter_mut().zip(main).for_each(|(own, main)| *own |= main);
            libc::sched_setaffinity(0, size, own.as_ptr().cast());
        }
    }
}

/// Windows gives a new thread the process's affinity by itself, and macOS cannot pin a thread.
#[cfg(not(target_os = "linux"))]
pub(super) fn take_process_affinity() {}
