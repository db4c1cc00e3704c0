//! The contract, on the real CUDA backend over the fake driver with two devices.

#[cfg(target_os = "linux")]
fn main() -> std::process::ExitCode {
    let fake = device_sync_process_tests::Fake::install();
    // SAFETY: loading the fake driver starts no thread.
    let code = unsafe { device_sync_gpu_cases::cuda() }.main();
    assert_eq!(fake.violations(), 0, "calls from a host function, or with a dead handle");
    code
}

#[cfg(not(target_os = "linux"))]
fn main() {}
