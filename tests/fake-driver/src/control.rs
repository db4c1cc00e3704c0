//! What tests use to steer and inspect the driver. Names are passed as a pointer and a length.

use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, ThreadId};

use crate::engine::{Code, lock};
use crate::hip::release;

/// # Safety
///
/// `name` points to `len` bytes of UTF-8.
unsafe fn text<'a>(name: *const u8, len: usize) -> &'a str {
    // SAFETY: the caller's promise.
    unsafe { std::str::from_utf8_unchecked(std::slice::from_raw_parts(name, len)) }
}

/// How often the calls whose names start with `prefix` have been made.
#[unsafe(no_mangle)]
unsafe extern "C" fn fake_calls(prefix: *const u8, len: usize) -> u64 {
    // SAFETY: the tests pass a `str`.
    let prefix = unsafe { text(prefix, len) };
    lock().calls.iter().filter(|(name, _)| name.starts_with(prefix)).map(|(_, count)| count).sum()
}

/// A call that is to fail once.
pub(crate) struct Failure {
    call: String,
    pub(crate) code: Code,
    spared: Option<ThreadId>,
}

impl Failure {
    /// Whether this thread's call of `name` is the one.
    pub(crate) fn strikes(&self, name: &str) -> bool {
        self.call == name && self.spared.is_none_or(|it| it != thread::current().id())
    }
}

/// Makes the next call of this name fail with `code`, or the next one on another thread.
#[unsafe(no_mangle)]
unsafe extern "C" fn fake_fail(name: *const u8, len: usize, code: Code, is_elsewhere: bool) {
    // SAFETY: the tests pass a `str`.
    let call = unsafe { text(name, len) }.into();
    lock().failures.push(Failure {
        call,
        code,
        spared: is_elsewhere.then(|| thread::current().id()),
    });
}

#[unsafe(no_mangle)]
extern "C" fn fake_failures_left() -> u64 {
    lock().failures.len() as u64
}

#[unsafe(no_mangle)]
extern "C" fn fake_set_devices(count: i32) {
    lock().devices = Some(count);
}

/// A bit for each device that has a context.
#[unsafe(no_mangle)]
extern "C" fn fake_initialised() -> u64 {
    lock().contexts.values().fold(0, |mask, context| mask | 1 << context.device)
}

#[unsafe(no_mangle)]
extern "C" fn fake_live_streams() -> u64 {
    lock().streams.len() as u64
}

#[unsafe(no_mangle)]
extern "C" fn fake_live_events() -> u64 {
    lock().events.len() as u64
}

/// Graphs and execs that have not been destroyed. A graph and its exec count as two.
#[unsafe(no_mangle)]
extern "C" fn fake_live_graphs() -> u64 {
    lock().graphs.live() as u64
}

#[unsafe(no_mangle)]
extern "C" fn fake_live_captures() -> u64 {
    lock().captures.len() as u64
}

/// Sets what `hipRuntimeGetVersion` gives, before the backend starts.
#[unsafe(no_mangle)]
extern "C" fn fake_set_hip_version(version: i32) {
    release::VERSION.store(version.cast_unsigned(), SeqCst);
}

/// Sets the code that AMD's runtime gives after a fault.
#[unsafe(no_mangle)]
extern "C" fn fake_set_hip_fault_code(code: Code) {
    release::FAULT_CODE.store(code, SeqCst);
}

/// Has the HIP face tell every callback of success, whichever runtime it acts as.
#[unsafe(no_mangle)]
extern "C" fn fake_hide_hip_callback_status() {
    release::HIDES_STATUS.store(true, SeqCst);
}

#[unsafe(no_mangle)]
extern "C" fn fake_violations() -> u64 {
    lock().violations
}
