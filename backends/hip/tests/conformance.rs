//! The contract, on whichever HIP runtime this machine has.

fn main() -> std::process::ExitCode {
    // SAFETY: this is the first thing that the process does.
    unsafe { device_sync_gpu_cases::hip() }.main()
}
