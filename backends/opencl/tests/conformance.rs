//! The contract, on this machine's first OpenCL platform. PoCL is asked for two devices.

#[macro_use]
mod cases;
#[cfg(target_os = "linux")]
mod spy;

fn main() -> std::process::ExitCode {
    // SAFETY: the process has one thread.
    unsafe { std::env::set_var("POCL_DEVICES", "pthread pthread") };
    let subject = cases::subject();
    #[cfg(target_os = "linux")]
    // SAFETY: as above, and making a subject loads nothing.
    let subject = unsafe { spy::install(subject) };
    subject.main()
}
