//! Every program, at every failure point.

#[cfg(target_os = "linux")]
fn main() -> std::process::ExitCode {
    device_sync_sweep::main()
}

#[cfg(not(target_os = "linux"))]
fn main() {}
