//! The checks beside `cargo test`.

use std::process::Command;

use crate::Result;
use crate::cargo::{artifact, cargo, run};

pub(crate) fn check() -> Result {
    run(&mut cargo("fmt --all --check"))?;
    run(&mut cargo("clippy --locked --workspace --all-targets -- -D warnings"))?;
    for features in ["", "cpu", "cuda", "hip"] {
        let only = format!("--no-default-features --features={features}");
        run(&mut cargo(&format!("clippy --locked -p device-sync {only} -- -D warnings")))?;
    }
    // An application that uses cudarc itself, with its own version and way of linking.
    for features in ["cuda-12080,dynamic-loading", "cuda-11040,dynamic-linking"] {
        let features = features.replace(',', ",cudarc/");
        let mut check =
            cargo(&format!("check --locked -p device-sync-cuda --features=cudarc/{features}"));
        // Linking makes cudarc's build script look for a toolkit, though a check links nothing.
        run(check.env("CUDA_HOME", "/"))?;
    }
    run(cargo("doc --locked --workspace --no-deps").env("RUSTDOCFLAGS", "-D warnings"))
}

pub(crate) fn soak(times: u32) -> Result {
    let kit = artifact(&mut cargo("build -p device-sync-cpu --test conformance"), "conformance")?;
    for round in 1..=times {
        let output = Command::new(&kit).output()?;
        if !output.status.success() {
            return Err(format!("run {round}:\n{}", String::from_utf8_lossy(&output.stdout)).into());
        }
    }
    println!("the kit passed {times} times running");
    Ok(())
}

pub(crate) fn loom() -> Result {
    let models = "--locked -p device-sync-core --lib --release --target-dir target/loom";
    for task in [format!("clippy {models} --tests -- -D warnings"), format!("test {models}")] {
        run(cargo(&task).env("RUSTFLAGS", "--cfg device_sync_loom"))?;
    }
    Ok(())
}

pub(crate) fn stress() -> Result {
    run(&mut cargo("run --release -p device-sync-stress -- --check-memory"))
}
