//! This program as the kit, on the backend with one flaw or none.

use std::env;
use std::process::{Command, ExitCode};
use std::time::Duration;

use device_sync_conformance::Subject;

use crate::backend::{Broken, kernels};
use crate::flaws::FLAW;

/// Asks for a short deadline, in a run that is expected to hang.
const HANGS: &str = "BROKEN_HANGS";

pub(crate) fn main() -> ExitCode {
    let seconds = if env::var_os(HANGS).is_some() { 1 } else { 60 };
    Subject::new("broken", Broken::default())
        .native_work(kernels::stamps)
        .fault(kernels::trap)
        .refuses_records_across_devices()
        .deadline(Duration::from_secs(seconds))
        .required()
        .main()
}

pub(crate) struct Run {
    pub(crate) passed: bool,
    pub(crate) output: String,
}

/// Runs the kit in a new process. `flaw` is a flaw's name, or `none`.
pub(crate) fn run(flaw: &str, may_hang: bool, arguments: &[&str]) -> Run {
    let mut kit = Command::new(env::current_exe().expect("the test binary"));
    kit.env(FLAW, flaw).envs(may_hang.then_some((HANGS, "1"))).env("RUST_BACKTRACE", "0");
    let output = kit.arg("--color=never").args(arguments).output().expect("the kit starts");
    let text = String::from_utf8_lossy(&output.stdout).into_owned();
    Run { passed: output.status.success(), output: text }
}
