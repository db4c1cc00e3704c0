//! The contract, on the real HIP backend over the fake driver's HIP face, with two devices.

#[cfg(target_os = "linux")]
fn main() -> std::process::ExitCode {
    use device_sync_process_tests::{Fake, HIP_LIBRARY};
    let fake = Fake::install();
    // SAFETY: loading the fake driver starts no thread.
    let subject = unsafe {
        std::env::set_var(HIP_LIBRARY, Fake::path());
        device_sync_gpu_cases::hip()
    };
    let code = subject.main();
    assert_eq!(fake.violations(), 0, "calls from a host function, or with a dead handle");
    code
}

#[cfg(not(target_os = "linux"))]
fn main() {}
