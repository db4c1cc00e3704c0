//! What the operating system says of this machine and process. Linux only.

use std::time::Duration;
use std::{fs, thread};

use crate::Result;

fn field(file: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(file).ok()?;
    Some(text.lines().find(|line| line.starts_with(name))?.split_once(':')?.1.trim().into())
}

pub(crate) fn cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

pub(crate) fn processor() -> String {
    let model = field("/proc/cpuinfo", "model name").unwrap_or("an unknown processor".into());
    format!("{model}, {} cores", cores())
}

pub(crate) fn threads() -> Result<f64> {
    Ok(field("/proc/self/status", "Threads").ok_or("the system does not count threads")?.parse()?)
}

/// Bytes allocated and not freed, with the allocator's own overhead.
pub(crate) fn heap() -> f64 {
    // SAFETY: the call has no precondition.
    let heap = unsafe { libc::mallinfo2() };
    (heap.uordblks + heap.hblkhd) as f64
}

/// The time that all of the process's threads have run.
pub(crate) fn cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid to write.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
