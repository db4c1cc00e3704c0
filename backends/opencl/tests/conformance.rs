//! The contract, on this machine's first OpenCL platform. PoCL is asked for two devices.

mod cases;

fn main() -> std::process::ExitCode {
    // SAFETY: the process has one thread.
    unsafe { std::env::set_var("POCL_DEVICES", "pthread pthread") };
    cases::subject().main()
}
