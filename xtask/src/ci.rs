//! The checks beside `cargo test`.

use std::process::Command;

use crate::Result;
use crate::cargo::{artifact, cargo, root, run};

pub(crate) fn check() -> Result {
    run(&mut cargo("fmt --all --check"))?;
    run(Command::new("rustfmt")
        .args(["--check", "--edition=2024"])
        .arg(root().join("xtask/stranger/main.rs")))?;
    run(&mut cargo("clippy --locked --workspace --all-targets -- -D warnings"))?;
    for features in ["", "cpu", "cuda", "hip", "opencl", "plugin", "serde"] {
        let only = format!("--no-default-features --features={features}");
        run(&mut cargo(&format!("clippy --locked -p device-sync {only} -- -D warnings")))?;
    }
    let tree = cargo("tree --locked -p device-sync --no-default-features --features=cpu -e normal")
        .output()?;
    let tree = String::from_utf8(tree.stdout)?;
    if !tree.contains("device-sync-cpu")
        || ["cuda", "hip", "cl3", "libloading"].iter().any(|gpu| tree.contains(gpu))
    {
        return Err(format!("a CPU-only build must pull in no GPU crate:\n{tree}").into());
    }
    // The oldest CUDA that an application may ask cudarc for. The toolkit is looked for, and not used.
    let old =
        "check --locked -p device-sync-cuda --features=cudarc/cuda-11040,cudarc/dynamic-linking";
    run(cargo(old).env("CUDA_HOME", "/"))?;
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
    let models = "--locked -p device-sync-core -p device-sync-cpu -p device-sync-data \
                  --lib --release --target-dir target/loom";
    for task in [format!("clippy {models} --tests -- -D warnings"), format!("test {models}")] {
        // Optimizing the models takes minutes, and would save seconds.
        let flags =
            [("RUSTFLAGS", "--cfg device_sync_loom"), ("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0")];
        run(cargo(&task).envs(flags))?;
    }
    Ok(())
}

pub(crate) fn stress() -> Result {
    run(&mut cargo("run --release -p device-sync-stress -- --check-memory"))
}
