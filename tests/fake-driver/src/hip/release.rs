//! Which runtime the HIP face acts as, and what a GPU's fault does to it.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::SeqCst};
use std::{env, process};

use crate::engine::{Code, LAUNCH_FAILED, Work};
use crate::streams::submit;

/// It holds a version of AMD's runtime, such as `6.2`, or `layer` for AMD's layer over CUDA. Child
/// processes inherit it.
const VARIABLE: &str = "FAKE_HIP_RELEASE";
const LAYER: i32 = 50_200_000;

/// What `hipRuntimeGetVersion` gives, or 0 to take it from the variable.
pub(crate) static VERSION: AtomicU32 = AtomicU32::new(0);
/// The code that a fault will give.
pub(crate) static FAULT_CODE: AtomicU32 = AtomicU32::new(LAUNCH_FAILED);
/// The code that every call gives, or 0.
pub(crate) static STOPPED: AtomicU32 = AtomicU32::new(0);
/// A program has started the HIP face.
pub(crate) static IS_STARTED: AtomicBool = AtomicBool::new(false);
/// Callbacks are told of success after a fault, also by the layer.
pub(crate) static HIDES_STATUS: AtomicBool = AtomicBool::new(false);

pub(super) fn version() -> i32 {
    static NAMED: LazyLock<i32> = LazyLock::new(|| match env::var(VARIABLE).as_deref() {
        Ok("layer") => LAYER,
        name => {
            let (major, minor) = name.unwrap_or("7.0").split_once('.').expect("a version");
            let number = |text: &str| text.parse::<i32>().expect("a number");
            number(major) * 10_000_000 + number(minor) * 100_000
        }
    });
    match VERSION.load(SeqCst) {
        0 => *NAMED,
        set => set.cast_signed(),
    }
}

pub(super) fn is_amd() -> bool {
    version() != LAYER
}

pub(super) fn is_amd_from(major: i32, minor: i32) -> bool {
    is_amd() && version() >= major * 10_000_000 + minor * 100_000
}

pub(super) fn is_amd_before(major: i32, minor: i32) -> bool {
    is_amd() && !is_amd_from(major, minor)
}

/// Ends the process, where the real runtime would crash, hang or read freed memory.
pub(crate) fn abort(why: &str) -> ! {
    eprintln!("the fake HIP runtime aborts: {why}");
    process::abort()
}

/// Makes a call unless the runtime has stopped. A fault during the call replaces its result.
pub(super) fn unless_stopped(call: impl FnOnce() -> Code) -> Code {
    let stopped = || Some(STOPPED.load(SeqCst)).filter(|&code| code != 0);
    stopped().unwrap_or_else(|| {
        let code = call();
        stopped().unwrap_or(code)
    })
}

/// Queues a fault as AMD's runtime meets one. Before version 7 it aborts the process. From then on
/// every call fails, on every device. The stream never goes on, and all other streams do.
pub(super) fn queue_fault(stream: usize) -> Code {
    static NEVER: AtomicU64 = AtomicU64::new(0);
    let fault = Work::run(|_| {
        if is_amd_before(7, 0) {
            abort("a GPU has faulted");
        }
        STOPPED.store(FAULT_CODE.load(SeqCst), SeqCst);
    });
    match submit("cuLaunchKernel", stream, fault) {
        0 => submit("cuStreamWaitValue64", stream, Work::AtLeast(&NEVER, 1)),
        code => code,
    }
}
