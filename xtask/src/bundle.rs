//! The folder that carries the GPU checks to a machine without Rust.

use std::fs;
use std::path::Path;

use crate::Result;
use crate::cargo::{artifact, cargo};

const LIMIT: u64 = 40 << 20;

/// Each file's name in the bundle, its target's name, and what builds it.
const PROGRAMS: &[(&str, &str, &str)] = &[
    ("kit", "device-sync-gpu-kit", "-p device-sync-gpu-kit"),
    ("devices", "devices", "-p device-sync --example devices"),
    ("pipeline", "pipeline", "-p device-sync --example pipeline"),
    ("decode", "decode", "-p device-sync --example decode"),
    ("server", "server", "-p device-sync --example server"),
    ("buffer_pool", "buffer_pool", "-p device-sync --example buffer_pool"),
    ("libclient.so", "device_sync_python_client", "-p device-sync-python-client"),
    ("bench", "device-sync-bench", "-p device-sync-bench"),
];

const SCRIPTS: &[(&str, &str)] = &[
    ("run.sh", include_str!("run.sh")),
    ("build.sh", include_str!("../../crates/bench/c10/build.sh")),
    ("peer.cpp", include_str!("../../crates/bench/c10/peer.cpp")),
    ("test_clients.py", include_str!("../../tests/python-client/test_clients.py")),
];

pub(crate) fn write(dir: &Path) -> Result {
    fs::create_dir_all(dir).map_err(|error| format!("cannot create {dir:?}: {error}"))?;
    let mut size = 0;
    for (file, target, selection) in PROGRAMS {
        let mut build = cargo(&format!("build --locked --profile bundle {selection}"));
        size += fs::copy(artifact(&mut build, target)?, dir.join(file))?;
    }
    for (file, text) in SCRIPTS {
        fs::write(dir.join(file), text)?;
        #[cfg(unix)]
        fs::set_permissions(dir.join(file), std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
    }
    let summary = format!("{} holds {:.1} MiB", dir.display(), size as f64 / f64::from(1 << 20));
    if size >= LIMIT {
        return Err(format!("{summary}, and the limit is {} MiB", LIMIT >> 20).into());
    }
    println!("{summary}; run its run.sh on a machine with an NVIDIA GPU");
    Ok(())
}
