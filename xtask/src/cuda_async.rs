//! The benchmark's library for NVIDIA's cuda-async, which is built outside the workspace.

use std::fs;
use std::path::Path;

use crate::Result;
use crate::cargo::{artifact, cargo};

/// Builds `dir/libcuda_async_peer.so`.
pub(crate) fn build_peer(dir: &Path) -> Result {
    let mut build = cargo("build --locked --release --target-dir target/cuda-async");
    build.args(["--manifest-path", "crates/bench/cuda-async/Cargo.toml"]);
    let built = artifact(&mut build, "cuda_async_peer").map_err(|error| {
        format!("{error}; cuda-async needs libclang, and CUDA 13's and cuRAND's headers under CUDA_TOOLKIT_PATH")
    })?;
    fs::create_dir_all(dir).map_err(|error| format!("cannot create {dir:?}: {error}"))?;
    let library = dir.join("libcuda_async_peer.so");
    fs::copy(built, &library)?;
    println!("built {}", library.display());
    Ok(())
}
