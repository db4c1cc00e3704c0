//! The checks that build the standard library from source: other systems, and ThreadSanitizer.
//!
//! Both use unstable options of the stable toolchain, so that they see the compiler that users have.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use crate::Result;
use crate::cargo::{cargo, run};
use crate::package::public_selection;

const OTHER_SYSTEMS: [&str; 2] = ["x86_64-pc-windows-msvc", "aarch64-apple-darwin"];

/// Type-checks the public crates for Windows and macOS. Nothing is linked or run.
pub(crate) fn check_other_systems() -> Result {
    let targets: String =
        OTHER_SYSTEMS.iter().map(|target| format!(" --target={target}")).collect();
    let features = "--features=device-sync/opencl,device-sync/plugin,device-sync/serde";
    let task = format!("check --locked{targets} {features}{}", public_selection()?);
    run(with_std_source(&task, "target/cross")?.env("RUSTFLAGS", "-D warnings"))
}

/// Runs the CPU kit and the stress test under ThreadSanitizer. It would flag every lock of a standard
/// library that was built without it.
pub(crate) fn tsan() -> Result {
    let host = format!("--locked --release --target={}", rustc_prints("host-tuple")?);
    for task in [
        format!("test {host} -p device-sync-cpu --test conformance"),
        format!("run {host} -p device-sync-stress -- --operations 400000"),
    ] {
        run(with_std_source(&task, "target/tsan")?
            .env(
                "RUSTFLAGS",
                "-Zsanitizer=thread --cfg device_sync_tsan -Cdebuginfo=line-tables-only",
            )
            .env("TSAN_OPTIONS", "halt_on_error=1 allocator_may_return_null=1"))?;
    }
    Ok(())
}

fn with_std_source(task: &str, target_dir: &str) -> Result<Command> {
    let source = match env::var_os("RUST_SRC_PATH") {
        Some(path) => PathBuf::from(path),
        None => PathBuf::from(rustc_prints("sysroot")?).join("lib/rustlib/src/rust/library"),
    };
    if !source.join("std").is_dir() {
        let advice = "run `rustup component add rust-src`, or set RUST_SRC_PATH";
        return Err(format!("no standard library in {}: {advice}", source.display()).into());
    }
    let mut command = cargo(&format!("-Zbuild-std {task}"));
    command.env("RUSTC_BOOTSTRAP", "1").env("__CARGO_TESTS_ONLY_SRC_ROOT", source);
    command.env("CARGO_TARGET_DIR", target_dir);
    Ok(command)
}

fn rustc_prints(what: &str) -> Result<String> {
    let output = Command::new("rustc").args(["--print", what]).output()?;
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}
